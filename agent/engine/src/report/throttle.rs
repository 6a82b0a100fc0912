//! When the next call to the cluster may come.

use crate::timing::{Now, Retry};
use std::time::Duration;

/// Allows a burst of calls and then one in each period. After a failure, it waits for a random part
/// of a time that doubles, which spreads a fleet out before the cluster is back.
#[derive(Default)]
pub struct Throttle {
    period: Duration,
    burst: u32,
    /// When all of the calls so far will have been paid for.
    paid_at: Duration,
    pub retry: Retry,
}

impl Throttle {
    pub fn new(period: Duration, burst: u32) -> Self {
        Self {
            period,
            burst,
            ..Self::default()
        }
    }

    pub fn next(&self) -> Duration {
        self.paid_at
            .saturating_sub(self.period * (self.burst - 1))
            .max(self.retry.due)
    }

    pub fn spend(&mut self, now: Now) {
        self.paid_at = self.paid_at.max(now.elapsed) + self.period;
    }

    pub fn note(&mut self, succeeded: bool, now: Now) {
        if succeeded {
            self.retry.count = 0;
            return;
        }
        let longest = self.retry.back_off(
            Duration::from_secs(5),
            Duration::from_mins(4),
            Now { jitter: 0.0, ..now },
        );
        self.retry.due -= longest.mul_f64(0.8 * (1.0 - now.jitter));
    }

    pub fn is_failing(&self) -> bool {
        self.retry.count > 0
    }
}
