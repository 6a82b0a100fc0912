//! The guard of an update: a second host container, with the image that the agent had before. It
//! commits the update, and then passes it or rolls it back, whatever has become of the agent.
//!
//! Each step is in the journal before it is taken, so a guard that is killed or rebooted carries on.

mod judge;
mod reboot;
mod steps;
mod view;
mod walk;

use super::journal::{self, Journal, Progress, Trial};
use crate::action::Action;
use crate::calls::{Call, Response, Subject};
use crate::program::{Level, Next, Program};
use crate::store::file::{StoredFile, save};
use crate::timing::{Now, Retry};
use hybrid_core::bottlerocket::host::{HostView, Os};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{Settings, container_key};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::protocol::keys::GUARD_SUFFIX;
use hybrid_core::protocol::report::Outcome;
use judge::Judge;
use std::collections::VecDeque;
use std::time::Duration;
use view::View;
use walk::{Advance, Walk};

const POLL: Duration = Duration::from_millis(100);
/// Between two tries of something that has failed, or of being dismissed.
const RETRY: Duration = Duration::from_secs(2);

pub struct Guard {
    /// The name of the agent's host container.
    agent: String,
    journal: StoredFile<Journal>,
    /// The offer that was on trial when this guard started. A later one gets a guard of its own image.
    serves: Option<String>,
    /// When this guard took the trial over, and how much time had been spent by then.
    took_over: Option<(Duration, Duration)>,
    walk: Walk,
    judge: Judge,
    rebooting: reboot::Rebooting,
    /// When the last step of a roll-back was seen to be done.
    restored_at: Option<Duration>,
    /// What it has tried to erase of host containers that have gone.
    erased: Vec<HostPath>,
    queue: VecDeque<Next>,
    acting: Option<Action>,
    calls: Vec<Subject>,
    retry: Retry,
    save_retry: Retry,
    dismissals: u32,
    may_have_transactions: bool,
    is_synced: bool,
}

impl Guard {
    /// `None` unless the host container with this name is a guard.
    pub fn new(container: &str, host: &dyn HostView) -> Option<Self> {
        let agent = container.strip_suffix(GUARD_SUFFIX)?;
        let journal: StoredFile<Journal> = StoredFile::open(journal::path(agent), host);
        Some(Self {
            agent: agent.into(),
            serves: journal.trial.as_ref().map(|trial| trial.offer.clone()),
            journal,
            took_over: None,
            walk: Walk::default(),
            judge: Judge::default(),
            rebooting: reboot::Rebooting::default(),
            restored_at: None,
            erased: Vec::new(),
            queue: VecDeque::new(),
            acting: None,
            calls: Vec::new(),
            retry: Retry::default(),
            save_retry: Retry::default(),
            dismissals: 0,
            may_have_transactions: true,
            is_synced: false,
        })
    }

    fn own_key(&self, name: &str) -> String {
        container_key(&format!("{}{GUARD_SUFFIX}", self.agent), name)
    }

    fn log(&mut self, level: Level, line: &str) {
        self.queue
            .push_back(Next::Log(level, format!("hybrid-agent guard: {line}")));
    }

    fn decide(
        &mut self,
        api: Option<(&Os, &Settings)>,
        host: &dyn HostView,
        now: Now,
    ) -> Option<Action> {
        let Some(trial) = self.journal.trial.clone() else {
            return self.dismiss_itself(api?.1, now);
        };
        if Some(&trial.offer) != self.serves.as_ref() {
            return None;
        }
        let Some(progress) = &trial.progress else {
            let path = journal::ready_path(&self.agent);
            let is_due =
                api.is_some() && host.file(&path).text() != trial.offer && self.retry.is_due(now);
            return is_due.then(|| save(path, trial.offer.clone().into()));
        };
        let (since, earlier) = *self.took_over.get_or_insert((now.elapsed, progress.spent));
        let spent = earlier + (now.elapsed - since);
        if !progress.is_rolling_back
            && (api.is_some_and(|(os, _)| self.follow_boot(&trial, os, host, now))
                || (!reboot::is_committed(&trial) && self.time_out(&trial, progress, spent, now)))
        {
            return None;
        }
        let Some((os, live)) = api else {
            self.judge
                .start_anew("Bottlerocket's API is not answering".into());
            return None;
        };
        // A guard that restarts must know what its commits have begun. A roll-back cannot wait for a full disk.
        if !self.retry.is_due(now) || (!self.save_retry.is_due(now) && !progress.is_rolling_back) {
            return None;
        }
        if self.may_have_transactions {
            return Some(Action::DropTransactions);
        }
        // Sync each commit before the next step, so that a power cut cannot reorder them.
        if !std::mem::replace(&mut self.is_synced, true) {
            let own = ["source", "enabled", "superpowered"].map(|name| self.own_key(name));
            let [after, before] = [&trial.after, &trial.before]
                .map(|settings| Settings::from_nested(settings.clone()));
            return Some(Action::Sync(
                after
                    .keys()
                    .chain(before.keys())
                    .map(Into::into)
                    .chain(own)
                    .collect(),
            ));
        }
        let agent = &self.agent.clone();
        self.step(
            &trial,
            View {
                agent,
                os,
                live,
                host,
                now,
            },
        )
    }

