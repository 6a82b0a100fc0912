//! The planner with all that it keeps: the user-data in use, its memory, and the files they go to.

use crate::action::Action;
use crate::enrollment::Enroller;
use crate::health::{Health, expired_since};
use crate::reconcile::{self, Memory, Plan};
use crate::store::Directory;
use crate::store::file::save;
use crate::store::state::Stored;
use crate::timing::Now;
use crate::update::proposal::Present;
use crate::update::updater::Updater;
use hybrid_core::bottlerocket::container::LAST_VALID;
use hybrid_core::bottlerocket::host::{HostView, Observed};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::outliner::Source;
use hybrid_core::protocol::status::State;
use hybrid_core::secret::{self, fingerprint};
use hybrid_core::spec::Spec;
use hybrid_core::userdata::{self, Adopted, Context};

/// Half of what a Node's annotations may hold. A patch past that would lose the report too.
const LARGEST_OUTLINE: usize = 128 << 10;

pub struct Planner {
    pub directory: Directory,
    /// `None` until the host's settings have been read.
    adopted: Option<Adopted>,

    owes_a_report: bool,
    is_rolling_back: bool,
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
        memory.authorities = directory.authorities.saved.clone();

        memory.renewing.holdings = directory.enrollment.saved.clone();
        memory.renewing.stored = directory.enrollment.saved.clone();
        let has_run_before = directory.sources.last_valid.is_some()
            && directory.sources.current.as_ref().ok() == directory.sources.last_valid.as_ref();
        memory.has_lost_state =
            directory.state.is_new && (has_run_before || directory.state.problem.is_some());
        Self {
            stored: directory.state.saved.clone(),
            directory,
            adopted: None,

            owes_a_report: false,
            is_rolling_back: false,
            findings: Findings::default(),
            memory,
            last_health: Health::default(),
        }
    }

    pub fn follow(&mut self, updater: &Updater) {
        (self.owes_a_report, self.is_rolling_back) =
            (updater.owes_a_report(), updater.is_rolling_back());
        self.memory.is_on_trial = updater.is_on_trial();
    }

    pub fn plan(&mut self, seen: &Observed, now: Now) -> Plan {
        if self
            .adopted
            .as_ref()
            .is_none_or(Adopted::depends_on_the_clock)
        {
            self.adopt(seen, now);
        }
        self.memory.reports =
            self.spec().is_none_or(|spec| spec.options.report) || self.owes_a_report;
        let plan = match self.adopted.as_ref().and_then(|its| its.spec.as_ref()) {
            Some(spec) => reconcile::plan(spec, seen, &mut self.stored, &mut self.memory, now),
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
        let adopted = directory.sources.adopt(context);
        let enroller = &mut self.memory.renewing.enroller;
        let asked = adopted.spec.as_ref().and_then(Enroller::of);
        if enroller.as_ref().map(|old| &old.asked) != asked.as_ref().map(|new| &new.asked) {
            *enroller = asked;
        }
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
                let left_before = (
                    record.dropped_settings.clone(),
                    record.dropped_files.clone(),
                );
                reconcile::note_new_user_data(record, &earlier, &settings, now.wall);
                // A guard puts back or unsets all that its trial has set or written.
                if self.is_rolling_back {
                    (record.dropped_settings, record.dropped_files) = left_before;
                }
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
            self.directory.state.warning(now),
            self.directory.record.warning(now),
            self.directory.enrollment.warning(now),
            self.directory.authorities.warning(now),
        ];
        let of_user_data = self.findings.warnings.iter().cloned();
        for warning in of_user_data.chain(of_files.into_iter().flatten()) {
            health.warn(warning);
        }
    }

    fn spec(&self) -> Option<&Spec> {
        self.adopted.as_ref()?.spec.as_ref()
    }

    /// The user-data in use, if it takes updates.
    fn updatable_spec(&self) -> Option<&Spec> {
        self.spec().filter(|spec| spec.options.updates)
    }

    pub fn present<'a>(
        &'a self,
        seen: &'a Observed,
        health: &'a Health,
        now: Now,
    ) -> Option<Present<'a>> {
        Some(Present {
            seen,
            container: &self.directory.container,
            spec: self.updatable_spec()?,

            authorities: &self.memory.authorities,
            last_valid: self
                .directory
                .sources
                .last_valid
                .as_ref()
                .filter(|_| !self.findings.errors.is_empty()),
            health,
            now: now.wall,
        })
    }

    /// The text of the annotation that `hybridctl plan` compares, if the node is to have one.
    pub fn outline(&mut self, seen: &Observed, health: &mut Health, now: Now) -> Option<String> {
        let spec = self.updatable_spec()?.clone();
        let spec = self.memory.authorities.refreshed(spec);
        let record = &mut self.memory.record;
        record.seal_key = record.seal_key.take().or_else(secret::random);
        let source = Source {
            settings: seen.settings,
            spec: &spec,

            container: &self.directory.container,
            variant: Some(&seen.os.variant_id),
            seal_key: self.memory.record.seal_key.as_ref()?,
        };
        let mut outline = Outline::of_host(&source, self.findings.errors.is_empty());
        outline.rotation = self.memory.authorities.rotation(&spec.over(seen.settings));
        let (enroller, held) = (
            &self.memory.renewing.enroller,
            &self.memory.renewing.holdings,
        );
        if enroller
            .as_ref()
            .is_some_and(|its| its.needs_token(held, now.wall))
        {
            outline.ask_for_token(held.last_token());
        }
        let text = outline.text();
        if text.len() > LARGEST_OUTLINE {
            let cause = "their outline is past the limit of 128 KiB, so `hybridctl plan` cannot compare them";
            health.warn(Code::Limit.at("the node's settings and files", cause, "give it fewer"));
            return None;
        }
        Some(text)
    }

    pub fn metrics_file(&self) -> Option<&HostPath> {
        self.spec()?.options.metrics_file.as_ref()
    }

    pub fn has_new_user_data(&self) -> bool {
        self.adopted
            .as_ref()
            .is_some_and(|its| its.to_keep.is_some())
    }

    /// The write that this file needs next, if any.
    pub fn next_save(&self, file: File) -> Option<Action> {
        match file {
            File::State => self.directory.state.next_save(&self.stored),
            File::Record => self.directory.record.next_save(&self.memory.record),
            File::Enrollment => self
                .directory
                .enrollment
                .next_save(&self.memory.renewing.holdings),
            File::Authorities => self
                .directory
                .authorities
                .next_save(&self.memory.authorities),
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
            File::Authorities => self
                .directory
                .authorities
                .note_saved(self.memory.authorities.clone()),
            File::Enrollment => {
                let renewing = &mut self.memory.renewing;
                self.directory
                    .enrollment
                    .note_saved(renewing.holdings.clone());
                renewing.stored = self.directory.enrollment.saved.clone();
            }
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
    Enrollment,
    Authorities,
    UserData,
}
