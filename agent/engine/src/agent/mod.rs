//! The agent's loop as a state machine with no I/O. The node drives it, and so do the tests.
//!
//! A driver asks [`Machine::next`] what to do, does that, and says what came of it.

mod first_boot;
mod planner;
mod tasks;

use crate::action::Action;
use crate::calls::{Call, Response, Subject};
use crate::health::Health;
use crate::pacing;
use crate::pacing::Pacing;
use crate::program::{Level, Next, Program};
use crate::reconcile::{Plan, Saving};
use crate::report::clones::Clones;
use crate::report::console::Console;
use crate::report::metrics::Metrics;
use crate::report::recorded::spare_status;
use crate::report::reporter::Reporter;
use crate::store::Directory;
use crate::store::file::save;
use crate::store::record::{JournalScrub, Record};
use crate::timing::Now;
use crate::update::updater::Updater;
use hybrid_core::bottlerocket::container::STATUS;
use hybrid_core::bottlerocket::host::{FileData, HostView, Observed, Os, Seen};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::protocol::format;
use hybrid_core::protocol::status::{State, Status};
use planner::{File, Planner};
use std::{collections::VecDeque, time::Duration};
use tasks::{Progress, Task};

/// A read can fail for a moment, and a file that is begun anew loses an enrollment or a trial.
const PATIENCE_WITH_READS: Duration = Duration::from_mins(2);
const ONCE_PATIENCE: Duration = Duration::from_secs(60);

impl Program for Machine {
    fn pass(&mut self, api: Result<(&Os, &Settings), Finding>, host: &dyn HostView, now: Now) {
        self.pass(api, host, now);
    }

    fn next(&mut self, now: Now) -> Next {
        self.next(now)
    }

    fn finished(&mut self, result: Result<(), Finding>, now: Now) {
        self.finished(result, now);
    }

    fn secret_was_logged(&mut self, warning: Finding) {
        self.logged_secret = Some(warning);
    }

    fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        self.answered(call, result, now);
    }
}

