//! What a fleet file is compared with.

use crate::cluster::{node::Node, record::Records};
use crate::machine::vm::Vm;
use jiff::Timestamp;
use std::collections::BTreeSet;

/// The cluster at one moment, as far as it is this fleet's.
pub struct Survey {
    pub nodes: Vec<Node>,
    pub records: Records,
    pub history: History,
    /// By the API server's clock.
    pub now: Timestamp,
    pub machines: Machines,
}

/// What a comparison must know of the past.
#[derive(Default)]
pub struct History {
    /// Those that were applied to a node, and that the checkout is older than.
    pub newer_commits: BTreeSet<String>,
    /// A newer OS than the file's is a difference.
    pub lowers_os: bool,
}

/// The VMs at one moment, and what the operator says of them.
#[derive(Default)]
pub struct Machines {
    /// Every VM of the file's vCenters, ours or not. `None` if a login is not at hand.
    pub vms: Option<Vec<Vm>>,
    /// The nodes for which an earlier run has left an activation.
    pub with_activations: BTreeSet<String>,
    /// The nodes of `--replace`.
    pub to_replace: BTreeSet<String>,
    /// `--adopt`.
    pub adopts: bool,
}
