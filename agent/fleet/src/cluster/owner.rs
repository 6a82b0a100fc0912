//! Which fleet a Node belongs to, so that several can share a cluster.

use super::names::{self, Index};
use super::node::Node;
use super::patch::Patch;
use crate::file::{DEFAULT_NAME, FLEET_LABEL, Member, PIN_LABEL};
use hybrid_core::finding::{Code, Findings};
use std::collections::BTreeSet;

/// A Node that release 0.3.0 pinned has no label for it.
pub fn of(node: &Node) -> Option<&str> {
    node.label(FLEET_LABEL)
        .or(names::pin(node).map(|_| DEFAULT_NAME))
}

/// Whether what an earlier run has left on the Node is this fleet's to tidy away.
pub fn is_kept_by(fleet: &str, node: &Node) -> bool {
    of(node).unwrap_or(DEFAULT_NAME) == fleet
}

/// Gives the Node its owner, and under SSM its name. `None` if it has both.
pub fn pinning(fleet: &str, member: &Member, node: &Node) -> Option<Patch> {
    let name = member
        .certificate
        .is_none()
        .then_some((PIN_LABEL, &*member.name));
    let lacking = name
        .into_iter()
        .chain([(FLEET_LABEL, fleet)])
        .filter(|(key, value)| node.label(key) != Some(value));
    let patch = Patch {
        labels: lacking
            .map(|(key, value)| (key.into(), Some(value.into())))
            .collect(),
        is_conditional: true,
        ..Patch::default()
    };
    (!patch.labels.is_empty()).then_some(patch)
}

/// Leaves out the Nodes of other fleets. It is an error for a selected member to name one, unless the fleet `adopts` it.
pub fn own_nodes(
    fleet: &str,
    members: &[Member],
    nodes: Vec<Node>,
    adopts: bool,
    findings: &mut Findings,
) -> Vec<Node> {
    let (mut ours, others): (Vec<_>, Vec<_>) = nodes
        .into_iter()
        .partition(|node| of(node).is_none_or(|owner| owner == fleet));
    let (own, foreign) = (Index::new(members, &ours), Index::new(members, &others));
    let mut adopted = BTreeSet::new();
    for member in members
        .iter()
        .filter(|member| member.is_selected && own.nodes_of(member).is_empty())
    {
        for node in foreign.proven(&member.name) {
            if adopts {
                adopted.insert(node.name().to_owned());
            } else {
                let cause = format!(
                    "its Node {} belongs to the fleet `{}`, and this file is of `{fleet}`",
                    node.name(),
                    of(node).unwrap_or_default()
                );
                findings.error(Code::OtherFleet.at(&member.name, cause, "take the node out of this file, or take it over with `hybridctl apply --adopt`"));
            }
        }
    }
    ours.extend(
        others
            .into_iter()
            .filter(|node| adopted.contains(node.name())),
    );
    ours
}
