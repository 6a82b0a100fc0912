//! What the VM's console is told: one line for each change, and nothing alarming on a healthy boot.

use crate::health::Health;
use crate::program::Level;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::status::State;
use std::time::Duration;

/// A wait that is part of every boot gets its cause and remedy only once it has lasted this long.
const USUAL_WAIT: Duration = Duration::from_secs(2 * 60);

const USUAL_WAITS: [(Code, &str); 7] = [
    (Code::ApiUnreachable, "for Bottlerocket's API to answer"),
    (
        Code::NotRegistered,
        "for the control container to register with SSM",
    ),
    (Code::NoCredentials, "for AWS credentials"),
    (Code::DiscoveryPending, "for EKS to describe the cluster"),
    (Code::PairOnTrial, "for AWS to accept the new certificate"),
    (
        Code::ApplyPending,
        "for Bottlerocket to apply the node's settings",
    ),
    (Code::KubeletStarting, "for kubelet to start"),
];

#[derive(Default)]
pub struct Console {
    last: Option<Health>,
    /// When the present usual wait began, until its cause has been told.
    untold_since: Option<Duration>,
}

impl Console {
    pub fn lines(&mut self, health: &Health, now: Duration) -> Vec<(Level, String)> {
        let last = self.last.replace(health.clone());
        let verdict = |health: &Health| {
            (
                health.state,
                health.reasons.clone(),
                health
                    .node_name
                    .clone()
                    .filter(|_| health.reasons.is_empty()),
            )
        };
        let mut lines = Vec::new();
        if last.as_ref().map(verdict) != Some(verdict(health)) {
            lines = verdict_lines(health);
            self.untold_since = (health.state == State::Waiting).then_some(now);
        } else if self
            .untold_since
            .take_if(|since| now >= *since + USUAL_WAIT)
            .is_some()
        {
            let usual = health
                .reasons
                .iter()
                .filter(|reason| usual_wait(reason).is_some());
            lines.extend(usual.map(|reason| {
                (
                    Level::Warning,
                    format!("hybrid-agent still waiting: {reason}"),
                )
            }));
        }
        let is_new = |warning: &&Finding| {
            last.as_ref()
                .is_none_or(|last| !last.warnings.contains(warning))
        };
        let warnings = health.warnings.iter().filter(is_new);
        lines.extend(warnings.map(|warning| (Level::Warning, format!("hybrid-agent: {warning}"))));
        lines
    }
}

fn usual_wait(reason: &Finding) -> Option<&'static str> {
    let mut waits = USUAL_WAITS.into_iter();
    waits.find_map(|(code, words)| reason.is(code).then_some(words))
}

fn verdict_lines(health: &Health) -> Vec<(Level, String)> {
    let (state, name) = (health.state, health.node_name.as_deref().unwrap_or(""));
    let line = |level, rest| (level, format!("hybrid-agent {state}{rest}"));
    if state == State::Configured {
        let reason = health.status().reason;
        return vec![line(Level::Info, format!(": {name}: {reason}"))];
    }
    let of_reason = |reason| match (state, usual_wait(reason)) {
        (State::Waiting, Some(words)) => line(Level::Info, format!(" {words}")),
        (State::Waiting, None) => line(Level::Info, format!(": {reason}")),
        _ => line(Level::Error, format!(": {reason}")),
    };
    let mut lines = Vec::from_iter(health.reasons.iter().map(of_reason));
    lines.dedup();
    lines
}
