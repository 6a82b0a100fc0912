//! Requests to other machines, their replies, and the ways in which they fail.

use crate::aws::Reply;
use crate::finding::Finding;
use crate::secret::Secret;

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
