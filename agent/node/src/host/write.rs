//! The one way in which a host file is written.

use super::Host;
use hybrid_core::bottlerocket::host::{FileData, HostView, Seen};
use hybrid_core::bottlerocket::path::{HostPath, datastore_file, strength_file};
use hybrid_core::finding::{Code, Finding};
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{Mode, SFlag, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, fsync, unlinkat};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, fchown};

/// What to do about a directory of a path that is not there.
#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Make,
    Fail,
}

/// A complete sibling of its target, which goes away unless it is renamed.
struct Staged {
    directory: OwnedFd,
    temporary: String,
    name: String,
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = unlinkat(
            &self.directory,
            &*self.temporary,
            UnlinkatFlags::NoRemoveDir,
        );
    }
}

impl Host {
    /// Writes at paths that users chose. All are staged before any is renamed.
    pub fn write_all(&self, files: &[(HostPath, FileData)]) -> Result<(), Finding> {
        let mut staged = Vec::new();
        for (path, data) in files {
            let file = self.allowed(path).and_then(|at| self.stage(&at, data));
            staged.push((path, file.map_err(failed(path, "written"))?));
        }
        staged
            .iter()
            .try_for_each(|(path, file)| file.rename().map_err(failed(path, "written")))
    }

    /// Removes a file or a link, if it is there.
    pub fn remove(&self, path: &HostPath) -> Result<(), Finding> {
        self.allowed(path)
            .and_then(|at| self.unlink(&at))
            .map_err(failed(path, "removed"))
    }

    /// Takes a setting out of the datastore, behind the API's back.
    pub fn unset(&self, key: &str) -> Result<(), Finding> {
        let unlink = |path: &HostPath| {
            self.unlink(&self.destination(path))
                .map_err(failed(path, "removed"))
        };
        [datastore_file(key), strength_file(key)]
            .iter()
            .try_for_each(unlink)
    }

    /// Removes a file or a whole directory, and follows no link in it.
    pub fn erase(&self, path: &HostPath) -> Result<(), Finding> {
        let erase = |directory: &OwnedFd, name: &str| match unlinkat(
            directory,
            name,
            UnlinkatFlags::NoRemoveDir,
        ) {
            Err(Errno::EISDIR) => {
                std::fs::remove_dir_all(format!("{}/{name}", super::descriptor_path(directory)))
            }
            unlinked => Ok(unlinked?),
        };
        let found = self.directory_for(&self.destination(path), Missing::Fail);
        unless_gone(found.and_then(|(directory, name)| erase(&directory, &name)))
            .map_err(failed(path, "removed"))
    }

    pub fn sync_setting(&self, key: &str) -> Result<(), Finding> {
        let path = datastore_file(key);
        let sync = |path: &HostPath| {
            unless_gone(self.open_existing(path).and_then(|file| file.sync_all()))
        };
        let directory = path.split().map(|(directory, _)| directory);
        [&path]
            .into_iter()
            .chain(&directory)
            .try_for_each(sync)
            .map_err(failed(&path, "synced"))
    }

    /// Keeps the inode. The file is never empty, which would fail the migration of an OS update.
    pub fn overwrite_in_place(&self, path: &HostPath, content: &[u8]) -> io::Result<()> {
        let mut file = File::from(self.open_in_root(path, OFlag::O_WRONLY | OFlag::O_NONBLOCK)?);
        file.write_all(content)?;
        file.set_len(content.len() as u64)
    }

    pub(super) fn unlink(&self, resolved: &HostPath) -> io::Result<()> {
        let found = self.directory_for(resolved, Missing::Fail);
        unless_gone(found.and_then(|(directory, name)| {
            unless_gone(
                unlinkat(&directory, &*name, UnlinkatFlags::NoRemoveDir).map_err(Into::into),
            )?;
            Ok(fsync(&directory)?)
        }))
    }

    /// Writes one of the agent's own files, unless it is already so.
    pub fn write_own(&self, path: &HostPath, data: &FileData) -> Result<(), Finding> {
        if matches!(self.file(path), Seen::File(old, _) if old == *data) {
            return Ok(());
        }
        let staged = self.stage(&self.destination(path), data);
        staged
            .and_then(|file| file.rename())
            .map_err(failed(path, "written"))
    }

