//! The lock that an agent holds while it runs.

use super::Host;
use hybrid_core::bottlerocket::container::LOCK;
use hybrid_core::bottlerocket::path::HostPath;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use std::{fs::File, io};

/// Marks this process as the running agent until the file is dropped. `Ok(None)` if another is.
pub fn take(host: &Host, container: &str) -> io::Result<Option<File>> {
    let file = host.open_own(&HostPath::of_container(container).join(LOCK))?;
    match fcntl(&file, FcntlArg::F_OFD_SETLK(&whole_file())) {
        Ok(_) => Ok(Some(file)),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
        Err(other) => Err(other.into()),
    }
}

/// Asks without taking the lock, which would shut out an agent that is just starting.
pub fn is_held(host: &Host, container: &str) -> bool {
    let mut lock = whole_file();
    let file = host.open_existing(&HostPath::of_container(container).join(LOCK));
    file.is_ok_and(|file| fcntl(&file, FcntlArg::F_OFD_GETLK(&mut lock)).is_ok())
        && lock.l_type != libc::F_UNLCK as libc::c_short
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
