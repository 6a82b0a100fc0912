//! The planner with all that it keeps: the user-data in use, its memory, and the files they go to.

use super::directory::{Directory, save};
use crate::bottlerocket::container::LAST_VALID;
use crate::bottlerocket::host::{HostView, Observed, Os};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::finding::{Finding, Findings};
use crate::health::{Health, expired_since};
use crate::reconcile::{self, Action, Memory, Plan};
use crate::secret::fingerprint;
use crate::status::State;
use crate::stored::Stored;
use crate::timing::Now;
use crate::userdata::{self, Adopted, Context};
use std::time::Duration;

/// How long a file that could not be opened is mentioned.
const WEEK: Duration = Duration::from_hours(7 * 24);

pub struct Planner {
    pub directory: Directory,
    /// `None` until the host's settings have been read.
    adopted: Option<Adopted>,
    /// What is wrong with the user-data.
    findings: Findings,
    pub stored: Stored,
    pub memory: Memory,
    /// What the last plan found. It stands while the host's API cannot be asked.
    last_health: Health,
}

impl Planner {
    pub fn new(directory: Directory) -> Self {
        let mut memory = Memory::default();
        memory.record = directory.record.saved.clone();
        memory.makes_checks = true;
        let has_run_before = directory.sources.last_valid.is_some()
            && directory.sources.current.as_ref().ok() == directory.sources.last_valid.as_ref();
        memory.has_lost_state =
            directory.state.is_new && (has_run_before || directory.state.problem.is_some());
        Self {
            stored: directory.state.saved.clone(),
            directory,
            adopted: None,
            findings: Findings::default(),
            memory,
            last_health: Health::default(),
        }
    }

    pub fn plan(&mut self, os: &Os, settings: &Settings, host: &dyn HostView, now: Now) -> Plan {
        let seen = Observed { settings, os, host };
        if self
            .adopted
            .as_ref()
            .is_none_or(Adopted::depends_on_the_clock)
        {
            self.adopt(&seen, now);
        }
        let plan = match self.adopted.as_ref().and_then(|its| its.spec.as_ref()) {
            Some(spec) => reconcile::plan(spec, &seen, &mut self.stored, &mut self.memory, now),
            None => Plan::idle(Health::default()),
        };
        self.last_health = plan.health.clone();
        plan
    }

    /// What can be said while the host's API does not answer.
    pub fn plan_without_api(&mut self, why: Finding, host: &dyn HostView, now: Now) -> Plan {
        if self.adopted.is_none() {
            // Most mistakes show without the host's settings. The warnings may not hold with them.
            let adopted = self
                .directory
                .adopt(&Settings::default(), None, host, now.wall);
            self.findings.errors = adopted.findings.errors;
        }
        let mut health = self.last_health.clone();
        for finding in expired_since(&health.status(), now.wall) {
            health.report(finding);
        }
        match health.state {
            State::Configured | State::Waiting => {
                (health.state, health.reasons) = (State::Waiting, vec![why])
            }
            State::Degraded | State::Invalid => health.reasons.push(why),
        }
        Plan::idle(health)
    }

    fn adopt(&mut self, seen: &Observed, now: Now) {
        let (directory, record) = (&self.directory, &mut self.memory.record);
        let settings = record.with_removed_helper(seen.settings);
        let context = directory.context(&settings, Some(seen.os), seen.host, now.wall);
        let (adopted, options) = directory.sources.adopt_whole(context);
        self.memory.reports = options.report;
        let last_valid = directory.sources.last_valid.as_ref();
        let in_use = adopted
            .to_keep
            .as_ref()
            .or(last_valid)
            .map(|bytes| fingerprint(bytes.expose()));
        if let Some(in_use) = in_use.filter(|in_use| *in_use != record.user_data) {
            (record.user_data, record.put_backs, record.was_in_place) =
                (in_use, Default::default(), false);
            let context = Context {
                in_use: true,
                ..context
            };
            let earlier = last_valid.filter(|_| adopted.to_keep.is_some());
            if let Some(earlier) =
                earlier.and_then(|its| userdata::read(its.expose(), &context).spec)
            {
                reconcile::note_new_user_data(record, &earlier, &settings, now.wall);
            }
        }
        self.findings = adopted.findings.clone();
        self.adopted = Some(adopted);
    }

    /// Adds what is wrong with the user-data and with the stored files.
    pub fn add_findings(&self, health: &mut Health, now: Now) {
        if !self.findings.errors.is_empty() {
            // Being invalid must not hide trouble with the copy in use.
            for reason in health.reasons.clone() {
                health.warn(reason);
            }
        }
        for error in &self.findings.errors {
            health.worsen(State::Invalid, error.clone());
        }
        let of_files = [
            &self.directory.state.problem,
            &self.directory.record.problem,
        ];
        let of_files = of_files
            .into_iter()
            .flatten()
            .filter(|_| now.elapsed < WEEK);
        for warning in self.findings.warnings.iter().chain(of_files) {
            health.warn(warning.clone());
        }
    }

    pub fn metrics_file(&self) -> Option<&HostPath> {
        self.adopted
            .as_ref()?
            .spec
            .as_ref()?
            .options
            .metrics_file
            .as_ref()
    }

    /// The write that this file needs next, if any.
    pub fn next_save(&self, file: File) -> Option<Action> {
        match file {
            File::State => self.directory.state.next_save(&self.stored),
            File::Record => self.directory.record.next_save(&self.memory.record),
            // The record holds what the old copy asked for, so it must be on disk first.
            File::UserData
                if self.directory.record.saved.user_data != self.memory.record.user_data =>
            {
                None
            }
            File::UserData => {
                let bytes = self.adopted.as_ref()?.to_keep.as_ref()?;
                Some(save(
                    self.directory.path(LAST_VALID),
                    bytes.expose().clone(),
                ))
            }
        }
    }

    pub fn note_saved(&mut self, file: File) {
        match file {
            File::State => self.directory.state.note_saved(self.stored.clone()),
            File::Record => self.directory.record.note_saved(self.memory.record.clone()),
            File::UserData => {
                let kept = self.adopted.as_mut().and_then(|its| its.to_keep.take());
                self.directory.sources.last_valid = kept;
            }
        }
    }
}

/// The files that the planner keeps.
#[derive(Clone, Copy)]
pub enum File {
    State,
    Record,
    UserData,
}
