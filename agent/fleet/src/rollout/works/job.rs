//! One node's work, one request at a time. Each step looks first, and acts only on what it has just seen.

use super::order::{CredentialCall, DriverCall, Order, VmCall};
use super::script::{self, Recovery, Side, Step};
use crate::cluster::node::Node;
use crate::cluster::record::Record;
use crate::drain;
use crate::file::Wanted;
use crate::machine::mark::{Owner, Stage};
use crate::machine::vm::Vm;
use crate::plan::work::{Kind, Work};
use crate::rollout::call::{Activation, Answer, Call, Failure};
use crate::rollout::ending::Ending;
use crate::rollout::eviction::Eviction;
use crate::rollout::retry::Retry;
use hybrid_core::secret::Secret;
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

/// The Nodes that are not another fleet's, by their names.
pub type Nodes = BTreeMap<String, Rc<Node>>;

#[derive(Clone)]
pub enum Next {
    Call(Rc<Node>, Call),
    Order(Order),
    /// Until then, or until a Node changes.
    Wait(Timestamp),
    Done,
}

impl Next {
    pub(super) fn vsphere(server: &str, call: VmCall) -> Self {
        Self::Order(Order::Driver(DriverCall::Vsphere(
            server.into(),
            call.into(),
        )))
    }

    pub(super) fn credential(call: CredentialCall) -> Self {
        Self::Order(Order::Credential(call))
    }
}

/// Why a step is not done yet.
pub(super) enum Halt {
    /// A request that changes something, or that the step makes only once.
    Act(Next),
    /// Any other request, or a wait.
    Pause(Next),
    Find(Side),
    Fail(String),
}

pub(super) type Flow<T = ()> = Result<T, Halt>;

/// What the operator has allowed.
#[derive(Clone, Default)]
pub struct Leave {
    /// Why no VM may be destroyed.
    pub veto: Option<String>,
    /// Its time-out is also that of a join.
    pub drain: drain::Terms,
    /// The text of the run's stamp.
    pub stamp: String,
}

/// What is known of the old VM, or of the new one.
#[derive(Default)]
pub(super) struct Known {
    /// Its vCenter and its instance UUID. `None` under the `command` driver.
    pub address: Option<(String, String)>,
    pub vm: Option<Vm>,
    /// Nothing has happened since it was read.
    pub is_fresh: bool,
    pub node_name: Option<String>,
}

/// What one step has done so far.
#[derive(Default)]
pub(super) struct Progress {
    pub since: Option<Timestamp>,
    /// How many of its acts have been carried out.
    pub acts: usize,
    pub eviction: Option<Eviction>,
    pub activations: Option<Vec<Activation>>,
    /// It asks nothing before this.
    pub resumes_at: Timestamp,
    pub is_guest_deaf: bool,
}

pub struct Job<'a> {
    /// The node's, in the fleet file.
    pub name: String,
    /// `None` for a node that has left the file.
    pub wanted: Option<&'a Wanted>,
    pub work: Work,
    /// That of the node's Node.
    pub record: Option<Record>,
    /// What to tell the operator.
    pub lines: Vec<String>,
    pub setback: Option<(Ending, String)>,
    pub has_begun: bool,
    pub(super) owner: Owner,
    pub(super) leave: Leave,
    pub(super) sides: [Known; 2],
    pub(super) progress: Progress,
    pub(super) template: Option<Vm>,
    pub(super) guestinfo: Option<Secret>,
    /// The old VM's Node was Ready.
    pub(super) was_ready: bool,
    pub(super) has_joined: bool,
    pub(super) recovery: Recovery,
    steps: VecDeque<Step>,
    calling: Option<Halt>,
    retry: Option<Retry>,
    told: String,
}

