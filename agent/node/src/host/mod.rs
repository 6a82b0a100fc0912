//! The host's files, reached only from inside its root.

mod addresses;
mod journal;
pub mod lock;
mod processes;
mod programs;
mod watch;
mod write;

pub use watch::Watcher;

use hybrid_core::bottlerocket::host::{FileData, HostView, InterfaceAddress, Owner, Process, Seen};

use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::secret::Secret;
use jiff::Timestamp;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, open, openat2, readlinkat};
use nix::sys::stat::Mode;
use nix::unistd::{getegid, geteuid};

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// No file that the agent compares is larger than the most that user-data expands to.
const LARGEST_FILE: usize = hybrid_core::document::layers::MAX_EXPANDED_BYTES;
/// The kernel's own limit.
const MOST_LINKS: usize = 40;

pub struct Host {
    root: OwnedFd,
    /// Who counts as root: on a node root itself, under `--host-root` whoever runs the agent.
    superuser: Owner,
    /// Not a directory that `--host-root` names.
    is_real: bool,
    pub watcher: Watcher,
}

impl Host {
    pub fn open(root: &Path) -> io::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
        Ok(Self {
            root: open(root, flags, Mode::empty())?,
            superuser: Owner {
                user: geteuid().as_raw(),
                group: getegid().as_raw(),
            },
            is_real: root == Path::new(crate::container::HOST_ROOT),
            watcher: Watcher::default(),
        })
    }

    /// For calls that take no descriptor. It is short, as a socket's address must be.
    pub fn outside_path(&self, path: &str) -> PathBuf {
        format!("{}{path}", descriptor_path(&self.root)).into()
    }

    /// Absolute links and `..` stay inside the root.
    fn open_in_root(&self, path: &HostPath, flags: OFlag) -> nix::Result<OwnedFd> {
        let how = OpenHow::new()
            .flags(flags | OFlag::O_CLOEXEC)
            .resolve(ResolveFlag::RESOLVE_IN_ROOT);
        openat2(&self.root, path.as_str(), how)
    }

    /// Without `O_NONBLOCK`, a FIFO at the path would stop the caller for good.
    pub fn open_existing(&self, path: &HostPath) -> io::Result<File> {
        Ok(self
            .open_in_root(path, OFlag::O_RDONLY | OFlag::O_NONBLOCK)?
            .into())
    }

    fn open_directory(&self, path: &HostPath) -> nix::Result<OwnedFd> {
        self.open_in_root(path, OFlag::O_PATH | OFlag::O_DIRECTORY)
    }

    /// Reads at most one byte past `limit`.
    fn read(&self, path: &HostPath, limit: usize) -> io::Result<(FileData, Timestamp)> {
        let file = self.open_existing(path)?;
        let before = file.metadata()?;
        if !before.is_file() {
            return Err(io::Error::other(Seen::NOT_REGULAR));
        }
        // With room to spare, a file takes one read and the one that finds its end.
        let mut content = Vec::with_capacity(before.len().min(limit as u64) as usize + 1);
        (&file).take(limit as u64 + 1).read_to_end(&mut content)?;
        // Taken last, so that the time is never older than the content.
        let metadata = file.metadata()?;
        let as_root = |id, superuser| if id == superuser { 0 } else { id };
        let data = FileData {
            content: Secret::new(content),
            mode: metadata.mode() & 0o7777,
            owner: Owner {
                user: as_root(metadata.uid(), self.superuser.user),
                group: as_root(metadata.gid(), self.superuser.group),
            },
        };
        Ok((data, metadata.modified()?.try_into().unwrap_or_default()))
    }

    fn link_target(&self, path: &HostPath) -> Option<String> {
        let (directory, name) = path.split()?;
        let target = readlinkat(self.open_directory(&directory).ok()?, name).ok()?;
        Some(target.to_string_lossy().into())
    }

    /// `path` with every link in it followed. What does not exist yet stays as it is.
    fn resolve(&self, path: &HostPath) -> HostPath {
        let names = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let root = HostPath::known("/");
        let (mut resolved, mut pending, mut links) = (root.clone(), names(path.as_str()), 0);
        while let Some(name) = pending.pop() {
            resolved = match name.as_str() {
                "" | "." => resolved,
                ".." => resolved.split().map_or(root.clone(), |(parent, _)| parent),
                _ => match self.link_target(&resolved.join(&name)) {
                    Some(target) if links < MOST_LINKS => {
                        links += 1;
                        pending.extend(names(&target));
                        if target.starts_with('/') {
                            root.clone()
                        } else {
                            resolved
                        }
                    }
                    _ => resolved.join(&name),
                },
            };
        }
        resolved
    }
}

impl HostView for Host {
    fn file(&self, path: &HostPath) -> Seen {
        match self.read(path, LARGEST_FILE) {
            Ok((data, _)) if data.content.expose().len() > LARGEST_FILE => {
                Seen::Unreadable("it is past the limit of 16 MiB".into())
            }
            Ok((data, modified)) => Seen::File(data, modified),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Seen::Missing,
            Err(error) => Seen::Unreadable(error.to_string()),
        }
    }

    fn watched_file(&self, path: &HostPath) -> Seen {
        // The watch comes first, so that no change falls between it and the read.
        self.watcher
            .watch(path, &|path| self.open_directory(path).ok());
        self.file(path)
    }

    fn watch_directory(&self, path: &HostPath) {
        self.watcher.watch(&path.join(watch::ANY_NAME), &|path| {
            self.open_directory(path).ok()
        });
    }

    fn is_link(&self, path: &HostPath) -> bool {
        self.link_target(path).is_some()
    }

    fn destination(&self, path: &HostPath) -> HostPath {
        match path.split() {
            Some((directory, name)) => self.resolve(&directory).join(name),
            None => path.clone(),
        }
    }

    fn kubelets(&self) -> Vec<Process> {
        processes::named(&self.outside_path("/proc"), "kubelet")
    }

    fn lists_processes(&self) -> bool {
        self.outside_path("/proc/1").exists()
    }

    fn addresses(&self) -> Option<Vec<InterfaceAddress>> {
        addresses::list()
    }

    fn runs_agent(&self, container: &str) -> bool {
        lock::is_held(self, container)
    }

    fn notices_changes(&self) -> bool {
        self.watcher.is_complete()
    }
}

fn descriptor_path(descriptor: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd())
}