    /// Takes the trial or its roll-back one step further, and judges it after the last.
    fn step(&mut self, trial: &Trial, view: View) -> Option<Action> {
        match self.walk.advance(self.journal.trial.as_mut()?, view) {
            Advance::Act(action) => return Some(action),
            Advance::Wait(blocked_by) => self.judge.start_anew(blocked_by),
            Advance::Done if self.must_reboot(trial, view) => return self.reboot(trial, view),
            Advance::Done if trial.is_rolling_back() => {
                return self.erase_remains(trial, view).or_else(|| {
                    self.await_old_agent(trial, view);
                    None
                });
            }
            Advance::Done => return self.judge(trial, view),
        }
        None
    }

    fn erase_remains(&mut self, trial: &Trial, view: View) -> Option<Action> {
        let path = steps::remains(trial, view)
            .into_iter()
            .find(|path| !self.erased.contains(path))?;
        self.erased.push(path.clone());
        Some(Action::Erase(path))
    }

    /// Begins the roll-back if the trial's time is up, and says whether it did.
    fn time_out(&mut self, trial: &Trial, progress: &Progress, spent: Duration, now: Now) -> bool {
        let blocked_by = self
            .judge
            .blocked_by
            .as_ref()
            .unwrap_or(&progress.blocked_by)
            .clone();
        if spent >= trial.timeout || now.wall > progress.deadline {
            self.roll_back(format!(
                "the trial did not pass in {} s: {blocked_by}",
                trial.timeout.as_secs()
            ));
            return true;
        }
        // Save progress only ten times a trial, since each save syncs the disk.
        if let Some(saved) = self.journal.progress_mut()
            && spent >= saved.spent + trial.timeout / 10
        {
            (saved.spent, saved.blocked_by) = (spent, blocked_by);
        }
        false
    }

    fn judge(&mut self, trial: &Trial, view: View) -> Option<Action> {
        let left = steps::not_taken_away(trial, view);
        if !left.is_empty() {
            self.judge
                .start_anew(format!("the host still has {}", left.join(", ")));
            return None;
        }
        let (has_passed, calls) = self.judge.judge(trial, view);
        calls.into_iter().for_each(|call| self.start(call));
        let erasure = has_passed.then(|| self.erase_remains(trial, view))?;
        if erasure.is_none() {
            self.journal
                .end(&trial.offer, Outcome::Applied, "the trial has passed");
        }
        erasure
    }

    /// Passes over a call whose like is under way.
    fn start(&mut self, call: Call) {
        if !self.calls.contains(&call.subject()) {
            self.calls.push(call.subject());
            self.queue.push_back(Next::Start(call));
        }
    }

    fn roll_back(&mut self, reason: String) {
        self.log(
            Level::Warning,
            &format!("rolling the update back: {reason}"),
        );
        self.walk = Walk::default();
        if let Some(progress) = self.journal.progress_mut() {
            (progress.is_rolling_back, progress.blocked_by) = (true, reason);
            (
                progress.step,
                progress.awaited,
                progress.has_taken_every_step,
            ) = (0, None, false);
        }
    }

    /// So that `rolled-back` means that the node is as well as it was.
    fn await_old_agent(&mut self, trial: &Trial, view: View) {
        let since = *self.restored_at.get_or_insert(view.now.elapsed);
        let after = match judge::steady_agent(trial, view.agent, view.host) {
            Ok(_) => String::new(),
            Err(blocked_by) if view.now.elapsed > since + trial.timeout => {
                format!(". After the roll-back, {blocked_by}")
            }
            Err(_) => return,
        };
        let running = &view.os.version_id;
        let partly = match steps::not_restored(trial, view).join(", ") {
            _ if trial
                .switch()
                .is_some_and(|switch| view.os.version() != Some(switch.from)) =>
            {
                format!("the node could not go back to its old bank, and runs {running}; ")
            }
            none if none.is_empty() => none,
            names => format!("the host did not take back {names}, so the node is partly changed; "),
        };
        let cause = trial
            .progress
            .as_ref()
            .map_or("", |progress| &progress.blocked_by);
        self.journal.end(
            &trial.offer,
            Outcome::RolledBack,
            &format!("{partly}{cause}{after}"),
        );
    }

