//! `apply` as a state machine with no I/O. `hybridctl` drives it, and so do the tests, on a virtual clock.
//!
//! A driver asks [`RollOut::next`] what to do, and tells it of each answer, each change to a Node and
//! each renewal of the lock. A node is planned anew before and after each of its rounds, so its
//! result is what the cluster shows in the end, and not what was meant.

mod call;
mod ending;
mod eviction;
mod job;
mod results;
mod retry;
mod tasks;
mod terms;
mod trial;
mod waves;
mod works;

pub use call::{Activation, Answer, Call, Failure, OfferPart};
pub use ending::Ending;
pub use terms::Terms;
pub use waves::Limit;
pub use works::demolition::{Demolition, DemolitionNext, Demolitions};
pub use works::order::{Admission, Configuration, CredentialCall, DriverCall, Order, VmCall};

use crate::cluster::{node::Node, owner};
use crate::machine::mark::Owner;
use crate::plan::File;
use crate::plan::comparison::Comparison;
use crate::plan::entry::Entry;
use crate::plan::steps::{Allowed, NewValue, Round, Step};
use crate::plan::survey::{History, Survey};
use hybrid_core::text::strip_controls;
use jiff::{SignedDuration, Timestamp};
use job::Job;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use waves::Waves;
use works::Works;

/// Another run may take a lock that has not been renewed for 15 s, so no request is made after this.
const LOCK_LIFE: SignedDuration = SignedDuration::from_secs(10);
const TIME_TO_TIDY: SignedDuration = SignedDuration::from_secs(5);
const MOST_CALLS_AT_ONCE: usize = 16;
/// An upgrade, the rest, a drain, a download, a new OS, the settings that need that, and one to spare.
const MOST_ROUNDS: usize = 7;
/// An OS is some 300 MB, and a site may have one thin link. Each site counts as a pool for this.
const MOST_DOWNLOADS_AT_ONCE: Limit = Limit::InEachPool(4);
const GONE: &str = "its Node has been deleted or adopted meanwhile; run this again";

/// Which job a request is from.
#[derive(Clone, Copy)]
pub enum Asker {
    Node(usize),
    Machine(usize),
    /// The reset of this job's VM.
    Reset(usize),
}

pub enum Next {
    /// Start this request about this Node, and give its number to [`RollOut::answered`].
    Call(Asker, Rc<Node>, Call),
    /// The same, for one that is not to the cluster.
    Order(Asker, Order),
    Say(String),
    /// Until then, or until there is something to tell.
    Wait(Timestamp),
    Done,
}

pub struct RollOut<'a> {
    fleet: &'a str,
    terms: Terms<'a>,
    history: History,
    /// One for each Node.
    jobs: Vec<Job<'a>>,
    by_node_name: BTreeMap<String, usize>,
    pools: BTreeMap<usize, &'a str>,
    /// The values of each round that a node has begun.
    rounds: BTreeMap<usize, Vec<BTreeSet<NewValue>>>,
    gone: BTreeSet<usize>,
    /// The job of each node whose VM has been seen to, by its fleet name.
    survivors: BTreeMap<&'a str, usize>,
    waves: Waves<'a>,
    /// They cost no capacity, so they have waves of their own.
    downloads: Waves<'a>,
    works: Works<'a>,
    /// No update begins before the work on VMs has ended.
    is_making: bool,
    /// The jobs that have tasks, each with when to look at it next.
    agenda: BTreeMap<usize, Timestamp>,
    /// No change begins before these have ended, since an earlier trial counts against every limit.
    preparing: BTreeSet<usize>,
    calls: usize,
    /// Something has happened that may let another node begin.
    has_news: bool,
    has_failed: bool,
    stopped_at: Option<Timestamp>,
    locked_at: Timestamp,
    lines: VecDeque<String>,
}

/// The pool of each job whose Node is one of the file's.
fn pools<'a>(
    file: &'a File,
    nodes: &[Node],
    jobs: &BTreeMap<String, usize>,
) -> BTreeMap<usize, &'a str> {
    let index = crate::cluster::names::Index::new(&file.members, nodes);
    let of_member = |member: &'a crate::file::Member| {
        index
            .nodes_of(member)
            .iter()
            .map(|node| (jobs[node.name()], &*member.pool))
    };
    file.members.iter().flat_map(of_member).collect()
}

