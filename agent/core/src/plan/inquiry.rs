//! What the planner must ask the network, and what it remembers of the answers.

use super::{Now, backoff};
use crate::aws::profile::{Issued, Keys};
use crate::aws::session::SessionRequest;
use crate::cluster::Described;
use crate::finding::{Code, Finding};
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// An outage is over within 30 s of the network's return.
const SLOWEST_WHILE_UNREACHABLE: Duration = Duration::from_secs(12);
/// A call that reaches AWS counts against a quota that the whole fleet shares.
const SLOWEST_WHILE_REFUSED: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Session(Box<SessionRequest>),
    Cluster {
        name: String,
        region: String,
        keys: Keys,
    },
    /// Whether SSM answers, and so does any one of these registries.
    Reachable {
        region: String,
        registries: Vec<String>,
    },
}

pub enum Answer {
    Session(Result<Issued, Finding>),
    Cluster(Result<Described, Finding>),
    Reachable(Result<(), Finding>),
}

impl Answer {
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Session(Err(_)) | Self::Cluster(Err(_)) | Self::Reachable(Err(_))
        )
    }
}

#[derive(Debug)]
pub struct Inquiry<T> {
    /// The last good answer, which a failure does not displace.
    pub value: Option<T>,
    pub failure: Option<Finding>,
    /// No question goes out before this.
    pub next: Duration,
    repeats: u32,
}

impl<T> Default for Inquiry<T> {
    fn default() -> Self {
        Self {
            value: None,
            failure: None,
            next: Duration::ZERO,
            repeats: 0,
        }
    }
}

impl<T> Inquiry<T> {
    pub fn record(&mut self, answer: Result<T, Finding>, now: Now) {
        let slowest = match &answer {
            Err(finding) if !finding.is(Code::Unreachable) => SLOWEST_WHILE_REFUSED,
            _ => SLOWEST_WHILE_UNREACHABLE,
        };
        // The long count of an outage says nothing about how soon AWS will stop throttling after it.
        let code = answer.as_ref().err().map(|finding| finding.code);
        let is_same = code.is_some() && code == self.failure.as_ref().map(|last| last.code);
        self.repeats = if is_same {
            self.repeats.saturating_add(1)
        } else {
            0
        };
        self.next = now.elapsed + backoff(FIRST_RETRY, slowest, self.repeats, now.jitter);
        self.failure = answer.map(|value| self.value = Some(value)).err();
    }
}
