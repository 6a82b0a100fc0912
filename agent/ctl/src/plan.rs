//! `hybridctl plan`.

use crate::check::TargetFlags;
use crate::cluster::clock::Clock;
use crate::cluster::{self, records};
use crate::fleet::{self, LocalInputs, Narrowing};
use crate::git;
use crate::machines::Drivers;
use crate::{Invalid, output};
use anyhow::anyhow;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::stamp::Stamp;
use hybrid_fleet::file::{Fleet, Inputs, MAX_BYTES, Secrets, Selection, Wanted};
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::entries::{of_files, of_fleet};
use hybrid_fleet::plan::entry::{Action, Entry};
use hybrid_fleet::plan::machines;
use hybrid_fleet::plan::survey::{History, Machines, Survey};
use hybrid_fleet::plan::text::show;
use jiff::Timestamp;
use kube::Client;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Also that of an `apply` which has left a difference.
pub const EXIT_DIFFERS: u8 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Compare with this older fleet file, or with the fleet at this commit, which needs no cluster and no secret
    #[arg(long, value_name = "OLD.yaml | git:REV")]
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
    /// Take over the Nodes of other fleets, and the VMs made by hand, that the file names
    #[arg(long)]
    adopt: bool,
    /// Give this node a new VM, though nothing differs; may repeat
    #[arg(long, value_name = "NODE")]
    replace: Vec<String>,
    #[command(flatten)]
    pub target: TargetFlags,
    #[command(flatten)]
    narrowing: Narrowing,
    #[command(flatten)]
    pub cluster: cluster::Choice,
}

impl Subject {
    pub fn read<'a>(
        &self,
        inputs: &'a LocalInputs,
        secrets: Secrets,
        keep: fn(Wanted) -> Wanted,
    ) -> anyhow::Result<(Fleet<'a>, File)> {
        let mut findings = Findings::default();
        let fleet = fleet::read(&self.fleet, inputs, secrets, &mut findings)?;
        let file = File::of(
            &fleet,
            self.target.now(),
            &self.narrowing.selection(),
            secrets,
            keep,
            &mut findings,
        );
        if findings.errors.is_empty() {
            machines::check_names(&self.replace, &file, &mut findings);
        }
        Invalid::unless_sound(findings).map(|()| (fleet, file))
    }

    /// What the fleet's file names are relative to.
    pub fn folder(&self) -> PathBuf {
        LocalInputs::of(&self.fleet).directory
    }

    /// `nodes` are all that the cluster has.
    pub async fn survey(
        &self,
        file: &File,
        client: &Client,
        nodes: Vec<Node>,
        clock: Clock,
        drivers: &Drivers,
    ) -> anyhow::Result<Survey> {
        let nodes = cluster::own_nodes(&file.name, &file.members, nodes, self.adopt)?;
        let (folder, mut applied) = (
            self.folder(),
            BTreeSet::from_iter(nodes.iter().filter_map(|node| Stamp::of(node)?.commit)),
        );
        let head = git::head(&folder);
        applied.retain(|commit| {
            head.as_ref()
                .is_some_and(|head| git::is_older(&folder, head, commit))
        });
        Ok(Survey {
            nodes,
            records: records::list(client).await?,
            history: History {
                newer_commits: applied.into_iter().map(|commit| commit.id).collect(),
                lowers_os: false,
            },
            now: clock.now(),
            machines: Machines {
                vms: drivers.list().await?,
                with_activations: BTreeSet::new(),
                to_replace: self.replace.iter().cloned().collect(),
                adopts: self.adopt,
            },
        })
    }

    /// The fleet that `--against` names.
    fn read_older(&self, older: &Path) -> anyhow::Result<File> {
        let (mut findings, local) = (Findings::default(), LocalInputs::of(older));
        let revision = older.to_str().and_then(|text| text.strip_prefix("git:"));
        let revision = revision
            .map(|revision| git::Revision::open(&self.folder(), revision))
            .transpose()?;
        let fleet = match &revision {
            Some(revision) => {
                let name = self.fleet.file_name().unwrap_or_default().to_string_lossy();
                let bytes = revision.file(&name, MAX_BYTES).map_err(|unread| {
                    anyhow!(
                        "{name} cannot be read at {}: {}",
                        older.display(),
                        unread.why
                    )
                })?;
                Fleet::read(
                    &bytes,
                    &format!("{}:{name}", older.display()),
                    revision,
                    Secrets::Unread,
                    &mut findings,
                )
            }
            None => fleet::read(older, &local, Secrets::Unread, &mut findings)?,
        };
        // The certificates that are being replaced may well have expired.
        let target = self.target.at(Timestamp::UNIX_EPOCH);
        let file = File::of(
            &fleet,
            target,
            &Selection::default(),
            Secrets::Unread,
            Wanted::for_comparing_only,
            &mut findings,
        );
        Invalid::unless_sound(findings).map(|()| file)
    }

    /// An edit of an inventory that both sides read would show as no change.
    fn refuse_shared_inventory(&self, new: &File, old: &File, older: &Path) -> Result<(), Finding> {
        let paths = |file: &File, fleet: &Path| {
            let paths = file
                .inventories
                .iter()
                .map(|name| LocalInputs::of(fleet).path(name));
            BTreeSet::from_iter(paths.filter_map(|path| path.canonicalize().ok()))
        };
        match paths(new, &self.fleet)
            .intersection(&paths(old, older))
            .next()
        {
            Some(shared) => Err(Code::WrongFile.at(
                shared.display(),
                "both fleet files would read this one inventory, so no change in it could show",
                "give --against git:REV, or check the whole older folder out",
            )),
            None => Ok(()),
        }
    }
}

pub fn entries<'a>(file: &'a File, survey: &Survey) -> anyhow::Result<Vec<Entry<'a>>> {
    let mut findings = Findings::default();
    let entries = of_fleet(file, survey, &mut findings);
    Invalid::unless_sound(findings).map(|()| entries)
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
    let inputs = LocalInputs::of(&subject.fleet);
    let Some(older) = &arguments.against else {
        let (fleet, file) = subject.read(&inputs, Secrets::IfAtHand, Wanted::for_comparing_only)?;
        let drivers = Drivers::new(&fleet, &file.members, Secrets::IfAtHand, subject.folder())?;
        drop(fleet);
        let files = file.by_cluster();
        return drivers.block_on(async {
            let mut all = Vec::new();
            for file in &files {
                let (client, nodes) = subject.cluster.open(&file.members).await?;
                let survey = subject
                    .survey(file, &client, nodes, Clock::read(&client).await, &drivers)
                    .await?;
                all.extend(entries(file, &survey)?);
            }
            Ok(finish(&all))
        });
    };
    let (_, new) = subject.read(&inputs, Secrets::Unread, Wanted::for_comparing_only)?;
    let old = subject.read_older(older)?;
    if !older.to_string_lossy().starts_with("git:") {
        subject.refuse_shared_inventory(&new, &old, older)?;
    }
    Ok(finish(&of_files(&old, &new)))
}