impl<'a> RollOut<'a> {
    /// The survey must be from under the lock. `leftovers` are the parts of offers, by their Nodes' names.
    pub fn new(
        file: &'a File,
        entries: &[Entry<'a>],
        mut survey: Survey,
        leftovers: &BTreeMap<String, Vec<OfferPart>>,
        terms: Terms<'a>,
    ) -> Self {
        let works = Works::new(file, entries, &survey, &terms);
        // A node whose VM is seen to is compared only afterwards.
        let busy = BTreeSet::from_iter(works.jobs.iter().map(|job| &job.name));
        let compared = BTreeMap::from_iter(
            entries
                .iter()
                .filter(|entry| !busy.contains(&entry.name))
                .filter_map(|entry| entry.node_name.as_deref().zip(entry.wanted)),
        );
        let by_node_name = BTreeMap::from_iter(
            survey
                .nodes
                .iter()
                .enumerate()
                .map(|(id, node)| (node.name().to_owned(), id)),
        );
        let pools = pools(file, &survey.nodes, &by_node_name);
        let vms = Owner::new(&file.name, &file.cluster())
            .running_vms(survey.machines.vms.iter().flatten());
        let mut jobs = Vec::new();
        for node in survey.nodes {
            let name = node.name();
            let parts = leftovers.get(name).map_or(&[][..], Vec::as_slice);
            let (wanted, record) = (compared.get(name).copied(), survey.records.remove(name));
            let mut job = Job::new(wanted, node, record);
            job.vm = wanted.and_then(|wanted| vms.get(&*wanted.member.name).copied().cloned());
            if !works.keeps_cordon(&job.node) {
                job.begin(tasks::to_prepare(&job, &file.name, parts, survey.now));
            }
            jobs.push(job);
        }
        let preparing = BTreeSet::from_iter(0..jobs.len());
        Self {
            fleet: &file.name,
            waves: Waves::new(terms.limit, &file.members),
            is_making: !works.jobs.is_empty(),
            works,
            terms,
            history: survey.history,
            downloads: Waves::new(MOST_DOWNLOADS_AT_ONCE, &[]),
            jobs,
            by_node_name,
            pools,
            rounds: BTreeMap::new(),
            gone: BTreeSet::new(),
            survivors: BTreeMap::new(),
            agenda: preparing.iter().map(|id| (*id, survey.now)).collect(),
            preparing,
            calls: 0,
            has_news: true,
            has_failed: false,
            stopped_at: None,
            locked_at: survey.now,
            lines: VecDeque::new(),
        }
    }

    pub fn next(&mut self, now: Timestamp) -> Next {
        let end = self
            .stopped_at
            .map_or(Timestamp::MAX, |at| at + TIME_TO_TIDY);
        loop {
            if let Some(line) = self.lines.pop_front() {
                return Next::Say(line);
            } else if now >= end {
                return Next::Done;
            } else if now > self.locked_at + LOCK_LIFE || self.calls >= MOST_CALLS_AT_ONCE {
                return Next::Wait(end);
            }
            if let Some((&id, _)) = self.agenda.iter().find(|(_, due)| **due <= now) {
                if let Some(request) = self.advance(id, now) {
                    return request;
                }
            } else if self.is_making && self.agenda.is_empty() {
                match self.advance_works(now) {
                    Some(Next::Wait(until)) if self.lines.is_empty() => {
                        return Next::Wait(until.min(end));
                    }
                    Some(Next::Wait(_)) | None => {}
                    Some(request) => return request,
                }
            } else if !self.begin_next(now) {
                return self
                    .agenda
                    .values()
                    .min()
                    .map_or(Next::Done, |due| Next::Wait(end.min(*due)));
            }
        }
    }

    /// `None` when they have ended.
    fn advance_works(&mut self, now: Timestamp) -> Option<Next> {
        self.works.is_ending |= self.is_ending();
        let (id, next) = self.works.next(&mut self.lines, now);
        self.has_failed |= self.works.has_failed();
        let request = match next {
            works::job::Next::Call(node, call) => Next::Call(Asker::Machine(id), node, call),
            works::job::Next::Order(order) => Next::Order(Asker::Machine(id), order),
            works::job::Next::Wait(until) => return Some(Next::Wait(until)),
            works::job::Next::Done => {
                self.take_over_from_works(now);
                return None;
            }
        };
        self.calls += 1;
        Some(request)
    }

    /// Each node whose VM has been seen to goes on as any other.
    fn take_over_from_works(&mut self, now: Timestamp) {
        (self.is_making, self.has_news) = (false, true);
        for mut job in self.works.survivors() {
            let (id, Some(wanted)) = (self.jobs.len(), job.wanted) else {
                continue;
            };
            job.begin(tasks::to_prepare(&job, self.fleet, &[], now));
            self.by_node_name
                .insert(job.node.name().into(), id)
                .map(|earlier| self.pools.remove(&earlier));
            self.pools.insert(id, &wanted.member.pool);
            self.survivors.insert(&wanted.member.name, id);
            self.jobs.push(job);
            self.preparing.insert(id);
            self.agenda.insert(id, now);
        }
        // The Nodes that were deleted with their VMs are not down, but gone.
        self.pools
            .retain(|id, _| self.works.nodes.contains_key(self.jobs[*id].node.name()));
    }

    fn advance(&mut self, id: usize, now: Timestamp) -> Option<Next> {
        let (due, call) = match self.jobs[id].next(now) {
            job::Next::Call(call) => (
                Some(Timestamp::MAX),
                Some(Next::Call(
                    Asker::Node(id),
                    self.jobs[id].node.clone(),
                    call,
                )),
            ),
            job::Next::Reset(vm) => {
                let call = DriverCall::Vsphere(vm.server.clone(), VmCall::Reset(*vm).into());
                (
                    Some(now),
                    Some(Next::Order(Asker::Reset(id), Order::Driver(call))),
                )
            }
            job::Next::Wait(until) => (Some(until), None),
            job::Next::Done => (None, None),
        };
        self.calls += usize::from(call.is_some());
        self.note_failure(id, now);
        match due {
            Some(due) => _ = self.agenda.insert(id, due),
            None => self.end_round(id, now),
        }
        self.pass_lines_on(id);
        call
    }

    fn pass_lines_on(&mut self, id: usize) {
        let job = &mut self.jobs[id];
        let name = strip_controls(
            job.wanted
                .map_or(job.node.name(), |wanted| &wanted.member.name),
        );
        self.lines
            .extend(job.lines.drain(..).map(|line| format!("{name}: {line}")));
    }

    /// The first failure ends the roll-out. Only the nodes that have begun go on to their ends.
    fn note_failure(&mut self, id: usize, now: Timestamp) {
        let has_failed = self.jobs[id]
            .course
            .setback
            .as_ref()
            .is_some_and(|(ending, _)| ending.is_failure());
        if has_failed && !std::mem::replace(&mut self.has_failed, true) {
            self.cut_short(|job| !job.course.is_under_way, now);
        }
    }

    fn cut_short(&mut self, is_to_stop: fn(&Job) -> bool, now: Timestamp) {
        for (id, due) in &mut self.agenda {
            if is_to_stop(&self.jobs[*id]) {
                self.jobs[*id].cut_short();
                *due = now;
            }
        }
    }

    fn end_round(&mut self, id: usize, now: Timestamp) {
        self.agenda.remove(&id);
        let was_preparing = self.preparing.remove(&id);
        self.waves.end(id, self.jobs[id].has_passed());
        self.downloads.end(id, self.jobs[id].has_passed());
        self.has_news = true;
        self.plan(id, now);
        let has_ended = !was_preparing && !self.is_waiting(id) && !self.agenda.contains_key(&id);
        if has_ended && self.jobs[id].course.change.is_some() && self.jobs[id].has_passed() {
            let (ending, reason) = self.result(id, now);
            self.jobs[id].tell(format!("{ending}: {reason}"));
        }
    }

    fn compare(&self, id: usize, now: Timestamp) -> Option<Comparison<'_>> {
        let job = &self.jobs[id];
        Some(Comparison::new(
            job.wanted?,
            &job.node,
            job.record.as_ref(),
            &self.history,
            now,
        ))
    }

