//! `hybridctl apply`.

mod job;
mod lock;
mod offer;
mod queue;

use crate::cluster::Node;
use crate::fleet::counted;
use crate::output;
use crate::plan::{self, Action, Entry, File, Subject};
use anyhow::{anyhow, bail, ensure};
use hybrid_core::fleet::PIN_LABEL;
use job::{Ending, Job};
use kube::Client;
use lock::Lock;
use queue::{Candidate, Queue};
use serde_json::json;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

const POLL: Duration = Duration::from_millis(200);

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
    #[command(flatten)]
    subject: Subject,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let subject = &arguments.subject;
    ensure!(
        arguments.yes || subject.fleet.as_os_str() != "-",
        "the fleet file takes standard input, where the answer would be read; give --yes"
    );
    let file = File::read(subject)?;
    crate::block_on(async {
        let (client, nodes) = subject.cluster.open(&file.members).await?;
        let agreed = match arguments.yes {
            true => None,
            false => Some(ask(arguments, &file.plan(&client, &nodes).await?)?),
        };
        let mut lock = Lock::take(&client).await?;
        let result = apply(arguments, &file, &client, &mut lock, agreed).await;
        lock.release(&client).await;
        result
    })
}

/// Shows the plan, and fails if it may not be carried out.
fn present(arguments: &Arguments, entries: &[Entry]) -> anyhow::Result<()> {
    for line in plan::show(entries) {
        if arguments.subject.json {
            output::note(line)
        } else {
            output::print(line)
        }
    }
    let unguarded = entries
        .iter()
        .filter(|entry| entry.work.as_ref().is_some_and(plan::Work::is_unguarded))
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
fn substance(entries: &[Entry]) -> serde_json::Value {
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
    let count = entries
        .iter()
        .filter(|entry| entry.work.is_some() || entry.pin.is_some())
        .count();
    if count > 0 {
        output::confirm(
            &format!("Apply this to {}?", counted(count, "node")),
            "changed",
        )?;
    }
    Ok(substance(entries))
}

async fn apply(
    arguments: &Arguments,
    file: &File,
    client: &Client,
    lock: &mut Lock,
    agreed: Option<serde_json::Value>,
) -> anyhow::Result<ExitCode> {
    // Read under the lock, so that no other `apply` has made it stale.
    let nodes = Node::list(client).await?;
    let entries = file.plan(client, &nodes).await?;
    match agreed {
        None => present(arguments, &entries)?,
        Some(agreed) => ensure!(
            agreed == substance(&entries),
            "nothing was changed, since the fleet is no longer as the plan showed it; run this again"
        ),
    }
    let mut roll_out = RollOut::new(arguments, client, &entries);
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    let interrupted = || {
        anyhow!(
            "interrupted; the trials that have begun end by themselves, and another apply finishes the job"
        )
    };
    let result = tokio::select! {
        result = roll_out.run(lock, &nodes) => result,
        _ = interrupt.recv() => Err(interrupted()),
        _ = terminate.recv() => Err(interrupted()),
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
    } else {
        ExitCode::SUCCESS
    })
}

struct RollOut<'a> {
    arguments: &'a Arguments,
    client: &'a Client,
    entries: &'a [Entry<'a>],
    /// For each entry, as far as is known.
    endings: Vec<(Ending, String)>,
    queue: Queue,
    running: BTreeMap<usize, Job<'a>>,
}

fn has_changes(entry: &Entry) -> bool {
    entry
        .changes
        .iter()
        .any(|(action, _)| *action == Action::Update)
}

/// The ending of a node to which nothing is done, or nothing that shows.
fn untouched(entry: &Entry) -> (Ending, String) {
    match &entry.obstacle {
        Some(why) => (Ending::Skipped, why.clone()),
        None if entry.action == Action::Rebuild => (Ending::Skipped, "it needs a new VM".into()),
        None => (Ending::Unchanged, String::new()),
    }
}

