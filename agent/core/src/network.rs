//! The calls that the agent makes to other machines, and the ways in which they fail.

use crate::aws::profile::{Issued, Keys};
use crate::aws::{Reply, session::SessionRequest};
use crate::cluster::Described;
use crate::finding::{Code, Finding};
use crate::kubernetes::{Access, NodeView, Patch, Vitals, Watch};
use crate::rehearsal::Rehearsal;
use crate::secret::Secret;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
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
#[non_exhaustive]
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
pub(crate) enum Subject {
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
    Rehearsal,
    Vitals,
    Ca,
}

impl Call {
    pub(crate) fn subject(&self) -> Subject {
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
            Self::Rehearse(_) => Subject::Rehearsal,
            Self::ReadVitals(_) => Subject::Vitals,
            Self::AskCa(_) => Subject::Ca,
        }
    }
}

/// What came of a [`Call`].
#[derive(Debug)]
#[non_exhaustive]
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
#[non_exhaustive]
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

/// Whether SSM, asked with no credentials, is there and would serve the control container.
pub fn ssm_answers(address: &str, reply: &Reply) -> Result<(), CallError> {
    let is_up = matches!(reply.status, 200..300 | 400..500) && !reply.is_busy();
    answers(is_up && !is_web_page(reply), address, reply)
}

/// Whether a registry's `/v2/` says that it would serve an image, at once or after a login.
pub fn registry_answers(address: &str, reply: &Reply) -> Result<(), CallError> {
    let is_up = reply.status == 401 || (reply.status == 200 && !is_web_page(reply));
    answers(is_up, address, reply)
}

/// Whether the answer is a service's own, whatever it says, and not the page of a proxy on the way.
pub fn is_from_service(reply: &Reply) -> bool {
    !is_web_page(reply) && !matches!(reply.status, 407 | 502..=504)
}

/// For an answer from the cluster that is not the one asked for.
pub fn cluster_failure(status: u16) -> CallError {
    let finding =
        |remedy| Code::ReportFailed.at("the cluster", format!("it answers {status}"), remedy);
    match status {
        401 | 403 => CallError::Refused(finding(
            "check the access entry of the node's role, and any admission webhook for Nodes",
        )),
        429 | 500.. => CallError::Busy(finding("the agent tries again")),
        _ => CallError::Garbled(finding(
            "check any proxy on the way, and any admission webhook for Nodes",
        )),
    }
}

fn is_web_page(reply: &Reply) -> bool {
    let body = reply.body.expose().to_lowercase();
    body.contains("<html") || body.contains("<!doctype html")
}

fn answers(is_up: bool, address: &str, reply: &Reply) -> Result<(), CallError> {
    if is_up {
        return Ok(());
    }
    let page = if is_web_page(reply) {
        " with a web page"
    } else {
        ""
    };
    let cause = format!(
        "it answers {}{page}, so the agent does not restart the control container yet",
        reply.status
    );
    let remedy = "wait until it is back, and check any proxy on the way";
    Err(CallError::Unreachable(
        Code::Unreachable.at(address, cause, remedy),
    ))
}

/// Why no reply came.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Obstacle {
    Silence {
        seconds: u64,
    },
    /// The status with which a proxy refused a tunnel.
    ProxyRefusal(u16),
    /// With the name of the CA that signed the server's certificate, if that is known.
    UnknownIssuer(Option<String>),
    CertificateExpired,
    CertificateNotYetValid,
    /// It is for another name, or is damaged.
    CertificateInvalid,
    /// In the words of the operating system or of a library. They are shown, and never read.
    Other(String),
}

impl Obstacle {
    /// An unknown issuer, named from the certificate that the server showed.
    pub fn issuer_of(der: &[u8]) -> Self {
        let parsed = x509_parser::parse_x509_certificate(der).ok();
        let issuer = parsed.map(|(_, certificate)| certificate.issuer().to_string());
        // The server chose this text.
        let printable = |name: String| name.chars().filter(|c| !c.is_control()).take(200).collect();
        Self::UnknownIssuer(issuer.map(printable))
    }

    /// Whether the connection got as far as the server's certificate.
    pub fn is_about_a_certificate(&self) -> bool {
        !matches!(
            self,
            Self::Silence { .. } | Self::ProxyRefusal(_) | Self::Other(_)
        )
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Silence { seconds } => write!(f, "no answer in {seconds} s"),
            Self::ProxyRefusal(407) => f.write_str("it answers 407: it wants a user name and password, or other ones, before it opens a tunnel"),
            Self::ProxyRefusal(status) => write!(f, "it answers {status}, and refuses a tunnel to this host"),
            Self::UnknownIssuer(issuer) => {
                let issuer = issuer.as_ref().map_or("a CA".into(), |name| format!("`{name}`"));
                write!(f, "UnknownIssuer: its certificate is signed by {issuer}, which the node does not trust")
            }
            Self::CertificateExpired => f.write_str("by the node's clock, its certificate expired"),
            Self::CertificateNotYetValid => f.write_str("by the node's clock, its certificate is not valid yet"),
            Self::CertificateInvalid => f.write_str("its certificate is for another name, or does not verify"),
            Self::Other(words) => f.write_str(words),
        }
    }
}
