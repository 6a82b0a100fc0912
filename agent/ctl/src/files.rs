//! The operator's files.

use anyhow::Context;
use hybrid_core::finding::{Code, Finding};
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use tempfile::NamedTempFile;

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

/// A whole file beside its target, which goes away unless it is put in place.
pub struct Staged<'a> {
    file: NamedTempFile,
    target: &'a Path,
}

impl<'a> Staged<'a> {
    /// Makes any missing directory.
    pub fn new(target: &'a Path, content: &str, mode: u32) -> anyhow::Result<Self> {
        let stage = || {
            let directory = Path::new(".").join(target.parent().unwrap_or(target));
            fs::create_dir_all(&directory)?;
            let mut file = tempfile::Builder::new()
                .permissions(Permissions::from_mode(mode))
                .tempfile_in(directory)?;
            file.write_all(content.as_bytes())?;
            file.as_file().sync_all().map(|()| Self { file, target })
        };
        stage().with_context(|| format!("cannot write {}", target.display()))
    }

    pub fn replace(self) -> anyhow::Result<()> {
        let placed = self.file.persist(self.target).map(drop);
        placed
            .map_err(io::Error::from)
            .with_context(|| format!("cannot write {}", self.target.display()))
    }

    /// Fails if anything is there.
    pub fn create(self) -> anyhow::Result<()> {
        let placed = self.file.persist_noclobber(self.target).map(drop);
        placed
            .map_err(io::Error::from)
            .with_context(|| format!("cannot create {}", self.target.display()))
    }
}
