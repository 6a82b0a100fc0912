//! What a pass found, with its findings kept whole. A [`Status`] is the same in words.

use hybrid_core::finding::{Code, Finding, Severity};
use hybrid_core::pki::Certificate;
use hybrid_core::protocol::status::{Renewal, State, Status};
use hybrid_core::spec::Provider;
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    pub state: State,
    /// The causes of the state.
    pub reasons: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub provider: Option<Provider>,
    pub node_name: Option<String>,
    pub credentials_expire_at: Option<Timestamp>,
    pub certificate_expires_at: Option<Timestamp>,
    pub certificate_starts_at: Option<Timestamp>,
    /// `None` unless the node enrolls.
    pub renewal: Option<Renewal>,
}

impl Health {
    pub fn note_certificate(&mut self, leaf: &Certificate) {
        (self.certificate_starts_at, self.certificate_expires_at) =
            (Some(leaf.not_before), Some(leaf.not_after));
    }

    /// Gives the finding the weight of its code.
    pub fn report(&mut self, finding: Finding) {
        match finding.severity() {
            Severity::Error => self.worsen(State::Degraded, finding),
            Severity::Wait => self.worsen(State::Waiting, finding),
            Severity::Warning => self.warn(finding),
        }
    }

    /// The worst state wins, with all of its reasons.
    pub fn worsen(&mut self, state: State, finding: Finding) {
        if state > self.state {
            (self.state, self.reasons) = (state, vec![finding]);
        } else if state == self.state && !self.reasons.contains(&finding) {
            self.reasons.push(finding);
        }
    }

    pub fn warn(&mut self, finding: Finding) {
        if !self.warnings.contains(&finding) {
            self.warnings.push(finding);
        }
    }

    pub fn status(&self) -> Status {
        let mut status = Status {
            provider: self.provider,
            renewal: self.renewal.clone(),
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
pub fn expired_since(status: &Status, now: Timestamp) -> Vec<Finding> {
    let expired = |at: Option<Timestamp>, code: Code, what: &str| {
        let at = at.filter(|at| *at < now && status.state < State::Degraded)?;
        let cause = format!("the time ran out at {at}, and the agent has recorded no renewal");
        let remedy =
            "check that the agent runs and that the disk has room, then run `hybrid-agent doctor`";
        Some(code.at(format!("the node's {what}"), cause, remedy))
    };
    let (keys, leaf) = (status.credentials_expire_at, status.certificate_expires_at);
    let of_keys = expired(keys, Code::CredentialsExpired, "credentials");
    let of_leaf = expired(leaf, Code::CertificateExpired, "certificate");
    of_keys.into_iter().chain(of_leaf).collect()
}
