//! Runs one of the host's own programs.

use super::Host;
use anyhow::{Context, bail, ensure};
use hybrid_core::bottlerocket::host::Generator;
use hybrid_core::finding::{Code, Finding};
use nix::sched::{CloneFlags, unshare};
use serde_json::Value;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use tokio::process::{Child, Command};

const TIME_TO_RUN: Duration = Duration::from_secs(20);

impl Host {
    /// `None` if the generator has no value for this machine, which it says by the exit code 2.
    pub async fn generate(
        &self,
        key: &str,
        generator: &Generator,
    ) -> Result<Option<Value>, Finding> {
        let run = async {
            let words = shlex::split(&generator.command).unwrap_or_default();
            let (program, arguments) = words.split_first().context("it names no program")?;
            let program = Path::new("/usr/bin").join(program);
            let child = self.spawn(
                &program.to_string_lossy(),
                &Vec::from_iter(arguments.iter().map(String::as_str)),
            )?;
            let output = tokio::time::timeout(TIME_TO_RUN, child.wait_with_output()).await??;
            match output.status.code() {
                Some(0) => Ok(Some(serde_json::from_slice(&output.stdout)?)),
                Some(2) => Ok(None),
                _ => bail!("it ended with {}", output.status),
            }
        };
        run.await.map_err(|why| {
            let cause = format!("the OS's program for its usual value failed ({why})");
            Code::WriteFailed.at(
                format!("settings.{key}"),
                cause,
                "give the value in the fleet file",
            )
        })
    }

    pub async fn switch_bank(&self) -> Result<(), Finding> {
        let run = async {
            let mut child = self.spawn("/usr/bin/signpost", &["rollback-to-inactive"])?;
            let status = tokio::time::timeout(TIME_TO_RUN, child.wait()).await??;
            ensure!(status.success(), "it ended with {status}");
            Ok(())
        };
        run.await.map_err(|why| {
            Code::WriteFailed.at(
                "the old bank",
                format!("signpost could not choose it for the next boot ({why})"),
                "replace the VM",
            )
        })
    }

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
