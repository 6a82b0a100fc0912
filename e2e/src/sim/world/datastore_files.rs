//! The datastore on disk, one file for each key. The API forgets a key whose file has gone.

use super::World;
use crate::sim::model::Key;
use crate::sim::writes::write_now;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::path::PathBuf;

const DIRECTORY: &str = "/var/lib/bottlerocket/datastore";
const VERSION: &str = "v1.50.0_a1b2c3";

fn encoded(name: &str) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, ENCODED).to_string()
}

impl World {
    fn key_file(&self, key: &Key) -> PathBuf {
        let settings = self.path(DIRECTORY).join(VERSION).join("live/settings");
        key.iter()
            .fold(settings, |path, name| path.join(encoded(name)))
    }

    /// Only on a host that has had a guard, since it costs each request a look at every file.
    pub(in crate::sim) fn sync_datastore(&mut self) {
        if self.guard_name().is_none() {
            return;
        }
        for key in Vec::from_iter(self.store.live.keys().cloned()) {
            let file = self.key_file(&key);
            if self.store.on_disk.insert(key.clone()) {
                // Nothing reads the values back.
                write_now(&file, 0o644, b"");
                let _ = std::os::unix::fs::symlink(VERSION, self.path(DIRECTORY).join("current"));
            } else if !file.exists() {
                self.store.live.remove(&key);
                self.store.on_disk.remove(&key);
            }
        }
    }
}
