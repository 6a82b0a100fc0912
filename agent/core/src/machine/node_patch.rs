//! A report as the cluster takes it: a condition, a label, the annotation, and an Event.

use crate::health::Health;
use crate::kubernetes::{NodeView, Patch};
use crate::reconcile::OwnNode;
use crate::report::{ANNOTATION, Report, shortened};
use crate::status::State;
use serde_json::json;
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
            first.code,
            format!("{}: {}; {}", first.place, first.cause, first.remedy),
        ),
        None => ("configured", report.status.reason.clone()),
    };
    let message = shortened(&message);
    let earlier = node
        .report
        .as_deref()
        .and_then(|text| Report::read(text).ok());
    let earlier = earlier.map(|report| report.status.state);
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
    let name = &own.access.node;
    let event = (earlier != Some(state)).then(|| {
        json!({
            "metadata": {"generateName": format!("{name}.hybrid-agent-")},
            // Kubelet too gives the name as the UID, and `kubectl describe node` looks for that.
            "involvedObject": {"kind": "Node", "name": name, "uid": name},
            "source": {"component": "hybrid-agent", "host": name},
            "type": if state <= State::Waiting { "Normal" } else { "Warning" },
            "reason": format!("HybridAgent{state:?}"),
            "message": if is_well { message.into() } else { format!("{reason}: {message}") },
            "firstTimestamp": at,
            "lastTimestamp": at,
            "count": 1,
        })
    });
    Patch {
        access: own.access.clone(),
        body: json!({
            "metadata": {"labels": labels, "annotations": {ANNOTATION: report.text()}},
            "status": {"conditions": [condition]},
        }),
        event,
    }
}
