//! What a pass comes to.

use crate::action::Action;
use crate::calls::Call;
use crate::health::Health;
use crate::kubernetes::Access;
use crate::timing::IDLE_RECHECK;
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

#[derive(Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub calls: Vec<Call>,
    /// True of the host once there are no actions.
    pub health: Health,
    /// Something that takes seconds is under way, so a good verdict is not yet true.
    pub settling: bool,
    pub recheck: Duration,
    /// `None` while the agent cannot report on it.
    pub own_node: Option<OwnNode>,
}

impl Plan {
    pub fn idle(health: Health) -> Self {
        Self {
            health,
            recheck: IDLE_RECHECK,
            ..Self::default()
        }
    }
}

#[derive(Clone)]
pub struct OwnNode {
    pub access: Access,
    pub keys_expire_at: Timestamp,
    pub labels: BTreeMap<String, String>,
}
