//! Takes a guard through its steps. An apply that does not show is repeated.

use super::steps::{TrialStep, steps};
use super::view::View;
use super::{RETRY, judge};
use crate::action::Action;
use crate::timing::Now;
use crate::update::awaited::{AwaitedApply, witness};
use crate::update::effects;
use crate::update::journal::Trial;
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::kubelet::{self, line_value};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{NODE_NAME, Settings, container_key};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::keys;
use std::mem::discriminant;
use std::time::Duration;

/// A newer OS may not write the file that we look at, and each repeat restarts something.
const MOST_REPEATS: u32 = 3;
/// Bottlerocket kills a container 20 s after it has asked it to stop.
const TIME_TO_STOP: Duration = Duration::from_secs(30);

pub enum Advance {
    Act(Action),
    /// With what is waited for.
    Wait(String),
    Done,
}

/// What this run of the guard knows of the step at hand.
#[derive(Default)]
pub struct Walk {
    has_looked_back: bool,
    /// None is repeated, since a rival that undoes a commit must not keep a roll-back from ending.
    written: Vec<Action>,
    /// When the last apply was launched, or this guard first found it awaited.
    launched_at: Option<Duration>,
    applied_at: Option<Duration>,
    failures: u32,
}

/// The keys whose apply has yet to show.
fn unconfirmed(step: &TrialStep, awaited: &AwaitedApply, trial: &Trial, view: View) -> Vec<String> {
    let View {
        agent, live, host, ..
    } = view;
    let is_unconfirmed = |key: &&String| match (
        step,
        effects::is_in_force(key, live, host),
        witness(key, agent),
    ) {
        (TrialStep::Entry(entry), ..) => {
            // Someone may have set the entry again since a roll-back did, and no apply would then bring ours.
            let entry = if trial.is_rolling_back() { live } else { entry };
            !is_rendered(entry, agent, host) || awaited.is_unrendered(key, agent, host)
        }
        (_, Some(is_in_force), _) => !is_in_force && awaited.repeats <= MOST_REPEATS,
        (_, None, Some(_)) => {
            awaited.is_unrendered(key, agent, host) && awaited.repeats <= MOST_REPEATS
        }
        // An apply that leaves no trace is repeated once, in case it was lost.
        (_, None, None) => awaited.repeats <= u32::from(live.get(key).is_none()),
    };
    awaited
        .keys
        .keys()
        .filter(is_unconfirmed)
        .cloned()
        .collect()
}

/// A reboot rewrites the files too, perhaps from before the commit.
fn is_rendered(entry: &Settings, agent: &str, host: &dyn HostView) -> bool {
    let [source, user_data] = ["source", "user-data"].map(|name| container_key(agent, name));
    let environment = host.file(&keys::environment_file(agent));
    let file = host.file(&HostPath::user_data_of(agent));
    line_value(environment.text(), "CTR_SOURCE=")
        .is_none_or(|image| Some(image) == entry.text(&source))
        && (entry.get(&user_data).is_none() || file.bytes() == entry.bytes(&user_data).expose())
}

impl Walk {
    pub fn advance(&mut self, trial: &mut Trial, view: View) -> Advance {
        let Some(mut progress) = trial.progress.clone() else {
            return Advance::Done;
        };
        let steps = steps(trial, view);
        // Bottlerocket does not sync a commit, so a power cut may have undone a step.
        if !std::mem::replace(&mut self.has_looked_back, true)
            && let Some(undone) = steps
                .iter()
                .take(progress.step)
                .position(|step| !step.writes(trial, view).is_empty())
        {
            (progress.step, progress.awaited) = (undone, None);
        }
        let advance = loop {
            let Some(step) = steps.get(progress.step) else {
                break Advance::Done;
            };
            match self.take(step, &mut progress.awaited, trial, view) {
                Advance::Done => (progress.step, progress.awaited) = (progress.step + 1, None),
                other => break other,
            }
            *self = Self {
                has_looked_back: true,
                ..Self::default()
            };
        };
        progress.has_taken_every_step = matches!(advance, Advance::Done);
        trial.progress = Some(progress);
        advance
    }

    fn has_done(&self, action: &Action) -> bool {
        self.written.iter().any(|done| match action {
            Action::Erase(_) => done == action,
            _ => discriminant(done) == discriminant(action),
        })
    }

