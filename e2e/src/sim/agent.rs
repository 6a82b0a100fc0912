//! The built `hybrid-agent`, as a process under the host's supervision.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::File;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};

#[derive(Default)]
pub struct AgentProcess {
    child: Option<Child>,
    pub starts: usize,
    pub(super) started_at: Option<std::time::Instant>,
}

impl AgentProcess {
    pub fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::id)
    }

    /// Gives the exit status if it has ended by itself.
    pub fn keep_running(
        &mut self,
        command: impl FnOnce() -> Command,
        console: &Path,
    ) -> Option<ExitStatus> {
        if let Some(child) = &mut self.child {
            return child.try_wait().unwrap();
        }
        let log = || {
            File::options()
                .create(true)
                .append(true)
                .open(console)
                .unwrap()
        };
        self.child = Some(command().stdout(log()).stderr(log()).spawn().unwrap());
        self.starts += 1;
        None
    }

    pub fn terminate(&mut self) -> Option<ExitStatus> {
        let mut child = self.child.take()?;
        if child.try_wait().unwrap().is_none() {
            kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
        }
        let status = crate::poll(|| child.try_wait().unwrap());
        self.child = Some(child);
        self.kill();
        Some(status.expect("SIGTERM ends the agent"))
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
