//! Output. The log goes to stderr, which on a node is the VM's console.

use hybrid_engine::program::Level;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// A pipe that has any room takes this much without blocking.
const PIPE_BUF: usize = nix::libc::PIPE_BUF;
const LARGEST_BACKLOG: usize = 256 << 10;

/// What stderr has had no room for.
static BACKLOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

/// Never blocks, since a console that nobody reads must hold up neither a pass nor a signal.
struct Unblocked;

impl Write for Unblocked {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if let Ok(mut backlog) = BACKLOG.lock()
            && backlog.len() < LARGEST_BACKLOG
        {
            backlog.extend(line);
        }
        flush();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() {
    // Only our own lines: a library's could hold a request.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::INFO);
    let lines = fmt::layer().with_writer(|| Unblocked).with_target(false);
    tracing_subscriber::registry()
        .with(lines.log_internal_errors(false))
        .with(ours)
        .init();
}

/// Writes as much of the backlog as stderr has room for.
pub fn flush() {
    let (Ok(mut backlog), stderr) = (BACKLOG.lock(), io::stderr()) else {
        return;
    };
    let has_room = || {
        poll(
            &mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)],
            PollTimeout::ZERO,
        ) == Ok(1)
    };
    while !backlog.is_empty() && has_room() {
        match nix::unistd::write(&stderr, &backlog[..backlog.len().min(PIPE_BUF)]) {
            Ok(written @ 1..) => drop(backlog.drain(..written)),
            _ => return,
        }
    }
}

pub fn log(level: Level, line: &str) {
    match level {
        Level::Info => tracing::info!("{line}"),
        Level::Warning => tracing::warn!("{line}"),
        Level::Error => tracing::error!("{line}"),
    }
}

/// Unlike `println!`, survives a reader that has gone.
pub fn print(text: &str) {
    let _ = writeln!(io::stdout(), "{text}");
}
