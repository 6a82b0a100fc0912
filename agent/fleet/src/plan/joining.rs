//! Which Node is a new VM's, and whether it is well.

use crate::cluster::names;
use crate::cluster::node::Node;
use crate::file::{Member, Wanted};
use crate::machine::vm::Vm;
use crate::status::row::{Row, State};
use hybrid_core::names::{is_instance_id, is_same_machine};
use jiff::Timestamp;

pub enum Verdict {
    Well,
    NotYet(String),
    /// No waiting will mend this.
    Wrong(String),
}

/// `None` if the Node does not say which machine it is.
pub fn runs_on(node: &Node, vm: &Vm) -> Option<bool> {
    Some(is_same_machine(&node.report()?.machine?, &vm.bios_uuid))
}

/// Whether the Node may be that of this member's new VM. Under SSM, that is only the Node's own word.
pub fn may_be_of(node: &Node, member: &Member, vm: Option<&Vm>) -> bool {
    let has_name = match member.node_name() {
        Some(name) => node.name() == name,
        None => {
            is_instance_id(node.name())
                && names::pin(node).or(names::claim(node)) == Some(&member.name)
        }
    };
    has_name && vm.and_then(|vm| runs_on(node, vm)) != Some(false)
}

pub fn judge(node: &Node, wanted: &Wanted, must_get_ready: bool, now: Timestamp) -> Verdict {
    let row = Row::of_node(node, wanted.member.reports, now);
    if let Some((running, variant)) = row
        .variant
        .as_deref()
        .zip(wanted.variant())
        .filter(|(running, variant)| running != variant)
    {
        return Verdict::Wrong(format!(
            "it runs {running}, and os.variant says {variant}; correct the template, or that key"
        ));
    }
    let lacks_variant =
        row.variant.is_none() && wanted.variant().is_some() && wanted.member.reports;
    if row.state != State::Configured && wanted.member.reports {
        Verdict::NotYet(format!(
            "its agent is {}: {}",
            row.state,
            row.reason.replace('\n', "; ")
        ))
    } else if !node.is_ready() && (must_get_ready || !node.lacks_only_a_cni()) {
        Verdict::NotYet(format!("its Node {} is not Ready", node.name()))
    } else if lacks_variant {
        Verdict::NotYet("its Node does not say which variant it runs".into())
    } else {
        Verdict::Well
    }
}
