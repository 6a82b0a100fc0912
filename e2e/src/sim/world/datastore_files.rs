//! The datastore on disk, one file for each key. The API forgets a key whose file has gone.

use super::World;
use crate::sim::writes::write_now;

impl World {
    /// Only on a host that has had a guard, since it costs each request a look at every file.
    pub(in crate::sim) fn sync_datastore(&mut self) {
        if self.guard_name().is_none() {
            return;
        }
        for key in Vec::from_iter(self.store.live.keys().cloned()) {
            let file = self.store.pending.live_file(&key);
            if self.store.on_disk.insert(key.clone()) {
                // Nothing reads the values back.
                write_now(&file, 0o644, b"");
            } else if !file.exists() {
                self.store.live.remove(&key);
                self.store.on_disk.remove(&key);
            }
        }
    }
}
