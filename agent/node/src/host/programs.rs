//! Runs one of the host's own programs.

use super::Host;
use nix::sched::{CloneFlags, unshare};
use std::io;
use std::process::Stdio;
use tokio::process::{Child, Command};

impl Host {
    /// Its standard output is a pipe, and it is killed when the [`Child`] is dropped.
    pub(super) fn spawn(&self, program: &str, arguments: &[&str]) -> io::Result<Child> {
        let mut command = Command::new(format!(".{program}"));
        command
            .args(arguments)
            .env_clear()
            .stdout(Stdio::piped())
            .kill_on_drop(true);
        if !self.is_real {
            return command.current_dir(self.outside_path("/")).spawn();
        }
        // The program needs the host's libraries and sockets, so it must have the host's root. A
        // thread can change its own root alone, and the child then inherits that.
        let runtime = tokio::runtime::Handle::current();
        let root = self.outside_path("/");
        let in_host_root = move || {
            let _runtime = runtime.enter();
            unshare(CloneFlags::CLONE_FS)?;
            std::env::set_current_dir(root)?;
            std::os::unix::fs::chroot(".")?;
            command.spawn()
        };
        let thread = std::thread::Builder::new().spawn(in_host_root)?;
        thread.join().map_err(|_| io::ErrorKind::Other)?
    }
}
