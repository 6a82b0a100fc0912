//! What a pass found, with its findings kept whole. A [`Status`] is the same in words.

use crate::finding::{Code, Finding, Severity};
use crate::pki::Certificate;
use crate::spec::Provider;
use crate::status::{Renewal, State, Status};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Health {
    pub state: State,
    /// The causes of the state.
    pub reasons: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub provider: Option<Provider>,
    pub node_name: Option<String>,
    pub credentials_expire_at: Option<Timestamp>,
    pub certificate_expires_at: Option<Timestamp>,
    pub(crate) certificate_starts_at: Option<Timestamp>,
    /// `None` unless the node enrolls.
    pub renewal: Option<Renewal>,
}

/// A status with what its released form has no field for.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recorded {
    #[serde(flatten)]
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

impl Health {
    pub(crate) fn note_certificate(&mut self, leaf: &Certificate) {
        (self.certificate_starts_at, self.certificate_expires_at) =
            (Some(leaf.not_before), Some(leaf.not_after));
    }

    pub(crate) fn recorded(&self) -> Recorded {
        Recorded {
            status: self.status(),
            renewal: self.renewal.clone(),
        }
    }

    /// Gives the finding the weight of its code.
    pub(crate) fn report(&mut self, finding: Finding) {
        match finding.severity() {
            Severity::Error => self.worsen(State::Degraded, finding),
            Severity::Wait => self.worsen(State::Waiting, finding),
            Severity::Warning => self.warn(finding),
        }
    }

    /// The worst state wins, with all of its reasons.
    pub(crate) fn worsen(&mut self, state: State, finding: Finding) {
        if state > self.state {
            (self.state, self.reasons) = (state, vec![finding]);
        } else if state == self.state && !self.reasons.contains(&finding) {
            self.reasons.push(finding);
        }
    }

    pub(crate) fn warn(&mut self, finding: Finding) {
        if !self.warnings.contains(&finding) {
            self.warnings.push(finding);
        }
    }

    pub(crate) fn status(&self) -> Status {
        let mut status = Status {
            provider: self.provider,
            node_name: self.node_name.clone(),
            credentials_expire_at: self.credentials_expire_at,
            certificate_expires_at: self.certificate_expires_at,
            warnings: self.warnings.iter().map(ToString::to_string).collect(),
            ..Status::default()
        };
        for reason in &self.reasons {
            status.report(self.state, reason);
        }
        status
    }
}

/// What has run out since `status` was true, for when no pass can look again.
pub(crate) fn expired_since(status: &Status, now: Timestamp) -> Vec<Finding> {
    let times = [
        (
            status.credentials_expire_at,
            Code::CredentialsExpired,
            "the node's credentials",
        ),
        (
            status.certificate_expires_at,
            Code::CertificateExpired,
            "the node's certificate",
        ),
    ];
    let expired = |(at, code, what): (Option<Timestamp>, Code, &str)| {
        let at = at.filter(|at| *at < now && status.state < State::Degraded)?;
        let cause = format!("the time ran out at {at}, and the agent has recorded no renewal");
        let remedy =
            "check that the agent runs and that the disk has room, then run `hybrid-agent doctor`";
        Some(code.at(what, cause, remedy))
    };
    times.into_iter().filter_map(expired).collect()
}