impl<'a> RollOut<'a> {
    fn new(arguments: &'a Arguments, client: &'a Client, entries: &'a [Entry<'a>]) -> Self {
        let candidate = |(id, entry): (usize, &'a Entry)| {
            let work = entry.work.as_ref()?;
            Some(Candidate {
                id,
                pool: &entry.wanted?.pool,
                is_healthy: work.is_healthy,
                is_busy: work.is_busy,
                has_changes: has_changes(entry),
            })
        };
        let at_first = |entry: &Entry| match &entry.work {
            Some(work) if work.offer.is_some() || has_changes(entry) => (
                Ending::NotStarted,
                "the roll-out stopped before its turn".into(),
            ),
            _ => untouched(entry),
        };
        Self {
            arguments,
            client,
            entries,
            endings: entries.iter().map(at_first).collect(),
            queue: Queue::new(
                entries.iter().enumerate().filter_map(candidate).collect(),
                arguments.max_unavailable.get(),
            ),
            running: BTreeMap::new(),
        }
    }

    async fn run(&mut self, lock: &mut Lock, nodes: &[Node]) -> anyhow::Result<()> {
        let client = self.client;
        offer::erase_all(client, nodes).await?;
        for (entry, node) in self
            .entries
            .iter()
            .filter_map(|entry| Some((entry, entry.pin.as_ref()?)))
        {
            lock.is_held(client).await?;
            node.patch(
                client,
                json!({"metadata": {"labels": {PIN_LABEL: entry.name}}}),
                "pin the Node's name",
            )
            .await?;
            output::note(format_args!("{}: pinned to {}", entry.name, node.name()));
        }
        while !self.queue.is_done() {
            while lock.is_held(client).await?
                && let Some((id, is_canary)) = self.queue.next()
            {
                self.begin(id, is_canary).await;
            }
            let running = Vec::from_iter(self.running.keys().copied());
            for id in &running {
                if let Some(job) = self.running.get_mut(id)
                    && lock.is_held(client).await?
                    && let Some(result) = job.poll(client).await.transpose()
                {
                    self.end(*id, result).await;
                }
            }
            if self.running.len() == running.len() {
                tokio::time::sleep(POLL).await;
            }
        }
        Ok(())
    }

    async fn begin(&mut self, id: usize, is_canary: bool) {
        let entry = &self.entries[id];
        let Some((wanted, work)) = entry.wanted.zip(entry.work.as_ref()) else {
            return self.queue.succeeded(id);
        };
        let job = self.running.entry(id).or_insert(Job::new(
            wanted,
            work,
            has_changes(entry) && work.offer.is_some(),
        ));
        if let Err(error) = job
            .begin(self.client, self.arguments.allow_unguarded, is_canary)
            .await
        {
            self.end(id, Err(error)).await;
        }
    }

    async fn end(&mut self, id: usize, result: anyhow::Result<(Ending, String)>) {
        let (ending, reason) =
            result.unwrap_or_else(|error| (Ending::Failed, format!("{error:#}")));
        if ending.is_failure() {
            let has_gone_dark =
                ending == Ending::Failed && self.running.get(&id).is_some_and(Job::has_begun);
            self.queue
                .failed(id, ending == Ending::RolledBack || has_gone_dark);
        } else {
            self.queue.succeeded(id);
        }
        let entry = &self.entries[id];
        self.endings[id] = match ending {
            Ending::Unchanged => untouched(entry),
            Ending::Applied if entry.obstacle.is_some() => (
                Ending::Skipped,
                format!("{}; only {reason}", untouched(entry).1),
            ),
            _ => (ending, reason.clone()),
        };
        if let Some(job) = self.running.remove(&id) {
            if ending != Ending::Unchanged {
                job.say(format_args!("{ending}: {reason}"));
            }
            job.withdraw(self.client).await;
        }
    }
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
    let mut counts = BTreeMap::<Ending, usize>::new();
    for (entry, (ending, reason)) in entries.iter().zip(endings) {
        *counts.entry(*ending).or_default() += 1;
        if ending.is_failure() || *ending == Ending::Skipped {
            output::print(format_args!("{} {ending}: {reason}", entry.name));
        }
    }
    let counts = Vec::from_iter(
        counts
            .iter()
            .map(|(ending, count)| format!("{count} {ending}")),
    );
    output::print(format_args!(
        "Done with {}: {}.",
        counted(entries.len(), "node"),
        counts.join(", ")
    ));
}
