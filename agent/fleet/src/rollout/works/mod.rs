//! The part of a roll-out that makes, replaces and destroys VMs. It runs before any update.
//!
//! What an earlier run has left comes first. New nodes come next, since a drain needs room.

pub mod demolition;
pub mod job;
mod node_steps;
pub mod order;
pub mod script;
mod vm_steps;

use super::call::{Answer, Call, Failure};
use super::ending;
use super::ending::Ending;
use super::terms::Terms;
use super::waves::{Limit, Waves};
use crate::cluster::names::Index;
use crate::cluster::node::Node;
use crate::cluster::owner;
use crate::drain;
use crate::file::{Machine, Member};
use crate::machine::mark::{Owner, Stage};
use crate::plan::File;
use crate::plan::steps::{NewValue, Older};
use crate::plan::work::Kind;
use crate::plan::{entry::Entry, survey::Survey};
use jiff::Timestamp;
use job::{Job, Leave, Next, Nodes};
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

/// As many clones as one ESXi host takes at once.
const MOST_CREATED_AT_ONCE: Limit = Limit::InAll(NonZeroUsize::MIN.saturating_add(7));

pub struct Works<'a> {
    file: &'a File,
    pub jobs: Vec<Job<'a>>,
    /// Why nothing is done to a node's VM, by the node's name.
    vetoes: BTreeMap<String, String>,
    pub nodes: Nodes,
    /// The UIDs of the Nodes that we have deleted, of which the watch may still bring news.
    deleted: BTreeSet<String>,
    /// The pool of each Node that has no job.
    pools: Vec<(String, &'a str)>,
    /// The jobs that have begun, each with when to look at it next.
    agenda: BTreeMap<usize, Timestamp>,
    /// Those that wait for an address to come free, or have yet to join a queue.
    held: BTreeSet<usize>,
    creations: Waves<'a>,
    drains: Waves<'a>,
    /// The Node that each request is to delete.
    deleting: BTreeMap<usize, String>,
    pub is_ending: bool,
}

fn veto(terms: &Terms, survey: &Survey) -> Option<String> {
    if !terms.allowed.destroy {
        Some("a VM is destroyed only with --allow-destroy".into())
    } else if !survey.history.newer_commits.is_empty()
        && !terms.allowed.older.contains(&Older::Commit)
    {
        Some(format!(
            "no VM is destroyed from a checkout that is older than the last one applied; bring your folder up to date, or give {}",
            Older::Commit
        ))
    } else {
        None
    }
}

/// What one VM must join with before another is made from it.
fn novelty(member: &Member, Machine { size, .. }: &Machine, variant: Option<&str>) -> NewValue {
    let source = member
        .placement()
        .map(|placement| (&placement.template, &placement.networks));
    NewValue(
        None,
        format!(
            "{:?}",
            (source, size, variant, member.certificate.is_some())
        ),
    )
}

fn jobs_and_vetoes<'a>(
    file: &File,
    entries: &[Entry<'a>],
    survey: &Survey,
    terms: &Terms,
) -> (Vec<Job<'a>>, BTreeMap<String, String>) {
    let (mut jobs, mut vetoes) = (Vec::new(), BTreeMap::new());
    let owner = Owner::new(&file.name, &file.cluster());
    for (entry, work) in entries
        .iter()
        .filter_map(|entry| Some((entry, entry.work.as_deref()?)))
    {
        let (mut work, veto) = (work.clone(), work.veto.clone().or(veto(terms, survey)));
        if let Some(why) = veto.clone().filter(|_| work.kind.needs_flag()) {
            vetoes.insert(entry.name.clone(), why);
            work.kind = Kind::Keep;
            if !work.adopts {
                continue;
            }
        }
        work.has_activations = survey.machines.with_activations.contains(&entry.name);
        let drain = drain::Terms {
            is_vm_to_go: true,
            is_dead: terms.drain.is_dead && work.is_named,
            is_named: work.is_named,
            file_deletes_local_data: entry
                .wanted
                .is_some_and(|wanted| wanted.member.deletes_local_data),
            ..terms.drain
        };
        let mut job = Job::new(
            &entry.name,
            entry.wanted,
            work,
            owner.clone(),
            Leave {
                veto,
                drain,
                stamp: terms.stamp.text(),
            },
        );
        job.record = job
            .node_name()
            .and_then(|name| survey.records.get(name))
            .cloned();
        jobs.push(job);
    }
    (jobs, vetoes)
}

