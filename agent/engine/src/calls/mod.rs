//! The calls that the agent makes while it goes on with its work, and the ways in which they fail.

pub mod obstacle;
pub mod replies;

use crate::kubernetes::{Access, NodeView, Patch, Vitals, Watch};
use crate::os_update::OsCall;
use crate::rehearsal::Rehearsal;
use hybrid_core::aws::session::SessionRequest;
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::cluster::Described;
use hybrid_core::http::{Reply, Request};
use hybrid_core::protocol::diagnosis::Diagnosis;
use hybrid_core::secret::Secret;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    CreateSession(Box<SessionRequest>),
    DescribeCluster {
        name: String,
        region: String,
        keys: Keys,
    },
    /// Whether SSM answers in this region, and so does any one of these registries.
    Reach(String, Vec<String>),
    WatchNode(Box<Watch>),
    PatchNode(Box<Patch>),
    FetchOffer(Box<Access>),
    Rehearse(Box<Rehearsal>),
    ReadVitals(Box<Access>),
    /// It fails as [`CallError::Unreachable`] only if the request was surely not sent.
    AskCa(Box<Request>),
    /// To the host's own API. It may take minutes.
    Os(OsCall),
    /// `hybrid-agent doctor`.
    Diagnose,
    ReadKubeletLog,
}

/// The same for any two calls that ask the same thing.
#[derive(Clone, PartialEq)]
pub enum Subject {
    /// With the request's fingerprint.
    Session(String),
    /// With its name and region.
    Cluster(String, String),
    Reach,
    /// With the Node's URL.
    Watch(String),
    Patch,
    Offer,
    /// With the hash of its offer.
    Rehearsal(String),
    Vitals,
    Ca,
    Os,
    Diagnosis,
    KubeletLog,
}

impl Call {
    pub fn subject(&self) -> Subject {
        match self {
            Self::CreateSession(request) => Subject::Session(request.fingerprint()),
            Self::DescribeCluster { name, region, .. } => {
                Subject::Cluster(name.clone(), region.clone())
            }
            Self::Reach(..) => Subject::Reach,
            Self::WatchNode(watch) => Subject::Watch(watch.access.node_url()),
            Self::PatchNode(_) => Subject::Patch,
            Self::FetchOffer(_) => Subject::Offer,
            Self::Rehearse(rehearsal) => Subject::Rehearsal(rehearsal.offer.clone()),
            Self::ReadVitals(_) => Subject::Vitals,
            Self::AskCa(_) => Subject::Ca,
            Self::Os(_) => Subject::Os,
            Self::Diagnose => Subject::Diagnosis,
            Self::ReadKubeletLog => Subject::KubeletLog,
        }
    }
}

/// What came of a [`Call`].
#[derive(Debug)]
pub enum Response {
    Session(Issued),
    Cluster(Described),
    Reached,
    /// `None` if there is no such Node.
    Node(Option<NodeView>),
    /// The bytes of the update. `None` if there is no such Secret, or the node may not read it.
    Offer(Option<Secret<Vec<u8>>>),
    Vitals(Vitals),
    /// Whatever its status.
    Ca(Reply),
    /// An error is the reason why it has surely not been done.
    Os(Result<(), String>),
    Diagnosis(Diagnosis),
    /// It is empty if it cannot be read.
    KubeletLog(Secret),
}
