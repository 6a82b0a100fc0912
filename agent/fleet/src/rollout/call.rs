//! The requests that a roll-out makes of the cluster. Each is about one Node, and may be repeated.

use crate::cluster::node::Node;
use crate::cluster::patch::Patch;
use crate::cluster::record::Record;
use crate::drain::{Pod, Removal, Volume};
use crate::machine::vm::Vm;
use hybrid_core::secret::Secret;

#[derive(Clone)]
pub enum Call {
    Read,
    Patch(Patch),
    PutRecord(Box<Record>),
    /// The Role that lets its holder read the node's update.
    PutRole,
    PutBinding,
    PutUpdate(Secret<Vec<u8>>),
    Delete(OfferPart),
    ListPods,
    /// All of the cluster's PersistentVolumes.
    ListVolumes,
    ListAttachments,
    Remove(Box<Pod>, Removal),
    DeleteNode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OfferPart {
    Update,
    Binding,
    Role,
}

impl OfferPart {
    pub const ALL: [Self; 3] = [Self::Update, Self::Binding, Self::Role];
}

pub enum Answer {
    Done,
    Node(Box<Node>),
    Pods(Vec<Pod>),
    Volumes(Vec<Volume>),
    /// The volumes that have a VolumeAttachment to the Node.
    Attached(Vec<String>),
    Vm(Option<Box<Vm>>),
    Guestinfo(Secret),
    Activations(Vec<Activation>),
    /// The cluster's reason for not evicting the pod yet.
    Refused(String),
}

pub struct Failure {
    pub text: String,
    /// The same request is bound to fail again.
    pub is_lasting: bool,
}

impl Failure {
    pub fn lasting(text: String) -> Self {
        Self {
            text,
            is_lasting: true,
        }
    }
}

/// One that was made for a single VM.
#[derive(Clone)]
pub struct Activation {
    pub id: String,
    /// The `mi-` IDs that it has registered.
    pub instances: Vec<String>,
}