    /// With whether the node is healthy. A round that has changed nothing is not repeated.
    fn next_round(&self, id: usize, now: Timestamp) -> Option<(Round, bool)> {
        let comparison = self
            .compare(id, now)
            .filter(|_| self.jobs[id].course.setback.is_none() && !self.gone.contains(&id))?;
        // A VM that has only just joined is likely to have no pods, and so to need no drain.
        let allowed = Allowed {
            drain: self.terms.allowed.drain || self.jobs[id].is_new,
            ..self.terms.allowed.clone()
        };
        let (round, earlier) = (
            comparison.round(&allowed)?,
            self.rounds.get(&id).map_or(&[][..], Vec::as_slice),
        );
        (earlier.len() < MOST_ROUNDS && !earlier.contains(&round.values))
            .then_some((round, comparison.is_healthy))
    }

    fn is_waiting(&self, id: usize) -> bool {
        self.waves.waiting.contains_key(&id) || self.downloads.waiting.contains_key(&id)
    }

    fn is_down(&self, id: usize) -> bool {
        self.gone.contains(&id)
            || !self.jobs[id].node.is_ready()
            || self.jobs[id].node.is_cordoned()
    }

    fn is_ending(&self) -> bool {
        self.has_failed || self.stopped_at.is_some()
    }

