//! The steps by which a guard commits an update, or restores its snapshot. An apply that does not show is repeated.

use super::view::View;
use super::{RETRY, judge};
use crate::action::Action;
use crate::store;
use crate::timing::Now;
use crate::update::awaited::{AwaitedApply, witness};
use crate::update::journal::{SavedFile, Trial};
use hybrid_core::bottlerocket::host::{FileData, HostView, Seen};
use hybrid_core::bottlerocket::kubelet::line_value;
use hybrid_core::bottlerocket::model;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{
    CLUSTER_CERTIFICATE, CONFIG, Settings, container_key, container_of,
};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::helper;
use hybrid_core::protocol::keys;
use std::time::Duration;

/// A newer OS may not write the file that we look at, and each repeat restarts something.
const MOST_REPEATS: u32 = 3;
/// Bottlerocket kills a container 20 s after it has asked it to stop.
const TIME_TO_STOP: Duration = Duration::from_secs(30);

enum TrialStep {
    /// The agent's own entry. It comes first, since the agent that runs would set keys back.
    Entry(Settings),
    Commit(Settings),
    Unset(Vec<String>),
    File(HostPath, Option<FileData>),
}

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
    /// A rival that undoes a commit must not keep a roll-back from ending.
    has_written: bool,
    /// When the last apply was launched, or this guard first found it awaited.
    launched_at: Option<Duration>,
    is_apply_due: bool,
    applied_at: Option<Duration>,
    failures: u32,
}

/// Beside any other key, a host container's would restart every host container. And as a commit is
/// not atomic on disk, sources come first: an entry without one stops a boot.
fn steps(trial: &Trial, is_rolling_back: bool, View { agent, host, .. }: View) -> Vec<TrialStep> {
    let mut all = Settings::from_nested(
        if is_rolling_back {
            &trial.before
        } else {
            &trial.after
        }
        .clone(),
    );
    // The agent may have learnt of a new CA since the trial began.
    if all.has(CLUSTER_CERTIFICATE) {
        store::authorities(agent, host).saved.refresh(&mut all);
    }
    let rank = |key: &str| match container_of(key) {
        Some(name) if name == agent => 0,
        Some(_) if key.ends_with(".source") => 1,
        Some(_) => 2,
        None => 3,
    };
    let part = |wanted| {
        let mut part = all.clone();
        part.retain(|key| rank(key) == wanted);
        part
    };
    let mut steps = vec![TrialStep::Entry(part(0))];
    steps.extend([1, 2, 3].map(part).map(TrialStep::Commit));
    if is_rolling_back {
        let mut created = Vec::from_iter(trial.created.iter().cloned());
        created.sort_by_key(|key| rank(key) == 1);
        let (containers, others) = created.into_iter().partition(|key| rank(key) < 3);
        steps.extend([TrialStep::Unset(containers), TrialStep::Unset(others)]);
        steps.extend(trial.files.iter().map(|(path, saved)| {
            TrialStep::File(HostPath::known(path), saved.as_ref().map(SavedFile::data))
        }));
    }
    steps
}

impl TrialStep {
    /// The keys whose apply has yet to show.
    fn unconfirmed(&self, awaited: &AwaitedApply, trial: &Trial, view: View) -> Vec<String> {
        let (agent, live, host) = (view.agent, view.live, view.host);
        let is_unconfirmed = |key: &&String| match (self, witness(key, agent)) {
            (TrialStep::Entry(entry), _) => {
                // Someone may have set the entry again since a roll-back did, and no apply would then bring ours.
                let entry = if trial.is_rolling_back() { live } else { entry };
                !is_rendered(entry, agent, host) || awaited.is_unrendered(key, agent, host)
            }
            (_, Some(_)) => {
                awaited.is_unrendered(key, agent, host) && awaited.repeats <= MOST_REPEATS
            }
            // An apply that leaves no trace is repeated once, in case it was lost.
            (_, None) => awaited.repeats <= u32::from(matches!(self, TrialStep::Unset(_))),
        };
        awaited
            .keys
            .keys()
            .filter(is_unconfirmed)
            .cloned()
            .collect()
    }

