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
mod rounds;
mod tasks;
mod terms;
mod trial;
mod watch;
mod waves;
mod works;

pub use call::{Activation, Answer, Call, Failure, OfferPart};
pub use ending::Ending;
pub use terms::Terms;
pub use waves::Limit;
pub use works::demolition::{Demolition, DemolitionNext, Demolitions};
pub use works::order::{Admission, Configuration, CredentialCall, DriverCall, Order, VmCall};

use crate::cluster::node::Node;
use crate::machine::mark::Owner;
use crate::plan::File;
use crate::plan::entry::Entry;
use crate::plan::steps::NewValue;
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
    /// Start this request about this Node, and give its [`Asker`] to [`RollOut::answered`].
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

    fn is_ending(&self) -> bool {
        self.has_failed || self.stopped_at.is_some()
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
