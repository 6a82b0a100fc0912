//! `hybridctl plan`.

mod entry;
mod marks;
mod text;

pub use entry::{Action, Entry, Older, Work};
pub use marks::Marks;
pub use text::show;

use crate::check::Target;
use crate::cluster::{self, Node, Record};
use crate::fleet::{self, Narrowing, Surroundings};
use crate::{Invalid, output};
use hybrid_core::finding::Findings;
use hybrid_fleet::file::{Member, Secrets, Selection, Wanted};
use jiff::Timestamp;
use kube::Client;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Also that of an `apply` which has left a difference for want of a flag.
pub const EXIT_DIFFERS: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Compare with this older fleet file, which needs no cluster and no secret
    #[arg(long, value_name = "OLD.yaml")]
    against: Option<PathBuf>,
    /// Exit 3 if anything differs
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    subject: Subject,
}

/// What `plan` and `apply` are about.
#[derive(clap::Args)]
pub struct Subject {
    /// The fleet file; - is standard input. Its activations are not needed.
    #[arg(value_name = "FLEET.yaml")]
    pub fleet: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    pub cluster: cluster::Choice,
}

/// A fleet file, as far as running nodes are concerned.
pub struct File {
    /// Every node, selected or not.
    pub members: Vec<Member>,
    wanted: Vec<Wanted>,
    is_whole: bool,
}

impl File {
    pub fn read(subject: &Subject) -> anyhow::Result<Self> {
        Self::read_as(
            &subject.fleet,
            &subject.narrowing.selection(),
            subject.target.whole(),
            Secrets::Required,
        )
    }

    fn read_as(
        path: &Path,
        selection: &Selection,
        target: hybrid_core::check::Target,
        secrets: Secrets,
    ) -> anyhow::Result<Self> {
        let (surroundings, mut findings) = (Surroundings::of(path), Findings::default());
        let fleet = fleet::read(path, &surroundings, &mut findings)?;
        let wanted = fleet.wanted(target, selection, secrets, &mut findings);
        let members = if findings.errors.is_empty() {
            fleet.roster(selection, &mut findings)
        } else {
            Vec::new()
        };
        Invalid::unless_sound(findings)?;
        Ok(Self {
            members,
            wanted,
            is_whole: selection.is_whole(),
        })
    }

    pub async fn plan(&self, client: &Client, nodes: &[Node]) -> anyhow::Result<Vec<Entry<'_>>> {
        Ok(entry::of_fleet(
            self,
            nodes,
            &Record::list(client).await?,
            Timestamp::now(),
        ))
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let subject = &arguments.subject;
    let finish = |entries: &[Entry]| {
        if subject.json {
            output::print(format_args!("{:#}", serde_json::json!({"nodes": entries})));
        } else {
            show(entries).iter().for_each(output::print);
        }
        let differs = entries.iter().any(|entry| entry.action != Action::None);
        ExitCode::from(if arguments.check && differs {
            EXIT_DIFFERS
        } else {
            0
        })
    };
    let Some(older) = &arguments.against else {
        let file = File::read(subject)?;
        return crate::block_on(async {
            let (client, nodes) = subject.cluster.open(&file.members).await?;
            Ok(finish(&file.plan(&client, &nodes).await?))
        });
    };
    let new = File::read_as(
        &subject.fleet,
        &subject.narrowing.selection(),
        subject.target.whole(),
        Secrets::Unread,
    )?;
    // The certificates that are being replaced may well have expired.
    let old = File::read_as(
        older,
        &Selection::default(),
        subject.target.at(Timestamp::UNIX_EPOCH),
        Secrets::Unread,
    )?;
    Ok(finish(&entry::of_files(&old, &new)))
}
