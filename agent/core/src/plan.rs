//! The planner as release 0.1.0 offered it, for a caller that runs a loop of its own.
//!
//! This is a thin layer over the planner that [`Machine`](crate::machine::Machine) drives. It makes
//! no call just to check what already works, so it neither tries a pair nor follows a new CA.

pub use crate::timing::{IDLE_RECHECK, Now, backoff};

use crate::aws::profile::{Issued, Keys};
use crate::aws::session::SessionRequest;
use crate::bottlerocket::host::{FileData, Observed};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::cluster::Described;
use crate::finding::{Code, Finding};
use crate::network::{Call, CallError, Response, Subject};
use crate::reconcile::{self, Action};
use crate::spec::Spec;
use crate::status::Status;
use crate::stored::Stored;
use jiff::Timestamp;
use std::{fmt, time::Duration};

/// The steps of one plan do not depend on each other: one that fails does not stop the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// All are staged before any is renamed.
    Write(Vec<(HostPath, FileData)>),
    /// A write that may happen only once [`Memory::stored`] is on disk.
    Append(HostPath, FileData),
    /// One private transaction, committed and applied.
    Commit(Settings),
    /// Runs the applier again for this key.
    Reapply(&'static str),
    /// May happen only once [`Memory::stored`] is on disk.
    RestartControl,
    /// Removes a symbolic link.
    Unlink(HostPath),
    /// The answer goes to [`Memory::answered`].
    Ask(Question),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Question {
    Session(Box<SessionRequest>),
    Cluster {
        name: String,
        region: String,
        keys: Keys,
    },
    /// Whether SSM answers, and so does any one of these registries.
    Reachable {
        region: String,
        registries: Vec<String>,
    },
}

pub enum Answer {
    Session(Result<Issued, Finding>),
    Cluster(Result<Described, Finding>),
    Reachable(Result<(), Finding>),
}

impl Answer {
    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Session(Err(_)) | Self::Cluster(Err(_)) | Self::Reachable(Err(_))
        )
    }
}

#[derive(Debug)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// True of the host once there are no steps.
    pub status: Status,
    /// An apply of ours is on its way.
    pub settling: bool,
    pub recheck: Duration,
}

/// What one pass hands to the next.
#[derive(Default)]
pub struct Memory {
    pub stored: Stored,
    inner: reconcile::Memory,
    planned_at: Timestamp,
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory")
            .field("stored", &self.stored)
            .finish_non_exhaustive()
    }
}

impl Memory {
    pub fn new(stored: Stored) -> Self {
        Self {
            stored,
            ..Self::default()
        }
    }

    /// Whether [`Memory::stored`] must be on disk before these steps.
    pub fn must_precede(&self, steps: &[Step]) -> bool {
        let mut actions = steps.iter().filter_map(Step::action);
        actions.any(|action| {
            self.inner.saving_before(&action, &self.stored) != reconcile::Saving::Later
        })
    }

    pub fn answered(&mut self, answer: Answer, now: Now) {
        let typed = |finding: Finding| {
            if finding.is(Code::Unreachable) {
                CallError::Unreachable(finding)
            } else if finding.is(Code::AwsBusy) {
                CallError::Busy(finding)
            } else {
                CallError::Refused(finding)
            }
        };
        let (subject, result) = match answer {
            Answer::Session(result) => {
                (self.inner.session_subject(), result.map(Response::Session))
            }
            Answer::Cluster(result) => (
                self.inner.cluster_subject.clone(),
                result.map(Response::Cluster),
            ),
            Answer::Reachable(result) => (Some(Subject::Reach), result.map(|()| Response::Reached)),
        };
        if let Some(subject) = subject {
            self.inner.answered(&subject, result.map_err(typed), now);
        }
    }

    pub fn failed(&mut self, step: &Step, why: &Finding, now: Now) {
        if let Some(action) = step.action() {
            self.inner.failed(&action, why, &mut self.stored, now);
        }
    }

    pub fn succeeded(&mut self, step: &Step) {
        if let Some(action) = step.action() {
            self.inner.succeeded(&action, self.planned_at);
        }
    }
}

impl Step {
    fn action(&self) -> Option<Action> {
        Some(match self.clone() {
            Self::Write(files) => Action::Write(files),
            Self::Append(path, data) => Action::Append(path, data),
            Self::Commit(changes) => Action::Commit(changes),
            Self::Reapply(key) => Action::Reapply(key),
            Self::RestartControl => Action::RestartControl,
            Self::Unlink(path) => Action::Remove(path),
            Self::Ask(_) => return None,
        })
    }

    fn of_action(action: Action) -> Option<Self> {
        Some(match action {
            Action::Write(files) => Self::Write(files),
            Action::Append(path, data) => Self::Append(path, data),
            Action::Commit(changes) => Self::Commit(changes),
            Action::Reapply(key) => Self::Reapply(key),
            Action::RestartControl => Self::RestartControl,
            Action::Remove(path) => Self::Unlink(path),
            // Only the machine makes these.
            Action::Save(..)
            | Action::ScrubJournal(_)
            | Action::DropTransactions
            | Action::Apply(_)
            | Action::Unset(_)
            | Action::Sync(_) => {
                return None;
            }
        })
    }

    fn of_call(call: Call) -> Option<Self> {
        Some(Self::Ask(match call {
            Call::CreateSession(request) => Question::Session(request),
            Call::DescribeCluster { name, region, keys } => {
                Question::Cluster { name, region, keys }
            }
            Call::Reach { region, registries } => Question::Reachable { region, registries },
            // Only the machine makes these.
            _ => return None,
        }))
    }
}

pub fn plan(spec: &Spec, seen: &Observed, memory: &mut Memory, now: Now) -> Plan {
    memory.planned_at = now.wall;
    let plan = reconcile::plan(spec, seen, &mut memory.stored, &mut memory.inner, now);
    let actions = plan.actions.into_iter().filter_map(Step::of_action);
    Plan {
        steps: actions
            .chain(plan.calls.into_iter().filter_map(Step::of_call))
            .collect(),
        status: plan.health.status(),
        settling: plan.settling,
        recheck: plan.recheck,
    }
}
