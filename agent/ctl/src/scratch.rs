//! A private directory beside an output, which goes away on failure and on a signal.

use crate::{output, platform};
use anyhow::Context;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

const PREFIX: &str = ".hybridctl-";
/// Beside it is a `.gitignore`, which is written before it and removed after it.
const CONTENT: &str = "content";
/// A `.gitignore` for a folder of ours that a kill may leave with secrets in it.
pub const IGNORE_ALL: &str = "*\n";

/// Whether a signal has asked the program to end.
#[derive(Clone, Default)]
pub struct Interruption(Arc<AtomicBool>);

impl Interruption {
    /// For long work to call now and then.
    pub fn go_on(&self) -> io::Result<()> {
        if self.0.load(Ordering::Relaxed) {
            Err(io::Error::other("interrupted"))
        } else {
            Ok(())
        }
    }
}

pub struct Scratch {
    /// Tells a later run that this directory is still in use.
    _own_lock: File,
    directory: tempfile::TempDir,
    pub interruption: Interruption,
    parent_lock: Option<File>,
}

impl Scratch {
    pub fn inside(parent: &Path) -> anyhow::Result<Self> {
        let mut scratch = Self::alone_inside(parent)?;
        scratch.parent_lock = None;
        Ok(scratch)
    }

    /// Any other run that writes in `parent` waits until this is dropped.
    pub fn alone_inside(parent: &Path) -> anyhow::Result<Self> {
        let parent = std::path::absolute(Path::new(".").join(parent))?;
        Self::make(&parent).with_context(|| format!("cannot write in {}", parent.display()))
    }

    fn make(parent: &Path) -> io::Result<Self> {
        let parent_lock = platform::lock_file_of(parent)?;
        // Some network filesystems cannot lock a directory. There, nothing keeps two runs apart.
        if let Err(fs::TryLockError::WouldBlock) = parent_lock.try_lock() {
            output::note(format_args!(
                "waiting for another hybridctl that writes in {}",
                parent.display()
            ));
            parent_lock.lock()?;
        }
        remove_abandoned(parent)?;
        let interruption = Interruption::default();
        for signal in platform::ending_signals() {
            signal_hook::flag::register(signal, Arc::clone(&interruption.0))?;
        }
        let directory = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        platform::set_mode(directory.path(), 0o700)?;
        let own_lock = platform::lock_file_of(directory.path())?;
        let _ = own_lock.try_lock();
        fs::write(directory.path().join(".gitignore"), IGNORE_ALL)?;
        fs::create_dir(directory.path().join(CONTENT))?;
        Ok(Self {
            directory,
            interruption,
            _own_lock: own_lock,
            parent_lock: Some(parent_lock),
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(CONTENT).join(name)
    }

    pub fn go_on(&self) -> io::Result<()> {
        self.interruption.go_on()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path(""));
    }
}

/// A run that was killed has left secrets, or a whole disk, in its scratch directory.
fn remove_abandoned(parent: &Path) -> io::Result<()> {
    for entry in fs::read_dir(parent)?.flatten() {
        let is_scratch = entry
            .file_name()
            .to_string_lossy()
            .strip_prefix(PREFIX)
            .is_some_and(|rest| rest.len() == 6);
        if is_scratch
            && entry.file_type()?.is_dir()
            && platform::lock_file_of(&entry.path())
                .is_ok_and(|directory| directory.try_lock().is_ok())
        {
            // Another user's is not ours to remove.
            let _ = fs::remove_dir_all(entry.path().join(CONTENT));
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}
