//! The steps of one node, one request at a time.

use super::call::{Answer, Call, Failure, OfferPart};
use super::ending::Ending;
use super::eviction::{self, Eviction};
use super::retry::Retry;
use super::trial::{self, News, Trial};
use crate::cluster::node::Node;
use crate::cluster::patch::Patch;
use crate::cluster::record::Record;
use crate::cluster::{cordon, stamp};
use crate::file::Wanted;
use crate::machine::vm::Vm;
use crate::plan::labels_and_taints::LabelsAndTaints;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::offer::{self, BootStep, LIFE, Update};
use hybrid_core::protocol::report::{NOTHING_DIFFERS, OFFER_ANNOTATION};
use hybrid_core::secret::fingerprint;
use jiff::Timestamp;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

pub enum Task {
    Call(Call),
    Pin(Patch),
    /// Waits for a trial that an earlier run began, from the first time at least and the second at most.
    Settle(Option<Timestamp>, Timestamp),
    Record(Record),
    /// Becomes the requests that make the offer, whose life begins only then. With whether it may be unguarded.
    Offer(Box<Update>, bool),
    /// Puts the offer's hash on the Node.
    Announce(String),
    /// With the secrets that the offer leaves out.
    Await(Trial, BTreeSet<Item>),
    Withdraw,
    Erase(OfferPart),
    Evict(Box<Eviction>),
    Cordon,
    Label(Box<LabelsAndTaints>),
    Uncordon,
}

impl Task {
    /// It is taken even after a failure, and its own failure is left to the next run.
    fn is_tidying(&self) -> bool {
        matches!(self, Self::Withdraw | Self::Erase(_) | Self::Uncordon)
    }
}

pub enum Next {
    Call(Call),
    /// It is not waited for.
    Reset(Box<Vm>),
    /// Until then, or until the Node changes.
    Wait(Timestamp),
    Done,
}

/// What has come of a node's rounds so far.
#[derive(Default)]
pub struct Course {
    /// Why a round was given up.
    pub setback: Option<(Ending, String)>,
    /// How the node has been changed, if it has.
    pub change: Option<String>,
    /// The hash of an offer that the node may have seen, and has not answered.
    pub open_offer: Option<String>,
    /// The node can see that this round has begun.
    pub is_under_way: bool,
}

pub struct Job<'a> {
    /// `None` for a Node that is only tidied or counted.
    pub wanted: Option<&'a Wanted>,
    pub node: Rc<Node>,
    pub record: Option<Record>,
    /// Only if it is ours, and in vSphere.
    pub vm: Option<Vm>,
    /// This run has made its VM.
    pub is_new: bool,
    pub course: Course,
    /// What to tell the operator.
    pub lines: Vec<String>,
    /// The text of this run's stamp.
    pub stamp: String,
    tasks: VecDeque<Task>,
    calling: Option<(Task, Call)>,
    retry: Option<Retry>,
    /// Before the retry, since a patch may have failed because the Node has changed.
    reads_first: bool,
    is_announced: bool,
    is_cut_short: bool,
    told: String,
}

impl<'a> Job<'a> {
    pub fn new(wanted: Option<&'a Wanted>, node: Node, record: Option<Record>) -> Self {
        Self {
            wanted,
            is_announced: node.annotation(OFFER_ANNOTATION).is_some(),
            node: node.into(),
            record,
            vm: None,
            is_new: false,
            course: Course::default(),
            lines: Vec::new(),
            stamp: String::new(),
            tasks: VecDeque::new(),
            calling: None,
            retry: None,
            reads_first: false,
            is_cut_short: false,
            told: String::new(),
        }
    }

    pub fn begin(&mut self, tasks: Vec<Task>) {
        (self.tasks, self.is_cut_short, self.course.is_under_way) = (tasks.into(), false, false);
    }

    pub fn tell(&mut self, line: String) {
        if self.told != line {
            self.lines.push(line.clone());
            self.told = line;
        }
    }

    /// Whether its last round was taken to the end.
    pub fn has_passed(&self) -> bool {
        !self.is_cut_short
    }

    /// Leaves only the tidying to do.
    pub fn cut_short(&mut self) {
        self.tasks.retain(Task::is_tidying);
        (self.is_cut_short, self.retry) = (true, None);
    }

    pub fn give_up(&mut self, ending: Ending, why: String) {
        self.tell(format!("{ending}: {why}"));
        self.course.setback.get_or_insert((ending, why));
        self.cut_short();
    }

