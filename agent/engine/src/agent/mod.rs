//! The agent's loop as a state machine with no I/O. The node drives it, and so do the tests.
//!
//! A driver asks [`Agent::next`] what to do, does that, and says what came of it.

mod checkups;
mod first_boot;
mod planner;
mod tasks;
mod work;

use crate::action::Action;
use crate::calls::{Call, Response, Subject};
use crate::health::Health;
use crate::pacing::{self, Pacing};
use crate::program::{Next, Program};
use crate::reconcile::Plan;
use crate::report::clones::Clones;
use crate::report::console::Console;
use crate::report::metrics::Metrics;
use crate::report::recorded::spare_status;
use crate::report::reporter::Reporter;
use crate::store::record::Record;
use crate::store::{File, Saving, Store};
use crate::timing::Now;
use crate::update::updater::Updater;
use hybrid_core::bottlerocket::host::{HostView, Observed, Os, Seen};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::Finding;
use hybrid_core::http::CallError;
use hybrid_core::protocol::report::OsReport;
use hybrid_core::protocol::status::{State, Status};
use planner::Planner;
use std::collections::VecDeque;
use std::time::Duration;
use tasks::{Progress, Task};

/// A read can fail for a moment, and a file that is begun anew loses an enrollment or a trial.
const PATIENCE_WITH_READS: Duration = Duration::from_mins(2);
const ONCE_PATIENCE: Duration = Duration::from_secs(60);

pub struct Agent {
    planner: Planner,
    once: bool,
    tasks: VecDeque<Task>,
    /// The task whose action the driver is carrying out.
    acting: Option<Task>,
    progress: Progress,
    calls: Vec<Subject>,
    pacing: Pacing,
    /// During a rest, when the next pass is due.
    pass_at: Option<Duration>,
    reporter: Reporter,
    updater: Updater,
    console: Console,
    checkups: checkups::Checkups,
    metrics: Metrics,
    /// What `status.json` holds.
    saved_status: Option<Status>,
    has_spare_status: bool,
    /// A kill or a failed commit may have left a transaction of ours pending.
    may_have_transactions: bool,
    /// The stored files have been read, or given up.
    has_begun: bool,
    has_seen_settings: bool,
    logged_secret: Option<Finding>,
}

impl Agent {
    /// Reads the directory of the host container with this name.
    pub fn new(container: &str, host: &dyn HostView) -> Self {
        let store = Store::read(container, host);
        Self {
            has_spare_status: host.file(&spare_status(container)) != Seen::Missing,
            planner: Planner::new(store),
            once: false,
            tasks: VecDeque::new(),
            acting: None,
            progress: Progress::default(),
            calls: Vec::new(),
            pacing: Pacing::default(),
            pass_at: None,
            reporter: Reporter::new(Clones::new(host)),
            updater: Updater::new(container, host),
            console: Console::default(),
            checkups: Default::default(),
            metrics: Metrics::default(),
            saved_status: None,
            may_have_transactions: true,
            has_begun: false,
            has_seen_settings: false,
            logged_secret: None,
        }
    }

    /// Makes it exit once it has done all that can be done now. It then reports nothing to the cluster.
    pub fn once(self) -> Self {
        Self { once: true, ..self }
    }

    /// What the last pass found.
    pub fn health(&self) -> &Health {
        &self.progress.plan.health
    }

    fn read_failure(&self) -> Option<Finding> {
        let of_planner = self.planner.store.read_failure();
        let failure = of_planner.or(self.updater.read_failure());
        failure.filter(|_| !self.has_begun).cloned()
    }

    /// Gives the reason for as long as the first pass must wait.
    fn await_stored_files(&mut self, host: &dyn HostView, now: Now) -> Option<Finding> {
        if self.read_failure().is_some() {
            let container = self.planner.store.container.clone();
            self.planner = Planner::new(Store::read(&container, host));
            self.updater = Updater::new(&container, host);
        }
        self.has_begun = self.read_failure().is_none() || now.elapsed >= PATIENCE_WITH_READS;
        self.read_failure()
    }

