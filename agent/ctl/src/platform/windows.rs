//! Windows has no modes. A new file there is open to whoever may read its folder.

use signal_hook::consts::{SIGINT, SIGTERM};
use std::fs::{File, OpenOptions};
use std::io;

use std::path::Path;

pub use tokio::signal::windows::CtrlC as Signal;

pub const TERMINAL: &str = "CONIN$";

/// This needs SOPS 3.10 or later.
pub const SOPS_FROM_STDIN: [&str; 2] = ["decrypt", "--filename-override=input"];

pub fn creating_with(_: u32) -> OpenOptions {
    File::options()
}

pub fn set_mode(_: &Path, _: u32) -> io::Result<()> {
    Ok(())
}

/// Windows cannot lock a directory, so a file that is named after it stands in.
pub fn lock_file_of(path: &Path) -> io::Result<File> {
    let name = hybrid_core::secret::fingerprint(
        std::fs::canonicalize(path)?.as_os_str().as_encoded_bytes(),
    );
    let path = std::env::temp_dir().join(format!("hybridctl-{name}.lock"));
    File::options()
        .create(true)
        .truncate(false)
        .write(true)
        .open(path)
}

pub fn ending_signals() -> [i32; 2] {
    [SIGINT, SIGTERM]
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
