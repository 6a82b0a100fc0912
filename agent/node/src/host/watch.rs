//! Wakes the agent when a file that the last pass read changes.

use super::descriptor_path;
use hybrid_core::bottlerocket::path::HostPath;
use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use tokio::net::unix::pipe::Receiver;

/// In place of a file's name, it stands for each in the directory.
pub const ANY_NAME: &str = "*";

type Watches = BTreeMap<WatchDescriptor, BTreeSet<OsString>>;

#[derive(Default)]
pub struct Watcher {
    /// Unset in commands that only look.
    inotify: OnceCell<(Inotify, Receiver)>,
    current: RefCell<Watches>,
    /// The kernel had no watch left.
    was_refused: Cell<bool>,
}

impl Watcher {
    /// A failure shows in [`Watcher::is_complete`].
    pub fn start(&self) {
        let start = || {
            let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?;
            let descriptor = inotify.as_fd().try_clone_to_owned().ok()?;
            // Not a pipe, but tokio's only safe way to wait on a descriptor.
            Some((inotify, Receiver::from_owned_fd_unchecked(descriptor).ok()?))
        };
        if let Some(started) = start() {
            let _ = self.inotify.set(started);
        }
    }

    /// Whether the last pass got every watch that it asked for.
    pub fn is_complete(&self) -> bool {
        self.inotify.get().is_some() && !self.was_refused.get()
    }

    /// Watches the file's directory or, while that is missing, the nearest one above it. If a
    /// watch fails, the timer finds the change.
    pub(super) fn watch(&self, path: &HostPath, open: &dyn Fn(&HostPath) -> Option<OwnedFd>) {
        let (Some((inotify, _)), Some((parent, name))) = (self.inotify.get(), path.split()) else {
            return;
        };
        let directory = open(&parent).or_else(|| {
            self.watch(&parent, open);
            open(&parent)
        });
        let events = AddWatchFlags::IN_CLOSE_WRITE
            | AddWatchFlags::IN_CREATE
            | AddWatchFlags::IN_DELETE
            | AddWatchFlags::IN_MOVE
            | AddWatchFlags::IN_ATTRIB;
        match directory.map(|directory| inotify.add_watch(&*descriptor_path(&directory), events)) {
            Some(Ok(watch)) => {
                let mut current = self.current.borrow_mut();
                current.entry(watch).or_default().insert(name.into());
            }
            Some(Err(Errno::ENOSPC | Errno::ENOMEM)) => self.was_refused.set(true),
            _ => {}
        }
    }

    /// Runs a pass's reads, and keeps the watches that they asked for and no others.
    pub fn renewing<T>(&self, reads: impl FnOnce() -> T) -> T {
        let previous = self.current.take();
        self.was_refused.set(false);
        let result = reads();
        for watch in previous.into_keys() {
            if let Some((inotify, _)) = self.inotify.get()
                && !self.current.borrow().contains_key(&watch)
            {
                let _ = inotify.rm_watch(watch);
            }
        }
        result
    }

    /// Empties the queue, and says whether any event in it mattered.
    pub fn drain(&self) -> bool {
        let Some((inotify, _)) = self.inotify.get() else {
            return false;
        };
        let mut matters = false;
        while let Ok(events) = inotify.read_events() {
            let current = self.current.borrow();
            matters |= events
                .iter()
                .any(|event| match (current.get(&event.wd), &event.name) {
                    (Some(names), Some(name)) => {
                        names.contains(name) || names.contains(OsStr::new(ANY_NAME))
                    }
                    (Some(_), None) => true,
                    (None, _) => event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW),
                });
        }
        matters
    }

    pub async fn changed(&self) {
        while let Some((_, readiness)) = self.inotify.get()
            && readiness.readable().await.is_ok()
        {
            // Clears the readiness, since the queue is about to be emptied.
            let _ = readiness.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            if self.drain() {
                return;
            }
        }
        std::future::pending().await
    }
}
