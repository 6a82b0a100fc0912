//! The operator's files.

pub mod git;

use crate::platform;
use anyhow::{Context, ensure};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

const OWNER_ONLY: u32 = 0o600;
/// As many as Linux follows.
const MOST_LINKS: usize = 40;

static HAS_READ_STDIN: AtomicBool = AtomicBool::new(false);

/// Where the operator types: standard input, or the terminal if a file came that way.
pub fn keyboard() -> io::Result<Box<dyn BufRead>> {
    Ok(match HAS_READ_STDIN.load(Ordering::Relaxed) {
        true => Box::new(BufReader::new(File::open(platform::TERMINAL)?)),
        false => Box::new(io::stdin().lock()),
    })
}

/// Reads at most one byte past `limit`, so that the caller can refuse the rest unread.
pub fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    HAS_READ_STDIN.fetch_or(
        matches!(path.to_str(), Some("-" | "/dev/stdin")),
        Ordering::Relaxed,
    );
    match path.to_str() {
        Some("-") => io::stdin()
            .take(limit as u64 + 1)
            .read_to_end(&mut content)?,
        _ => File::open(path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut content)?,
    };
    Ok(content)
}

pub fn read(path: &Path, limit: usize) -> Result<Vec<u8>, Finding> {
    read_up_to(path, limit).map_err(|error| unreadable(path, &error))
}

pub fn unreadable(path: &Path, error: &io::Error) -> Finding {
    let cause = format!("the file cannot be read ({error})");
    Code::Unreadable.at(path.display(), cause, "check its name and permissions")
}

/// The file that `path` leads to, which need not exist.
fn resolve(path: &Path) -> PathBuf {
    let follow = |path: &PathBuf| Some(path.with_file_name(fs::read_link(path).ok()?));
    let chain = std::iter::successors(Some(path.into()), follow);
    chain.take(MOST_LINKS).last().unwrap_or_default()
}

pub fn folder_of(path: &Path) -> PathBuf {
    let parent = path.parent().filter(|parent| *parent != Path::new(""));
    parent.unwrap_or(Path::new(".")).into()
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Replaces a file that holds no secret in one step. A link stays a link, and missing folders are made.
pub fn write_public(path: &Path, content: &str) -> anyhow::Result<()> {
    let target = resolve(path);
    // Always the same name, so that the next write takes over what a kill has left.
    let name = target.file_name().unwrap_or_default().display();
    let staged = target.with_file_name(format!(".{name}.hybridctl"));
    let write = || {
        fs::create_dir_all(folder_of(&target))?;
        let _ = fs::remove_file(&staged);
        let mut file = File::create_new(&staged)?;
        file.write_all(content.as_bytes())?;
        file.sync_all()?;
        fs::rename(&staged, &target)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&staged)))
        .with_context(|| cannot_write(path))
}

/// What a kill leaves of a new secret's file. It counts as no file.
pub fn is_blank(content: &[u8]) -> bool {
    content.trim_ascii().is_empty()
}

/// Writes a short secret straight into its file, since a kill would leave a temporary copy behind.
pub fn write_secret(path: &Path, secret: &Secret) -> anyhow::Result<()> {
    let write = || {
        if path.exists() {
            platform::set_mode(path, OWNER_ONLY)?;
        }
        overwrite(open_secret(path)?, secret)
    };
    write().with_context(|| cannot_write(path))
}

/// The same, but it fails if the file holds anything.
pub fn create_secret(path: &Path, secret: &Secret) -> anyhow::Result<()> {
    let mut options = platform::creating_with(OWNER_ONLY);
    let file = options
        .create(true)
        .read(true)
        .write(true)
        .open(path)
        .with_context(|| cannot_write(path))?;
    ensure!(path.is_file(), "{} exists", path.display());
    // Some network filesystems have no locks.
    let _ = file.lock();
    // On Windows a lock keeps out every other handle, even one of ours.
    let (mut content, failed) = (Vec::new(), || cannot_write(path));
    (&file).read_to_end(&mut content).with_context(failed)?;
    ensure!(is_blank(&content), "{} exists", path.display());
    platform::set_mode(path, OWNER_ONLY)
        .and_then(|()| overwrite(file, secret))
        .with_context(failed)
}

/// Whether nothing would be lost by writing here.
pub fn is_vacant(path: &Path) -> bool {
    path.symlink_metadata().is_err()
        || (path.is_file() && fs::read(path).is_ok_and(|content| is_blank(&content)))
}

fn open_secret(path: &Path) -> io::Result<File> {
    platform::creating_with(OWNER_ONLY)
        .create(true)
        .write(true)
        .open(path)
}

/// The file holds the old text or the new at every step, with at most blank lines after it.
fn overwrite(mut file: File, secret: &Secret) -> io::Result<()> {
    let mut content = secret.expose().as_bytes().to_vec();
    let (old_length, length) = (file.seek(io::SeekFrom::End(0))? as usize, content.len());
    // The room is taken first, so that a full disk leaves the old text whole.
    file.write_all(&vec![b'\n'; length.saturating_sub(old_length)])?;
    content.resize(length.max(old_length), b'\n');
    file.rewind()?;
    file.write_all(&content)?;
    file.set_len(length as u64)?;
    file.sync_all()
}