    /// Only once the result is on disk. A guard that still runs after this has had its apply lost.
    fn dismiss_itself(&mut self, live: &Settings, now: Now) -> Option<Action> {
        if self.took_over.is_some() || !self.retry.is_due(now) {
            return None;
        }
        let key = self.own_key("enabled");
        self.retry.count = self.dismissals;
        self.retry.back_off(RETRY * 5, Duration::from_mins(15), now);
        self.dismissals += 1;
        if live.is_true(&key) {
            Some(Action::Commit(Settings::of(&key, false)))
        } else {
            (self.dismissals > 1).then(|| Action::Apply(vec![key]))
        }
    }
}

impl Program for Guard {
    fn pass(&mut self, api: Result<(&Os, &Settings), Finding>, host: &dyn HostView, now: Now) {
        self.queue.clear();
        if self.took_over.is_none() {
            let is_first_read = self.journal.read_failure().is_some();
            self.journal.read_again(journal::path(&self.agent), host);

            if is_first_read {
                self.serves = self.journal.trial.as_ref().map(|trial| trial.offer.clone());
            }
        }
        // It may hold a trial. If it never reads, the agent gives it up and dismisses the guard.
        if self.journal.read_failure().is_some() {
            return self.queue.push_back(Next::Pause(RETRY));
        }
        let action = self.decide(api.ok(), host, now);
        let write = self
            .journal
            .next_save()
            .filter(|_| self.took_over.is_some() && self.save_retry.is_due(now));
        let is_busy = write.is_some() || action.is_some();
        self.queue
            .extend(write.into_iter().chain(action).map(Next::Act));
        if !is_busy {
            let poll = self.journal.trial.as_ref().map_or(RETRY, Trial::poll);
            self.queue.push_back(Next::Pause(poll.max(POLL)));
        }
    }

    fn next(&mut self, _: Now) -> Next {
        let next = self.queue.pop_front().unwrap_or(Next::Pass);
        if let Next::Act(action) = &next {
            self.acting = Some(action.clone());
        }
        next
    }

    fn finished(&mut self, result: Result<(), Finding>, now: Now) {
        let is_forward = self
            .journal
            .progress()
            .is_some_and(|progress| !progress.is_rolling_back);
        self.is_synced &= !matches!(
            self.acting,
            Some(Action::Commit(_) | Action::CommitWeak(_) | Action::Generate(..))
        );
        match (self.acting.take(), result) {
            // The kernel syncs within half a minute anyway.
            (Some(Action::Sync(_)), _) => {}
            (Some(Action::Save(..)), Ok(())) if self.took_over.is_some() => {
                self.journal.note_saved();
                // From here on the journal is the agent's again.
                self.took_over.take_if(|_| self.journal.trial.is_none());
            }
            (Some(Action::Save(..)), Err(why)) if self.took_over.is_some() => {
                self.save_retry = Retry::after(RETRY, now);
                if is_forward {
                    self.queue.clear();
                    self.judge.start_anew(why.to_string());
                }
            }
            (Some(action @ (Action::Reboot | Action::SwitchBank)), result) => {
                self.acted_for_reboot(&action, result, now)
            }
            (Some(Action::DropTransactions), _) => self.may_have_transactions = false,
            (Some(action), Ok(())) => self.walk.succeeded(action, now),
            (Some(Action::Generate(..)), Err(why))
                if is_forward && !why.is(Code::ApiUnreachable) =>
            {
                self.roll_back(why.problem())
            }
            (_, Err(why)) if is_forward && why.is(Code::ApiRefused) => self.roll_back(format!(
                "{}; check that this OS version takes these settings",
                why.cause
            )),
            (_, Err(why)) => {
                self.retry = Retry::after(RETRY, now);
                self.walk.failed(&why);
            }
            (None, Ok(())) => {}
        }
    }

    fn secret_was_logged(&mut self, warning: Finding) {
        self.log(Level::Warning, &warning.to_string());
        if let Some(trial) = &mut self.journal.trial {
            trial.warnings.insert(warning.to_string());
        }
    }

    fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now) {
        self.calls.retain(|subject| *subject != call.subject());
        match call {
            Call::Os(_) => self.activated(result, now),
            _ => self.judge.answered(call, result, now),
        }
    }
}