impl<'a> Job<'a> {
    pub fn new(
        name: &str,
        wanted: Option<&'a Wanted>,
        work: Work,
        owner: Owner,
        leave: Leave,
    ) -> Self {
        let address_of = |vm: &Vm| (vm.server.clone(), vm.uuid.clone());
        let replaces = work
            .old
            .as_ref()
            .filter(|_| work.kind == Kind::Replace)
            .map(|vm| &*vm.uuid);
        let placement = wanted.and_then(|wanted| wanted.member.placement());
        let fresh =
            placement.map(|placement| (placement.server.clone(), owner.uuid_for(name, replaces)));
        let old = Known {
            address: work.old.as_ref().map(address_of),
            node_name: work.node_name.clone(),
            ..Known::default()
        };
        let new = Known {
            address: work.new.as_ref().map(address_of).or(fresh),
            node_name: work
                .new
                .as_ref()
                .and_then(|vm| vm.mark.as_ref()?.node_name.clone()),
            ..Known::default()
        };
        let was_abandoned = work.kind == Kind::Resume(Stage::Abandoned);
        Self {
            name: name.into(),
            wanted,
            steps: script::of(&work).into(),
            has_joined: work.kind == Kind::Resume(Stage::Joined),
            work,
            record: None,
            lines: Vec::new(),
            setback: was_abandoned.then(|| {
                (
                    Ending::RolledBack,
                    "its new VM had failed in an earlier apply".into(),
                )
            }),
            has_begun: false,
            owner,
            leave,
            sides: [old, new],
            progress: Progress::default(),
            template: None,
            guestinfo: None,
            was_ready: false,
            recovery: Recovery::Leave,
            calling: None,
            retry: None,
            told: String::new(),
        }
    }

    /// Only stops and destroys the old VM, for a caller that has drained the node itself.
    pub fn demolition(name: &str, work: Work, owner: Owner, drain: drain::Terms) -> Self {
        Self {
            steps: script::DEMOLISH.into(),
            ..Self::new(
                name,
                None,
                work,
                owner,
                Leave {
                    drain,
                    ..Leave::default()
                },
            )
        }
    }

    pub(super) fn side(&self, side: Side) -> &Known {
        &self.sides[side as usize]
    }

    /// The VM and the Node that the node has now, as far as this job knows.
    pub(super) fn current(&self) -> &Known {
        self.side(if self.has_joined {
            Side::New
        } else {
            Side::Old
        })
    }

