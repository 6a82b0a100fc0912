//! Sets and lifts the marks of [`hybrid_fleet::cluster::cordon`].

use super::{is_lasting, nodes};
use crate::cluster::nodes::Gone;
use crate::output;
use hybrid_fleet::cluster::cordon::{self, DrainTaint};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::patch::Patch;
use kube::Client;
use std::time::Duration;

const TRIES: u32 = 6;
const FIRST_RETRY: Duration = Duration::from_millis(50);

/// Patches the Node as it is now, unless `patch_for` finds nothing to do. Gives it as it was.
async fn amend(
    client: &Client,
    node: &Node,
    verb: &str,
    patch_for: impl Fn(&Node) -> Option<Patch>,
) -> anyhow::Result<Node> {
    let what = format!("{verb} {}", node.name());
    let once = async || {
        let node = nodes::read_again(client, node).await?;
        if let Some(patch) = patch_for(&node) {
            nodes::patch(client, &node, &patch, &what).await?;
        }
        Ok(node)
    };
    // Kubelet and the control plane write to the Node too.
    for tries in 0..TRIES - 1 {
        match once().await {
            Err(error) if !is_lasting(&error) => {
                tokio::time::sleep(FIRST_RETRY * 2_u32.pow(tries)).await
            }
            result => return result,
        }
    }
    once().await
}

pub async fn set(client: &Client, node: &Node) -> anyhow::Result<()> {
    amend(client, node, "cordon", |node| Some(cordon::setting(node)))
        .await
        .map(drop)
}

pub async fn taint(client: &Client, node: &Node, taint: DrainTaint) -> anyhow::Result<()> {
    amend(client, node, "taint", |node| taint.patch(node))
        .await
        .map(drop)
}

/// Takes our cordon and taints off those of these Nodes that have them. The lock must be held.
pub async fn lift<'a>(client: &Client, nodes: impl IntoIterator<Item = &'a Node>) {
    for node in nodes {
        match amend(client, node, "uncordon", cordon::lifting).await {
            Ok(was) if cordon::is_ours(&was) && was.is_rebooting() => output::note(format_args!(
                "{} stays cordoned, since it is rebooting for an update.",
                node.name()
            )),
            Ok(was) if cordon::is_ours(&was) => {
                output::note(format_args!("{} is uncordoned.", node.name()));
            }
            Ok(was) if was.is_cordoned() => output::note(format_args!(
                "{} stays cordoned, since someone else cordoned it.",
                node.name()
            )),
            Err(error) if !error.is::<Gone>() => output::note(format_args!(
                "{} may stay cordoned until the next run: {error}",
                node.name()
            )),
            _ => {}
        }
    }
}

/// The same, for Nodes that were listed since the fleet's lock was taken. Most need no request.
pub async fn lift_leftovers(client: &Client, fleet: &str, nodes: &[&Node]) {
    let has_leftovers = |node: &&Node| {
        hybrid_fleet::cluster::owner::is_kept_by(fleet, node) && cordon::lifting(node).is_some()
    };
    lift(client, nodes.iter().copied().filter(has_leftovers)).await;
}
