//! Carries the tasks of a pass forward, one action at a time.

use super::planner::Planner;
use super::tasks::Task;
use super::{Agent, ONCE_PATIENCE, first_boot};
use crate::action::Action;
use crate::program::{Level, Next};
use crate::reconcile::Plan;
use crate::report::recorded::spare_status;
use crate::store::file::save;
use crate::store::record::JournalScrub;
use crate::store::{File, Saving};
use crate::timing::Now;
use hybrid_core::bottlerocket::container::STATUS;
use hybrid_core::bottlerocket::host::FileData;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::format;
use hybrid_core::protocol::status::State;
use std::time::Duration;

impl Agent {
    /// Does what the task can do without I/O, and gives its action if it needs one.
    pub(super) fn begin(&mut self, task: &Task, now: Now) -> Option<Action> {
        let store = &self.planner.store;
        match task {
            Task::Act(action) => match self.progress.save_failure.clone() {
                Some(why) if self.planner.store.saving_before(action) == Saving::Required => {
                    self.fail(action, why, now)
                }
                _ => return Some(action.clone()),
            },
            Task::Update(action) | Task::ScrubJournal(action) => return Some(action.clone()),
            Task::Heartbeat => {
                let Plan {
                    health, settling, ..
                } = &self.progress.plan;
                return self.updater.heartbeat(health, *settling, now);
            }
            Task::Save(file) => return self.planner.store.next_save(*file),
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
                    self.log(level, line);
                }
            }
            Task::SaveStatus => {
                let status = self.health().status();
                return (self.saved_status.as_ref() != Some(&status))
                    .then(|| save(store.path(STATUS), format::encode(&status)));
            }
            Task::SaveSpareStatus => {
                return Some(save(
                    spare_status(&store.container),
                    format::encode(&self.health().status()),
                ));
            }
            Task::RemoveSpareStatus => {
                return self
                    .has_spare_status
                    .then(|| Action::Remove(spare_status(&store.container)));
            }
            Task::DropTransactions => {
                return (self.may_have_transactions && !self.progress.failed)
                    .then_some(Action::DropTransactions);
            }
            Task::Report if self.once => {}
            Task::Report => self.report(now),
            Task::Rest | Task::Resume | Task::Hand(_) => {}
        }
        None
    }

    /// Takes the result of the action that [`Self::begin`] gave.
    pub(super) fn end(&mut self, task: Task, result: Result<(), Finding>, now: Now) {
        match (task, result) {
            (Task::Act(action), Ok(())) => {
                self.planner
                    .memory
                    .succeeded(&action, &mut self.planner.store.record, now.wall);
                self.progress.done.push(action);
            }
            (Task::Act(action), Err(why)) => self.fail(&action, why, now),
            (Task::Update(action), result) => {
                self.may_have_transactions |= result.is_err();
                self.progress.plan.recheck = Duration::ZERO;
                self.updater.finished(action, result, now);
            }
            (Task::ScrubJournal(_), result) => {
                self.planner.store.record.journal_scrub = Some(JournalScrub {
                    at: now.wall,
                    failure: result.err().map(|why| why.cause),
                });
            }
            (Task::Save(file), Ok(())) => {
                self.planner.store.note_saved(file);
                self.progress.has_new_enrollment |= matches!(file, File::Enrollment);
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
                    self.log(Level::Warning, format!("hybrid-agent: {why}"));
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

    fn log(&mut self, level: Level, line: String) {
        self.tasks.push_front(Task::Hand(Next::Log(level, line)));
    }

    fn report(&mut self, now: Now) {
        self.reporter.update = self.updater.report();
        if let Some((level, line)) = self.updater.news() {
            self.log(level, line);
        }
        let record = &mut self.planner.store.record;
        let before = record.dropped_labels.clone();
        let calls = self.reporter.calls(record, now);
        if record.dropped_labels != before {
            self.tasks.push_front(Task::Save(File::Record));
        }
        self.start(calls);
        if let Some(why) = self.reporter.lasting_failure(now) {
            self.log(Level::Warning, format!("hybrid-agent: {why}"));
        }
    }

    fn fail(&mut self, action: &Action, why: Finding, now: Now) {
        let Planner { memory, store, .. } = &mut self.planner;
        memory.failed(action, &why, store, now);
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
        } else if has_changed_the_host || progress.has_new_enrollment {
            return;
        }
        if progress.is_blind {
            let cause = "the agent cannot watch files, so it takes up to 30 s to notice a change";
            let remedy = "raise fs.inotify.max_user_watches and max_user_instances in settings.kernel.sysctl";
            health.report(Code::NoInotify.at("the host", cause, remedy));
        }
        self.planner.add_findings(health, now);
        let scrub = self.planner.store.record.journal_scrub.as_ref();
        let of_first_boot = scrub.and_then(|scrub| first_boot::warning(scrub, now.wall));
        for warning in of_first_boot.into_iter().chain(self.logged_secret.clone()) {
            health.warn(warning);
        }
        if self.planner.memory.reports {
            let warnings = self
                .reporter
                .clones
                .warnings(&self.planner.store.record, now);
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
            Task::Heartbeat,
            Task::DropTransactions,
            Task::Report,
            Task::Rest,
        ]);
    }
}
