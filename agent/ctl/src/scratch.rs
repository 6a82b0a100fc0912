//! A private directory beside an output, which goes away on failure and on Ctrl-C.

use anyhow::Context;
use signal_hook::consts::{SIGINT, SIGTERM};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

pub const PREFIX: &str = ".hybridctl-";

pub struct Scratch {
    directory: tempfile::TempDir,
    interrupted: Arc<AtomicBool>,
}

impl Scratch {
    pub fn inside(parent: &Path) -> anyhow::Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let parent = std::path::absolute(Path::new(".").join(parent))?;
        let directory = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(&parent);
        let directory =
            directory.with_context(|| format!("cannot write in {}", parent.display()))?;
        Ok(Self {
            directory,
            interrupted,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// For long work to call now and then.
    pub fn go_on(&self) -> io::Result<()> {
        if self.interrupted.load(Ordering::Relaxed) {
            Err(io::Error::other("interrupted"))
        } else {
            Ok(())
        }
    }
}
