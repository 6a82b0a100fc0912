//! How often the agent puts back something that another program keeps undoing.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const PUT_BACKS: usize = 3;
const PERIOD: SignedDuration = SignedDuration::from_mins(10);

/// For each key or file, the last times at which it was put back. After three in ten minutes it is
/// put back every ten minutes, until it has stayed for twenty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Budget(BTreeMap<String, Vec<Timestamp>>);

impl Budget {
    /// `None` if it may be put back now.
    pub fn next_try(&self, target: &str, now: Timestamp) -> Option<Timestamp> {
        let last = *self.0.get(target)?.get(PUT_BACKS - 1)?;
        let next = last.checked_add(PERIOD).ok()?;
        (last..next).contains(&now).then_some(next)
    }

    pub fn spend(&mut self, target: &str, now: Timestamp) {
        let times = self.0.entry(target.into()).or_default();
        let age = |at: &Timestamp| now.duration_since(*at).abs();
        if times
            .get(PUT_BACKS - 1)
            .is_some_and(|last| age(last) < PERIOD * 2)
        {
            times.remove(0);
        } else {
            times.retain(|at| age(at) < PERIOD);
        }
        times.push(now);
    }

    /// Notes a first write, which is free. Every later one is a put-back.
    pub fn open(&mut self, target: &str) {
        self.0.insert(target.into(), Vec::new());
    }

    pub fn is_open(&self, target: &str) -> bool {
        self.0.contains_key(target)
    }
}
