//! What the network last said on one subject, and when to ask again.

use crate::timing::{Now, backoff};
use hybrid_core::finding::Finding;
use hybrid_core::http::CallError;
use std::time::Duration;

/// How soon a failed call is repeated. Each delay doubles up to its limit.
#[derive(Clone, Copy)]
pub struct Pace {
    pub first: Duration,
    pub while_unreachable: Duration,
    pub while_answered: Duration,
}

/// For an answer that the node is waiting for. An outage is over within 30 s of the network's
/// return, but a call that reaches AWS counts against a quota that the whole fleet shares.
pub const URGENT: Pace = Pace {
    first: Duration::from_secs(1),
    while_unreachable: Duration::from_secs(12),
    while_answered: Duration::from_mins(5),
};

/// For a check of what already works.
pub const ROUTINE: Pace = Pace::doubling(Duration::from_secs(10), Duration::from_mins(30));

impl Pace {
    pub const fn doubling(first: Duration, most: Duration) -> Self {
        Self {
            first,
            while_unreachable: most,
            while_answered: most,
        }
    }
}

pub struct Remote<T> {
    /// The last good answer, which a failure does not displace.
    pub value: Option<T>,
    pub failure: Option<CallError>,
    /// When the last call ended.
    ended: Option<Now>,
    /// How many failures of the same kind came before the last.
    repeats: u32,
}

impl<T> Default for Remote<T> {
    fn default() -> Self {
        Self {
            value: None,
            failure: None,
            ended: None,
            repeats: 0,
        }
    }
}

impl<T> Remote<T> {
    pub fn record(&mut self, result: Result<T, CallError>, now: Now) {
        // The long count of an outage says nothing about how soon AWS will stop throttling after it.
        let kind = |error: Option<&CallError>| error.map(std::mem::discriminant);
        let is_same = result.is_err() && kind(result.as_ref().err()) == kind(self.failure.as_ref());
        self.repeats = if is_same {
            self.repeats.saturating_add(1)
        } else {
            0
        };
        self.ended = Some(now);
        self.failure = result.map(|value| self.value = Some(value)).err();
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_some()
    }

    /// One failed check is not worth a warning, since a network is often slow to come up.
    pub fn keeps_failing(&self) -> bool {
        self.repeats > 0 || matches!(self.failure, Some(CallError::Refused(_)))
    }

    pub fn finding(&self) -> Option<Finding> {
        self.failure.clone().map(Into::into)
    }

    /// When the next call may go out. A good answer lasts for `life`.
    pub fn due(&self, life: Duration, pace: Pace) -> Duration {
        let Some(ended) = self.ended else {
            return Duration::ZERO;
        };
        let (first, most) = match self.failure {
            None => (life, life),
            Some(CallError::Unreachable(_)) => (pace.first, pace.while_unreachable),
            Some(_) => (pace.first, pace.while_answered),
        };
        ended.elapsed + backoff(first, most, self.repeats, ended.jitter)
    }

    /// For when the cause of the failures may have gone.
    pub fn hasten(&mut self) {
        self.repeats = 0;
    }
}
