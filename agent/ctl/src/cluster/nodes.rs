//! Reads and writes Nodes.

use super::{failed, patiently};
use derive_more::{Display, Error};
use futures_util::StreamExt;
use hybrid_fleet::cluster::node::{MANAGER, Node};
use hybrid_fleet::cluster::patch::Patch;
use kube::Client;
use kube::api::{
    DeleteParams, GetParams, ListParams, PatchParams, Preconditions, WatchEvent, WatchParams,
};
use kube::core::Request;
use std::convert::Infallible;
use std::time::Duration;

/// Less than the client waits for a byte.
const WATCH_SECONDS: u32 = 25;
const BETWEEN_WATCHES: Duration = Duration::from_secs(1);

#[derive(Debug, Display, Error)]
#[display("its Node has been deleted meanwhile; run this again")]
pub struct Gone;

fn requests() -> Request {
    Request::new("/api/v1/nodes")
}

pub async fn list(client: &Client) -> anyhow::Result<Vec<Node>> {
    Ok(list_to_follow(client).await?.0)
}

/// With the version for [`follow`].
pub async fn list_to_follow(client: &Client) -> anyhow::Result<(Vec<Node>, String)> {
    super::pages::list(
        client,
        &requests(),
        ListParams::default(),
        "list the Nodes",
        Some,
    )
    .await
}

pub enum Event {
    Changed(Box<Node>),
    Deleted(String),
    /// All that there are, after a gap in the watch.
    Listed(Vec<Node>),
}

/// Tells of each change since that version, for ever.
pub async fn follow(client: &Client, mut version: String, tell: impl Fn(Event)) -> Infallible {
    loop {
        let is_whole = watch(client, &mut version, &tell).await.is_some();
        tokio::time::sleep(BETWEEN_WATCHES).await;
        if !is_whole && let Ok((nodes, listed_at)) = list_to_follow(client).await {
            version = listed_at;
            tell(Event::Listed(nodes));
        }
    }
}

/// `None` if it broke off.
async fn watch(client: &Client, version: &mut String, tell: impl Fn(Event)) -> Option<()> {
    let request = requests()
        .watch(&WatchParams::default().timeout(WATCH_SECONDS), version)
        .ok()?;
    let mut events = std::pin::pin!(client.request_events::<Node>(request).await.ok()?);
    while let Some(event) = events.next().await {
        match event.ok()? {
            WatchEvent::Added(node) | WatchEvent::Modified(node) => {
                *version = node.version().into();
                tell(Event::Changed(node.into()));
            }
            WatchEvent::Deleted(node) => tell(Event::Deleted(node.name().into())),
            WatchEvent::Bookmark(bookmark) => *version = bookmark.metadata.resource_version,
            WatchEvent::Error(_) => return None,
        }
    }
    Some(())
}

pub async fn read_again(client: &Client, known: &Node) -> anyhow::Result<Node> {
    let request = requests().get(known.name(), &GetParams::default())?;
    match patiently(async || client.request::<Node>(request.clone()).await).await {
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
    patch: &Patch,
    what: &str,
) -> anyhow::Result<Node> {
    let params = PatchParams {
        field_manager: Some(MANAGER.into()),
        ..PatchParams::default()
    };
    let request = requests().patch(
        node.name(),
        &params,
        &kube::api::Patch::Strategic(patch.body(node)),
    )?;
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
