//! Requests to other machines, their replies, and the ways in which they fail.

use crate::finding::Finding;
use crate::secret::Secret;
use jiff::Timestamp;
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub method: &'static str,
    pub url: String,
    pub headers: Secret<Vec<(String, String)>>,
    pub body: String,
    /// The only CAs to trust for it, in PEM.
    pub authorities: Option<String>,
    /// The client's certificates and key for TLS, in PEM.
    pub identity: Option<Secret>,
}

impl Request {
    pub fn get(url: impl Into<String>) -> Self {
        Self {
            method: "GET",
            url: url.into(),
            ..Self::default()
        }
    }

    pub fn post(url: impl Into<String>, content_type: &str, body: impl ToString) -> Self {
        let request = Self {
            method: "POST",
            body: body.to_string(),
            ..Self::get(url)
        };
        request.header("content-type", content_type)
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        let mut headers = self.headers.into_exposed();
        headers.push((name.into(), value.into()));
        Self {
            headers: Secret::new(headers),
            ..self
        }
    }
}

pub const JSON: &str = "application/json";

#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub status: u16,
    /// The `X-Amzn-ErrorType` header.
    pub error_type: Option<String>,
    pub date: Option<Timestamp>,
    pub body: Secret,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(self.body.expose()).unwrap_or_default()
    }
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

/// From the value of a `Date` header.
pub fn date(header: &[u8]) -> Option<jiff::Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(header)
        .ok()
}