    /// Where a write to `path` would land, if users' content may go there.
    fn allowed(&self, path: &HostPath) -> io::Result<HostPath> {
        let destination = self.destination(path);
        destination
            .refusal()
            .map_or(Ok(destination), |why| Err(io::Error::other(why)))
    }

    /// Opens one of the agent's own files in place, creating it if need be.
    pub fn open_own(&self, path: &HostPath) -> io::Result<File> {
        let (directory, name) = self.directory_for(&self.destination(path), Missing::Make)?;
        let flags = OFlag::O_RDWR
            | OFlag::O_CREAT
            | OFlag::O_NONBLOCK
            | OFlag::O_NOFOLLOW
            | OFlag::O_CLOEXEC;
        Ok(openat(directory, &*name, flags, Mode::from_bits_truncate(0o600))?.into())
    }

    /// Opens the directories of a resolved path. A link that has appeared among them since is an error.
    fn directory_for(
        &self,
        resolved: &HostPath,
        missing: Missing,
    ) -> io::Result<(OwnedFd, String)> {
        let (path, name) = resolved.split().ok_or(Errno::EISDIR)?;
        let flags = OFlag::O_RDONLY | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        let mut directory = openat(&self.root, ".", flags, Mode::empty())?;
        for part in path.as_str().split('/').filter(|part| !part.is_empty()) {
            directory = match openat(&directory, part, flags, Mode::empty()) {
                Err(Errno::ENOENT) if missing == Missing::Make => {
                    mkdirat(&directory, part, Mode::from_bits_truncate(0o755))?;
                    fsync(&directory)?;
                    openat(&directory, part, flags, Mode::empty())?
                }
                opened => opened?,
            };
        }
        Ok((directory, name.into()))
    }

    fn stage(&self, resolved: &HostPath, data: &FileData) -> io::Result<Staged> {
        let (directory, name) = self.directory_for(resolved, Missing::Make)?;
        if let Ok(existing) = fstatat(&directory, &*name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            let kind = SFlag::from_bits_truncate(existing.st_mode) & SFlag::S_IFMT;
            if kind != SFlag::S_IFREG && kind != SFlag::S_IFLNK {
                return Err(io::Error::other(
                    "a directory or a special file is in the way",
                ));
            }
        }
        // The same name each time, so that the next write clears what a kill left.
        let temporary = format!(
            ".hybrid-agent-{:.16}",
            hybrid_core::secret::fingerprint(&name)
        );
        let _ = unlinkat(&directory, &*temporary, UnlinkatFlags::NoRemoveDir);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(&directory, &*temporary, flags, Mode::S_IRUSR)?);
        let staged = Staged {
            directory,
            temporary,
            name,
        };
        file.write_all(data.content.expose())?;
        // The owner first, since changing it clears a set-user-ID bit.
        let or_superuser = |id, superuser| Some(if id == 0 { superuser } else { id });
        fchown(
            &file,
            or_superuser(data.owner.user, self.superuser.user),
            or_superuser(data.owner.group, self.superuser.group),
        )?;
        file.set_permissions(Permissions::from_mode(data.mode))?;
        file.sync_all()?;
        Ok(staged)
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn failed(path: &HostPath, done: &str) -> impl FnOnce(io::Error) -> Finding {
    move |error| {
        let cause = format!("this cannot be {done} ({error})");
        let remedy = "the agent tries again; free some space, or remove what is in the way";
        Code::WriteFailed.at(path, cause, remedy)
    }
}

impl Staged {
    fn rename(&self) -> io::Result<()> {
        renameat(
            &self.directory,
            &*self.temporary,
            &self.directory,
            &*self.name,
        )?;
        Ok(fsync(&self.directory)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taking_away_what_is_not_there_makes_no_directory() {
        let root = tempfile::tempdir().unwrap();
        let (host, path) = (
            Host::open(root.path()).unwrap(),
            HostPath::known("/var/gone/file"),
        );
        let results = [host.remove(&path), host.erase(&path), host.unset("motd")];
        assert_eq!(results, [Ok(()), Ok(()), Ok(())]);
        assert_eq!(root.path().read_dir().unwrap().count(), 0);
    }
}
