//! Linux and macOS.

use rustix::fs::{CWD, RenameFlags, renameat_with};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use tokio::signal::unix::{SignalKind, signal};

pub use std::os::unix::fs::symlink;
pub use tokio::signal::unix::Signal;

pub const TERMINAL: &str = "/dev/tty";

/// The first and the last argument that make `sops` decrypt its standard input.
pub const SOPS_FROM_STDIN: [&str; 2] = ["--decrypt", "/dev/stdin"];

/// A file that these options create gets this mode.
pub fn creating_with(mode: u32) -> OpenOptions {
    let mut options = File::options();
    options.mode(mode);
    options
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// What to lock, in order to lock this directory.
pub fn lock_file_of(path: &Path) -> io::Result<File> {
    File::open(path)
}

pub fn exchange(one: &Path, other: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}

/// `nohup` asks a program to outlive its terminal, which listening for the hang-up would undo.
/// Only Linux tells that without `unsafe`.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}

pub fn ending_signals() -> impl Iterator<Item = i32> {
    let hang_up = (!is_ignored(SignalKind::hangup())).then_some(SIGHUP);
    [SIGINT, SIGQUIT, SIGTERM].into_iter().chain(hang_up)
}

pub fn listen() -> io::Result<Vec<Signal>> {
    let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
    kinds.extend(Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind)));
    kinds.into_iter().map(signal).collect()
}
