//! Windows has no modes. A new file there is open to whoever may read its folder.

use signal_hook::consts::{SIGINT, SIGTERM};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

pub use tokio::signal::windows::CtrlC as Signal;

pub const TERMINAL: &str = "CONIN$";
pub const ENDING_SIGNALS: &[i32] = &[SIGINT, SIGTERM];
/// This needs SOPS 3.10 or later.
pub const SOPS_FROM_STDIN: [&str; 2] = ["decrypt", "--filename-override=input"];
/// `FILE_FLAG_BACKUP_SEMANTICS`.
const MAY_BE_A_DIRECTORY: u32 = 0x0200_0000;

pub fn creating_with(_: u32) -> OpenOptions {
    File::options()
}

pub fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

pub fn open_directory(path: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .custom_flags(MAY_BE_A_DIRECTORY)
        .open(path)
}

pub fn symlink(_: impl AsRef<Path>, _: impl AsRef<Path>) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn exchange(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn listen() -> io::Result<Vec<Signal>> {
    Ok(vec![tokio::signal::windows::ctrl_c()?])
}