    pub fn node_name(&self) -> Option<&str> {
        self.current().node_name.as_deref()
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    pub(super) fn tell(&mut self, line: impl AsRef<str>) {
        let line = strip_controls(line.as_ref());
        if self.told != line {
            self.lines.push(line.clone());
            self.told = line;
        }
    }

    pub fn next(&mut self, nodes: &Nodes, now: Timestamp) -> Next {
        self.has_begun = true;
        if self.calling.is_some() {
            return Next::Wait(Timestamp::MAX);
        }
        while let Some(&step) = self.steps.front() {
            if let Some(retry) = self.retry.as_ref().filter(|retry| now < retry.due) {
                return Next::Wait(retry.due);
            }
            let (next, halt) = match self.take(step, nodes, now) {
                Ok(()) => {
                    self.steps.pop_front();
                    (self.progress, self.retry) = (Progress::default(), None);
                    continue;
                }
                Err(Halt::Fail(why)) => {
                    self.fail(&why);
                    continue;
                }
                Err(Halt::Find(side)) => {
                    let (server, uuid) = self.side(side).address.clone().unwrap_or_default();
                    self.calling = Some(Halt::Find(side));
                    return Next::vsphere(&server, VmCall::Find(uuid));
                }
                Err(Halt::Act(next)) => (next.clone(), Halt::Act(next)),
                Err(Halt::Pause(next)) => (next.clone(), Halt::Pause(next)),
            };
            self.sides
                .iter_mut()
                .for_each(|known| known.is_fresh = false);
            self.calling = (!matches!(next, Next::Wait(_))).then_some(halt);
            return next;
        }
        Next::Done
    }

    fn fail(&mut self, why: &str) {
        let (recovery, why) = (std::mem::take(&mut self.recovery), strip_controls(why));
        self.setback = Some(match (self.setback.take(), recovery) {
            (Some((ending, first)), _) if ending.is_failure() => (
                Ending::Failed,
                format!("{first}; and then {why}; run this again"),
            ),
            (_, Recovery::GoBack) => (Ending::RolledBack, why.clone()),
            _ => (Ending::Failed, why.clone()),
        });
        self.tell(if recovery == Recovery::GoBack {
            format!("going back to the old VM: {why}")
        } else {
            format!("failed: {why}")
        });
        self.steps = script::after_failure(recovery, &self.work).into();
        (self.progress, self.retry) = (Progress::default(), None);
    }

    /// Leaves only a cordon to lift, if the old VM is still in service.
    pub fn stop(&mut self) {
        if !self.is_done() {
            let before = self
                .setback
                .take()
                .map_or(String::new(), |(_, why)| format!("{why}; "));
            self.setback = Some((
                Ending::Unfinished,
                format!("{before}{}", crate::rollout::ending::MAY_BE_DOWN),
            ));
            self.steps = VecDeque::from_iter(
                (std::mem::take(&mut self.recovery) == Recovery::Undo).then_some(Step::Uncordon),
            );
            (self.progress, self.retry) = (Progress::default(), None);
            self.calling = self.calling.take().map(|_| Halt::Fail(String::new()));
        }
    }

    pub fn answered(&mut self, result: Result<Answer, Failure>, now: Timestamp) {
        let is_shutdown = |next: &Next| matches!(next, Next::Order(Order::Driver(DriverCall::Vsphere(_, call))) if matches!(**call, VmCall::ShutDown(_)));
        match (self.calling.take(), result) {
            (None | Some(Halt::Fail(_)), _) => {}
            (Some(Halt::Act(next)), Err(_)) if is_shutdown(&next) => {
                self.progress.is_guest_deaf = true
            }
            (_, Err(failure)) => {
                self.retry = Retry::after(self.retry.take(), &failure, now);
                if self.retry.is_none() {
                    self.fail(&failure.text);
                }
            }
            (Some(Halt::Find(side)), Ok(answer)) => {
                let known = &mut self.sides[side as usize];
                (known.vm, known.is_fresh) = (
                    if let Answer::Vm(vm) = answer {
                        vm.map(|vm| *vm)
                    } else {
                        None
                    },
                    true,
                );
            }
            (Some(halt), Ok(answer)) => {
                (self.retry, self.progress.acts) = (
                    None,
                    self.progress.acts + usize::from(matches!(halt, Halt::Act(_))),
                );
                self.note(halt, answer);
            }
        }
    }

    fn note(&mut self, halt: Halt, answer: Answer) {
        match (answer, &mut self.progress.eviction) {
            (Answer::Vm(template), _) => self.template = template.map(|vm| *vm),
            (Answer::Guestinfo(guestinfo), _) => self.guestinfo = Some(guestinfo),
            (Answer::Activations(all), _) => self.progress.activations = Some(all),
            (answer, Some(eviction)) => {
                if let Some(line) = eviction.answered(answer) {
                    self.tell(line);
                }
            }
            _ => {}
        }
        if let Halt::Act(Next::Call(_, Call::PutRecord(record))) = halt {
            self.record = Some(*record);
        }
    }

    fn take(&mut self, step: Step, nodes: &Nodes, now: Timestamp) -> Flow {
        let since = *self.progress.since.get_or_insert(now);
        match step {
            Step::OnFailure(recovery) => {
                self.recovery = recovery;
                Ok(())
            }
            Step::Adopt => self.adopt(),
            Step::ReadTemplate => self.read_template(),
            Step::Admit => self.admit(),
            Step::Clone => self.clone_template(),
            Step::Configure => self.configure(),
            Step::RunCreate => self.run("create"),
            Step::RunDestroy => self.run("destroy"),
            Step::Reach(stage) => self.reach(stage),
            Step::CheckDisks { is_drained } => self.check_disks(is_drained),
            Step::Stop(side) => self.power_off(side, since, now),
            Step::Start(side) => self.power_on(side),
            Step::Destroy(side) => self.destroy(side),
            Step::Rename => self.rename(),
            Step::Foresee => self.drain(Side::Old, false, nodes, now),
            Step::Drain(side) => self.drain(side, true, nodes, now),
            Step::Cordon(side) => self.cordon(side, nodes),
            Step::Uncordon => self.uncordon(nodes),
            Step::Doom => self.record(Side::Old, true, nodes),
            Step::Record(side) => self.record(side, false, nodes),
            Step::Deregister(side) => self.deregister(side, nodes),
            Step::DeleteNode(side) => self.delete_node(side, nodes),
            Step::AwaitJoin => self.await_join(nodes, since, now),
            Step::AwaitReturn => self.await_return(nodes, since, now),
            Step::Pin(side) => self.pin(side, nodes),
            Step::EndActivations { deregisters } => self.end_activations(deregisters),
        }
    }

    /// For a step that is one request.
    pub(super) fn once(&self, next: Next) -> Flow {
        if self.progress.acts == 0 {
            Err(Halt::Act(next))
        } else {
            Ok(())
        }
    }
}
