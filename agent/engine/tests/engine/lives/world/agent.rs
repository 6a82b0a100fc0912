//! The shipped machine in the simulated world: its actions go to the host, and its calls to AWS.

use super::updates::{CRASHING_IMAGE, GUARD, MISSING_IMAGE};
use super::{Event, World};
use crate::disk::CONTAINER;
use crate::fake_host::finding;
use crate::fake_transaction::FakeTransaction;
use crate::lives::SECOND;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, CREDENTIALS, Settings};
use hybrid_core::finding::{Code, Finding};
use hybrid_engine::action::Action;
use hybrid_engine::agent::Agent;
use hybrid_engine::calls::Call;
use hybrid_engine::program::{Next, Program};
use hybrid_engine::timing::Now;
use std::time::Duration;

/// Far more than any piece of work takes.
const MOST_PASSES_IN_A_ROW: u32 = 30;

pub struct AgentProcess {
    machine: Agent,
    started: u64,
    passes_in_a_row: u32,
    /// Since its start, it has recorded a status.
    pub has_published: bool,
}

/// The agent or its guard was killed.
pub struct Killed;

fn is_secret(key: &str) -> bool {
    key == CREDENTIALS || key.ends_with(".user-data")
}

impl World {
    pub fn restart_agent(&mut self) {
        self.agent = None;
        self.disk.watched.take();
        self.events.retain(|(_, event)| {
            !matches!(
                event,
                Event::Pass | Event::StartAgent | Event::AgentCrashes | Event::Answer(..)
            )
        });
        let delay = if self.rng.bool() || self.restarts_slowly {
            45 * SECOND
        } else {
            1
        };
        self.after(delay, Event::StartAgent);
    }

    pub fn start_agent(&mut self) {
        self.granted.clear();
        self.events
            .retain(|(_, event)| !matches!(event, Event::Answer(..)));
        if self.unit_has(CONTAINER, MISSING_IMAGE) {
            return;
        }
        if self.unit_has(CONTAINER, CRASHING_IMAGE) {
            let life = self.rng.u64(1..40 * SECOND);
            self.after(life, Event::AgentCrashes);
        }
        if self.now < self.faults.disk_full_until || self.has_unsaved_state {
            // An agent cannot know what the last one had no chance to store.
            self.put_backs.clear();
            self.refused_at.clear();
        }
        self.agent = Some(AgentProcess {
            machine: Agent::new(CONTAINER, &self.disk),
            started: self.now,
            passes_in_a_row: 0,
            has_published: false,
        });
        self.pass_in(0);
    }

    pub fn pass_in(&mut self, delay: u64) {
        match self
            .events
            .iter_mut()
            .find(|(_, event)| *event == Event::Pass)
        {
            Some((at, _)) => *at = (*at).min(self.now + delay),
            None => self.after(delay, Event::Pass),
        }
    }

    fn clock_of(&mut self, agent: &AgentProcess) -> Now {
        Now {
            wall: self.wall(),
            elapsed: Duration::from_millis(self.now - agent.started),
            jitter: self.rng.f64(),
        }
    }

    pub fn pass(&mut self) {
        let mut agent = self.agent.take().unwrap();
        let now = self.clock_of(&agent);
        self.show_kubelet();
        let is_api_up = self.now >= self.faults.api_down_until;
        if is_api_up {
            self.disk.watched.take();
        }
        let api = is_api_up.then_some((&self.os, &self.live));
        agent
            .machine
            .pass(api.ok_or(finding(Code::ApiUnreachable)), &self.disk, now);
        self.follow(agent, now, is_api_up);
    }

    /// Does what the machine says, until it rests or wants a pass.
    fn follow(&mut self, mut agent: AgentProcess, now: Now, mut could_write: bool) {
        let sleep = loop {
            match agent.machine.next(now) {
                Next::Act(action) => {
                    self.assert_no_secret(&action);
                    let Ok(result) = self.act(&action, CONTAINER) else {
                        self.tell("the agent is killed");
                        return self.restart_agent();
                    };
                    could_write &= result.is_ok() || !matches!(action, Action::Write(_));
                    agent.has_published |= result.is_ok()
                        && matches!(&action, Action::Save(path, _) if path.as_str().ends_with("status.json"));
                    agent.machine.finished(result, now);
                }
                Next::Start(call) => self.start_call(call),
                Next::Log(_, line) => {
                    self.assert_no_secret(&line);
                    self.tell(line);
                }
                Next::Sleep(delay) | Next::Pause(delay) => break Some(delay.as_millis() as u64),
                _ => break None,
            }
        };
        agent.passes_in_a_row = sleep.map_or(agent.passes_in_a_row + 1, |_| 0);
        assert!(
            agent.passes_in_a_row < MOST_PASSES_IN_A_ROW,
            "the agent spins"
        );
        // A kill between the two renames leaves a mismatch that only a write can mend.
        if could_write {
            self.assert_pair_matches();
        }
        self.agent = Some(agent);
        self.pass_in(sleep.map_or(0, |delay| delay.max(self.shortest_sleep)) + 1);
    }

