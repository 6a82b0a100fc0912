//! The fleet file and what it names, on this machine.

use crate::files;
use crate::scratch::Interruption;
use hybrid_core::finding::{Finding, Findings};
use hybrid_fleet::file::Secrets;
use hybrid_fleet::file::{self, Inputs, Member, Need, Selection, Unread};
use std::cell::OnceCell;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

// A node must match every kind that is given.
#[derive(clap::Args)]
#[command(next_help_heading = "Narrowing a fleet")]
pub struct Narrowing {
    /// Only the nodes of this site; may repeat
    #[arg(long)]
    site: Vec<String>,
    /// Only the nodes of this pool; may repeat
    #[arg(long)]
    pool: Vec<String>,
    /// Only this node; may repeat
    #[arg(long)]
    node: Vec<String>,
}

impl Narrowing {
    pub fn selection(&self) -> Selection {
        Selection {
            sites: self.site.clone(),
            pools: self.pool.clone(),
            nodes: self.node.clone(),
        }
    }

    pub fn names_nodes(&self) -> bool {
        !self.node.is_empty()
    }
}

pub struct LocalInputs {
    /// What the fleet's file names are relative to.
    pub directory: PathBuf,
    /// Set once signals no longer end the program by themselves.
    pub interruption: OnceCell<Interruption>,
}

impl LocalInputs {
    pub fn of(fleet: &Path) -> Self {
        // A pipe has no directory of its own, so the current one serves.
        let is_stream = fleet == Path::new("-")
            || !fleet.is_file()
            || ["/dev/fd", "/dev/stdin", "/proc"]
                .iter()
                .any(|top| fleet.starts_with(top));
        let directory = fleet
            .parent()
            .filter(|_| !is_stream)
            .unwrap_or(Path::new(""));
        Self {
            directory: Path::new(".").join(directory),
            interruption: OnceCell::new(),
        }
    }

    /// Of a file that the fleet names.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory
            .join(name)
            .components()
            .skip_while(|part| *part == Component::CurDir)
            .collect()
    }

    /// A pipe may never be written to, and the wait for it must still end on a signal.
    fn read_stream(&self, path: PathBuf, limit: usize) -> io::Result<Vec<u8>> {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || sender.send(files::read_up_to(&path, limit)));
        loop {
            self.interruption
                .get()
                .map_or(Ok(()), Interruption::go_on)?;
            match receiver.recv_timeout(Duration::from_millis(50)) {
                Err(RecvTimeoutError::Timeout) => {}
                read => return read.map_err(io::Error::other)?,
            }
        }
    }
}

pub fn unread(error: io::Error) -> Unread {
    Unread {
        why: error.to_string(),
        is_absent: error.kind() == io::ErrorKind::NotFound,
    }
}

impl Inputs for LocalInputs {
    fn file(&self, name: &str, limit: usize) -> Result<Vec<u8>, Unread> {
        let path = if name == "-" {
            name.into()
        } else {
            self.directory.join(name)
        };
        let read = match path.metadata() {
            Ok(metadata) if metadata.is_file() => files::read_up_to(&path, limit)
                .inspect(|content| files::git::admit_if_encrypted(&self.path(name), content)),
            Err(error) if name != "-" => Err(error),
            _ => self.read_stream(path, limit),
        };
        read.map_err(unread)
    }

    fn decrypt(&self, name: &str, content: &[u8]) -> Result<Vec<u8>, String> {
        crate::sops::decrypt(name, content)
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }
}

pub fn read<'a>(
    path: &Path,
    inputs: &'a LocalInputs,
    secrets: Secrets,
    findings: &mut Findings,
) -> Result<file::Fleet<'a>, Finding> {
    let bytes = files::read(path, file::MAX_BYTES)?;
    Ok(file::Fleet::read(
        &bytes,
        &path.display().to_string(),
        inputs,
        secrets,
        findings,
    ))
}

/// Every node of the fleet, with the selected ones marked.
pub fn members(path: &Path, selection: &Selection, needs: &[Need]) -> anyhow::Result<Vec<Member>> {
    let (inputs, mut findings) = (LocalInputs::of(path), Findings::default());
    let all = read(path, &inputs, Secrets::Unread, &mut findings)?.members(
        selection,
        needs,
        &mut findings,
    );
    crate::Invalid::unless_sound(findings).map(|()| all)
}
