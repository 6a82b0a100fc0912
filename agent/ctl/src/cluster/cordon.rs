//! The cordon and the taints of a drain. Each is marked as ours, so that a run which holds the lock
//! can lift those of one that was killed, and nobody else's.

use super::{is_lasting, nodes};
use crate::cluster::nodes::Gone;
use crate::output;
use hybrid_core::protocol::report::OFFER_ANNOTATION;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::drain::Taint;
use kube::Client;
use serde_json::{Value, json};
use std::time::Duration;

const ANNOTATION: &str = "hybrid-agent/cordoned-by";
/// The value of that annotation, and of our taints.
const OURS: &str = "hybridctl";
const TRIES: u32 = 6;
const FIRST_RETRY: Duration = Duration::from_millis(50);

fn spelt(taint: Taint) -> Value {
    let (key, effect) = match taint {
        Taint::OutOfService => ("node.kubernetes.io/out-of-service", "NoExecute"),
        Taint::KeepOff => ("hybrid-agent/draining", "NoSchedule"),
    };
    json!({"key": key, "value": OURS, "effect": effect})
}

fn is_our_taint(taint: &Value) -> bool {
    [Taint::OutOfService, Taint::KeepOff]
        .map(spelt)
        .iter()
        .any(|ours| ours["key"] == taint["key"] && taint["value"] == OURS)
}

/// `kubectl uncordon` leaves our annotation, so that alone does not make a later cordon ours.
fn has_our_cordon(node: &Node) -> bool {
    node.is_cordoned()
        && node.annotation(ANNOTATION).is_some()
        && !node.is_cordoned_by_another_program()
}

fn has_our_marks(node: &Node) -> bool {
    node.annotation(ANNOTATION).is_some() || node.taints().iter().any(is_our_taint)
}

/// Patches the Node as it is now, unless `patch_for` finds nothing to do. Gives it as it was.
async fn amend(
    client: &Client,
    node: &Node,
    verb: &str,
    patch_for: impl Fn(&Node) -> Option<Value>,
) -> anyhow::Result<Node> {
    let what = format!("{verb} {}", node.name());
    let once = async || {
        let node = nodes::read_again(client, node).await?;
        if let Some(mut patch) = patch_for(&node) {
            patch["metadata"]["resourceVersion"] = node.version().into();
            nodes::patch(client, &node, patch, &what).await?;
        }
        Ok(node)
    };
    // Kubelet and the control plane write to the Node too.
    for tries in 0..TRIES - 1 {
        match once().await {
            Err(error) if !is_lasting(&error) => {
                tokio::time::sleep(FIRST_RETRY * 2_u32.pow(tries)).await;
            }
            result => return result,
        }
    }
    once().await
}

/// Also withdraws an offer that a killed `apply` has left, so that no trial begins.
pub async fn set(client: &Client, node: &Node) -> anyhow::Result<()> {
    let patch_for = |node: &Node| {
        let mut patch = json!({"metadata": {"annotations": {OFFER_ANNOTATION: null}}});
        if !node.is_cordoned() {
            patch["metadata"]["annotations"][ANNOTATION] = OURS.into();
            patch["spec"] = json!({"unschedulable": true});
        }
        Some(patch)
    };
    amend(client, node, "cordon", patch_for).await.map(drop)
}

pub async fn taint(client: &Client, node: &Node, taint: Taint) -> anyhow::Result<()> {
    let ours = spelt(taint);
    let is_same = |other: &Value| other["key"] == ours["key"] && other["effect"] == ours["effect"];
    let patch_for = |node: &Node| {
        let taints = Vec::from_iter(node.taints().iter().chain([&ours]));
        (!node.taints().iter().any(is_same)).then(|| json!({"spec": {"taints": taints}}))
    };
    amend(client, node, "taint", patch_for).await.map(drop)
}

fn lifting(node: &Node) -> Option<Value> {
    let others = Vec::from_iter(node.taints().iter().filter(|taint| !is_our_taint(taint)));
    let mut patch =
        json!({"metadata": {"annotations": {ANNOTATION: null}}, "spec": {"taints": others}});
    if has_our_cordon(node) {
        patch["spec"]["unschedulable"] = false.into();
    }
    has_our_marks(node).then_some(patch)
}

/// Takes our cordon and taints off those of these Nodes that have them. The lock must be held.
pub async fn lift<'a>(client: &Client, nodes: impl IntoIterator<Item = &'a Node>) {
    for node in nodes {
        match amend(client, node, "uncordon", lifting).await {
            Ok(was) if has_our_cordon(&was) => {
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

/// The same, for Nodes that were listed since the lock was taken. Most need no request.
pub async fn lift_leftovers<'a>(client: &Client, nodes: impl IntoIterator<Item = &'a Node>) {
    lift(client, nodes.into_iter().filter(|node| has_our_marks(node))).await;
}
