//! The time as the core is handed it, and how its retries slow down.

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
