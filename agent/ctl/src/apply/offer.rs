//! An update in the cluster: a Secret that only one node may read, and its hash on that node's Node.

use crate::cluster::nodes;
use crate::cluster::objects::{Kind, ROLE, ROLE_BINDING, SECRET};
use anyhow::ensure;
use hybrid_core::protocol::offer::{UPDATE_KEY, offer_name};
use hybrid_core::protocol::report::OFFER_ANNOTATION;
use hybrid_core::secret::fingerprint;
use hybrid_core::text::to_base64;
use hybrid_fleet::cluster::node::Node;
use kube::Client;
use serde_json::json;

const PURPOSE: &str = "offer";
const KINDS: [Kind; 3] = [SECRET, ROLE_BINDING, ROLE];
const LARGEST_SECRET: usize = 1 << 20;
const RBAC: &str = "rbac.authorization.k8s.io";

/// Gives the hash.
pub async fn make(client: &Client, node: &Node, update: &[u8]) -> anyhow::Result<String> {
    ensure!(
        update.len() <= LARGEST_SECRET,
        "its update is past the limit of 1 MiB for a Secret; make its write_files smaller"
    );
    let (name, hash) = (offer_name(node.name()), fingerprint(update));
    // The right goes by the identity that EKS gives the node, which no label can change.
    let subject =
        json!({"apiGroup": RBAC, "kind": "User", "name": format!("system:node:{}", node.name())});
    for (kind, content) in [
        (
            ROLE,
            json!({"rules": [{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]}]}),
        ),
        (
            ROLE_BINDING,
            json!({"roleRef": {"apiGroup": RBAC, "kind": "Role", "name": name}, "subjects": [subject]}),
        ),
        (SECRET, json!({"data": {UPDATE_KEY: to_base64(update)}})),
    ] {
        kind.put(client, &kind.object(&name, PURPOSE, Some(node), content))
            .await?;
    }
    annotate(client, node, Some(&hash)).await?;
    Ok(hash)
}

async fn annotate(client: &Client, node: &Node, hash: Option<&str>) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"annotations": {OFFER_ANNOTATION: hash}}});
    nodes::patch(
        client,
        node,
        patch,
        &format!("annotate the Node {}", node.name()),
    )
    .await
    .map(drop)
}

/// A trial that has begun goes on without it.
pub async fn erase(client: &Client, node: &Node) -> anyhow::Result<()> {
    let withdrawn = annotate(client, node, None).await;
    for kind in KINDS {
        kind.delete(client, &offer_name(node.name())).await?;
    }
    withdrawn
}

/// Those that an earlier `apply` has left.
pub async fn erase_all(client: &Client, nodes: &[Node]) -> anyhow::Result<()> {
    for node in nodes
        .iter()
        .filter(|node| node.annotation(OFFER_ANNOTATION).is_some())
    {
        annotate(client, node, None).await?;
    }
    for kind in KINDS {
        for object in kind.list(client, PURPOSE).await? {
            kind.delete(
                client,
                object["metadata"]["name"].as_str().unwrap_or_default(),
            )
            .await?;
        }
    }
    Ok(())
}