    /// Has the node wait for its next round, if it has one.
    fn plan(&mut self, id: usize, now: Timestamp) {
        self.waves.waiting.remove(&id);
        self.downloads.waiting.remove(&id);
        match self
            .next_round(id, now)
            .zip(self.jobs[id].wanted)
            .filter(|_| !self.is_ending())
        {
            Some(((round, _), _)) if round.values.is_empty() => self.begin(id, round, now),
            Some(((round, is_healthy), wanted)) => {
                let (site, step) = (wanted.member.site.as_deref(), round.step.as_ref());
                let evicts = step.is_some_and(Step::drains) && !self.is_down(id);
                let (waves, pool) = match step.is_some_and(Step::is_download) {
                    true => (&mut self.downloads, site.unwrap_or_default()),
                    false => (&mut self.waves, &*wanted.member.pool),
                };
                waves.add(id, (site, pool), &round.values, is_healthy, evicts);
            }
            None => {}
        }
    }

    /// Says whether another node has begun.
    fn begin_next(&mut self, now: Timestamp) -> bool {
        if self.is_ending() || self.is_making || !self.preparing.is_empty() || !self.has_news {
            return false;
        }
        let down = self
            .pools
            .iter()
            .filter(|(id, _)| self.is_down(**id))
            .map(|(id, pool)| (*id, *pool))
            .collect();
        let Some((id, is_canary)) = self
            .waves
            .begin_next(&down)
            .or_else(|| self.downloads.begin_next(&BTreeMap::new()))
        else {
            self.has_news = false;
            return false;
        };
        match self.next_round(id, now) {
            Some((round, _)) => {
                let doing = round
                    .step
                    .as_ref()
                    .map(|step| if step.drains() { "draining" } else { "offered" });
                self.jobs[id].lines.extend(doing.map(|doing| {
                    format!("{doing}{}", if is_canary { ", as a canary" } else { "" })
                }));
                self.begin(id, round, now);
            }
            None => [&mut self.waves, &mut self.downloads]
                .into_iter()
                .for_each(|waves| waves.end(id, false)),
        }
        true
    }

    fn begin(&mut self, id: usize, round: Round, now: Timestamp) {
        self.rounds
            .entry(id)
            .or_default()
            .push(round.values.clone());
        let job = &mut self.jobs[id];
        job.stamp = crate::cluster::stamp::Stamp {
            at: now,
            ..self.terms.stamp.clone()
        }
        .text();
        job.begin(tasks::of_round(round, job, &self.terms, now));
        self.agenda.insert(id, now);
    }

