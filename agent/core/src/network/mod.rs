//! The calls that the agent makes to other machines, and the ways in which they fail.

mod obstacle;
mod replies;

pub use obstacle::Obstacle;
pub use replies::{cluster_failure, is_from_service, registry_answers, ssm_answers};

use crate::aws::profile::{Issued, Keys};
use crate::aws::{Reply, session::SessionRequest};
use crate::cluster::Described;
use crate::finding::Finding;
use crate::kubernetes::{Access, NodeView, Patch, Vitals, Watch};
use crate::rehearsal::Rehearsal;
use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    CreateSession(Box<SessionRequest>),
    DescribeCluster {
        name: String,
        region: String,
        keys: Keys,
    },
    /// Whether SSM answers, and so does any one of these registries.
    Reach {
        region: String,
        registries: Vec<String>,
    },
    WatchNode(Box<Watch>),
    PatchNode(Box<Patch>),
    FetchOffer(Box<Access>),
    Rehearse(Box<Rehearsal>),
    ReadVitals(Box<Access>),
    /// It fails as [`CallError::Unreachable`] only if the request was surely not sent.
    AskCa(Box<Exchange>),
}

/// One request to a CA. It is a POST if it has a body.
#[derive(Clone, Debug, PartialEq)]
pub struct Exchange {
    pub url: String,
    pub headers: Secret<Vec<(String, String)>>,
    pub body: Option<String>,
    /// The only CAs to trust for it, in PEM.
    pub authorities: Option<String>,
    /// The client's certificates and key for TLS, in PEM.
    pub identity: Option<Secret>,
}

/// The same for any two calls that ask the same thing.
#[derive(Clone, PartialEq)]
pub enum Subject {
    /// With the request's fingerprint.
    Session(String),
    Cluster {
        name: String,
        region: String,
    },
    Reach,
    /// With the Node's URL.
    Watch(String),
    Patch,
    Offer,
    /// With the hash of its offer.
    Rehearsal(String),
    Vitals,
    Ca,
}

impl Call {
    pub fn subject(&self) -> Subject {
        match self {
            Self::CreateSession(request) => Subject::Session(request.fingerprint()),
            Self::DescribeCluster { name, region, .. } => Subject::Cluster {
                name: name.clone(),
                region: region.clone(),
            },
            Self::Reach { .. } => Subject::Reach,
            Self::WatchNode(watch) => Subject::Watch(watch.access.node_url()),
            Self::PatchNode(_) => Subject::Patch,
            Self::FetchOffer(_) => Subject::Offer,
            Self::Rehearse(rehearsal) => Subject::Rehearsal(rehearsal.offer.clone()),
            Self::ReadVitals(_) => Subject::Vitals,
            Self::AskCa(_) => Subject::Ca,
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
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallError {
    Unreachable(Finding),
    Busy(Finding),
    /// The service itself said no. Only this one is evidence against the node.
    Refused(Finding),
    /// The request could not be made, or the answer is not the service's, such as a proxy's page.
    Garbled(Finding),
}

impl CallError {
    /// `finding` says why this reply from AWS is of no use.
    pub fn of(reply: &Reply, finding: Finding) -> Self {
        if reply.is_busy() {
            Self::Busy(finding)
        } else if reply.is_refusal() {
            Self::Refused(finding)
        } else {
            Self::Garbled(finding)
        }
    }

    pub fn finding(&self) -> &Finding {
        match self {
            Self::Unreachable(finding)
            | Self::Busy(finding)
            | Self::Refused(finding)
            | Self::Garbled(finding) => finding,
        }
    }
}

impl From<CallError> for Finding {
    fn from(error: CallError) -> Self {
        error.finding().clone()
    }
}
