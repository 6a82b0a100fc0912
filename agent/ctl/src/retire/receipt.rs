//! What must outlive a Node, so that a run which stopped can be run again. It is written before the
//! Node is deleted, and erased when a run has retired all of its nodes.

use crate::cluster::objects;
use hybrid_core::protocol::format;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use serde::{Deserialize, Serialize};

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
        let read = |object: ConfigMap| {
            let receipt: Self = format::decode(object.data?.get(PURPOSE)?.as_bytes())?;
            (object.metadata.name? == receipt.object_name()).then_some(receipt)
        };
        objects::list(client, PURPOSE, read).await
    }

    fn object_name(&self) -> String {
        format!("{PURPOSE}-{}", self.node_name)
    }

    pub async fn write(&self, client: &Client) -> anyhow::Result<()> {
        let object = ConfigMap {
            metadata: objects::metadata(&self.object_name(), PURPOSE, None),
            data: Some([(PURPOSE.into(), String::from_utf8(format::encode(self))?)].into()),
            ..ConfigMap::default()
        };
        objects::put(client, &object).await
    }

    pub async fn erase(&self, client: &Client) -> anyhow::Result<()> {
        objects::delete::<ConfigMap>(client, &self.object_name()).await
    }
}
