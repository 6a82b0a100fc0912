//! Reads and writes the Secrets that hold each Node's [`Record`].

use super::objects;
use hybrid_core::protocol::format;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::record::{Record, Records};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;

const PURPOSE: &str = "record";

/// One that cannot be read counts as none.
pub async fn list(client: &Client) -> anyhow::Result<Records> {
    let read = |secret: Secret| {
        let record: Record = format::decode(&secret.data?.get(PURPOSE)?.0)?;
        Some((record.node_name.clone(), record))
    };
    Ok(objects::list(client, PURPOSE, read)
        .await?
        .into_iter()
        .collect())
}

pub async fn write(client: &Client, node: &Node, record: &Record) -> anyhow::Result<()> {
    let secret = Secret {
        metadata: objects::metadata(&format!("{PURPOSE}-{}", node.name()), PURPOSE, Some(node)),
        data: Some([(PURPOSE.into(), ByteString(format::encode(record)))].into()),
        ..Secret::default()
    };
    objects::put(client, &secret).await
}
