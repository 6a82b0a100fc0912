//! The planner with all that it keeps: the user-data in use, its memory, and the files they go to.

use crate::enrollment::Enroller;
use crate::health::{Health, expired_since};
use crate::reconcile::{self, Memory, Plan};
use crate::store::Store;
use crate::timing::Now;
use crate::update::journal::Trial;
use crate::update::node_state::NodeState;
use crate::update::stock::{self, Stock};
use crate::update::updater::Updater;
use hybrid_core::bottlerocket::host::{HostView, Observed};
use hybrid_core::bottlerocket::path::{HostPath, pending_transactions};
use hybrid_core::bottlerocket::settings::{Settings, is_within};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::outline::{self, Outline};
use hybrid_core::protocol::outliner::Source;
use hybrid_core::protocol::status::State;
use hybrid_core::secret::{self, fingerprint};
use hybrid_core::spec::Spec;
use hybrid_core::userdata::{self, Adopted, Context};
use std::collections::BTreeSet;

pub struct Planner {
    pub store: Store,
    /// `None` until the host's settings have been read.
    adopted: Option<Adopted>,

    owes_a_report: bool,
    is_rolling_back: bool,
    /// Read once, and only on a node that takes updates.
    stock: Option<Stock>,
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
            stock: None,
            findings: Findings::default(),
            memory,
            last_health: Health::default(),
        }
    }

    pub fn follow(&mut self, updater: &Updater) {
        (self.owes_a_report, self.is_rolling_back) = (
            updater.owes_a_report(),
            updater.trial().is_some_and(Trial::is_rolling_back),
        );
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
        self.note_change_of_os(seen);
        self.note_change_of_user_data(&settings, seen, now);
    }

    /// A new OS needs new labels, which nothing has undone.
    fn note_change_of_os(&mut self, seen: &Observed) {
        let record = &mut *self.store.record;
        if record.os_version != seen.os.version_id {
            let earlier = std::mem::replace(&mut record.os_version, seen.os.version_id.clone());
            if !earlier.is_empty() {
                record.put_backs = Default::default();
            }
        }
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
            if let Some(spec) = self
                .adopted
                .as_ref()
                .and_then(|adopted| adopted.spec.as_ref())
            {
                reconcile::note_dropped(record, &earlier, spec, settings);
            }
            // A guard takes away the settings that its trial drops, and puts back all that it has set or written.
            if self.memory.is_on_trial {
                record.dropped_settings = left_before.0;
            }
            if self.is_rolling_back {
                record.dropped_files = left_before.1;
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

    pub fn takes_updates(&self) -> bool {
        self.updatable_spec().is_some()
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

            store: &self.store,
            stock: self.stock.as_ref(),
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

    /// Notes what a later update needs in order to take things away.
    pub fn remember(&mut self, seen: &Observed, trial: Option<&Trial>) {
        let spec = self
            .adopted
            .as_ref()
            .and_then(|adopted| adopted.spec.as_ref());
        let Some(spec) = spec.filter(|spec| spec.options.updates) else {
            return;
        };
        // So that a change by hand shows in the next plan.
        seen.host.watch_directory(&pending_transactions());
        let at_start = self.stock.is_none();
        self.stock = self.stock.take().or_else(|| Stock::read(seen));
        if let Some(stock) = &self.stock {
            stock.remember(&mut self.store.originals, seen.settings, spec, at_start);
        }
        stock::remember_trial(&mut self.store.originals, trial, spec, seen);
    }

    /// Adds what the node knows of taking each thing away.
    fn add_originals(&self, outline: &mut Outline, seen: &Observed, spec: &Spec) {
        let (originals, live) = (&self.store.originals, seen.settings);
        let items =
            |keys: &mut dyn Iterator<Item = &str>| BTreeSet::from_iter(keys.map(Item::of_setting));
        outline.foreign = self.stock.as_ref().map(|stock| {
            let mut foreign = items(
                &mut stock
                    .foreign(seen, spec, &self.store)
                    .iter()
                    .map(String::as_str),
            );
            foreign.retain(|item| outline.other.contains_key(item));
            foreign
        });
        outline.unsaved = items(&mut live.keys().filter(|key| {
            is_within(key, "kernel.sysctl") && !originals.sysctls.contains_key(*key)
        }));
        let unsaved = originals
            .files
            .iter()
            .filter(|(_, written)| !written.can_be_undone());
        outline
            .unsaved
            .extend(unsaved.map(|(path, _)| Item::File(path.clone())));
        outline.lingering = items(
            &mut originals
                .lingering
                .keys()
                .map(String::as_str)
                .filter(|key| live.get(key).is_none() || is_within(key, "boot")),
        );
        outline.late_taints = items(&mut originals.late_taints.iter().map(String::as_str));
        outline.given.extend(
            originals
                .dropped_files(spec)
                .map(|path| (Item::File(path.clone()), "left".into())),
        );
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
        self.add_originals(&mut outline, seen, &spec);
        outline.rotation = self.store.authorities.rotation(&spec.over(seen.settings));
        let (enroller, held) = (&self.memory.enroller, &self.store.enrollment);
        if enroller
            .as_ref()
            .is_some_and(|enroller| enroller.needs_token(held, now.wall))
        {
            outline.ask_for_token(held.last_token());
        }
        if outline.text().len() > outline::LARGEST {
            // It only words the plan, and an upgrade must not cost a node its updates.
            outline.unsaved.clear();
        }
        let text = outline.text();
        if text.len() > outline::LARGEST {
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
