//! The time as the engine is handed it, and how its retries slow down.

use jiff::Timestamp;
use std::time::Duration;

/// The longest time between two passes. It finds the changes that inotify does not report.
pub const IDLE_RECHECK: Duration = Duration::from_secs(4 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// Since the agent started. Waits count on this, so a stepped clock cannot stretch them.
    pub elapsed: Duration,
    /// A random number from 0 to 1, which spreads a fleet's retries.
    pub jitter: f64,
}

/// The delay after failure number `attempt`, from 0: doubling up to `most`, plus up to a fifth.
pub fn backoff(first: Duration, most: Duration, attempt: u32, jitter: f64) -> Duration {
    let doubled = first.saturating_mul(1 << attempt.min(20)).min(most);
    doubled.mul_f64(1.0 + jitter / 5.0)
}

/// When something may next be tried. The default is due at once.
#[derive(Clone, Copy, Default)]
pub struct Retry {
    /// How often it has been put off.
    pub count: u32,
    pub due: Duration,
}

impl Retry {
    pub fn after(delay: Duration, now: Now) -> Self {
        Self {
            count: 1,
            due: now.elapsed + delay,
        }
    }

    pub fn is_due(self, now: Now) -> bool {
        self.due <= now.elapsed
    }

    /// Puts it off by a [`backoff`], which it gives.
    pub fn back_off(&mut self, first: Duration, most: Duration, now: Now) -> Duration {
        let delay = backoff(first, most, self.count, now.jitter);
        (self.count, self.due) = (self.count.saturating_add(1), now.elapsed + delay);
        delay
    }
}
