//! `hybridctl plan`.

use crate::check::TargetFlags;
use crate::cluster::{self, records};
use crate::fleet::{self, LocalInputs, Narrowing};
use crate::{Invalid, output};
use hybrid_core::check::Target;
use hybrid_core::finding::Findings;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::{Secrets, Selection};
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::entry::{self, Action, Entry};
use hybrid_fleet::plan::text::show;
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
    target: TargetFlags,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    pub cluster: cluster::Choice,
}

impl Subject {
    pub fn read(&self) -> anyhow::Result<File> {
        self.read_with(Secrets::Required)
    }

    fn read_with(&self, secrets: Secrets) -> anyhow::Result<File> {
        let selection = self.narrowing.selection();
        read(&self.fleet, &selection, self.target.now(), secrets)
    }
}

fn read(
    path: &Path,
    selection: &Selection,
    target: Target,
    secrets: Secrets,
) -> anyhow::Result<File> {
    let (inputs, mut findings) = (LocalInputs::of(path), Findings::default());
    let fleet = fleet::read(path, &inputs, &mut findings)?;
    let file = File::of(&fleet, target, selection, secrets, &mut findings);
    Invalid::unless_sound(findings).map(|()| file)
}

pub async fn entries<'a>(
    file: &'a File,
    client: &Client,
    nodes: &[Node],
) -> anyhow::Result<Vec<Entry<'a>>> {
    let records = records::list(client).await?;
    Ok(entry::of_fleet(file, nodes, &records, Timestamp::now()))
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
        let file = subject.read()?;
        return crate::block_on(async {
            let (client, nodes) = subject.cluster.open(&file.members).await?;
            Ok(finish(&entries(&file, &client, &nodes).await?))
        });
    };
    let new = subject.read_with(Secrets::Unread)?;
    // The certificates that are being replaced may well have expired.
    let target = subject.target.at(Timestamp::UNIX_EPOCH);
    let old = read(older, &Selection::default(), target, Secrets::Unread)?;
    Ok(finish(&entry::of_files(&old, &new)))
}