    /// For a Node that is no longer ours, on which nothing may even be tidied.
    pub fn abandon(&mut self, ending: Ending, why: &str) {
        self.give_up(ending, why.into());
        self.tasks.clear();
        self.calling
            .iter_mut()
            .for_each(|(task, _)| *task = Task::Call(Call::Read));
    }

    pub fn next(&mut self, now: Timestamp) -> Next {
        if self.calling.is_some() {
            return Next::Wait(Timestamp::MAX);
        }
        while let Some(mut task) = self.tasks.pop_front() {
            let next = match &self.retry {
                Some(retry) if now < retry.due => Next::Wait(retry.due),
                Some(_) if self.reads_first => Next::Call(Call::Read),
                _ => self.advance(&mut task, now),
            };
            match &next {
                Next::Call(call) => self.calling = Some((task, call.clone())),
                Next::Wait(_) | Next::Reset(_) => self.tasks.push_front(task),
                Next::Done => {
                    self.retry = None;
                    continue;
                }
            }
            return next;
        }
        Next::Done
    }

    /// Each request is made from the Node as it is now, so a repeated one is right too.
    fn advance(&mut self, task: &mut Task, now: Timestamp) -> Next {
        let node = self.node.clone();
        let call = match task {
            Task::Call(call) => Some(call.clone()),
            Task::Pin(patch) => Some(Call::Patch(patch.clone())),
            Task::Settle(least, most) => return self.settle(least, *most, now),
            Task::Record(record) => (self.record.as_ref() != Some(record))
                .then(|| Call::PutRecord(record.clone().into())),
            Task::Offer(update, allows_unguarded) => {
                return self.make_offer(std::mem::take(update), *allows_unguarded, now);
            }
            Task::Announce(hash) => {
                (self.is_announced, self.course.open_offer) = (true, Some(hash.clone()));
                Some(self.stamped(Patch::annotation(OFFER_ANNOTATION, Some(hash.clone()))))
            }
            Task::Await(trial, withheld) => return self.await_result(trial, withheld, now),
            Task::Withdraw => self.is_announced.then(withdrawal),
            Task::Erase(part) => Some(Call::Delete(*part)),
            Task::Evict(eviction) => return self.evict(eviction, now),
            Task::Cordon => Some(self.stamped(cordon::setting(&node))),
            Task::Label(labels_and_taints) => labels_and_taints.patch(&node).map(|patch| {
                self.course
                    .change
                    .get_or_insert("its labels and taints are set".into());
                self.stamped(patch)
            }),
            Task::Uncordon => cordon::lifting(&node).map(Call::Patch),
        };
        call.map_or(Next::Done, Next::Call)
    }

    fn make_offer(&mut self, update: Update, allows_unguarded: bool, now: Timestamp) -> Next {
        let terms = offer::Terms {
            node_uid: self.node.uid().into(),
            is_ready: self.node.is_ready(),
            allows_unguarded,
            expires_at: now + LIFE,
        };
        let Some(bytes) = update.offer(terms) else {
            self.give_up(
                Ending::Failed,
                "this machine gives no random numbers".into(),
            );
            return Next::Done;
        };
        self.tasks
            .push_front(Task::Announce(fingerprint(bytes.expose())));
        for call in [Call::PutUpdate(bytes), Call::PutBinding, Call::PutRole] {
            self.tasks.push_front(Task::Call(call));
        }
        Next::Done
    }

    /// For a patch that begins a change.
    fn stamped(&mut self, mut patch: Patch) -> Call {
        self.course.is_under_way = true;
        patch
            .annotations
            .insert(stamp::ANNOTATION, Some(self.stamp.clone()));
        Call::Patch(patch)
    }

    fn settle(&mut self, least: &mut Option<Timestamp>, most: Timestamp, now: Timestamp) -> Next {
        let least = *least.get_or_insert(now + trial::LAST_CALL);
        if self.node.is_on_trial() && now < most {
            self.tell("waiting for an earlier update, which is still on trial".into());
            Next::Wait(most)
        } else if now < least {
            Next::Wait(least)
        } else {
            Next::Done
        }
    }

