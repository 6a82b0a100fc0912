//! When a request that has failed is made again.

use super::call::Failure;
use jiff::{SignedDuration, Timestamp};

const FIRST_PAUSE: SignedDuration = SignedDuration::from_millis(100);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(8);
/// For how long one request may keep failing.
const PATIENCE: SignedDuration = SignedDuration::from_mins(2);

pub struct Retry {
    since: Timestamp,
    pause: SignedDuration,
    pub due: Timestamp,
}

impl Retry {
    /// `None` if the request is to be given up. `last` is what followed its last failure.
    pub fn after(last: Option<Self>, failure: &Failure, now: Timestamp) -> Option<Self> {
        let (since, pause) = last.map_or((now, FIRST_PAUSE), |last| {
            (last.since, (last.pause * 2).min(LONGEST_PAUSE))
        });
        (!failure.is_lasting && now < since + PATIENCE).then(|| Self {
            since,
            pause,
            due: now + pause,
        })
    }
}
