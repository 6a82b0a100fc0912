//! A simulated Bottlerocket host, and what tests need around it.
//!
//! Nothing here uses code from `agent/`: the simulator is the second opinion.

pub mod binaries;
pub mod cloud;
pub mod estate;
pub mod http;
mod leaks;
pub mod manual;
pub mod ova;
pub mod pki;
pub mod samples;
pub mod settings_file;
pub mod sim;
pub mod tls;

pub use manual::documented;

use base64::{Engine, prelude::BASE64_STANDARD};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

/// Generous, so that a busy machine fails no test. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// The bearer token of a cluster's administrator.
pub const ADMIN_TOKEN: &str = "fake-admin-token";

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .unwrap()
        .into()
}

pub fn fixture_path(name: &str) -> PathBuf {
    repository().join("e2e/fixtures").join(name)
}

pub fn fixture(name: &str) -> String {
    std::fs::read_to_string(fixture_path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// Copies `settings-examples` into a directory.
pub fn copy_examples(to: &Path) {
    copy_folder(&repository().join("settings-examples"), to);
}

/// Lays what `from` holds over `to`.
pub fn copy_folder(from: &Path, to: &Path) {
    let mut cp = Command::new("cp");
    assert!(
        cp.arg("-R")
            .arg(from.join("."))
            .arg(to)
            .status()
            .unwrap()
            .success()
    );
}

/// Gives its output.
#[track_caller]
pub fn run(directory: &Path, line: &str) -> String {
    let words = shlex::split(line).unwrap();
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    let output = Command::new(&words[0])
        .args(&words[1..])
        .env("PATH", path)
        .current_dir(directory)
        .output();
    let output = output.unwrap_or_else(|error| panic!("{}: {error}", words[0]));
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn gunzip(bytes: &[u8]) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(bytes)).unwrap()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA256,
        bytes.as_ref(),
    ))
}

pub fn unbase64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// Asks until there is an answer, or patience runs out.
pub fn poll<T>(mut ask: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match ask() {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            answer => return answer,
        }
    }
}
