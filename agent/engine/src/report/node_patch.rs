//! A report as the cluster takes it: a condition, a label, the annotation, and an Event.

use crate::health::Health;
use crate::kubernetes::{NodeView, Patch};
use crate::reconcile::OwnNode;
use hybrid_core::protocol::report::{ANNOTATION, Outcome, Report, shortened};
use hybrid_core::protocol::status::State;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Each label's value, or `None` to take it off.
pub type Labels = BTreeMap<String, Option<String>>;

pub const STATE_LABEL: &str = "hybrid-agent/state";

pub fn make(
    own: &OwnNode,
    node: &NodeView,
    labels: &Labels,
    report: &Report,
    health: &Health,
) -> Patch {
    let (state, at) = (health.state, format!("{:.0}", report.at));
    let is_well = state == State::Configured;
    let (reason, message) = match health.reasons.first() {
        Some(first) => (
            first.code.name(),
            format!("{}; {}", first.problem(), first.remedy),
        ),
        None => ("configured", report.status.reason.clone()),
    };
    let message = shortened(&message);
    let earlier = node.read_report();
    let (earlier, earlier_update) = earlier
        .map(|report| (report.status.state, report.update))
        .unzip();
    let mut condition = json!({
        "type": "HybridAgentReady",
        "status": if is_well { "True" } else { "False" },
        "reason": reason,
        "message": message,
        "lastHeartbeatTime": at,
    });
    if earlier.map(|state| state == State::Configured) != Some(is_well) {
        condition["lastTransitionTime"] = at.clone().into();
    }
    let event =
        |is_normal, reason, message| event(&own.access.node, &at, is_normal, reason, message);
    let of_state = (earlier != Some(state)).then(|| {
        let message = if is_well {
            message.into()
        } else {
            format!("{reason}: {message}")
        };
        event(state <= State::Waiting, state_event(state), message)
    });
    // A Node that is made anew has no report, and the last result is no news then.
    let is_news = earlier_update.is_some_and(|earlier| earlier != report.update);
    let of_update = report
        .update
        .as_ref()
        .filter(|_| is_news)
        .and_then(|update| {
            let outcome = update.result?;
            Some(event(
                outcome == Outcome::Applied,
                update_event(outcome),
                update.reason.clone(),
            ))
        });
    Patch {
        access: own.access.clone(),
        body: json!({
            "metadata": {"labels": labels, "annotations": {ANNOTATION: report.text()}},
            "status": {"conditions": [condition]},
        }),
        event: of_state,
        update_event: of_update,
    }
}

fn event(node: &str, at: &str, is_normal: bool, reason: &str, message: String) -> Value {
    json!({
        "metadata": {"generateName": format!("{node}.hybrid-agent-")},
        // Kubelet too gives the name as the UID, and `kubectl describe node` looks for that.
        "involvedObject": {"kind": "Node", "name": node, "uid": node},
        "source": {"component": "hybrid-agent", "host": node},
        "type": if is_normal { "Normal" } else { "Warning" },
        "reason": reason, "message": message,
        "firstTimestamp": at, "lastTimestamp": at, "count": 1,
    })
}

fn state_event(state: State) -> &'static str {
    match state {
        State::Configured => "HybridAgentConfigured",
        State::Waiting => "HybridAgentWaiting",
        State::Degraded => "HybridAgentDegraded",
        State::Invalid => "HybridAgentInvalid",
    }
}

fn update_event(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Applied => "HybridUpdateApplied",
        Outcome::RolledBack => "HybridUpdateRolledBack",
        Outcome::Refused => "HybridUpdateRefused",
    }
}
