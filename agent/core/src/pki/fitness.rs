//! Whether Roles Anywhere will take a certificate, as far as can be told without asking.

use super::Certificate;
use crate::finding::{Code, Finding};
use jiff::{SignedDuration, Timestamp};

impl Certificate {
    pub fn expired(&self, now: Timestamp, place: &str) -> Option<Finding> {
        (now > self.not_after).then(|| {
            let cause = format!("the certificate expired at {}", self.not_after);
            let remedy = "supply a new certificate, or correct the clock";
            Code::CertificateExpired.at(place, cause, remedy)
        })
    }

    /// From 30 days ahead, or a third of a shorter life.
    pub fn expiring(&self, now: Timestamp, place: &str) -> Option<Finding> {
        let life = self.not_after.duration_since(self.not_before);
        let is_late = self.not_after.duration_since(now) < life / 3;
        self.ends_within_a_month(now, place).filter(|_| is_late)
    }

    /// The wording changes as the day nears, so that the console says it again.
    pub fn ends_within_a_month(&self, now: Timestamp, place: &str) -> Option<Finding> {
        let left = self.not_after.duration_since(now);
        let spans = [(1, "a day"), (7, "a week"), (30, "30 days")];
        let (_, span) = spans
            .into_iter()
            .find(|(days, _)| left < SignedDuration::from_hours(days * 24))?;
        (!left.is_negative()).then(|| {
            let cause = format!(
                "the certificate expires within {span}, at {}",
                self.not_after
            );
            Code::CertificateExpiring.at(place, cause, "supply a new certificate")
        })
    }

    pub fn not_yet_valid(&self, now: Timestamp, place: &str) -> Option<Finding> {
        (now < self.not_before).then(|| {
            let cause = format!("the certificate is not valid until {}", self.not_before);
            let remedy = "wait, or check the clock and settings.ntp.time-servers";
            Code::CertificateNotYetValid.at(place, cause, remedy)
        })
    }

    /// What may make AWS refuse the pair. The role's trust policy has the last word.
    pub fn warnings(&self, chain: &[Certificate], node_name: &str, place: &str) -> Vec<Finding> {
        let mut warnings = Vec::new();
        if !self.is_for(node_name) {
            let common_name = self.shown_name();
            warnings.push(Code::CnMismatch.at(
                place,
                format!("the certificate's CN is `{common_name}`, but the node is {node_name}"),
                "the usual trust policy needs them equal: issue a certificate for this node",
            ));
        }
        if self.is_ca || !self.may_sign {
            let cause = "Roles Anywhere refuses a CA, and a certificate without the digitalSignature key usage";
            let remedy = "issue it with basicConstraints=CA:FALSE and keyUsage=digitalSignature";
            warnings.push(Code::CertificateUsage.at(place, cause, remedy));
        }
        if self.has_weak_digest() || chain.iter().any(Self::has_weak_digest) {
            let cause = "Roles Anywhere refuses a certificate or an intermediate that is signed with SHA-1 or MD5";
            let remedy = "have it signed with SHA-256";
            warnings.push(Code::CertificateUsage.at(place, cause, remedy));
        }
        warnings
    }
}
