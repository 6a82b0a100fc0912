//! Moves a Node's pods off it by eviction, so that disruption budgets hold.

use crate::cluster::{Node, failed};
use crate::output::{self, inert};
use anyhow::bail;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{EvictParams, ListParams};
use kube::{Api, Client, ResourceExt};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

const BETWEEN_TRIES: Duration = Duration::from_secs(2);

pub async fn set_cordon(client: &Client, node: &Node, is_on: bool) -> anyhow::Result<()> {
    let what = format!(
        "{} {}",
        if is_on { "cordon" } else { "uncordon" },
        node.name()
    );
    let patch = serde_json::json!({"spec": {"unschedulable": is_on}});
    node.patch(client, patch, &what).await.map(drop)
}

/// A DaemonSet would put its pod back, and a static pod is kubelet's own.
fn goes_with_the_node(pod: &Pod) -> bool {
    pod.annotations()
        .contains_key("kubernetes.io/config.mirror")
        || pod
            .owner_references()
            .iter()
            .any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

/// What keeps the pod from being evicted for now, if anything does.
async fn evict(client: &Client, pod: &Pod, name: &str) -> anyhow::Result<Option<String>> {
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    match api.evict(&pod.name_any(), &EvictParams::default()).await {
        Ok(_) => Ok(None),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        Err(kube::Error::Api(status)) if status.code == 429 => {
            let cause = status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .next();
            Ok(Some(inert(
                cause.map_or(&status.message, |cause| &cause.message),
            )))
        }
        Err(error) => Err(failed(&format!("evict {name}"))(error)),
    }
}

pub async fn drain(client: &Client, node: &Node, timeout: Duration) -> anyhow::Result<()> {
    let (started, mut told) = (Instant::now(), BTreeSet::new());
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name()));
    let mut at_first = None;
    loop {
        let pods = Api::<Pod>::all(client.clone())
            .list(&on_node)
            .await
            .map_err(failed("list the Node's pods"))?;
        // A pod that tolerates the cordon is replaced on this same Node, for ever.
        let at_first =
            at_first.get_or_insert_with(|| BTreeSet::from_iter(pods.iter().map(|pod| pod.uid())));
        let mut obstacles = Vec::new();
        let mut has_evicted = false;
        for pod in pods
            .iter()
            .filter(|pod| at_first.contains(&pod.uid()) && !goes_with_the_node(pod))
        {
            let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
            if pod.metadata.deletion_timestamp.is_some() {
                // With no kubelet to stop it, a pod stays until its Node is deleted.
                obstacles.extend(
                    node.is_ready()
                        .then(|| format!("{name} has not stopped yet")),
                );
            } else if let Some(why) = evict(client, pod, &name).await? {
                obstacles.push(format!("{name} cannot be evicted: {why}"));
            } else {
                output::note(format_args!("  evicted {name}"));
                has_evicted |= told.insert(name);
            }
        }
        if has_evicted {
            continue;
        } else if obstacles.is_empty() {
            return Ok(());
        } else if started.elapsed() >= timeout {
            bail!("{}", obstacles.join("; "));
        }
        for obstacle in obstacles.into_iter().filter(|its| told.insert(its.clone())) {
            output::note(format_args!("  waiting: {obstacle}"));
        }
        tokio::time::sleep(BETWEEN_TRIES.min(timeout.saturating_sub(started.elapsed()))).await;
    }
}
