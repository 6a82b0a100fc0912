//! When the next pass comes.

use crate::action::Action;
use crate::timing::{Now, Retry};
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
/// Nothing wakes the agent when the clock is corrected, or when a setting changes that renders no file.
const WHILE_UNWELL: Duration = Duration::from_secs(30);
/// Without inotify, each step of a join is found only by looking.
const WHILE_UNWELL_AND_BLIND: Duration = Duration::from_secs(1);
/// More in a row means that something undoes the actions.
const MOST_REPEATS: u32 = 5;
const CLOCK_STEP: SignedDuration = SignedDuration::from_secs(10);

#[derive(Default)]
pub struct Pacing {
    recent_actions: [Vec<Action>; 2],
    repeats: u32,
    retry: Retry,
    /// When the agent started, by the clock as it was at the last pass.
    started_at: Option<Timestamp>,
}

impl Pacing {
    /// Takes the actions that succeeded in a pass, and says whether passes are going round in a circle.
    pub fn is_circling(&mut self, actions: Vec<Action>) -> bool {
        let is_repeat = !actions.is_empty() && self.recent_actions.contains(&actions);
        self.repeats = if is_repeat {
            self.repeats.saturating_add(1)
        } else {
            0
        };
        self.recent_actions = [actions, std::mem::take(&mut self.recent_actions[0])];
        self.repeats >= MOST_REPEATS
    }

    pub fn clock_was_set(&mut self, now: Now) -> bool {
        let started_at = now.wall.checked_sub(now.elapsed).unwrap_or_default();
        let before = self.started_at.replace(started_at);
        before.is_some_and(|before| started_at.duration_since(before).abs() > CLOCK_STEP)
    }

    /// The longest wait after a pass that failed, or did not.
    pub fn retry(&mut self, failed: bool, now: Now) -> Duration {
        if failed {
            return self.retry.back_off(FIRST_RETRY, SLOWEST_RETRY, now);
        }
        self.retry = Retry::default();
        Duration::MAX
    }
}

/// The longest wait for a node in this condition.
pub fn longest_wait(is_well: bool, notices_changes: bool) -> Duration {
    match (is_well, notices_changes) {
        (true, true) => Duration::MAX,
        (true, false) | (false, true) => WHILE_UNWELL,
        (false, false) => WHILE_UNWELL_AND_BLIND,
    }
}