    /// Writes what the step lacks, and then waits for its apply.
    fn take(
        &mut self,
        step: &TrialStep,
        awaited: &mut Option<AwaitedApply>,
        trial: &Trial,
        view: View,
    ) -> Advance {
        let View { agent, host, .. } = view;
        let mut writes = step.writes(trial, view);
        // Nothing on the host shows whether a generator has run.
        if let TrialStep::Generate(key, generator) = step {
            writes.push((
                Action::Generate(key.clone(), generator.clone()),
                vec![key.clone()],
            ));
        }
        // What the API or the disk keeps refusing must not hold up the rest of a roll-back.
        let may_write = self.failures < MOST_REPEATS || RETRY * self.failures < trial.window();
        if let Some((action, keys)) = writes
            .into_iter()
            .find(|(action, _)| may_write && !self.has_done(action))
        {
            let earlier = awaited
                .take()
                .into_iter()
                .flat_map(|earlier| earlier.keys.into_keys());
            *awaited = Some(AwaitedApply::begin(earlier.chain(keys), agent, host));
            return Advance::Act(action);
        }
        // Only an agent that starts after this can pass, so it is restarted even if its entry stays.
        let restarted = match step {
            TrialStep::Entry(_) => Some(container_key(agent, "source")),
            TrialStep::RestartKubelet => Some(NODE_NAME.into()),
            _ => None,
        };
        match (awaited, restarted) {
            (Some(awaited), _) => self.await_apply(step, awaited, trial, view),
            (awaited, Some(key)) => {
                awaited
                    .insert(AwaitedApply::begin([key.clone()], agent, host))
                    .repeats = 1;
                Advance::Act(Action::Apply(vec![key]))
            }
            (None, None) => Advance::Done,
        }
    }

    fn await_apply(
        &mut self,
        step: &TrialStep,
        awaited: &mut AwaitedApply,
        trial: &Trial,
        view: View,
    ) -> Advance {
        let View {
            agent,
            live,
            host,
            now,
            ..
        } = view;
        let launched_at = *self.launched_at.get_or_insert(now.elapsed);
        // Unlinking a key applies nothing.
        let unlinked = Vec::from_iter(
            awaited
                .keys
                .keys()
                .filter(|key| awaited.repeats == 0 && live.get(key).is_none())
                .cloned(),
        );
        if !unlinked.is_empty() {
            awaited.repeats = 1;
            return Advance::Act(Action::Apply(unlinked));
        }
        let keys = unconfirmed(step, awaited, trial, view);
        let leaves_a_trace = |key: &String| {
            witness(key, agent).is_some() || effects::is_in_force(key, live, host).is_some()
        };
        let patience = match keys.iter().any(leaves_a_trace) {
            true => trial.time_to_apply(),
            false => trial.poll(),
        };
        if !keys.is_empty() && now.elapsed >= launched_at + patience {
            awaited.repeats += 1;
            return Advance::Act(Action::Apply(keys));
        }
        if !keys.is_empty() {
            return Advance::Wait(format!(
                "Bottlerocket has not applied settings.{}",
                keys.join(", ")
            ));
        }
        let applied_at = *self.applied_at.get_or_insert(now.elapsed);
        let may_be_stopping = now.elapsed < applied_at + TIME_TO_STOP.min(trial.timeout / 2);
        let is_old = |process: &kubelet::Process| {
            kubelet::rendered_at(host).is_some_and(|at| process.predates(at, live))
        };
        match step {
            TrialStep::Entry(_)
                if may_be_stopping
                    && host.runs_agent(agent)
                    && judge::heartbeat(agent, host).is_none() =>
            {
                Advance::Wait("the old agent has not ended".into())
            }
            TrialStep::RestartKubelet if host.kubelets().iter().any(is_old) => {
                Advance::Wait("kubelet has not restarted".into())
            }
            _ => Advance::Done,
        }
    }

    pub fn succeeded(&mut self, action: Action, now: Now) {
        self.launched_at = Some(now.elapsed);
        if !matches!(action, Action::Apply(_) | Action::Save(..)) {
            self.written.push(action);
        }
    }

    pub fn failed(&mut self, why: &Finding) {
        self.failures += u32::from(!why.is(Code::ApiUnreachable));
    }
}
