//! The operator's files.

use hybrid_core::finding::{Code, Finding};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Reads at most one byte past `limit`, so that the caller can refuse the rest unread.
pub fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    match path.to_str() {
        Some("-") => io::stdin()
            .take(limit as u64 + 1)
            .read_to_end(&mut content)?,
        _ => File::open(path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut content)?,
    };
    Ok(content)
}

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Finding> {
    read_up_to(path, limit).map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Finding {
    let cause = format!("the file cannot be read ({error})");
    Code::Unreadable.at(path.display(), cause, "check its name and permissions")
}
