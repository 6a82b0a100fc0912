//! The requests that a roll-out makes of the cluster. Each is about one Node, and may be repeated.

use crate::cluster::node::Node;
use crate::cluster::patch::Patch;
use crate::cluster::record::Record;
use crate::drain::Pod;
use hybrid_core::secret::Secret;

#[derive(Clone)]
pub enum Call {
    Read,
    Patch(Patch),
    PutRecord(Record),
    /// The Role that lets its holder read the node's update.
    PutRole,
    PutBinding,
    PutUpdate(Secret<Vec<u8>>),
    Delete(OfferPart),
    ListPods,
    Evict(Pod),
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
    /// The cluster's reason for not evicting the pod yet.
    Refused(String),
}

pub struct Failure {
    pub text: String,
    /// The same request is bound to fail again.
    pub is_lasting: bool,
}
