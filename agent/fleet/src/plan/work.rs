//! What is to be done to one node's VMs.

use crate::machine::mark::Stage;
use crate::machine::vm::Vm;

#[derive(Clone, Default)]
pub struct Work {
    pub kind: Kind,
    /// The VM that the node has, or that is to go. The `command` driver shows none.
    pub old: Option<Vm>,
    /// One that an earlier run has begun.
    pub new: Option<Vm>,
    /// The name of the old VM's Node.
    pub node_name: Option<String>,
    /// The old VM is marked as ours first.
    pub adopts: bool,
    /// For each card of the new VM.
    pub macs: Vec<String>,
    /// The `command` driver's.
    pub command: Option<Vec<String>>,
    pub site: Option<String>,
    pub pool: String,
    /// The operator has named the node with `--replace`.
    pub is_named: bool,
    /// An earlier run has left an activation for the node.
    pub has_activations: bool,
    /// Why no VM may be destroyed, whatever the flags.
    pub veto: Option<String>,
    /// A change of size or network that this work does not make.
    pub leaves: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kind {
    /// It makes no VM, and destroys none.
    #[default]
    Keep,
    Create,
    /// The old VM stays until the new one is well.
    Replace,
    /// The old VM goes first.
    Remake,
    Retire,
    /// An earlier run has left a replacement at this stage.
    Resume(Stage),
}

impl Kind {
    pub fn may_destroy(self) -> bool {
        !matches!(self, Self::Keep | Self::Create)
    }

    /// Whether it begins only with `--allow-destroy`.
    pub fn needs_flag(self) -> bool {
        matches!(self, Self::Replace | Self::Remake | Self::Retire)
    }
}
