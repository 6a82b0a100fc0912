//! What git knows of the operator's folder: which commit it is, and its files at an earlier one.

use anyhow::Context;
use hybrid_fleet::cluster::stamp::Commit;
use hybrid_fleet::file::{Inputs, Unread};
use jiff::Timestamp;
use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

/// `None` if it fails, as it does outside a repository, and where git is not installed.
pub fn run(folder: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git")
        .current_dir(folder)
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .ok();
    Some(String::from_utf8_lossy(&output.filter(|ran| ran.status.success())?.stdout).into())
}

pub fn head(folder: &Path) -> Option<Commit> {
    let shown = run(
        folder,
        &["log", "-1", "--no-show-signature", "--format=%H %ct"],
    )?;
    let (id, second) = shown.trim().split_once(' ')?;
    Some(Commit {
        id: id.into(),
        committed_at: Timestamp::from_second(second.parse().ok()?).ok()?,
        is_dirty: run(folder, &["diff", "--quiet", "HEAD", "--", "."]).is_none(),
    })
}

/// History decides where the checkout has both commits in one line, and their dates otherwise.
pub fn is_older(folder: &Path, head: &Commit, other: &Commit) -> bool {
    let precedes = |one: &Commit, other: &Commit| {
        run(folder, &["merge-base", "--is-ancestor", &one.id, &other.id]).is_some()
    };
    !precedes(other, head) && (head.committed_at <= other.committed_at || precedes(head, other))
}

/// The files of a fleet as they were at one commit.
pub struct Revision {
    commit: String,
    top: PathBuf,
    /// What the fleet's file names are relative to.
    folder: PathBuf,
    /// One process serves all files, of which a fleet may have thousands.
    reader: RefCell<(Child, BufReader<ChildStdout>)>,
}

impl Revision {
    pub fn open(folder: &Path, revision: &str) -> anyhow::Result<Self> {
        let top = run(folder, &["rev-parse", "--show-toplevel"]);
        let top = top.context("the fleet file is in no git repository, or git is not installed; give --against an older file instead")?;
        let commit = run(
            folder,
            &[
                "rev-parse",
                "--verify",
                "--end-of-options",
                &format!("{revision}^{{commit}}"),
            ],
        );
        let commit = commit.with_context(|| format!("git knows no commit `{revision}`; check its name, and fetch it if the clone is shallow"))?;
        let mut command = Command::new("git");
        command
            .current_dir(folder)
            .args(["cat-file", "--batch", "--follow-symlinks"]);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("git has no output")?);
        Ok(Self {
            commit: commit.trim().into(),
            top: Path::new(top.trim_end_matches('\n')).canonicalize()?,
            folder: folder.canonicalize()?,
            reader: RefCell::new((child, output)),
        })
    }

    fn read(&self, name: &str, limit: usize) -> io::Result<Vec<u8>> {
        let mut path = PathBuf::new();
        for part in self.folder.join(name).components() {
            match part {
                Component::ParentDir => _ = path.pop(),
                part => path.push(part),
            }
        }
        // Such a file has no history here.
        let Ok(inside) = path.strip_prefix(&self.top) else {
            return crate::files::read_up_to(&path, limit);
        };
        let (child, output) = &mut *self.reader.borrow_mut();
        let input = child
            .stdin
            .as_mut()
            .filter(|_| !name.contains('\n'))
            .ok_or(io::ErrorKind::InvalidInput)?;
        let inside = inside
            .to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/");
        writeln!(input, "{}:{inside}", self.commit)?;
        let (mut header, mut content) = (String::new(), Vec::new());
        output.read_line(&mut header)?;
        // A size follows the kind of anything that is there, and a line break follows its bytes.
        if let Some(Ok(size)) = header.split_whitespace().last().map(str::parse::<u64>) {
            let mut rest = output.take(size + 1);
            rest.by_ref()
                .take(size.min(limit as u64 + 1))
                .read_to_end(&mut content)?;
            io::copy(&mut rest, &mut io::sink())?;
        }
        let missing = || {
            io::Error::new(
                io::ErrorKind::NotFound,
                format!("commit {:.12} has no such file", self.commit),
            )
        };
        (header.split(' ').nth(1) == Some("blob"))
            .then_some(content)
            .ok_or_else(missing)
    }
}

impl Inputs for Revision {
    fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Unread> {
        self.read(name, limit).map_err(crate::fleet::unread)
    }

    fn decrypt(&self, name: &str, content: &[u8]) -> Result<Vec<u8>, String> {
        crate::sops::decrypt(name, content)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}
