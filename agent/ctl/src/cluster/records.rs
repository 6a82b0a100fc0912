//! Reads and writes the Secrets that hold each Node's [`Record`].

use super::objects::SECRET;
use hybrid_core::{protocol::format, text};
use hybrid_fleet::cluster::{node::Node, record::Record};
use kube::Client;
use serde_json::{Value, json};
use std::collections::BTreeMap;

const PURPOSE: &str = "record";

/// By the names of their Nodes. One that cannot be read counts as none.
pub async fn list(client: &Client) -> anyhow::Result<BTreeMap<String, Record>> {
    let read = |secret: &Value| {
        let content = text::from_strict_base64(secret["data"][PURPOSE].as_str()?)?;
        let record: Record = format::decode(&content)?;
        Some((record.node_name.clone(), record))
    };
    let secrets = SECRET.list(client, PURPOSE).await?;
    Ok(secrets.iter().filter_map(read).collect())
}

pub async fn write(client: &Client, node: &Node, record: &Record) -> anyhow::Result<()> {
    let content = json!({"data": {PURPOSE: text::to_base64(format::encode(record))}});
    let name = format!("{PURPOSE}-{}", node.name());
    let secret = SECRET.object(&name, PURPOSE, Some(node), content);
    SECRET.put(client, &secret).await
}
