//! The steps by which a guard commits an update, or restores its snapshot.

use super::view::View;
use crate::action::Action;
use crate::store;
use crate::store::originals::SavedFile;
use crate::update::effects::{self, PERSISTED_SYSCTLS};
use crate::update::journal::Trial;
use crate::update::stock::is_weak;
use hybrid_core::bottlerocket::host::{FileData, Generator, Seen};
use hybrid_core::bottlerocket::model;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{CLUSTER_CERTIFICATE, CONFIG, Settings, segments};
use hybrid_core::identity::helper::{self, Helper, SESSION_NAME};
use hybrid_core::protocol::keys;
use std::collections::BTreeSet;

pub enum TrialStep {
    /// The agent's own entry. It comes first, since the agent that runs would set keys back.
    Entry(Settings),
    /// Values to commit, and keys to unlink. The unlinking comes first, so that one apply has both.
    Change(Settings, Vec<String>),
    Weak(Settings),
    Generate(String, Generator),
    File(HostPath, Option<FileData>),
    RestartKubelet,
}

/// Keys that are applied together. Beside any other key, a host container's would restart every host
/// container. And an apply ends at the first service that fails, which may be kubelet.
#[derive(Clone, Copy, PartialEq)]
enum Group {
    Agent,
    /// A commit is not atomic on disk, and an entry without one stops a boot.
    Sources,
    Containers,
    Sysctls,
    StaticPods,
    Kubelet,
    Others,
}

impl Group {
    fn of(key: &str, agent: &str) -> Self {
        match segments(key)[..] {
            ["host-containers", name, _] if name == agent => Self::Agent,
            ["host-containers", _, "source"] => Self::Sources,
            ["host-containers", ..] => Self::Containers,
            ["kernel", "sysctl", _] => Self::Sysctls,
            ["kubernetes", "static-pods", ..] => Self::StaticPods,
            ["kubernetes", ..] | ["aws", "profile"] => Self::Kubelet,
            _ => Self::Others,
        }
    }
}

/// The values to commit in this direction, and the keys to unlink.
fn goal(trial: &Trial) -> (Settings, &BTreeSet<String>) {
    match trial.is_rolling_back() {
        true => (Settings::from_nested(trial.before.clone()), &trial.created),
        false => (
            Settings::from_nested(trial.after.clone()),
            &trial.removal.unset,
        ),
    }
}

pub fn steps(
    trial: &Trial,
    View {
        agent, host, live, ..
    }: View,
) -> Vec<TrialStep> {
    use {Group::*, TrialStep::Change};
    if trial.switch().is_some() {
        return Vec::new();
    }
    let (mut values, unlinked) = goal(trial);
    // The agent may have learnt of a new CA since the trial began.
    if values.has(CLUSTER_CERTIFICATE) {
        store::authorities(agent, host).saved.refresh(&mut values);
    }
    let is_weak = |key: &str| trial.is_rolling_back() && trial.weak.contains(key);
    let part = |group, weak| {
        let mut part = values.clone();
        part.retain(|key| Group::of(key, agent) == group && is_weak(key) == weak);
        part
    };
    let gone = |groups: &[Group]| {
        let mut keys = Vec::from_iter(
            unlinked
                .iter()
                .filter(|key| groups.contains(&Group::of(key, agent)))
                .cloned(),
        );
        // The rest of an entry stops a boot without these.
        keys.sort_by_key(|key| (key.ends_with(".source"), key.ends_with(".enabled")));
        keys
    };
    let commit = |group| Change(part(group, false), Vec::new());
    let unlink = |groups| Change(Settings::default(), gone(groups));
    // These three are unlinked only once their effect has gone.
    let mut steps = vec![
        TrialStep::Entry(part(Agent, false)),
        commit(Sources),
        TrialStep::Weak(part(Sources, true)),
        commit(Containers),
        unlink(&[Agent, Sources, Containers]),
        commit(Sysctls),
        unlink(&[Sysctls]),
        commit(StaticPods),
        unlink(&[StaticPods]),
    ];
    for group in [Kubelet, Others] {
        steps.extend([
            Change(part(group, false), gone(&[group])),
            TrialStep::Weak(part(group, true)),
        ]);
    }
    if trial.is_rolling_back() {
        let file = |(path, saved): (&String, &Option<SavedFile>)| {
            TrialStep::File(HostPath::known(path), saved.as_ref().map(SavedFile::data))
        };
        steps.extend(trial.files.iter().map(file));
    } else {
        let generated = trial.removal.regenerated.clone().into_iter();
        steps.extend(generated.map(|(key, generator)| TrialStep::Generate(key, generator)));
        steps.extend(trial.proofs.login.then_some(TrialStep::RestartKubelet));
    }
    if !gone(&[Sysctls]).is_empty() && live.table("kernel.sysctl").next().is_none() {
        steps.push(TrialStep::File(HostPath::known(PERSISTED_SYSCTLS), None));
    }
    steps
}

