//! The programs that open disks and filesystems with no root and no mount.

use crate::scratch::Scratch;
use anyhow::ensure;
use std::io::IsTerminal;
use std::process::{Command, Stdio};

/// Debian and Homebrew keep e2fsprogs off an ordinary user's `PATH`.
const MORE_PATH: &str =
    "/usr/sbin:/sbin:/opt/homebrew/opt/e2fsprogs/sbin:/usr/local/opt/e2fsprogs/sbin";

fn command(program: &str) -> Command {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    if cfg!(unix) {
        path.push(format!(":{MORE_PATH}"));
    }
    let mut command = Command::new(program);
    command.env("PATH", path).stdin(Stdio::null());
    command
}

pub fn require() -> anyhow::Result<()> {
    let remedy = "run `apt install qemu-utils e2fsprogs`, `dnf install qemu-img e2fsprogs` \
                  or `brew install qemu e2fsprogs`; on Windows, use WSL";
    for program in ["qemu-img", "debugfs", "e2fsck"] {
        let starts = command(program).arg("-V").output().is_ok();
        ensure!(starts, "{program} is missing: {remedy}");
    }
    Ok(())
}

/// Runs in the scratch directory, so that no path of the operator's becomes an argument.
pub fn run(program: &str, arguments: &[&str], scratch: &Scratch) -> anyhow::Result<Vec<u8>> {
    let mut command = command(program);
    command.args(arguments).current_dir(scratch.path(""));
    if program == "qemu-img" && std::io::stdout().is_terminal() {
        command.arg("-p").stdout(Stdio::inherit());
    }
    let output = command.output()?;
    scratch.go_on()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed ({}): {}",
        output.status,
        said.trim()
    );
    Ok(output.stdout)
}
