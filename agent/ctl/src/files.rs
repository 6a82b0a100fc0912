//! The operator's files.

use hybrid_core::finding::Finding;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads at most one byte past `limit`, so that the caller can refuse the rest unread.
pub fn read(path: &Path, limit: usize, place: impl Display) -> Result<Vec<u8>, Finding> {
    let mut content = Vec::new();
    let read = match path.to_str() {
        Some("-") => io::stdin().take(limit as u64 + 1).read_to_end(&mut content),
        _ => {
            File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut content))
        }
    };
    read.map(|_| content).map_err(|error| {
        let cause = format!("the file cannot be read ({error})");
        Finding::new("unreadable", place, cause, "check its name and permissions")
    })
}
