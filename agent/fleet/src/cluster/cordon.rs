//! The cordon and the taints of a drain. Each is marked as ours, so that a run which holds the lock
//! can lift those of one that was killed, and nobody else's.

use super::node::{Node, Taint};
use super::patch::Patch;
use hybrid_core::protocol::report::OFFER_ANNOTATION;

const ANNOTATION: &str = "hybrid-agent/cordoned-by";
/// The value of that annotation, and of our taints.
const OURS: &str = "hybridctl";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DrainTaint {
    /// Has Kubernetes detach volumes that no kubelet will unmount.
    OutOfService,
    /// Keeps a DaemonSet, which ignores a cordon, from putting its pod back.
    KeepOff,
}

impl DrainTaint {
    fn taint(self) -> Taint {
        match self {
            Self::OutOfService => {
                Taint::new("node.kubernetes.io/out-of-service", OURS, "NoExecute")
            }
            Self::KeepOff => Taint::new("hybrid-agent/draining", OURS, "NoSchedule"),
        }
    }

    /// `None` if the Node has it, from whomever.
    pub fn patch(self, node: &Node) -> Option<Patch> {
        let ours = self.taint();
        let is_there = node.taints().iter().any(|other| ours.replaces(other));
        (!is_there).then(|| Patch {
            taints: Some([node.taints(), &[ours]].concat()),
            ..Patch::default()
        })
    }
}

fn is_our_taint(taint: &Taint) -> bool {
    taint.value == OURS
        && [DrainTaint::OutOfService, DrainTaint::KeepOff]
            .iter()
            .any(|ours| ours.taint().key == taint.key)
}

/// `kubectl uncordon` leaves our annotation, so that alone does not make a later cordon ours.
pub fn is_ours(node: &Node) -> bool {
    node.is_cordoned()
        && node.annotation(ANNOTATION).is_some()
        && !node.is_cordoned_by_another_program()
}

/// Also withdraws an offer that a killed `apply` has left, so that no trial begins.
pub fn setting(node: &Node) -> Patch {
    let mut patch = Patch {
        is_conditional: true,
        ..Patch::annotation(OFFER_ANNOTATION, None)
    };
    if !node.is_cordoned() {
        patch.annotations.insert(ANNOTATION, Some(OURS.into()));
        patch.unschedulable = Some(true);
    }
    patch
}

/// `None` if the Node has no mark of ours, or must stay drained for a reboot. It also withdraws any
/// offer, so that an agent which has yet to say that it reboots never does.
pub fn lifting(node: &Node) -> Option<Patch> {
    let has_our_marks =
        node.annotation(ANNOTATION).is_some() || node.taints().iter().any(is_our_taint);
    (has_our_marks && !node.is_rebooting()).then(|| Patch {
        taints: Some(
            node.taints()
                .iter()
                .filter(|taint| !is_our_taint(taint))
                .cloned()
                .collect(),
        ),
        unschedulable: is_ours(node).then_some(false),
        annotations: [(ANNOTATION, None), (OFFER_ANNOTATION, None)].into(),
        ..Patch::default()
    })
}
