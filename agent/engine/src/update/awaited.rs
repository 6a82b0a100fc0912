//! No apply reports how it went, so it is confirmed by the file that it rewrites.

use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::container_of;
use hybrid_core::protocol::keys;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The apply of some keys. A guard stores it before their commit, which may restart the guard itself.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AwaitedApply {
    /// Each key, with the time that the file which it renders had before.
    pub keys: BTreeMap<String, Option<Timestamp>>,
    pub repeats: u32,
}

/// The file by which the apply of this key shows.
pub fn witness(key: &str, agent: &str) -> Option<HostPath> {
    match container_of(key) {
        Some(name) if name == agent => Some(HostPath::user_data_of(agent)),
        _ => keys::effects(key).1,
    }
}

fn rendered_at(key: &str, agent: &str, host: &dyn HostView) -> Option<Timestamp> {
    host.file(&witness(key, agent)?).modified()
}

impl AwaitedApply {
    pub fn begin(keys: impl IntoIterator<Item = String>, agent: &str, host: &dyn HostView) -> Self {
        let timed = |key: String| (key.clone(), rendered_at(&key, agent, host));
        Self {
            keys: keys.into_iter().map(timed).collect(),
            repeats: 0,
        }
    }

    /// Whether the key's file is still as old as it was.
    pub fn is_unrendered(&self, key: &str, agent: &str, host: &dyn HostView) -> bool {
        self.keys.get(key) == Some(&rendered_at(key, agent, host))
    }
}