    /// The action that the host still lacks, with the keys that it changes.
    fn write(&self, trial: &Trial, view: View) -> Option<(Action, Vec<String>)> {
        let live = view.live;
        match self {
            TrialStep::Entry(wanted) | TrialStep::Commit(wanted) => {
                let mut changes = wanted.differing_from(live);
                let is_rolling_back = trial.is_rolling_back();
                // A neutral value is only for a key that the trial did get to set.
                let is_neutral = |key: &str| is_rolling_back && trial.created.contains(key);
                changes.retain(|key| !is_neutral(key) || live.get(key).is_some());
                if is_rolling_back && has_changed_provider(trial, wanted, live) {
                    changes.retain(|key| key != CONFIG);
                }
                let keys = Vec::from_iter(changes.keys().map(Into::into));
                (!keys.is_empty())
                    .then(|| (Action::Commit(model::with_companions(&changes, live)), keys))
            }
            TrialStep::Unset(created) => {
                let keys = Vec::from_iter(
                    created
                        .iter()
                        .filter(|key| live.get(key).is_some())
                        .cloned(),
                );
                (!keys.is_empty()).then(|| (Action::Unset(keys.clone()), keys))
            }
            TrialStep::File(path, saved) => match (saved, view.host.file(path)) {
                (None, Seen::File(..)) => Some((Action::Remove(path.clone()), Vec::new())),
                (Some(old), Seen::File(new, _)) if *old != new => {
                    Some((Action::Write(vec![(path.clone(), old.clone())]), Vec::new()))
                }
                _ => None,
            },
        }
    }
}

/// Whether the agent has put the signing helper in or taken it out since the snapshot. That is part
/// of a change of provider, which no update makes and only the agent can undo in the right order.
fn has_changed_provider(trial: &Trial, before: &Settings, live: &Settings) -> bool {
    let has_helper = |settings| helper::command_in(settings).is_some();
    let after = Settings::from_nested(trial.after.clone());
    after.get(CONFIG).is_none() && has_helper(before) != has_helper(live)
}

/// The settings and files that a roll-back has had to pass over.
pub fn not_restored(trial: &Trial, view: View) -> Vec<String> {
    let names = |step: &TrialStep| match (step, step.write(trial, view)) {
        (_, None) => Vec::new(),
        (TrialStep::File(path, _), _) => vec![path.to_string()],
        (_, Some((_, keys))) => keys.iter().map(|key| format!("settings.{key}")).collect(),
    };
    steps(trial, true, view).iter().flat_map(names).collect()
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
        let steps = steps(trial, progress.is_rolling_back, view);
        // Bottlerocket does not sync a commit, so a power cut may have undone a step.
        if !std::mem::replace(&mut self.has_looked_back, true)
            && let Some(undone) = steps
                .iter()
                .take(progress.step)
                .position(|step| step.write(trial, view).is_some())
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
        trial.progress = Some(progress);
        advance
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
        // What the API or the disk keeps refusing must not hold up the rest of a roll-back.
        let may_write = !self.has_written
            && (self.failures < MOST_REPEATS || RETRY * self.failures < trial.window());
        if let Some((action, keys)) = step.write(trial, view).filter(|_| may_write) {
            let earlier = awaited
                .take()
                .into_iter()
                .flat_map(|earlier| earlier.keys.into_keys());
            *awaited =
                (!keys.is_empty()).then(|| AwaitedApply::begin(earlier.chain(keys), agent, host));
            return Advance::Act(action);
        }
        if let (TrialStep::Entry(_), None) = (step, &awaited) {
            // Only an agent that starts after this can pass, so it is restarted even if its entry stays.
            *awaited = Some(AwaitedApply::begin(
                [container_key(agent, "source")],
                agent,
                host,
            ));
            self.is_apply_due = true;
        }
        awaited.as_mut().map_or(Advance::Done, |awaited| {
            self.await_apply(step, awaited, trial, view)
        })
    }

    fn await_apply(
        &mut self,
        step: &TrialStep,
        awaited: &mut AwaitedApply,
        trial: &Trial,
        view: View,
    ) -> Advance {
        let (agent, host, now) = (view.agent, view.host, view.now);
        let keys = step.unconfirmed(awaited, trial, view);
        let launched_at = *self.launched_at.get_or_insert(now.elapsed);
        if !keys.is_empty()
            && (self.is_apply_due || now.elapsed >= launched_at + trial.time_to_apply())
        {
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
        let may_be_stopping = matches!(step, TrialStep::Entry(_))
            && now.elapsed < applied_at + TIME_TO_STOP.min(trial.timeout / 2);
        if may_be_stopping && host.runs_agent(agent) && judge::heartbeat(agent, host).is_none() {
            return Advance::Wait("the old agent has not ended".into());
        }
        Advance::Done
    }

    pub fn succeeded(&mut self, action: &Action, now: Now) {
        self.launched_at = Some(now.elapsed);
        self.has_written |= !matches!(action, Action::Apply(_) | Action::Save(..));
        self.is_apply_due = matches!(action, Action::Unset(_));
    }

    pub fn failed(&mut self, why: &Finding) {
        self.failures += u32::from(!why.is(Code::ApiUnreachable));
    }
}
