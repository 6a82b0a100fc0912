//! The wait for a node's answer to an offer.

use super::ending::Ending;
use crate::cluster::node::Node;
use hybrid_core::protocol::report::Outcome;
use hybrid_core::text::strip_controls;
use jiff::{SignedDuration, Timestamp};

/// An agent whose watch has just failed may wait this long before it makes another.
const TIME_TO_ANSWER: SignedDuration = SignedDuration::from_secs(90);
/// A node that is not Ready is most often switched off.
const TIME_TO_ANSWER_IF_NOT_READY: SignedDuration = SignedDuration::from_secs(15);
/// A node that took its offer just before that was withdrawn says so within this time.
pub const LAST_CALL: SignedDuration = SignedDuration::from_secs(2);
/// For the rehearsal, the guard's start and a reboot, on top of the trial and its roll-back.
const MARGIN: SignedDuration = SignedDuration::from_mins(8);

pub fn longest(timeout: SignedDuration) -> SignedDuration {
    // The node's own word for it is not trusted beyond the most that a file may give.
    timeout.clamp(SignedDuration::ZERO, SignedDuration::from_mins(20)) * 2 + MARGIN
}

pub struct Trial {
    pub offered_at: Timestamp,
    pub longest: SignedDuration,
    pub withdrawn_at: Option<Timestamp>,
}

pub enum News {
    Ended(Ending, String),
    /// Until then at most, with what the node says that it is doing.
    Wait(Timestamp, Option<String>),
    /// The time is up. The answer to this write shows the Node as it is, whatever the watch has missed.
    Withdraw,
}

/// How the offer with this hash has ended, if the node says that it has.
pub fn result(hash: &str, node: &Node) -> Option<(Ending, String)> {
    let update = node
        .report()?
        .update
        .filter(|update| update.offer == hash)?;
    let ending = match update.result? {
        Outcome::Applied => Ending::Applied,
        Outcome::RolledBack => Ending::RolledBack,
        Outcome::Refused => Ending::Refused,
    };
    Some((ending, strip_controls(&update.reason)))
}

impl Trial {
    pub fn news(&self, hash: &str, node: &Node, now: Timestamp) -> News {
        if let Some((ending, reason)) = result(hash, node) {
            return News::Ended(ending, reason);
        }
        let update = node
            .report()
            .and_then(|report| report.update)
            .filter(|update| update.result.is_none());
        let (patience, doing) =
            match update.map(|update| (update.offer == hash, strip_controls(&update.reason))) {
                Some((true, doing)) => (self.longest, Some(doing)),
                Some((false, doing)) => (
                    self.longest * 2,
                    Some(format!("waiting for an earlier update, which is {doing}")),
                ),
                None if node.is_ready() => (TIME_TO_ANSWER, None),
                None => (TIME_TO_ANSWER_IF_NOT_READY, None),
            };
        let deadline = (self.offered_at + patience).max(
            self.withdrawn_at
                .map_or(Timestamp::MIN, |at| at + LAST_CALL),
        );
        let (ending, what) = match doing {
            _ if now < deadline => return News::Wait(deadline, doing),
            _ if self.withdrawn_at.is_none() => return News::Withdraw,
            Some(_) => (Ending::Failed, "has given no result"),
            None if node.is_ready() => (Ending::Failed, "has not taken the offer"),
            None => (Ending::Skipped, "is not Ready, and has not taken the offer"),
        };
        News::Ended(
            ending,
            format!(
                "the node {what} in {} s; see `hybridctl status`, and the VM's console",
                patience.as_secs()
            ),
        )
    }
}
