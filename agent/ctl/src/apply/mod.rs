//! `hybridctl apply`.

mod job;
mod offer;
mod roll_out;

use crate::cluster::lock::Lock;
use crate::cluster::nodes;
use crate::interrupts::Interrupts;
use crate::output;
use crate::plan::{self, Subject};
use anyhow::{anyhow, bail, ensure};
use hybrid_core::text::counted;
use hybrid_core::text::tallied;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::entry::{Entry, Older, Work};
use hybrid_fleet::plan::text::show;
use job::Ending;
use kube::Client;
use roll_out::RollOut;
use serde_json::json;
use std::num::NonZeroUsize;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How many nodes to change at once, after one of each pool has passed
    #[arg(long, value_name = "N", default_value = "1")]
    max_unavailable: NonZeroUsize,
    /// Also make the changes that a node may be unable to roll back, such as that of its proxy
    #[arg(long)]
    allow_unguarded: bool,
    /// Let an older one of this kind replace what a node has; without it, that node is left as it is and the exit code is 3
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    allow_older: Vec<Older>,
    #[command(flatten)]
    subject: Subject,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let subject = &arguments.subject;
    ensure!(
        arguments.yes || subject.fleet.as_os_str() != "-",
        "the fleet file takes standard input, where the answer would be read; give --yes"
    );
    let file = subject.read()?;
    crate::block_on(async {
        let (client, nodes) = subject.cluster.open(&file.members).await?;
        let agreed = match arguments.yes {
            true => None,
            false => Some(ask(
                arguments,
                &allowed_plan(arguments, &file, &client, &nodes).await?,
            )?),
        };
        let mut lock = Lock::take(&client).await?;
        let result = apply(arguments, &file, &client, &mut lock, agreed).await;
        lock.release(&client).await;
        result
    })
}

/// The plan, less the offers that need a flag which was not given.
async fn allowed_plan<'a>(
    arguments: &Arguments,
    file: &'a File,
    client: &Client,
    nodes: &[Node],
) -> anyhow::Result<Vec<Entry<'a>>> {
    let mut entries = plan::entries(file, client, nodes).await?;
    for entry in &mut entries {
        entry.withhold_unless(&arguments.allow_older);
    }
    Ok(entries)
}

/// Shows the plan, and fails if it may not be carried out.
fn present(arguments: &Arguments, entries: &[Entry]) -> anyhow::Result<()> {
    for line in show(entries) {
        if arguments.subject.json {
            output::note(line)
        } else {
            output::print(line)
        }
    }
    let unguarded = entries
        .iter()
        .filter(|entry| entry.work.as_ref().is_some_and(Work::is_unguarded))
        .count();
    if unguarded > 0 && !arguments.allow_unguarded {
        bail!(
            "nothing was changed, since {} would get a change that has no sure roll-back; check those values, and give --allow-unguarded",
            counted(unguarded, "node")
        );
    }
    Ok(())
}

/// What the operator agrees to.
fn plan_summary(entries: &[Entry]) -> serde_json::Value {
    entries
        .iter()
        .map(|entry| {
            json!([
                entry.name,
                entry.node_name,
                entry.changes,
                entry.pin.is_some()
            ])
        })
        .collect()
}

fn ask(arguments: &Arguments, entries: &[Entry]) -> anyhow::Result<serde_json::Value> {
    present(arguments, entries)?;
    if entries
        .iter()
        .any(|entry| entry.work.is_some() || entry.pin.is_some())
    {
        output::confirm("Apply this plan?", "changed")?;
    }
    Ok(plan_summary(entries))
}

async fn apply(
    arguments: &Arguments,
    file: &File,
    client: &Client,
    lock: &mut Lock,
    agreed: Option<serde_json::Value>,
) -> anyhow::Result<ExitCode> {
    // Read under the lock, so that no other `apply` has made it stale.
    let nodes = nodes::list(client).await?;
    let entries = allowed_plan(arguments, file, client, &nodes).await?;
    match agreed {
        None => present(arguments, &entries)?,
        Some(agreed) => ensure!(
            agreed == plan_summary(&entries),
            "nothing was changed, since the fleet is no longer as the plan showed it; run this again"
        ),
    }
    let mut roll_out = RollOut::new(arguments, client, &entries);
    let mut interrupts = Interrupts::listen()?;
    let result = tokio::select! {
        result = roll_out.run(lock, &nodes) => result,
        () = interrupts.next() => Err(anyhow!(
            "interrupted; the trials that have begun end by themselves, and another apply finishes the job"
        )),
    };
    // Without the lock, the offers may be another operator's.
    let may_erase = lock.is_held(client).await.unwrap_or(false);
    for (id, job) in std::mem::take(&mut roll_out.running) {
        if may_erase {
            job.withdraw(client).await;
        }
        if job.has_offered() {
            roll_out.endings[id] = (
                Ending::Unfinished,
                "it may be on trial, which ends by itself".into(),
            );
        }
    }
    summarise(&entries, &roll_out.endings, arguments.subject.json);
    result?;
    let has_failed = roll_out
        .endings
        .iter()
        .any(|(ending, _)| ending.is_failure());
    Ok(if has_failed {
        ExitCode::FAILURE
    } else if entries.iter().any(|entry| entry.lacks_flag) {
        ExitCode::from(plan::EXIT_DIFFERS)
    } else {
        ExitCode::SUCCESS
    })
}

fn summarise(entries: &[Entry], endings: &[(Ending, String)], is_json: bool) {
    if is_json {
        let row = |(entry, (ending, reason)): (&Entry, &(Ending, String))| {
            let mut row = json!(entry);
            (row["result"], row["reason"]) = (json!(ending), json!(reason));
            row
        };
        return output::print(format_args!(
            "{:#}",
            json!({"nodes": Vec::from_iter(entries.iter().zip(endings).map(row))})
        ));
    }

    for (entry, (ending, reason)) in entries.iter().zip(endings) {
        if ending.is_failure() || *ending == Ending::Skipped {
            output::print(format_args!("{} {ending}: {reason}", entry.name));
        }
    }
    let nodes = counted(entries.len(), "node");
    let counts = tallied(endings.iter().map(|(ending, _)| ending));
    output::print(format_args!("Done with {nodes}: {counts}."));
}
