//! Pending transactions, which the API keeps in files and nowhere else.

use super::model::{Flat, Key};
use super::writes::write_now;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use std::fs;
use std::path::{Path, PathBuf};

const DATASTORE: &str = "/var/lib/bottlerocket/datastore";
const VERSION: &str = "v1.50.0_a1b2c3";

pub fn encoded(name: &str) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, ENCODED).to_string()
}

pub struct Pending {
    datastore: PathBuf,
    /// Another name stands for an OS that lays its datastore out otherwise.
    pub folder: &'static str,
}

/// Each entry's name and path.
fn entries(directory: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
}

fn decoded(name: &str) -> String {
    percent_decode_str(name).decode_utf8().unwrap().into()
}

/// Any file but a key's metadata is a key. One that holds no JSON reads as null.
fn collect(directory: &Path, above: &Key, found: &mut Flat) {
    for (name, path) in entries(directory).filter(|(name, _)| !name.ends_with(".strength")) {
        let key = [above.clone(), vec![decoded(&name)]].concat();
        match fs::read(&path) {
            Ok(bytes) => _ = found.insert(key, serde_json::from_slice(&bytes).unwrap_or_default()),
            Err(_) => collect(&path, &key, found),
        }
    }
}

/// Of the key with this file.
pub fn is_weak(file: &Path) -> bool {
    fs::read(file.with_extension("strength")).is_ok_and(|bytes| bytes == b"\"weak\"")
}

fn set_strength(file: &Path, is_weak: bool) {
    let text = if is_weak { "\"weak\"" } else { "\"strong\"" };
    write_now(&file.with_extension("strength"), 0o644, text.as_bytes());
}

impl Pending {
    pub fn under(root: &Path) -> Self {
        Self {
            datastore: root.join(&DATASTORE[1..]),
            folder: "pending",
        }
    }

    pub fn make_directory(&self) {
        fs::create_dir_all(self.datastore.join(VERSION)).unwrap();
        let _ = std::os::unix::fs::symlink(VERSION, self.datastore.join("current"));
    }

    fn directory(&self) -> PathBuf {
        self.datastore.join(VERSION).join(self.folder)
    }

    pub fn file(&self, transaction: &str, key: &[String]) -> PathBuf {
        let settings = self.directory().join(encoded(transaction)).join("settings");
        key.iter()
            .fold(settings, |path, name| path.join(encoded(name)))
    }

    pub fn live_file(&self, key: &Key) -> PathBuf {
        let settings = self.datastore.join(VERSION).join("live/settings");
        key.iter()
            .fold(settings, |path, name| path.join(encoded(name)))
    }

    /// A key with no such file is strong, so most need none.
    pub fn set_live_strength(&self, key: &Key, weak: bool) {
        let file = self.live_file(key);
        if weak || is_weak(&file) {
            set_strength(&file, weak);
        }
    }

    pub fn names(&self) -> Vec<String> {
        Vec::from_iter(entries(&self.directory()).map(|(name, _)| decoded(&name)))
    }

    pub fn is_empty(&self) -> bool {
        self.names().is_empty()
    }

    pub fn write(&self, transaction: &str, changes: &Flat, is_weak: bool) {
        for (key, value) in changes {
            let file = self.file(transaction, key);
            set_strength(&file, is_weak);
            write_now(&file, 0o644, value.to_string().as_bytes());
        }
    }

    pub fn read(&self, transaction: &str) -> Flat {
        let mut found = Flat::new();
        collect(&self.file(transaction, &[]), &Key::new(), &mut found);
        found
    }

    /// Gives what it held.
    pub fn remove(&self, transaction: &str) -> Flat {
        let held = self.read(transaction);
        let _ = fs::remove_dir_all(self.directory().join(encoded(transaction)));
        held
    }

    pub fn clear(&self) {
        let _ = fs::remove_dir_all(self.directory());
    }
}