    /// Adds the updater's call and its wait to the plan, and gives its action.
    fn plan_update(&mut self, seen: &Observed, plan: &mut Plan, now: Now) -> Option<Action> {
        self.planner.remember(seen, self.updater.trial());
        // During an update the Node keeps the outline from before it, since the new one may not stay.
        if !self.updater.is_busy() && (plan.actions.is_empty() || self.progress.failed) {
            self.reporter.outline = Some(self.planner.outline(seen, &mut plan.health, now));
        }
        let node_state = self
            .reporter
            .health
            .as_ref()
            .and_then(|health| self.planner.node_state(seen, health, now));
        let seen_node = self.reporter.seen_node(&self.planner.store.record, now);
        let step = self.updater.step(
            seen.settings,
            seen.host,
            node_state.as_ref(),
            seen_node,
            now,
        );
        let version = seen.os.version().filter(|_| self.planner.takes_updates());
        self.reporter.os = version.map(|version| OsReport {
            version,
            staged: self.updater.staged(seen.host),
        });
        plan.calls.extend(step.call);
        plan.recheck = plan.recheck.min(step.recheck.unwrap_or(Duration::MAX));
        step.warning
            .into_iter()
            .chain(self.updater.journal_warning(now))
            .for_each(|warning| plan.health.warn(warning));
        step.action
    }

    fn plan_checkup(&mut self, plan: &mut Plan, host: &dyn HostView, now: Now) {
        let is_well = plan.health.state == State::Configured;
        let is_at_rest = !(self.updater.is_busy() || (is_well && plan.settling));
        self.checkups.note_state(is_well, now);
        match self
            .checkups
            .wait(self.is_asked(now), is_at_rest, host, now)
        {
            Duration::ZERO => plan.calls.push(Call::Diagnose),
            wait => plan.recheck = plan.recheck.min(wait),
        }
        self.checkups
            .warnings
            .iter()
            .for_each(|warning| plan.health.warn(warning.clone()));
    }

    fn is_asked(&self, now: Now) -> bool {
        self.reporter
            .seen_node(&self.planner.store.record, now)
            .is_some_and(|node| node.is_asked)
    }

    /// Puts a pass's actions, and the saves around them, in their order.
    fn queue(&mut self, actions: Vec<Action>, update: Option<Action>) {
        let (store, tasks) = (&self.planner.store, &mut self.tasks);
        // What new user-data brings can be tidied away later only if that user-data is on disk.
        let waits_for_the_disk =
            |action| store.new_user_data.is_some() || store.saving_before(action) != Saving::Later;
        if actions.iter().any(waits_for_the_disk) {
            tasks.extend([File::State, File::Record, File::UserData].map(Task::Save));
        }
        tasks.extend(actions.into_iter().map(Task::Act));
        tasks.extend([File::Enrollment, File::State, File::Record, File::UserData].map(Task::Save));
        tasks.extend(update.map(Task::Update));
        tasks.push_back(Task::Conclude);
    }

    /// Passes over a call whose like is under way.
    fn start(&mut self, calls: Vec<Call>) {
        for call in calls.into_iter().rev() {
            let subject = call.subject();
            if !self.calls.contains(&subject) {
                self.calls.push(subject);
                self.tasks.push_front(Task::Hand(Next::Start(call)));
            }
        }
    }

    /// Only news of a clone, of an offer or of an operator's question is worth a pass.
    fn cluster_answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        let (reporter, record) = (&mut self.reporter, &mut self.planner.store.record);
        let owes_a_report = self.updater.owes_a_report();
        let news = |reporter: &Reporter, record: &Record| {
            // That a Node has no offer is news only to an updater that remembers one.
            let offer = reporter
                .seen_node(record, now)
                .map(|node| node.offer)
                .filter(|offer| offer.is_some() || owes_a_report);
            (
                record.owner.clone(),
                reporter.clones.warnings(record, now),
                offer,
            )
        };
        let before = news(reporter, record);
        reporter.answered(call, result, record, now);
        if before != news(reporter, record) || self.is_asked(now) {
            self.pass_at = None;
        } else if self.pass_at.is_some() && self.tasks.is_empty() {
            self.tasks.extend([Task::Report, Task::Resume]);
        }
    }

    fn rest(&mut self, now: Now) -> Next {
        let (progress, plan) = (&self.progress, &self.progress.plan);
        let is_well = plan.health.state == State::Configured && !plan.settling;
        let mut delay = (plan.recheck)
            .min(
                self.pacing
                    .retry(progress.failed || progress.is_circling, now),
            )
            .min(pacing::longest_wait(is_well, !progress.is_blind));
        if self.once {
            let left = ONCE_PATIENCE.saturating_sub(now.elapsed);
            if left.is_zero() || (!plan.settling && self.calls.is_empty()) {
                return Next::Exit(plan.health.state);
            }
            delay = delay.min(left);
        }
        self.pass_at = Some(now.elapsed + delay);
        self.sleep(now)
    }

    fn sleep(&self, now: Now) -> Next {
        let Some(pass_at) = self.pass_at else {
            return Next::Pass;
        };
        let delay = pass_at
            .min(self.reporter.wake_at)
            .saturating_sub(now.elapsed);
        // The agent's own writes would wake it.
        if self.progress.is_circling {
            Next::Pause(delay)
        } else {
            Next::Sleep(delay)
        }
    }
}

