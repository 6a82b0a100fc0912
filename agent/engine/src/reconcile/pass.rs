//! One pass: what it may read, and the plan that it builds.

use super::memory::{Awaited, Memory, Session, Wait};
use super::plan::Plan;
use crate::action::Action;
use crate::calls::Call;
use crate::health::Health;
use crate::store::Store;
use crate::timing::Now;
use crate::timing::Retry;
use hybrid_core::bottlerocket::host::{HostView, Observed, Os};
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::spec::Spec;
use hybrid_core::text::redacted;
use jiff::Timestamp;
use std::{collections::BTreeMap, time::Duration};

const FIRST_REPEAT: Duration = Duration::from_secs(10);
const SLOWEST_REPEAT: Duration = Duration::from_secs(15 * 60);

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
    /// The host's settings, as they will be once the NodeConfig's are in place.
    pub known: Settings,
    pub os: &'a Os,
    pub host: &'a dyn HostView,
    /// AWS's bootstrap script makes the credentials file a link into the control container. An
    /// apply of any `aws` setting would write through it, and spoil the SSM agent's own copy.
    pub has_linked_credentials: bool,
    /// The agent cannot sign with such a key, and so cannot report.
    pub has_tpm_key: bool,
    pub store: &'a mut Store,
    pub memory: &'a mut Memory,
    pub now: Now,
    pub plan: Plan,
    /// A wait or a session that this pass does not ask for is over.
    earlier_waits: BTreeMap<Awaited, Wait>,
    pub earlier_sessions: BTreeMap<String, Session>,
}

impl<'a> Pass<'a> {
    pub fn new(
        spec: &'a Spec,
        seen: &Observed<'a>,
        store: &'a mut Store,
        memory: &'a mut Memory,
        now: Now,
    ) -> Self {
        Self {
            spec,
            settings: seen.settings,
            known: spec.over(seen.settings),
            os: seen.os,
            host: seen.host,
            has_linked_credentials: seen.host.is_link(&HostPath::known(AWS_CREDENTIALS)),
            has_tpm_key: false,
            earlier_waits: std::mem::take(&mut memory.waits),
            earlier_sessions: std::mem::take(&mut memory.sessions),
            store,
            memory,
            now,
            plan: Plan::idle(Health {
                provider: Some(spec.provider),
                ..Health::default()
            }),
        }
    }

    /// Plans the action, unless the same write has been undone too often.
    pub fn act(&mut self, action: Action) {
        match self.memory.over_budget(&action, self.now.wall) {
            Some((target, next)) => self.does_not_stay(redacted(&target), next),
            None => self.plan.actions.push(action),
        }
    }

    pub fn does_not_stay(&mut self, place: &str, next_try: Timestamp) {
        let cause =
            "something keeps changing it, so the agent now puts it back only every ten minutes";
        self.report(Code::SettingDoesNotStay.at(place, cause, STOP_THE_RIVAL));
        self.recheck_at(next_try);
    }

    /// Takes out of `changes`, reports and gives back the settings that have used up their budget.
    pub fn withhold_over_budget(&mut self, changes: &mut Settings) -> Settings {
        let mut withheld = Settings::default();
        for (key, value) in changes.iter() {
            if let Some(next) = self.store.record.put_backs.next_try(key, self.now.wall) {
                self.does_not_stay(&format!("settings.{key}"), next);
                withheld.set(key, value.clone());
            }
        }
        changes.retain(|key| withheld.get(key).is_none());
        withheld
    }

    /// Commits settings that restart something, and says whether it did. If the same ones were just
    /// committed and never seen in place, a repeat at once would fare no better.
    pub fn commit_restarting(&mut self, changes: Settings) -> bool {
        if self.memory.unconfirmed_commit.as_ref() == Some(&changes)
            && !self.wait(Awaited::CommitToStay).due
        {
            let keys: Vec<&str> = changes.keys().collect();
            let cause = "it differs again after the agent's commit";
            self.report(Code::SettingDoesNotStay.at(
                format!("settings.{}", keys.join(", ")),
                cause,
                STOP_THE_RIVAL,
            ));
            return false;
        }
        self.act(Action::Commit(changes));
        true
    }

    /// Gives the finding the weight of its code.
    pub fn report(&mut self, finding: Finding) {
        self.plan.health.report(finding);
    }

    /// For a finding that does the node no harm for now, whatever its code.
    pub fn warn(&mut self, finding: Finding) {
        self.plan.health.warn(finding);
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

    /// Makes the call if it is `due`, and otherwise asks for a pass when it is.
    pub fn call(&mut self, due: Duration, call: Call) {
        match due.saturating_sub(self.now.elapsed) {
            Duration::ZERO => self.plan.calls.push(call),
            delay => self.recheck_in(delay),
        }
    }

    /// Begins or goes on with a wait.
    pub fn wait(&mut self, awaited: Awaited) -> Waited {
        let now = self.now;
        let begun = Wait {
            since: now.elapsed,
            retry: Retry::after(FIRST_REPEAT, now),
        };
        let mut wait = self.earlier_waits.remove(&awaited).unwrap_or(begun);
        let due = wait.retry.is_due(now);
        if due {
            wait.retry.back_off(FIRST_REPEAT, SLOWEST_REPEAT, now);
        }
        self.recheck_in(wait.retry.due - now.elapsed);
        self.memory.waits.insert(awaited, wait);
        Waited {
            duration: now.elapsed.saturating_sub(wait.since),
            due,
            overdue: wait.retry.count > 1,
        }
    }
}

const STOP_THE_RIVAL: &str = "stop whatever else sets it, such as a second agent or a script, or change the agent's user-data to agree";
