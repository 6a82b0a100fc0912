//! The plan under construction, and the timers that outlive it.

use super::{IDLE_RECHECK, Memory, Now, Plan, Question, Step, backoff};
use crate::bottlerocket::host::{HostView, Observed, Os};
use crate::bottlerocket::settings::Settings;
use crate::finding::{Code, Finding};
use crate::spec::Spec;
use crate::status::{State, Status};
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

const FIRST_REPEAT: Duration = Duration::from_secs(10);
const SLOWEST_REPEAT: Duration = Duration::from_secs(15 * 60);

/// Something that passes wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    Apply(&'static str),
    RecognisableKubeletFiles,
    CommitToStay,
    ControlToStart,
    ControlToFetch,
}

#[derive(Clone, Copy, Debug)]
pub struct Wait {
    since: Duration,
    next: Duration,
    repeats: u32,
}

pub struct Waited {
    pub duration: Duration,
    /// It is time to try again: first after 10 s, then ever more slowly.
    pub due: bool,
    /// It has been due at least once.
    pub overdue: bool,
}

pub struct Pass<'a> {
    pub spec: &'a Spec,
    pub settings: &'a Settings,
    pub os: &'a Os,
    pub host: &'a dyn HostView,
    pub memory: &'a mut Memory,
    pub now: Now,
    pub plan: Plan,
    /// A wait that this pass does not renew is over.
    earlier_waits: BTreeMap<Topic, Wait>,
}

impl<'a> Pass<'a> {
    pub fn new(spec: &'a Spec, seen: &Observed<'a>, memory: &'a mut Memory, now: Now) -> Self {
        Self {
            spec,
            settings: seen.settings,
            os: seen.os,
            host: seen.host,
            earlier_waits: std::mem::take(&mut memory.waits),
            memory,
            now,
            plan: Plan {
                steps: Vec::new(),
                status: Status {
                    provider: Some(spec.provider),
                    ..Status::default()
                },
                settling: false,
                recheck: IDLE_RECHECK,
            },
        }
    }

    pub fn finish(self) -> Plan {
        self.plan
    }

    pub fn step(&mut self, step: Step) {
        self.plan.steps.push(step);
    }

    pub fn report(&mut self, state: State, finding: Finding) {
        self.plan.status.report(state, &finding);
    }

    pub fn warn(&mut self, finding: Finding) {
        self.plan.status.warn(&finding);
    }

    pub fn recheck_in(&mut self, delay: Duration) {
        self.plan.recheck = self.plan.recheck.min(delay);
    }

    /// Asks for a pass just after `moment`, if that is still to come.
    pub fn recheck_at(&mut self, moment: Timestamp) {
        if let Ok(delay) = Duration::try_from(moment.duration_since(self.now.wall)) {
            self.recheck_in(delay + Duration::from_millis(10));
        }
    }

    /// Asks, unless it is too soon after the last time.
    pub fn ask(&mut self, next: Duration, question: Question) {
        match next
            .checked_sub(self.now.elapsed)
            .filter(|delay| !delay.is_zero())
        {
            Some(delay) => self.recheck_in(delay),
            None => self.step(Step::Ask(question)),
        }
    }

    pub fn seen(&self) -> Observed<'a> {
        Observed {
            settings: self.settings,
            os: self.os,
            host: self.host,
        }
    }

    /// Begins or goes on with a wait.
    pub fn wait(&mut self, topic: Topic) -> Waited {
        let now = self.now.elapsed;
        let mut wait = self.earlier_waits.remove(&topic).unwrap_or(Wait {
            since: now,
            next: now + FIRST_REPEAT,
            repeats: 0,
        });
        let due = now >= wait.next;
        if due {
            wait.repeats += 1;
            wait.next = now + backoff(FIRST_REPEAT, SLOWEST_REPEAT, wait.repeats, self.now.jitter);
        }
        self.recheck_in(wait.next - now);
        self.memory.waits.insert(topic, wait);
        Waited {
            duration: now.saturating_sub(wait.since),
            due,
            overdue: wait.repeats > 0,
        }
    }

    /// Commits settings that restart something. If the same ones were just committed, the API
    /// stores them in another form or someone sets them back, and haste would be a restart loop.
    pub fn commit_restarting(&mut self, changes: Settings) -> bool {
        if self.memory.last_restarting_commit.as_ref() == Some(&changes)
            && !self.wait(Topic::CommitToStay).due
        {
            let keys: Vec<&str> = changes.keys().collect();
            let finding = Code::SettingDoesNotStay.at(
                format!("settings.{}", keys.join(", ")),
                "it differs again after the agent's commit",
                "stop whatever else sets it, or change the agent's user-data",
            );
            self.report(State::Degraded, finding);
            return false;
        }
        self.step(Step::Commit(changes));
        true
    }
}
