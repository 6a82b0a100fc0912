//! Reads and writes Nodes.

use super::failed;
use derive_more::{Display, Error};
use hybrid_fleet::cluster::node::{MANAGER, Node};
use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, Preconditions};
use kube::core::Request;
use serde_json::Value;

#[derive(Debug, Display, Error)]
#[display("its Node has been deleted meanwhile; run this again")]
pub struct Gone;

fn requests() -> Request {
    Request::new("/api/v1/nodes")
}

pub async fn list(client: &Client) -> anyhow::Result<Vec<Node>> {
    super::pages::list(client, &requests(), ListParams::default(), "list the Nodes").await
}

pub async fn read_again(client: &Client, known: &Node) -> anyhow::Result<Node> {
    let request = requests().get(known.name(), &GetParams::default())?;
    match client.request::<Node>(request).await {
        Ok(node) if node.uid() == known.uid() => Ok(node),
        Err(error) if !matches!(&error, kube::Error::Api(status) if status.code == 404) => {
            Err(failed("read the Node")(error))
        }
        _ => Err(Gone.into()),
    }
}

/// A Node that has since been made anew refuses this. `what` follows "cannot".
pub async fn patch(
    client: &Client,
    node: &Node,
    mut patch: Value,
    what: &str,
) -> anyhow::Result<Node> {
    patch["metadata"]["uid"] = node.uid().into();
    let params = PatchParams {
        field_manager: Some(MANAGER.into()),
        ..PatchParams::default()
    };
    let request = requests().patch(node.name(), &params, &Patch::Strategic(patch))?;
    client.request(request).await.map_err(failed(what))
}

/// Spares a later object of the same name.
pub fn only_with_uid(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(uid.into()),
        resource_version: None,
    })
}

pub async fn delete(client: &Client, node: &Node) -> anyhow::Result<()> {
    let request = requests().delete(node.name(), &only_with_uid(node.uid()))?;
    let reply = client.request_text(request).await;
    reply.map(drop).map_err(failed("delete the Node"))
}
