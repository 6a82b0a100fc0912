//! Puts the reason why a node has not joined on the console, which may be the only way in.

use super::Diagnosis;
use crate::host::Host;
use hybrid_engine::timing::backoff;
use std::path::Path;
use std::time::Duration;
use tokio::{process::Command, time::sleep};

const TIME_TO_JOIN: Duration = Duration::from_secs(3 * 60);
/// For an agent that starts on a host that has long been up.
const TIME_TO_SETTLE: Duration = Duration::from_secs(10);
const FIRST_REPEAT: Duration = Duration::from_secs(60);
const SLOWEST_REPEAT: Duration = Duration::from_secs(30 * 60);

/// Returns once no check fails.
pub async fn until_joined(host: &Host, container: &str, host_root: Option<&Path>) {
    let uptime = host.uptime().unwrap_or_default();
    sleep(TIME_TO_JOIN.saturating_sub(uptime).max(TIME_TO_SETTLE)).await;
    let mut announced = None;
    for attempt in 0.. {
        if let Some(report) = examine(container, host_root).await {
            let failure = report.first_failure().cloned();
            match &failure {
                None if announced.is_none() => return,
                None => return tracing::info!("hybrid-agent doctor: no check fails any more"),
                Some(_) if failure == announced => {}
                Some(check) => tracing::error!(
                    "hybrid-agent doctor: {}: {}; {}",
                    check.name,
                    check.detail,
                    check.remedy
                ),
            }
            announced = failure;
        }
        sleep(backoff(
            FIRST_REPEAT,
            SLOWEST_REPEAT,
            attempt,
            fastrand::f64(),
        ))
        .await;
    }
}

/// In a process of its own, so that the agent keeps none of its memory and shares none of its risks.
async fn examine(container: &str, host_root: Option<&Path>) -> Option<Diagnosis> {
    let mut command = Command::new(std::env::current_exe().ok()?);
    command
        .args(["doctor", "--json", "--name", container])
        .kill_on_drop(true);
    if let Some(root) = host_root {
        command.arg("--host-root").arg(root);
    }
    serde_json::from_slice(&command.output().await.ok()?.stdout).ok()
}