impl TrialStep {
    /// The actions that the host still lacks, in their order, each with the keys that it changes.
    pub fn writes(&self, trial: &Trial, view: View) -> Vec<(Action, Vec<String>)> {
        let View { live, host, .. } = view;
        let keys = |settings: &Settings| Vec::from_iter(settings.keys().map(Into::into));
        let mut writes = Vec::new();
        if let TrialStep::Change(_, unlinked) = self {
            let left = Vec::from_iter(
                unlinked
                    .iter()
                    .filter(|key| live.get(key).is_some())
                    .cloned(),
            );
            writes.extend((!left.is_empty()).then(|| (Action::Unset(left.clone()), left)));
            // The admin container would go on taking the SSH keys in its copy.
            let copies = containers_without("user-data", unlinked).map(HostPath::user_data_of);
            writes.extend(
                copies
                    .filter(|path| host.file(path) != Seen::Missing)
                    .map(|path| (Action::Erase(path), Vec::new())),
            );
        }
        writes.extend(match self {
            TrialStep::Entry(wanted) | TrialStep::Change(wanted, _) => {
                let changes = lacking(wanted, trial, live);
                (!changes.is_empty()).then(|| {
                    (
                        Action::Commit(model::with_companions(&changes, live)),
                        keys(&changes),
                    )
                })
            }
            TrialStep::Weak(wanted) => {
                let (mut changes, differing) = (wanted.clone(), wanted.differing_from(live));
                changes.retain(|key| differing.get(key).is_some() || !is_weak(key, host));
                (!changes.is_empty()).then(|| (Action::CommitWeak(changes.clone()), keys(&changes)))
            }
            TrialStep::File(path, saved) => match (saved, host.file(path)) {
                (None, Seen::File(..)) => Some((Action::Remove(path.clone()), Vec::new())),
                (Some(old), Seen::File(new, _)) if *old != new => {
                    Some((Action::Write(vec![(path.clone(), old.clone())]), Vec::new()))
                }
                _ => None,
            },
            TrialStep::Generate(..) | TrialStep::RestartKubelet => None,
        });
        writes
    }
}

fn lacking(wanted: &Settings, trial: &Trial, live: &Settings) -> Settings {
    let (mut changes, (_, unlinked)) = (wanted.differing_from(live), goal(trial));
    // A value that only ends an effect must not bring its key back.
    changes.retain(|key| !unlinked.contains(key) || live.get(key).is_some());
    if trial.is_rolling_back() && has_changed_identity(trial, wanted, live) {
        changes.retain(|key| key != CONFIG);
    }
    changes
}

/// Whether the signing helper has come, gone or been given another node's name since the snapshot.
/// That is part of a change of identity, which no update makes and only the agent can undo in the right order.
fn has_changed_identity(trial: &Trial, before: &Settings, live: &Settings) -> bool {
    let has_helper = |settings| helper::command_in(settings).is_some();
    let name = |settings| Some(Helper::in_use(settings)?.value(SESSION_NAME)?.to_owned());
    let is_renamed = name(before)
        .zip(name(live))
        .is_some_and(|(old, new)| old != new);
    let after = Settings::from_nested(trial.after.clone());
    after.get(CONFIG).is_none() && (has_helper(before) != has_helper(live) || is_renamed)
}

/// The host containers that lose this member of their entry.
fn containers_without<'a>(
    member: &'a str,
    keys: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = &'a str> {
    keys.into_iter()
        .filter_map(move |key| match segments(key)[..] {
            ["host-containers", name, last] if last == member => Some(name),
            _ => None,
        })
}

/// The folders and files of the host containers that have gone. They are erased last, since nothing could bring them back.
pub fn remains(trial: &Trial, View { live, host, .. }: View) -> Vec<HostPath> {
    let gone = goal(trial).1.iter().filter(|key| live.get(key).is_none());
    let paths = containers_without("source", gone)
        .flat_map(|name| [HostPath::of_container(name), keys::environment_file(name)]);
    paths
        .filter(|path| host.file(path) != Seen::Missing)
        .collect()
}

/// The keys that the update drops, and that the host still has, or has the effect of.
pub fn not_taken_away(trial: &Trial, View { live, host, .. }: View) -> Vec<String> {
    let after = Settings::from_nested(trial.after.clone());
    let stays = |key: &&String| {
        live.get(key).is_some()
            || (after.get(key).is_some() && effects::is_in_force(key, &after, host) == Some(false))
    };
    trial
        .removal
        .unset
        .iter()
        .filter(stays)
        .map(|key| format!("settings.{key}"))
        .collect()
}

/// The settings, files, sysctls and static pods that are not as the snapshot has them.
pub fn not_restored(trial: &Trial, view: View) -> Vec<String> {
    let names = |(action, keys): (Action, Vec<String>)| match action {
        Action::Remove(path) | Action::Erase(path) => vec![path.to_string()],
        Action::Write(files) => files.iter().map(|(path, _)| path.to_string()).collect(),
        _ => keys.iter().map(|key| format!("settings.{key}")).collect(),
    };
    let writes = steps(trial, view)
        .into_iter()
        .flat_map(|step| step.writes(trial, view));
    let (before, _) = goal(trial);
    let has_other_effect = |key: &&str| match trial.sysctls.get(*key) {
        Some(value) => effects::sysctl(key, view.host).as_ref() != Some(value),
        None => effects::is_in_force(key, view.live, view.host) == Some(false),
    };
    let effects = before
        .keys()
        .filter(has_other_effect)
        .map(|key| format!("the effect of settings.{key}"));
    writes.flat_map(names).chain(effects).collect()
}
