//! The wait for a node's answer to an offer.

use super::ending::Ending;
use crate::cluster::node::Node;
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::protocol::offer::BootStep;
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

/// The agent gives a download up within this time.
const TIME_TO_DOWNLOAD: SignedDuration = SignedDuration::from_mins(110);
const TIME_FOR_TWO_REBOOTS: SignedDuration = SignedDuration::from_mins(10);

/// How long a node may take over an offer, if a trial has this time.
pub fn longest(timeout: SignedDuration, step: Option<BootStep>) -> SignedDuration {
    match step {
        None => timeout * 2 + MARGIN,
        Some(BootStep::Download(_)) => TIME_TO_DOWNLOAD,
        Some(_) => longest(timeout, None) + longest_silence(timeout) + TIME_FOR_TWO_REBOOTS,
    }
}

/// By then a guard that runs has taken the node back to its old OS.
fn longest_silence(timeout: SignedDuration) -> SignedDuration {
    timeout * 3
}

pub struct Trial {
    pub offered_at: Timestamp,
    pub withdrawn_at: Option<Timestamp>,
    pub step: Option<BootStep>,
    timeout: SignedDuration,
    /// The OS that the node ran at first.
    old_os: Option<Version>,
    /// Its VM may be reset, once.
    may_reset: bool,
    /// The date on its last report, and when that came.
    heard: Option<(Timestamp, Timestamp)>,
}

pub enum News {
    Ended(Ending, String),
    /// Until then at most, with what the node says that it is doing.
    Wait(Timestamp, Option<String>),
    /// The time is up. The answer to this write shows the Node as it is, whatever the watch has missed.
    Withdraw,
    /// The new OS has not been heard of. One that failed to migrate the settings gives way to the old at the next boot.
    Reset,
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

fn os_of(node: &Node) -> Option<Version> {
    Some(node.report()?.os?.version)
}

impl Trial {
    pub fn new(
        node: &Node,
        timeout: SignedDuration,
        step: Option<BootStep>,
        now: Timestamp,
    ) -> Self {
        Self {
            offered_at: now,
            withdrawn_at: None,
            step,
            timeout,
            old_os: os_of(node),
            may_reset: matches!(step, Some(BootStep::Switch(_))),
            heard: None,
        }
    }

    /// When to reset the VM of a node that has gone down for a new OS, unless it is heard from.
    fn reset_at(&mut self, node: &Node, now: Timestamp) -> Option<Timestamp> {
        let dated = node.report()?.at;
        self.heard.take_if(|(earlier, _)| *earlier != dated);
        let (_, since) = *self.heard.get_or_insert((dated, now));
        (self.may_reset && node.is_rebooting() && os_of(node) == self.old_os)
            .then(|| since + longest_silence(self.timeout))
    }

    pub fn news(&mut self, hash: &str, node: &Node, now: Timestamp) -> News {
        match result(hash, node) {
            Some((Ending::RolledBack, reason))
                if os_of(node) != self.old_os && self.step.is_some() =>
            {
                return News::Ended(Ending::Failed, reason);
            }
            Some((ending, reason)) => return News::Ended(ending, reason),
            None => {}
        }
        let reset_at = self.reset_at(node, now).unwrap_or(Timestamp::MAX);
        if now >= reset_at {
            self.may_reset = false;
            return News::Reset;
        }
        let longest = longest(self.timeout, self.step);
        let update = node
            .report()
            .and_then(|report| report.update)
            .filter(|update| update.result.is_none());
        let (patience, doing) =
            match update.map(|update| (update.offer == hash, strip_controls(&update.reason))) {
                Some((true, doing)) => (longest, Some(doing)),
                Some((false, doing)) => (
                    longest * 2,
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
            _ if now < deadline => return News::Wait(deadline.min(reset_at), doing),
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
