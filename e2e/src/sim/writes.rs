//! Files rewritten in place, slowly enough for a reader to catch them torn.

use std::collections::VecDeque;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The same inode, links followed, and the mode set only on creation.
pub fn truncate(path: &Path, mode: u32) -> Option<File> {
    fs::create_dir_all(path.parent()?).ok()?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(mode);
    options.open(path).ok()
}

pub fn write_now(path: &Path, mode: u32, content: &[u8]) {
    truncate(path, mode).unwrap().write_all(content).unwrap();
}

/// Each file is first empty, then cut short, then whole: one stage a tick.
#[derive(Default)]
pub struct Writes {
    queue: VecDeque<(PathBuf, u32, Vec<u8>)>,
    open: Option<(File, Vec<Vec<u8>>)>,
}

impl Writes {
    pub fn push(&mut self, path: PathBuf, mode: u32, content: impl Into<Vec<u8>>) {
        self.queue.push_back((path, mode, content.into()));
    }

    pub fn is_done(&self) -> bool {
        self.queue.is_empty() && self.open.is_none()
    }

    pub fn advance(&mut self) {
        if let Some((mut file, mut parts)) = self.open.take() {
            let _ = file.write_all(&parts.remove(0));
            self.open = (!parts.is_empty()).then_some((file, parts));
        } else if let Some((path, mode, mut head)) = self.queue.pop_front() {
            // Near the end, where what is left still parses.
            let tail = head.split_off(head.len().saturating_sub(6));
            self.open = truncate(&path, mode).map(|file| (file, vec![head, tail]));
        }
    }

    pub fn finish(&mut self) {
        while !self.is_done() {
            self.advance();
        }
    }
}