impl<'a> Works<'a> {
    pub fn new(file: &'a File, entries: &[Entry<'a>], survey: &Survey, terms: &Terms) -> Self {
        let (jobs, vetoes) = jobs_and_vetoes(file, entries, survey, terms);
        let nodes = if jobs.is_empty() {
            &[][..]
        } else {
            &survey.nodes
        };
        let (index, busy) = (
            Index::new(&file.members, nodes),
            BTreeSet::from_iter(jobs.iter().map(|job| job.name.clone())),
        );
        let idle = file
            .members
            .iter()
            .filter(|member| !busy.contains(&member.name));
        let resumed = (0..jobs.len()).filter(|id| matches!(jobs[*id].work.kind, Kind::Resume(_)));
        let agenda = BTreeMap::from_iter(resumed.map(|id| (id, survey.now)));
        Self {
            file,
            pools: idle
                .flat_map(|member| {
                    index
                        .nodes_of(member)
                        .iter()
                        .map(|node| (node.name().into(), &*member.pool))
                })
                .collect(),
            nodes: nodes
                .iter()
                .map(|node| (node.name().into(), node.clone().into()))
                .collect(),
            held: (0..jobs.len())
                .filter(|id| !agenda.contains_key(id))
                .collect(),
            agenda,
            jobs,
            vetoes,
            deleted: BTreeSet::new(),
            creations: Waves::new(MOST_CREATED_AT_ONCE, &file.members),
            drains: Waves::new(terms.limit, &file.members),
            deleting: BTreeMap::new(),
            is_ending: false,
        }
    }

    /// Whether the Node's VM may be going down, so that a cordon of an earlier run's must stay.
    pub fn keeps_cordon(&self, node: &Node) -> bool {
        let of_node = |job: &&Job| job.work.node_name.as_deref() == Some(node.name());
        self.jobs
            .iter()
            .find(of_node)
            .is_some_and(|job| job.work.kind == Kind::Resume(Stage::Swapping))
    }

    /// A pool or site that has left the file has no name here.
    fn place_of(&self, job: &Job) -> (Option<&'a str>, &'a str) {
        let mut members = self.file.members.iter();
        let pool = members
            .clone()
            .map(|member| &*member.pool)
            .find(|pool| *pool == job.work.pool);
        (
            members
                .find(|member| member.site == job.work.site)
                .and_then(|member| member.site.as_deref()),
            pool.unwrap_or_default(),
        )
    }

    fn node_of(&self, job: &Job) -> Option<&Node> {
        Some(self.nodes.get(job.node_name()?)?)
    }

    /// Another Node, which has the static address of the job's new VM.
    fn squatter(&self, job: &Job) -> Option<&Node> {
        let is_making = job.work.kind != Kind::Keep && job.work.new.is_none();
        let (wanted, own) = (job.wanted.filter(|_| is_making)?, job.node_name());
        let is_own = |node: &Node| {
            Some(node.name()) == own
                || (own.is_none() && crate::plan::joining::may_be_of(node, &wanted.member, None))
        };
        let address = wanted.address()?;
        self.nodes
            .values()
            .map(|node| &**node)
            .find(|node| node.address() == Some(address) && !is_own(node))
    }

    fn enqueue(&mut self) {
        for id in self.held.clone() {
            let job = &self.jobs[id];
            if self.squatter(job).is_some() {
                continue;
            }
            let (place, is_up) = (
                self.place_of(job),
                self.node_of(job).is_some_and(Node::takes_pods),
            );
            let values = job.wanted.and_then(|wanted| {
                Some(novelty(
                    &wanted.member,
                    wanted.member.machine.as_ref()?,
                    wanted.variant(),
                ))
            });
            match job.work.kind {
                Kind::Keep => self
                    .creations
                    .add(id, (None, ""), &BTreeSet::new(), true, false),
                Kind::Create => {
                    self.creations
                        .add(id, place, &values.into_iter().collect(), true, false)
                }
                _ => self
                    .drains
                    .add(id, place, &values.into_iter().collect(), true, is_up),
            }
            self.held.remove(&id);
        }
    }

    /// The pool of each node that takes no pods, under its job's number if it has one.
    fn down(&self) -> BTreeMap<usize, &'a str> {
        let is_down = |node: Option<&Node>| node.is_some_and(|node| !node.takes_pods());
        let busy = self
            .jobs
            .iter()
            .map(|job| is_down(self.node_of(job)).then(|| self.place_of(job).1));
        let idle = self
            .pools
            .iter()
            .map(|(name, pool)| is_down(self.nodes.get(name).map(|node| &**node)).then_some(*pool));
        busy.chain(idle)
            .enumerate()
            .filter_map(|(id, pool)| Some((id, pool?)))
            .collect()
    }

    fn begin_next(&mut self, now: Timestamp) -> bool {
        let is_running = |is_such: fn(Kind) -> bool| {
            self.agenda
                .keys()
                .any(|id| is_such(self.jobs[*id].work.kind))
        };
        if self.is_ending || is_running(|kind| matches!(kind, Kind::Resume(_))) {
            return false;
        }
        let is_creating = is_running(|kind| !kind.needs_flag());
        self.enqueue();
        let next = self.creations.begin_next(&BTreeMap::new());
        let next = next.or_else(|| {
            (!is_creating)
                .then(|| self.down())
                .and_then(|down| self.drains.begin_next(&down))
        });
        self.agenda.extend(next.map(|(id, _)| (id, now)));
        next.is_some()
    }

    /// With the number of the job that asks. `Done` comes when no job is left that can begin.
    pub fn next(&mut self, lines: &mut impl Extend<String>, now: Timestamp) -> (usize, Next) {
        loop {
            let Some((&id, _)) = self.agenda.iter().find(|(_, due)| **due <= now) else {
                if self.begin_next(now) {
                    continue;
                }
                return (
                    0,
                    self.agenda
                        .values()
                        .min()
                        .map_or(Next::Done, |due| Next::Wait(*due)),
                );
            };
            let job = &mut self.jobs[id];
            let next = job.next(&self.nodes, now);
            lines.extend(
                job.lines
                    .drain(..)
                    .map(|line| format!("{}: {line}", job.name)),
            );
            self.is_ending |= job
                .setback
                .as_ref()
                .is_some_and(|(ending, _)| ending.is_failure());
            match &next {
                Next::Wait(until) => _ = self.agenda.insert(id, *until),
                Next::Done => {
                    let has_passed = job.setback.is_none();
                    lines.extend(Some(format!("{}: {}", job.name, achievement(job))).filter(
                        |_| has_passed && (job.work.kind != Kind::Keep || job.work.adopts),
                    ));
                    self.agenda.remove(&id);
                    self.creations.end(id, has_passed);
                    self.drains.end(id, has_passed);
                }
                Next::Call(..) | Next::Order(_) => {
                    if let Next::Call(node, Call::DeleteNode) = &next {
                        self.deleting.insert(id, node.uid().into());
                    }
                    self.agenda.insert(id, Timestamp::MAX);
                    return (id, next);
                }
            }
        }
    }

    pub fn answered(&mut self, id: usize, result: Result<Answer, Failure>, now: Timestamp) {
        if let Some(uid) = self.deleting.remove(&id).filter(|_| result.is_ok()) {
            self.nodes.retain(|_, node| node.uid() != uid);
            self.deleted.insert(uid);
        }
        self.jobs[id].answered(result, now);
        self.agenda.insert(id, now);
    }

    pub fn node_changed(&mut self, node: &Node, now: Timestamp) {
        let is_stale = self.deleted.contains(node.uid())
            || self
                .nodes
                .get(node.name())
                .is_some_and(|known| node.is_older_than(known));
        if owner::of(node).is_some_and(|owner| owner != self.file.name)
            && !self.nodes.contains_key(node.name())
        {
            return;
        }
        if !is_stale && !self.jobs.is_empty() {
            self.nodes.insert(node.name().into(), node.clone().into());
            self.agenda.values_mut().for_each(|due| *due = now);
        }
    }

    pub fn node_deleted(&mut self, name: &str, now: Timestamp) {
        self.nodes.remove(name);
        self.agenda.values_mut().for_each(|due| *due = now);
    }

    pub fn stop(&mut self, now: Timestamp) {
        self.is_ending = true;
        for (id, due) in &mut self.agenda {
            if self.jobs[*id].has_begun {
                self.jobs[*id].stop();
            }
            *due = now;
        }
        self.agenda.retain(|id, _| self.jobs[*id].has_begun);
    }

    /// `None` if nothing was to be done to the VM of the node with this name, or nothing worth telling.
    pub fn result(&self, name: &str) -> Option<(Ending, String)> {
        let veto = self
            .vetoes
            .get(name)
            .map(|why| (Ending::Skipped, why.clone()));
        let Some(job) = self.jobs.iter().find(|job| job.name == name) else {
            return veto;
        };
        Some(match (&job.setback, self.squatter(job)) {
            (Some(setback), _) => setback.clone(),
            _ if job.has_begun && !job.is_done() => {
                (Ending::Unfinished, ending::MAY_BE_DOWN.into())
            }
            _ if job.has_begun => {
                let left = job
                    .work
                    .leaves
                    .as_ref()
                    .map(|line| (Ending::Skipped, ending::still_differs(line)));
                return veto
                    .or(left)
                    .or((job.work.kind != Kind::Keep || job.work.adopts)
                        .then(|| (Ending::Applied, achievement(job).into())));
            }
            _ if self.is_ending => (Ending::NotStarted, ending::BEFORE_ITS_TURN.into()),
            (_, Some(node)) => (
                Ending::Skipped,
                format!(
                    "the Node {} still has its address; retire that one first",
                    node.name()
                ),
            ),
            _ => (Ending::Skipped, super::waves::TOO_MANY_DOWN.into()),
        })
    }

    pub fn has_failed(&self) -> bool {
        self.jobs
            .iter()
            .filter_map(|job| job.setback.as_ref())
            .any(|(ending, _)| ending.is_failure())
    }

    /// A job for each node of the file whose VM has been seen to.
    pub fn survivors(&self) -> Vec<super::job::Job<'a>> {
        let survivor = |job: &Job<'a>| {
            let node = self.node_of(job)?;
            let record = job
                .record
                .clone()
                .filter(|record| record.node_name == node.name());
            let mut survivor = super::job::Job::new(Some(job.wanted?), node.clone(), record);
            (survivor.vm, survivor.is_new) = (job.current().vm.clone(), job.has_joined);
            Some(survivor)
        };
        self.jobs.iter().filter_map(survivor).collect()
    }

    /// How many jobs have ended, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        (
            self.jobs.iter().filter(|job| job.is_done()).count(),
            self.jobs.len(),
        )
    }
}

fn achievement(job: &Job) -> &'static str {
    match job.work.kind {
        Kind::Keep => "its VM is adopted",
        Kind::Create => "its VM is made, and has joined",
        Kind::Retire => "it is retired, and its VM destroyed",
        Kind::Resume(Stage::Cloned) => "the clone that was left is destroyed",
        Kind::Replace | Kind::Remake | Kind::Resume(_) => "its VM is replaced",
    }
}