    fn await_result(
        &mut self,
        trial: &mut Trial,
        withheld: &BTreeSet<Item>,
        now: Timestamp,
    ) -> Next {
        let hash = self.course.open_offer.clone().unwrap_or_default();
        let (ending, reason) = match trial.news(&hash, &self.node, now) {
            News::Wait(until, doing) => {
                doing.into_iter().for_each(|doing| self.tell(doing));
                return Next::Wait(until);
            }
            News::Withdraw => return Next::Call(withdrawal()),
            News::Reset => {
                let Some(vm) = self.vm.clone() else {
                    self.tell("it has not come back; if the VM's console shows a failed migration, reset the VM".into());
                    return Next::Wait(now);
                };
                self.tell("it has not come back, so its VM is reset".into());
                return Next::Reset(vm.into());
            }
            News::Ended(ending, reason) => (ending, reason),
        };
        self.course.open_offer = None;
        if ending != Ending::Applied {
            self.give_up(ending, reason);
        } else if let Some(BootStep::Download(_)) = trial.step {
            // Nothing that runs has changed.
            self.course.is_under_way = false;
            self.tell(reason);
        } else {
            self.note_secrets(withheld);
            if reason != NOTHING_DIFFERS {
                self.course.change = Some(reason);
            }
        }
        Next::Done
    }

    /// The node now has the file's secrets, so the two hashes of each belong together.
    fn note_secrets(&mut self, withheld: &BTreeSet<Item>) {
        let Some((wanted, reported)) = self.wanted.zip(self.node.outline()) else {
            return;
        };
        for task in &mut self.tasks {
            if let Task::Record(record) = task {
                let both = |(item, ours): (&Item, &String)| match withheld.contains(item) {
                    true => Some((item.clone(), record.secret_hashes.get(item)?.clone())),
                    false => Some((
                        item.clone(),
                        [ours.clone(), reported.secret_hashes.get(item)?.clone()],
                    )),
                };
                record.secret_hashes = wanted
                    .outline
                    .secret_hashes
                    .iter()
                    .filter_map(both)
                    .collect();
            }
        }
    }

    fn evict(&mut self, eviction: &mut Eviction, now: Timestamp) -> Next {
        match eviction.next(&self.node, now) {
            eviction::Next::Call(call) => Next::Call(call),
            eviction::Next::Wait(until, why) => {
                why.into_iter().for_each(|why| self.tell(why));
                Next::Wait(until)
            }
            eviction::Next::Stop(why) => {
                self.give_up(
                    Ending::Failed,
                    format!("{}, since {why}", eviction.purpose()),
                );
                Next::Done
            }
            eviction::Next::Occupied => {
                self.give_up(
                    Ending::Skipped,
                    "it has pods already, so a new OS needs --allow-drain".into(),
                );
                Next::Done
            }
            eviction::Next::Done => Next::Done,
        }
    }

    /// Any Node in the answer has been taken note of already.
    pub fn answered(&mut self, result: Result<Answer, Failure>, now: Timestamp) {
        let Some((mut task, call)) = self.calling.take() else {
            return;
        };
        let is_to_go_on = match (result, call) {
            (Err(failure), call) => self.failed(&task, &call, failure, now),
            (Ok(_), Call::Read) => {
                self.reads_first = false;
                true
            }
            (Ok(answer), call) => self.succeeded(&mut task, call, answer, now),
        };
        if is_to_go_on && (!self.is_cut_short || task.is_tidying()) {
            self.tasks.push_front(task);
        }
    }

    /// Says whether the task goes on.
    fn succeeded(&mut self, task: &mut Task, call: Call, answer: Answer, now: Timestamp) -> bool {
        self.retry = None;
        match (task, call) {
            (Task::Evict(eviction), _) => {
                eviction
                    .answered(answer)
                    .into_iter()
                    .for_each(|line| self.tell(line));
                return true;
            }
            (Task::Await(trial, _), _) => {
                (trial.withdrawn_at, self.is_announced) = (Some(now), false);
                return true;
            }
            (Task::Announce(_), _) => {
                if let Some(Task::Await(trial, _)) = self.tasks.front_mut() {
                    trial.offered_at = now;
                }
            }
            (Task::Withdraw, _) => self.is_announced = false,
            (_, Call::PutRecord(record)) => self.record = Some(*record),
            _ => {}
        }
        false
    }

    /// Says whether the task is tried again.
    fn failed(&mut self, task: &Task, call: &Call, failure: Failure, now: Timestamp) -> bool {
        self.retry = Retry::after(self.retry.take(), &failure, now);
        self.reads_first = matches!(call, Call::Patch(_) | Call::Read);
        if self.retry.is_some() {
            return true;
        }
        match task.is_tidying() {
            true => self.tell(format!(
                "the next apply tidies up, since this one {}",
                failure.text
            )),
            false => self.give_up(Ending::Failed, failure.text),
        }
        false
    }
}

fn withdrawal() -> Call {
    Call::Patch(Patch::annotation(OFFER_ANNOTATION, None))
}
