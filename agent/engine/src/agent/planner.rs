//! The planner with all that it keeps: the user-data in use, its memory, and the files they go to.

use crate::enrollment::Enroller;
use crate::health::{Health, expired_since};
use crate::reconcile::{self, Memory, Plan};
use crate::store::Store;
use crate::timing::Now;
use crate::update::proposal::NodeState;
use crate::update::updater::Updater;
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
    pub store: Store,
    /// `None` until the host's settings have been read.
    adopted: Option<Adopted>,

    owes_a_report: bool,
    is_rolling_back: bool,
    /// What is wrong with the user-data.
    findings: Findings,

    pub memory: Memory,
    /// What the last plan found. It stands while the host's API cannot be asked.
    last_health: Health,
}

impl Planner {
    pub fn new(store: Store) -> Self {
        let mut memory = Memory::default();
        memory.has_lost_state = store.has_lost_state();
        Self {
            store,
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
        let plan = match self
            .adopted
            .as_ref()
            .and_then(|adopted| adopted.spec.as_ref())
        {
            Some(spec) => reconcile::plan(spec, seen, &mut self.store, &mut self.memory, now),
            None => Plan::idle(Health::default()),
        };
        self.last_health = plan.health.clone();
        plan
    }

    /// What can be said while the host's API does not answer.
    pub fn plan_without_api(&mut self, why: Finding, host: &dyn HostView, now: Now) -> Plan {
        if self.adopted.is_none() {
            // Most mistakes show without the host's settings. The warnings may not hold with them.
            let adopted = self.store.adopt(&Settings::default(), None, host, now.wall);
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
        let store = &mut self.store;
        let settings = store.record.with_removed_helper(seen.settings);
        let adopted = store.adopt(&settings, Some(seen.os), seen.host, now.wall);
        store.new_user_data = adopted.to_keep.clone();
        let (old, new) = (
            &mut self.memory.enroller,
            adopted.spec.as_ref().and_then(Enroller::of),
        );
        if old.as_ref().map(|old| &old.asked) != new.as_ref().map(|new| &new.asked) {
            *old = new;
        }
        self.findings = adopted.findings.clone();
        self.adopted = Some(adopted);
        self.note_change_of_user_data(&settings, seen, now);
    }

    /// Starts the budgets anew, and notes what the earlier user-data has left on the host.
    fn note_change_of_user_data(&mut self, settings: &Settings, seen: &Observed, now: Now) {
        let store = &mut self.store;
        let last_valid = store.sources.last_valid.as_ref();
        let in_use = store
            .new_user_data
            .as_ref()
            .or(last_valid)
            .map(|bytes| fingerprint(bytes.expose()));
        let Some(in_use) = in_use.filter(|in_use| *in_use != store.record.user_data) else {
            return;
        };
        let context = Context {
            in_use: true,
            ..store.context(settings, Some(seen.os), seen.host, now.wall)
        };
        let replaced = last_valid.filter(|_| store.new_user_data.is_some());
        let earlier = replaced.and_then(|bytes| userdata::read(bytes.expose(), &context).spec);
        let record = &mut *store.record;
        (record.user_data, record.put_backs, record.was_in_place) =
            (in_use, Default::default(), false);
        if let Some(earlier) = earlier {
            let left_before = (
                record.dropped_settings.clone(),
                record.dropped_files.clone(),
            );
            reconcile::note_new_user_data(record, &earlier, settings, now.wall);
            // A guard puts back or unsets all that its trial has set or written.
            if self.is_rolling_back {
                (record.dropped_settings, record.dropped_files) = left_before;
            }
        }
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

        let of_user_data = self.findings.warnings.iter().cloned();
        for warning in of_user_data.chain(self.store.warnings(now)) {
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

    pub fn node_state<'a>(
        &'a self,
        seen: &'a Observed,
        health: &'a Health,
        now: Now,
    ) -> Option<NodeState<'a>> {
        Some(NodeState {
            seen,
            container: &self.store.container,
            spec: self.updatable_spec()?,

            authorities: &self.store.authorities,
            last_valid: self
                .store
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
        let spec = self.store.authorities.refreshed(spec);
        let record = &mut self.store.record;
        record.hash_key = record.hash_key.take().or_else(secret::random);
        let source = Source {
            settings: seen.settings,
            spec: &spec,

            container: &self.store.container,
            variant: Some(&seen.os.variant_id),
            hash_key: self.store.record.hash_key.as_ref()?,
        };
        let mut outline = Outline::of_host(&source, self.findings.errors.is_empty());
        outline.rotation = self.store.authorities.rotation(&spec.over(seen.settings));
        let (enroller, held) = (&self.memory.enroller, &self.store.enrollment);
        if enroller
            .as_ref()
            .is_some_and(|enroller| enroller.needs_token(held, now.wall))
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
}
