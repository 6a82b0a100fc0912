//! Takes each node through its job, in the queue's order.

use super::job::{Ending, Job};
use super::{Arguments, offer};
use crate::cluster::lock::Lock;
use crate::cluster::nodes;
use crate::output;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::PIN_LABEL;
use hybrid_fleet::plan::entry::{Action, Entry};
use hybrid_fleet::rollout::queue::{Candidate, Queue};
use kube::Client;
use serde_json::json;
use std::collections::BTreeMap;
use std::time::Duration;

const POLL: Duration = Duration::from_millis(200);

pub struct RollOut<'a> {
    arguments: &'a Arguments,
    client: &'a Client,
    entries: &'a [Entry<'a>],
    /// For each entry, as far as is known.
    pub endings: Vec<(Ending, String)>,
    queue: Queue,
    pub running: BTreeMap<usize, Job<'a>>,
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
    pub fn new(arguments: &'a Arguments, client: &'a Client, entries: &'a [Entry<'a>]) -> Self {
        let candidate = |(id, entry): (usize, &'a Entry)| {
            let work = entry.work.as_ref()?;
            Some(Candidate {
                id,
                pool: &entry.wanted?.member.pool,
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

    pub async fn run(&mut self, lock: &mut Lock, nodes: &[Node]) -> anyhow::Result<()> {
        let client = self.client;
        offer::erase_all(client, nodes).await?;
        for (entry, node) in self
            .entries
            .iter()
            .filter_map(|entry| Some((entry, entry.pin.as_ref()?)))
        {
            lock.is_held(client).await?;
            nodes::patch(
                client,
                node,
                json!({"metadata": {"labels": {PIN_LABEL: entry.name}}}),
                "pin the Node's name",
            )
            .await?;
            output::note(format_args!("{}: pinned to {}", entry.name, node.name()));
        }
        while !self.queue.is_done() {
            while lock.is_held(client).await?
                && let Some((id, is_canary)) = self.queue.begin_next()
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