    pub fn answered(&mut self, asker: Asker, result: Result<Answer, Failure>, now: Timestamp) {
        self.calls -= 1;
        if let Ok(Answer::Node(node)) = &result {
            self.node_changed((**node).clone(), now);
        }
        let id = match asker {
            Asker::Node(id) => id,
            Asker::Machine(id) => return self.works.answered(id, result, now),
            // It is never repeated, since it may have lost only its answer.
            Asker::Reset(id) => {
                result
                    .err()
                    .into_iter()
                    .for_each(|failure| self.jobs[id].tell(failure.text));
                return self.pass_lines_on(id);
            }
        };
        self.jobs[id].answered(result, now);
        self.agenda.insert(id, now);
        self.note_failure(id, now);
    }

    pub fn node_changed(&mut self, node: Node, now: Timestamp) {
        self.works.node_changed(&node, now);
        let Some(&id) = self
            .by_node_name
            .get(node.name())
            .filter(|id| !self.gone.contains(id))
        else {
            return;
        };
        let known = &self.jobs[id].node;
        if node.is_older_than(known) {
            return;
        }
        let is_adopted = owner::of(&node)
            .is_some_and(|owner| owner != self.fleet && Some(owner) != owner::of(known));
        if node.uid() != known.uid() || is_adopted {
            return self.lose(node.name(), now);
        }
        self.jobs[id].node = node.into();
        self.look_again(id, now);
    }

    pub fn node_deleted(&mut self, name: &str, now: Timestamp) {
        self.works.node_deleted(name, now);
        self.lose(name, now);
    }

    fn lose(&mut self, name: &str, now: Timestamp) {
        let Some(&id) = self
            .by_node_name
            .get(name)
            .filter(|id| self.gone.insert(**id))
        else {
            return;
        };
        if self.agenda.contains_key(&id) {
            let job = &mut self.jobs[id];
            job.abandon(
                if job.course.is_under_way {
                    Ending::Failed
                } else {
                    Ending::Skipped
                },
                GONE,
            );
        }
        self.look_again(id, now);
    }

    /// After a gap in the watch, with every Node that there is.
    pub fn nodes_listed(&mut self, nodes: Vec<Node>, now: Timestamp) {
        let mut missing = BTreeSet::from_iter(
            self.by_node_name
                .keys()
                .chain(self.works.nodes.keys())
                .cloned(),
        );
        for node in nodes {
            missing.remove(node.name());
            self.node_changed(node, now);
        }
        missing.iter().for_each(|name| self.node_deleted(name, now));
    }

    fn look_again(&mut self, id: usize, now: Timestamp) {
        if let Some(due) = self.agenda.get_mut(&id) {
            *due = now;
        } else if self.is_waiting(id) {
            self.plan(id, now);
            self.has_news = true;
        }
    }

    /// `at` is when the renewal was sent.
    pub fn lock_renewed(&mut self, at: Timestamp) {
        self.locked_at = at;
    }

    /// The offers and the cordons may be the new holder's by now, so nothing is tidied.
    pub fn lock_lost(&mut self, now: Timestamp) {
        self.stopped_at = Some(now - TIME_TO_TIDY);
    }

    /// Withdraws the offers and lifts the cordons, for a few seconds at most. Trials that have begun end by themselves.
    pub fn stop(&mut self, now: Timestamp) {
        self.stopped_at.get_or_insert(now);
        self.cut_short(|_| true, now);
        self.works.stop(now);
    }

    /// How many nodes have been seen to, and how many there are to see to.
    pub fn progress(&self) -> (usize, usize) {
        if self.is_making {
            return self.works.progress();
        }
        let left = self.waves.waiting.len() + self.downloads.waiting.len() + self.agenda.len();
        let done = self
            .rounds
            .keys()
            .filter(|id| !self.agenda.contains_key(id) && !self.is_waiting(**id))
            .count();
        (done, done + left)
    }
}
