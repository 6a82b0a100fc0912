//! One pass of the loop: what is wanted and what is there give what to do next.

mod applies;
mod credentials;
mod discovery;
mod files;
mod identity;
mod inquiry;
mod outage;
mod pass;
mod pod_identity;
mod roles_anywhere;
mod session;
mod ssm;

pub use inquiry::{Answer, Question};
pub(crate) use roles_anywhere::without_early_pair;

use crate::aws::profile::Issued;
use crate::bottlerocket::host::{FileData, Observed};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::cluster::Described;
use crate::finding::{Code, Finding};
use crate::spec::{Provider, Spec};
use crate::status::{State, Status};
use crate::stored::Stored;
use inquiry::Inquiry;
use jiff::Timestamp;
use pass::{Pass, Topic, Wait};
use std::{collections::BTreeMap, time::Duration};

/// The safety net under inotify.
pub const IDLE_RECHECK: Duration = Duration::from_secs(4 * 60);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// Since the agent started. Waits count on this, so a stepped clock cannot stretch them.
    pub elapsed: Duration,
    /// A random number from 0 to 1, which spreads a fleet's retries.
    pub jitter: f64,
}

/// The delay after failure number `attempt`, from 0: doubling up to `most`, plus up to a fifth.
pub fn backoff(first: Duration, most: Duration, attempt: u32, jitter: f64) -> Duration {
    let doubled = first.saturating_mul(1 << attempt.min(20)).min(most);
    doubled.mul_f64(1.0 + jitter / 5.0)
}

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
#[derive(Debug, Default)]
pub struct Memory {
    pub stored: Stored,
    waits: BTreeMap<Topic, Wait>,
    /// The last commit that restarted something, to notice one that does not stay.
    last_restarting_commit: Option<Settings>,
    session: Inquiry<Issued>,
    /// The fingerprint of the request that `session` answers.
    session_request: String,
    cluster: Inquiry<Described>,
    reachable: Inquiry<()>,
}

impl Memory {
    pub fn new(stored: Stored) -> Self {
        Self {
            stored,
            ..Self::default()
        }
    }

    /// Whether [`Memory::stored`] must be on disk before these steps. Otherwise it can follow them,
    /// and they need not wait for a sync.
    pub fn must_precede(&self, steps: &[Step]) -> bool {
        steps.iter().any(|step| match step {
            Step::Append(..) | Step::RestartControl => true,
            Step::Commit(_) => self.stored.awaited_render.is_some(),
            _ => false,
        })
    }

    pub fn answered(&mut self, answer: Answer, now: Now) {
        match answer {
            Answer::Session(answer) => self.session.record(answer, now),
            Answer::Cluster(answer) => self.cluster.record(answer, now),
            Answer::Reachable(answer) => self.reachable.record(answer, now),
        }
    }

    pub fn failed(&mut self, step: &Step, why: &Finding, now: Now) {
        // With no answer from the API, the restart may have happened.
        if *step == Step::RestartControl && !why.is(Code::ApiUnreachable) {
            self.stored.control_restarted_at = None;
            self.reachable.record(Err(why.clone()), now);
            self.reachable.next = now.elapsed + Duration::from_secs(60);
        }
    }

    pub fn succeeded(&mut self, step: &Step) {
        if let Step::Commit(changes) = step
            && changes.keys().any(|key| !key.starts_with("aws."))
        {
            self.last_restarting_commit = Some(changes.clone());
        }
    }
}

pub fn plan(spec: &Spec, seen: &Observed, memory: &mut Memory, now: Now) -> Plan {
    let held_back = without_early_pair(spec, seen, now.wall);
    let mut pass = Pass::new(held_back.as_ref().unwrap_or(spec), seen, memory, now);
    if let Some(pair) = spec.pair.as_ref().filter(|_| held_back.is_some()) {
        roles_anywhere::is_early(&mut pass, pair, "user-data");
    }
    files::plan(&mut pass);
    let outcome = match (crate::advice::unsupported_os(seen.os), spec.provider) {
        (Some(finding), _) => Err(finding),
        (None, Provider::Ssm) => ssm::plan(&mut pass),
        (None, Provider::RolesAnywhere) => roles_anywhere::plan(&mut pass),
    };
    if let Err(finding) = outcome {
        pass.report(State::Degraded, finding);
    }
    for finding in crate::advice::on_settings(spec, &spec.over(seen.settings)) {
        pass.warn(finding);
    }
    identity::mention_left_behind(&mut pass);
    pass.finish()
}