pub struct Machine {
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

impl Machine {
    /// Reads the directory of the host container with this name.
    pub fn new(container: &str, host: &dyn HostView) -> Self {
        let directory = Directory::read(container, host);
        Self {
            has_spare_status: host.file(&spare_status(container)) != Seen::Missing,
            planner: Planner::new(directory),
            once: false,
            tasks: VecDeque::new(),
            acting: None,
            progress: Progress::of(Plan::idle(Health::default())),
            calls: Vec::new(),
            pacing: Pacing::default(),
            pass_at: None,
            reporter: Reporter::new(Clones::new(host)),
            updater: Updater::new(container, host),
            console: Console::default(),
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

    /// `api` is what Bottlerocket's API said.
    pub fn pass(&mut self, api: Result<(&Os, &Settings), Finding>, host: &dyn HostView, now: Now) {
        if let Some(why) = self.await_stored_files(host, now) {
            let mut health = Health::default();
            health.worsen(State::Waiting, why);
            self.progress = Progress::of(Plan::idle(health));
            self.tasks = [Task::Publish, Task::SaveStatus, Task::Rest].into();
            return;
        }
        if self.pacing.clock_was_set(now) {
            self.planner.memory.clock_was_set();
        }
        let failed = api.is_err();
        self.reporter
            .clones
            .note_identity(&mut self.planner.memory.record);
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
            .note_identity(&mut self.planner.memory.record);
        if let Some(own) = plan.own_node.take() {
            self.reporter.follow(own);
        }
        self.tasks = [Task::Save(File::Authorities)].into();
        self.pass_at = None;
        if let Ok(seen) = &seen
            && !std::mem::replace(&mut self.has_seen_settings, true)
        {
            let scrub = first_boot::scrub(&self.planner.directory, seen, now.wall);
            self.tasks.extend(scrub.map(Task::ScrubJournal));
        }
        let update = seen
            .ok()
            .filter(|_| !self.once)
            .and_then(|seen| self.plan_update(&seen, &mut plan, now));
        self.start(std::mem::take(&mut plan.calls));
        let actions = std::mem::take(&mut plan.actions);
        // What new user-data brings can be tidied away later only if that user-data is on disk.
        let waits_for_the_disk = |action| {
            self.planner.has_new_user_data() || self.saving_before(action) != Saving::Later
        };
        if actions.iter().any(waits_for_the_disk) {
            self.tasks
                .extend([File::State, File::Record, File::UserData].map(Task::Save));
        }
        self.tasks.extend(actions.into_iter().map(Task::Act));
        self.tasks
            .extend([File::Enrollment, File::State, File::Record, File::UserData].map(Task::Save));
        self.tasks.extend(update.map(Task::Update));
        self.tasks.push_back(Task::Conclude);
        let metrics_file = self.planner.metrics_file();
        self.progress = Progress {
            failed,
            notices_changes: host.notices_changes(),
            metrics: metrics_file.map(|path| (path.clone(), host.file(path))),
            ..Progress::of(plan)
        };
    }

    fn read_failure(&self) -> Option<Finding> {
        let of_planner = self.planner.directory.read_failure();
        let failure = of_planner.or(self.updater.read_failure());
        failure.filter(|_| !self.has_begun).cloned()
    }

    /// Gives the reason for as long as the first pass must wait.
    fn await_stored_files(&mut self, host: &dyn HostView, now: Now) -> Option<Finding> {
        if self.read_failure().is_some() {
            let container = self.planner.directory.container.clone();
            self.planner = Planner::new(Directory::read(&container, host));
            self.updater = Updater::new(&container, host);
        }
        self.has_begun = self.read_failure().is_none() || now.elapsed >= PATIENCE_WITH_READS;
        self.read_failure()
    }

    /// Adds the updater's call and its wait to the plan, and gives its action.
    fn plan_update(&mut self, seen: &Observed, plan: &mut Plan, now: Now) -> Option<Action> {
        // During a trial the Node keeps the outline from before it, since the new one may not stay.
        if !self.updater.is_on_trial() && (plan.actions.is_empty() || self.progress.failed) {
            self.reporter.outline = Some(self.planner.outline(seen, &mut plan.health, now));
        }
        let present = self
            .reporter
            .health
            .as_ref()
            .and_then(|health| self.planner.present(seen, health, now));
        let sighting = self.reporter.sighting(&self.planner.memory.record, now);
        let step = self
            .updater
            .step(seen.settings, seen.host, present.as_ref(), sighting, now);
        plan.calls.extend(step.call);
        plan.recheck = plan.recheck.min(step.recheck.unwrap_or(Duration::MAX));
        step.warning
            .into_iter()
            .chain(self.updater.journal_warning(now))
            .for_each(|warning| plan.health.warn(warning));
        step.action
    }

    pub fn next(&mut self, now: Now) -> Next {
        while let Some(task) = self.tasks.pop_front() {
            let action = match task {
                Task::Hand(next) => return next,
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

    /// The result of the last [`Next::Act`].
    pub fn finished(&mut self, result: Result<(), Finding>, now: Now) {
        let Some(task) = self.acting.take() else {
            return;
        };
        match (task, result) {
            (Task::Act(action), Ok(())) => {
                self.planner.memory.succeeded(&action, now.wall);
                self.progress.done.push(action);
            }
            (Task::Act(action), Err(why)) => self.fail(&action, why, now),
            (Task::Update(action), result) => {
                self.may_have_transactions |= result.is_err();
                self.progress.plan.recheck = Duration::ZERO;
                self.updater.finished(action, result, now);
            }
            (Task::ScrubJournal(_), result) => {
                self.planner.memory.record.journal_scrub = Some(JournalScrub {
                    at: now.wall,
                    failure: result.err().map(|why| why.cause),
                });
            }
            (Task::Save(file), Ok(())) => {
                self.planner.note_saved(file);
                self.progress.has_new_holdings |= matches!(file, File::Enrollment);
                // A damaged file takes two writes.
                self.tasks.push_front(Task::Save(file));
            }
            (Task::Save(_), Err(why)) => {
                self.progress.plan.health.warn(why.clone());
                self.progress.save_failure = Some(why);
            }
            (Task::Metrics, Err(why)) => self.progress.plan.health.warn(why),
            (Task::SaveStatus, Ok(())) => {
                self.saved_status = Some(self.health().status());
                self.tasks.push_front(Task::RemoveSpareStatus);
            }
            (Task::SaveStatus, Err(why)) => {
                if !std::mem::replace(&mut self.has_spare_status, true) {
                    let line = Next::Log(Level::Warning, format!("hybrid-agent: {why}"));
                    self.tasks.push_front(Task::Hand(line));
                }
                self.saved_status = None;
                self.tasks.push_front(Task::SaveSpareStatus);
            }
            (Task::RemoveSpareStatus, Ok(())) => self.has_spare_status = false,
            (Task::DropTransactions, Ok(())) => self.may_have_transactions = false,
            // The next pass tries these again.
            _ => {}
        }
    }

    /// The end of a call that [`Next::Start`] began. It is never progress by itself: the next pass
    /// sees what came of it.
    pub fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        let subject = call.subject();
        self.calls.retain(|other| *other != subject);
        if matches!(subject, Subject::Watch(_) | Subject::Patch) {
            return self.cluster_answered(call, result, now);
        }
        self.pass_at = None;
        if matches!(subject, Subject::Offer | Subject::Rehearsal(_)) {
            return self.updater.answered(&subject, result, now);
        }
        self.metrics.failures += u64::from(result.is_err());
        self.planner.memory.answered(&subject, result, now);
    }

    /// Only news of a clone or of an offer is worth a pass.
    fn cluster_answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        let (reporter, record) = (&mut self.reporter, &mut self.planner.memory.record);
        let owes_a_report = self.updater.owes_a_report();
        let news = |reporter: &Reporter, record: &Record| {
            // That a Node has no offer is news only to an updater that remembers one.
            let offer = reporter
                .sighting(record, now)
                .map(|its| its.offer)
                .filter(|offer| offer.is_some() || owes_a_report);
            (
                record.owner.clone(),
                reporter.clones.warnings(record, now),
                offer,
            )
        };
        let before = news(reporter, record);
        reporter.answered(call, result, record, now);
        if before != news(reporter, record) {
            self.pass_at = None;
        } else if self.pass_at.is_some() && self.tasks.is_empty() {
            self.tasks.extend([Task::Report, Task::Resume]);
        }
    }

    /// Does what the task can do without I/O, and gives its action if it needs one.
    fn begin(&mut self, task: &Task, now: Now) -> Option<Action> {
        let directory = &self.planner.directory;
        match task {
            Task::Act(action) => match self.progress.save_failure.clone() {
                Some(why) if self.saving_before(action) == Saving::Required => {
                    self.fail(action, why, now)
                }
                _ => return Some(action.clone()),
            },
            Task::Update(action) | Task::ScrubJournal(action) => return Some(action.clone()),
            Task::Pulse => {
                let Plan {
                    health, settling, ..
                } = &self.progress.plan;
                return self.updater.pulse(health, *settling, now);
            }
            Task::Save(file) => return self.planner.next_save(*file),
            Task::Conclude => self.conclude(now),
            Task::Metrics => {
                let (path, seen) = self.progress.metrics.take()?;
                let text = self.metrics.text(&self.progress.plan.health);
                return (seen.text() != text)
                    .then(|| Action::Write(vec![(path, FileData::new(text, 0o644))]));
            }
            Task::Publish => {
                self.reporter.health = Some(self.health().clone());
                let lines = self.console.lines(&self.progress.plan.health, now.elapsed);
                for (level, line) in lines.into_iter().rev() {
                    self.tasks.push_front(Task::Hand(Next::Log(level, line)));
                }
            }
            Task::SaveStatus => {
                let status = self.health().status();
                return (self.saved_status.as_ref() != Some(&status))
                    .then(|| save(directory.path(STATUS), format::encode(&status)));
            }
            Task::SaveSpareStatus => {
                return Some(save(
                    spare_status(&directory.container),
                    format::encode(&self.health().status()),
                ));
            }
            Task::RemoveSpareStatus => {
                return self
                    .has_spare_status
                    .then(|| Action::Remove(spare_status(&directory.container)));
            }
            Task::DropTransactions => {
                return (self.may_have_transactions && !self.progress.failed)
                    .then_some(Action::DropTransactions);
            }
            Task::Report if self.once => {}
            Task::Report => {
                self.reporter.update = self.updater.report();
                if let Some((level, line)) = self.updater.news() {
                    self.tasks.push_front(Task::Hand(Next::Log(level, line)));
                }
                let record = &mut self.planner.memory.record;
                let before = record.dropped_labels.clone();
                let calls = self.reporter.calls(record, now);
                if record.dropped_labels != before {
                    self.tasks.push_front(Task::Save(File::Record));
                }
                self.start(calls);
                if let Some(why) = self.reporter.lasting_failure(now) {
                    self.tasks.push_front(Task::Hand(Next::Log(
                        Level::Warning,
                        format!("hybrid-agent: {why}"),
                    )));
                }
            }
            Task::Rest | Task::Resume | Task::Hand(_) => {}
        }
        None
    }

    fn saving_before(&self, action: &Action) -> Saving {
        self.planner
            .memory
            .saving_before(action, &self.planner.stored)
    }

    fn fail(&mut self, action: &Action, why: Finding, now: Now) {
        let Planner { memory, stored, .. } = &mut self.planner;
        memory.failed(action, &why, stored, now);
        self.may_have_transactions |= matches!(action, Action::Commit(_));
        self.progress.plan.health.worsen(State::Degraded, why);
        self.progress.failed = true;
    }

    fn conclude(&mut self, now: Now) {
        let progress = &mut self.progress;
        self.metrics.failures += u64::from(progress.failed);
        let done = std::mem::take(&mut progress.done);
        let has_changed_the_host = !done.is_empty();
        progress.is_circling = self.pacing.is_circling(done);
        let health = &mut progress.plan.health;
        if progress.is_circling {
            let cause = "what the agent writes does not stay as written";
            let remedy = "stop whatever else changes its files or settings";
            health.report(Code::NotConverging.at("the host", cause, remedy));
        } else if has_changed_the_host || progress.has_new_holdings {
            return;
        }
        if !progress.notices_changes {
            let cause = "the agent cannot watch files, so it takes up to 30 s to notice a change";
            let remedy = "raise fs.inotify.max_user_watches and max_user_instances in settings.kernel.sysctl";
            health.report(Code::NoInotify.at("the host", cause, remedy));
        }
        self.planner.add_findings(health, now);
        let scrub = self.planner.memory.record.journal_scrub.as_ref();
        let of_first_boot = scrub.and_then(|scrub| first_boot::warning(scrub, now.wall));
        for warning in of_first_boot.into_iter().chain(self.logged_secret.clone()) {
            health.warn(warning);
        }
        if self.planner.memory.reports {
            let warnings = self
                .reporter
                .clones
                .warnings(&self.planner.memory.record, now);
            warnings
                .into_iter()
                .for_each(|warning| health.warn(warning));
        }
        // A routine apply or restart is no change of state, and what it brings is not yet true.
        let is_unproven = progress.plan.settling && health.state == State::Configured;
        if is_unproven && self.once && now.elapsed >= ONCE_PATIENCE {
            health.report(crate::reconcile::apply_pending());
        }
        if !(is_unproven && health.state == State::Configured) {
            self.tasks
                .extend([Task::Metrics, Task::Publish, Task::SaveStatus]);
        }
        self.tasks.extend([
            Task::Pulse,
            Task::DropTransactions,
            Task::Report,
            Task::Rest,
        ]);
    }

    fn rest(&mut self, now: Now) -> Next {
        let Progress {
            plan,
            failed,
            is_circling,
            notices_changes,
            ..
        } = &self.progress;
        let is_well = plan.health.state == State::Configured && !plan.settling;
        let mut delay = (plan.recheck)
            .min(self.pacing.retry(*failed || *is_circling, now))
            .min(pacing::longest_wait(is_well, *notices_changes));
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