    pub fn end_call(&mut self, call: &Call, is_silent: bool) {
        let mut agent = self.agent.take().unwrap();
        let (result, now) = (self.answer(call, is_silent), self.clock_of(&agent));
        agent.machine.answered(call, result, now);
        self.follow(agent, now, false);
    }

    pub fn act(&mut self, action: &Action, by: &str) -> Result<Result<(), Finding>, Killed> {
        let is_on_disk = match action {
            Action::Write(_) | Action::Append(..) => true,
            Action::Save(path, _) => path.survives_reboots(),
            _ => false,
        };
        if is_on_disk && self.now < self.faults.disk_full_until {
            self.has_unsaved_state = true;
            return Ok(Err(finding(Code::WriteFailed)));
        }
        let is_change = matches!(
            action,
            Action::Commit(_) | Action::Apply(_) | Action::RestartControl
        );
        let action = &match action {
            Action::Commit(changes) => match self.stage(changes, by)? {
                Ok(committed) => Action::Commit(committed),
                Err(why) => return Ok(Err(why)),
            },
            _ => action.clone(),
        };
        let unanswered = is_change.then(|| self.faults.unanswered.pop()).flatten();
        if unanswered != Some(false) {
            self.carry_out(action, by, unanswered.is_none())?;
        }
        Ok(unanswered.map_or(Ok(()), |_| Err(finding(Code::ApiUnreachable))))
    }

    /// Runs the shipped transaction, and gives what its last step makes live.
    fn stage(&mut self, changes: &Settings, by: &str) -> Result<Result<Settings, Finding>, Killed> {
        let mut transaction = FakeTransaction::with(self.faults.pending_file.take());
        transaction.kill_after = self.faults.kill_after.take();
        let result = transaction.run(changes);
        for (_, value) in changes.iter().filter(|(key, _)| is_secret(key)) {
            let is_logged = value != "" && transaction.journal.contains(&value.to_string());
            assert!(!is_logged, "a secret is in the journal");
        }
        if !transaction.files.is_empty() {
            self.abandoned_transactions.insert(by.into());
        }
        self.has_unsaved_state |= result.is_none();
        let result = result.ok_or(Killed)?;
        self.faults.kill_after = transaction.kill_after;
        Ok(result.map(|_| {
            let committed = transaction.committed.unwrap();
            assert!(committed == *changes, "neither the old value nor the new");
            committed
        }))
    }

    fn survive(&mut self) -> Result<(), Killed> {
        let left = self.faults.kill_after.take();
        self.faults.kill_after = left.and_then(|left| left.checked_sub(1));
        self.has_unsaved_state |= left == Some(0);
        if left == Some(0) { Err(Killed) } else { Ok(()) }
    }

    fn carry_out(&mut self, action: &Action, by: &str, is_answered: bool) -> Result<(), Killed> {
        self.survive()?;
        if self.verbose
            && !matches!(action, Action::Save(path, _) if path.as_str().ends_with("pulse.json"))
        {
            self.tell(format_args!("{by}: {:.150}", format!("{action:?}")));
        }
        match action {
            Action::Commit(changes) if changes.has(super::banks::LOCK) => {
                self.carry_out_for_guard(action)
            }
            Action::Commit(_) | Action::Unset(_) if by == GUARD => self.carry_out_for_guard(action),
            Action::Apply(keys) => self.launch_apply(keys.iter().map(String::as_str)),
            Action::Write(files) => {
                self.assert_write_is_sound(files);
                let worked = std::mem::take(&mut self.helper_has_worked);
                for file in files {
                    self.disk
                        .carry_out(&Action::Write(vec![file.clone()]), self.wall());
                    self.survive()?;
                }
                self.helper_has_worked = worked;
            }
            Action::Commit(changes) => {
                self.assert_commit_is_sound(changes);
                self.note_site_commit(changes);
                if is_answered {
                    self.assert_within_budget(changes);
                }
                self.live.overlay(changes);
                self.launch_apply(changes.keys());
            }
            Action::DropTransactions => _ = self.abandoned_transactions.remove(by),
            Action::ScrubJournal(_) => assert!(!self.has_joined, "a later journal is touched"),

            Action::Reboot => self.ask_for_reboot(),
            Action::SwitchBank => self.switch_bank(),
            Action::Sync(_) => self.carry_out_for_guard(action),
            Action::RestartControl => self.launch_apply([CONTROL_ENABLED].into_iter()),
            Action::Save(path, data) => {
                if path.as_str().ends_with("status.json") {
                    self.assert_no_secret(&str::from_utf8(data.content.expose()));
                }
                if path.as_str().ends_with("update-journal.json") {
                    self.note_journal(data.content.expose());
                }
                self.disk.carry_out(action, self.wall());
                if path.as_str().ends_with("last-valid") {
                    self.kept = Some(self.intent);
                }
                self.has_unsaved_state &= !path.as_str().ends_with("record.json");
            }
            _ => self.disk.carry_out(action, self.wall()),
        }
        self.changes += usize::from(!matches!(
            action,
            Action::Save(..) | Action::DropTransactions
        ));
        self.survive()
    }
}
