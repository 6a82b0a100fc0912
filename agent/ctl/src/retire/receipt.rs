//! What must outlive a Node, so that a run which stopped can be run again. It is written before the
//! Node is deleted, and erased when a run has retired all of its nodes.

use crate::cluster::objects::CONFIG_MAP;
use hybrid_core::protocol::format;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const PURPOSE: &str = "retirement";

/// Later releases must read these: add fields with defaults, and change nothing else.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Receipt {
    /// The fleet name, if one was proved, and otherwise the Node's.
    pub name: String,
    pub node_name: String,
    /// It gets its certificates from Vault.
    pub enrolls: bool,
    pub is_deregistered: bool,
}

impl Receipt {
    /// One that cannot be read counts as none.
    pub async fn list(client: &Client) -> anyhow::Result<Vec<Self>> {
        let read = |object: &Value| {
            let receipt: Self = format::decode(object["data"][PURPOSE].as_str()?.as_bytes())?;
            (object["metadata"]["name"] == receipt.object_name()).then_some(receipt)
        };
        let objects = CONFIG_MAP.list(client, PURPOSE).await?;
        Ok(objects.iter().filter_map(read).collect())
    }

    fn object_name(&self) -> String {
        format!("{PURPOSE}-{}", self.node_name)
    }

    pub async fn write(&self, client: &Client) -> anyhow::Result<()> {
        let content = json!({"data": {PURPOSE: String::from_utf8(format::encode(self))?}});
        let object = CONFIG_MAP.object(&self.object_name(), PURPOSE, None, content);
        CONFIG_MAP.put(client, &object).await
    }

    pub async fn erase(&self, client: &Client) -> anyhow::Result<()> {
        CONFIG_MAP.delete(client, &self.object_name()).await
    }
}