impl Program for Agent {
    fn pass(&mut self, api: Result<(&Os, &Settings), Finding>, host: &dyn HostView, now: Now) {
        if let Some(why) = self.await_stored_files(host, now) {
            let mut health = Health::default();
            health.worsen(State::Waiting, why);
            self.progress = Progress::default();
            self.progress.plan = Plan::idle(health);
            self.tasks = [Task::Publish, Task::SaveStatus, Task::Rest].into();
            return;
        }
        if self.pacing.clock_was_set(now) {
            self.planner.memory.clock_was_set();
        }
        self.reporter
            .clones
            .note_identity(&mut self.planner.store.record);
        self.reporter.clones.echo_if_due(now);
        self.updater.look(host);
        self.planner.follow(&self.updater);
        let seen = api.map(|(os, settings)| Observed { settings, os, host });
        let mut plan = match &seen {
            Ok(seen) => self.planner.plan(seen, now),
            Err(why) => self.planner.plan_without_api(why.clone(), host, now),
        };
        self.reporter
            .clones
            .note_identity(&mut self.planner.store.record);
        if let Some(own) = plan.own_node.take() {
            self.reporter.follow(own);
        }
        self.tasks = [File::Authorities, File::Originals].map(Task::Save).into();
        self.pass_at = None;
        if let Ok(seen) = &seen
            && !std::mem::replace(&mut self.has_seen_settings, true)
        {
            let scrub = first_boot::scrub(&self.planner.store, seen, now.wall);
            self.tasks.extend(scrub.map(Task::ScrubJournal));
        }
        let failed = seen.is_err();
        let update = seen
            .ok()
            .filter(|_| !self.once)
            .and_then(|seen| self.plan_update(&seen, &mut plan, now));
        if !self.once {
            self.plan_checkup(&mut plan, host, now);
        }
        self.start(std::mem::take(&mut plan.calls));
        self.queue(std::mem::take(&mut plan.actions), update);
        let metrics_file = self.planner.metrics_file();
        self.progress = Progress {
            failed,
            is_blind: !host.notices_changes(),
            metrics: metrics_file.map(|path| (path.clone(), host.file(path))),
            plan,
            ..Progress::default()
        };
    }

    fn next(&mut self, now: Now) -> Next {
        while let Some(task) = self.tasks.pop_front() {
            let action = match task {
                Task::Hand(next) => {
                    if let Next::Log(_, line) = &next {
                        self.checkups.note_line(line, now);
                    }
                    return next;
                }
                Task::Rest => return self.rest(now),
                Task::Resume => return self.sleep(now),
                ref task => self.begin(task, now),
            };
            if let Some(action) = action {
                self.acting = Some(task);
                return Next::Act(action);
            }
        }
        self.pass_at = None;
        Next::Pass
    }

    fn finished(&mut self, result: Result<(), Finding>, now: Now) {
        if let Some(task) = self.acting.take() {
            self.end(task, result, now);
        }
    }

    fn secret_was_logged(&mut self, warning: Finding) {
        self.logged_secret = Some(warning);
    }

    /// The end of a call that [`Next::Start`] began. It is never progress by itself: the next pass
    /// sees what came of it.
    fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        let subject = call.subject();
        self.calls.retain(|other| *other != subject);
        if matches!(subject, Subject::Watch(_) | Subject::Patch) {
            return self.cluster_answered(call, result, now);
        }
        self.pass_at = None;
        if matches!(
            subject,
            Subject::Offer | Subject::Rehearsal(_) | Subject::Os
        ) {
            return self.updater.answered(&subject, result, now);
        }
        if let Ok(Response::Diagnosis(diagnosis)) = result {
            let whole = self.checkups.ended(diagnosis, now);
            self.reporter.answer(whole);
            return;
        }
        self.metrics.failures += u64::from(result.is_err());
        self.planner
            .memory
            .answered(&subject, result, &mut self.planner.store, now);
    }
}
