//! The agent's persistent directory on the host.

use crate::host::Host;
use hybrid_core::bottlerocket::host::{FileData, HostView};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::document::layers;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use hybrid_core::stored;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde::{Serialize, de::DeserializeOwned};
use std::{fs::File, io};

pub struct Store<'a> {
    pub host: &'a Host,
    pub container: &'a str,
    pub directory: HostPath,
}

impl<'a> Store<'a> {
    pub fn new(host: &'a Host, container: &'a str) -> Self {
        let directory = HostPath::of_container(container);
        Self {
            host,
            container,
            directory,
        }
    }

    /// `None` if there is no such file.
    pub fn user_data(&self, name: &str) -> Result<Option<Secret<Vec<u8>>>, Finding> {
        let path = self.directory.join(name);
        match self.host.read(&path, layers::MAX_BYTES) {
            Ok((data, _)) => Ok(Some(data.content)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Code::Unreadable.at(
                path,
                format!("this cannot be read ({error})"),
                "set the container's user-data again",
            )),
        }
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        stored::decode(self.host.file(&self.directory.join(name)).bytes())
    }

    pub fn save(&self, name: &str, content: &impl Serialize) -> Result<(), Finding> {
        self.save_bytes(name, stored::encode(content))
    }

    /// Leaves an equal file alone.
    pub fn save_bytes(&self, name: &str, bytes: Vec<u8>) -> Result<(), Finding> {
        let (path, data) = (self.directory.join(name), FileData::new(bytes, 0o600));
        if self
            .host
            .read(&path, layers::MAX_BYTES)
            .is_ok_and(|(old, _)| old == data)
        {
            return Ok(());
        }
        let written = self.host.write_own(&path, &data);
        written.map_err(|error| write_failed(&path, &error))
    }

    /// Marks this process as the running agent until the file is dropped. `Ok(None)` if another is.
    pub fn lock(&self) -> io::Result<Option<File>> {
        let file = self.host.open_own(&self.directory.join(stored::LOCK))?;
        let taken = fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file())).is_ok();
        Ok(taken.then_some(file))
    }

    /// Asks without taking the lock, which would shut out an agent that is just starting.
    pub fn agent_is_running(&self) -> bool {
        let mut lock = whole_file();
        let file = self.host.open_existing(&self.directory.join(stored::LOCK));
        file.is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
            && lock.l_type != libc::F_UNLCK as libc::c_short
    }
}

fn whole_file() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

pub fn write_failed(path: &HostPath, error: &io::Error) -> Finding {
    let cause = format!("this cannot be written ({error})");
    let remedy = "the agent tries again; free some space, or remove what is in the way";
    Code::WriteFailed.at(path, cause, remedy)
}
