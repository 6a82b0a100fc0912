//! What `apply` last gave each node, of the things that the node cannot report. It is kept in a
//! Secret, since a guess at a secret could be tested against it.

use super::Node;
use super::objects::SECRET;
use hybrid_core::protocol::format;
use hybrid_core::text;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const PURPOSE: &str = "record";

/// Later releases must read these: add fields with defaults, and change nothing else.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub node_name: String,
    /// A Node that is made anew has only what kubelet's flags give it.
    pub node_uid: String,
    /// Each as `key=value:Effect`.
    pub taints: BTreeSet<String>,
    /// The node had not said with which taints it registers, so they were taken to be the file's.
    pub assumes_taints: bool,
    /// The keys of the labels.
    pub labels: BTreeSet<String>,
    /// For each secret, the fleet file's seal and the node's at a time when the two had the same value.
    pub seals: BTreeMap<String, [String; 2]>,
}

impl Record {
    /// By the names of their Nodes. One that cannot be read counts as none.
    pub async fn list(client: &Client) -> anyhow::Result<BTreeMap<String, Self>> {
        let read = |secret: &Value| {
            let record: Self = format::decode(&text::from_strict_base64(
                secret["data"][PURPOSE].as_str()?,
            )?)?;
            Some((record.node_name.clone(), record))
        };
        Ok(SECRET
            .list(client, PURPOSE)
            .await?
            .iter()
            .filter_map(read)
            .collect())
    }

    pub async fn write(&self, client: &Client, node: &Node) -> anyhow::Result<()> {
        let content = json!({"data": {PURPOSE: text::to_base64(format::encode(self))}});
        SECRET
            .put(
                client,
                &SECRET.object(
                    &format!("{PURPOSE}-{}", node.name()),
                    PURPOSE,
                    Some(node),
                    content,
                ),
            )
            .await
    }
}
