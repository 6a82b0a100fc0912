//! What earlier user-data asked for, and this one does not. The agent removes its own files, and
//! names the rest for a week.

use super::choice::Choice;
use super::pass::Pass;
use super::{discovery, pod_identity};
use crate::action::Action;
use crate::store::record::Record;
use hybrid_core::bottlerocket::host::Seen;
use hybrid_core::bottlerocket::path::{AWS_CONFIG, HostPath};
use hybrid_core::bottlerocket::settings::{CONFIG, LABELS, Settings};
use hybrid_core::cluster::DISCOVERED;
use hybrid_core::finding::Code;
use hybrid_core::identity::roles_anywhere::Setup;
use hybrid_core::names;
use hybrid_core::spec::Spec;
use hybrid_core::text::first_few;
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeSet;

const WEEK: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_NAMED: usize = 20;

/// Notes all that `earlier` asked for. The next pass strikes out what is still wanted.
pub fn note_new_user_data(record: &mut Record, earlier: &Spec, live: &Settings, now: Timestamp) {
    let text = |path: &HostPath| path.as_str().to_owned();
    record.unwanted_files.extend(own_files(earlier));
    if let (true, Ok(setup)) = (
        earlier.pair.is_some() || earlier.enrolls(),
        Setup::new(earlier, live),
    ) {
        let paths = [
            &setup.paths.key,
            &setup.paths.certificate,
            &setup.paths.chain(),
        ];
        record.earlier_pair.extend(paths.map(text));
    }
    let files = earlier.files.iter().map(|file| (text(&file.path), now));
    record.dropped_files.extend(files);
    if let Some(mapped) = &earlier.settings {
        discovery::note_earlier_dns(record, mapped);
        record
            .dropped_labels
            .extend(mapped.table(LABELS).map(|(key, _)| (key.into(), None)));
    }
    let keys = earlier.settings.iter().flat_map(Settings::keys);
    record
        .dropped_settings
        .extend(keys.map(|key| (key.into(), now)));
}

fn own_files(spec: &Spec) -> impl Iterator<Item = String> {
    let pods = spec.options.pod_identity.then(pod_identity::path);
    let paths = pods.into_iter().chain(spec.options.metrics_file.clone());
    paths.map(|path| path.as_str().into())
}

fn is_wanted(spec: &Spec, path: &str) -> bool {
    spec.files.iter().any(|file| file.path.as_str() == path)
        || own_files(spec).any(|own| own == path)
}

pub fn tidy(pass: &mut Pass) {
    let mut unwanted = std::mem::take(&mut pass.store.record.unwanted_files);
    if !unwanted.is_empty() && pod_identity::is_someone_elses(pass) {
        unwanted.remove(pod_identity::path().as_str());
    }
    pass.store.record.unwanted_files = remove(pass, unwanted);
    name_what_stays(pass);
    name_node_left_behind(pass);
}

/// Removes a pair that the node has moved on from, once its successor is wholly in place.
pub fn remove_earlier_pair(pass: &mut Pass, choice: &Choice) {
    // A roll-back would point the helper at it again.
    if choice.is_previous || pass.memory.is_on_trial || !pass.plan.actions.is_empty() {
        return;
    }
    let mut paths = std::mem::take(&mut pass.store.record.earlier_pair);
    if let Some(certified) = choice.claim.certified() {
        let in_use = &certified.setup.paths;
        for path in [&in_use.key, &in_use.certificate, &certified.chain_path] {
            paths.remove(path.as_str());
        }
    }
    // The apply that points the helper elsewhere may be late, or lost.
    let is_named = |path: &String| {
        let rendered = pass.host.file(&HostPath::known(AWS_CONFIG));
        rendered.text().contains(path) || pass.settings.decoded(CONFIG).expose().contains(path)
    };
    pass.store.record.earlier_pair = if paths.iter().any(is_named) {
        paths
    } else {
        remove(pass, paths)
    };
}

/// Gives the paths that are still there, so that they stay on record until they are seen to be gone.
fn remove(pass: &mut Pass, mut paths: BTreeSet<String>) -> BTreeSet<String> {
    paths.retain(|path| {
        !is_wanted(pass.spec, path)
            && matches!(pass.host.file(&HostPath::known(path)), Seen::File(..))
    });
    for path in &paths {
        pass.act(Action::Remove(HostPath::known(path)));
    }
    paths
}

fn name_what_stays(pass: &mut Pass) {
    let (spec, host, live, now) = (pass.spec, pass.host, pass.settings, pass.now.wall);
    let is_recent = |at: &Timestamp| now.duration_since(*at) <= WEEK;
    let record = &mut pass.store.record;
    record.dropped_files.retain(|path, at| {
        is_recent(at)
            && !is_wanted(spec, path)
            && host.file(&HostPath::known(path)) != Seen::Missing
    });
    let reports = pass.memory.reports && !pass.has_tpm_key;
    let record = &mut pass.store.record;
    // A label is taken off the live Node, and discovery looks after what a NodeConfig leaves out.
    let is_kept_up = |key: &str| {
        (reports && key.starts_with(LABELS))
            || spec
                .settings
                .as_ref()
                .is_some_and(|mapped| mapped.get(key).is_some() || DISCOVERED.contains(&key))
    };
    record
        .dropped_settings
        .retain(|key, at| is_recent(at) && !is_kept_up(key) && live.get(key).is_some());
    let files = record.dropped_files.keys();
    let files = first_few(files.map(|path| HostPath::known(path)), MOST_NAMED);
    let keys = record.dropped_settings.keys();
    let settings = first_few(keys.map(|key| format!("settings.{key}")), MOST_NAMED);
    if let Some(files) = files {
        let cause = "user-data no longer has this, and the agent deletes no file of yours";
        let remedy = "delete it from the admin container, or give it empty content in write_files";
        pass.report(Code::LeftInPlace.at(files, cause, remedy));
    }
    if let Some(settings) = settings {
        let cause = "user-data no longer has this, but it stays in force, since only an update takes a setting away";
        let remedy = "put it back with the value that you want, or run `hybridctl apply --prune`";
        pass.report(Code::LeftInPlace.at(settings, cause, remedy));
    }
}

fn name_node_left_behind(pass: &mut Pass) {
    let (now, current) = (pass.now.wall, pass.plan.health.node_name.as_ref());
    let noted = &mut pass.store.state.left_behind;
    noted.take_if(|(name, at)| now.duration_since(*at) > WEEK || current == Some(name));
    if let Some((name, at)) = noted.clone() {
        let cause =
            format!("this machine took a new name at {at:.0}, and that Node is left behind");
        let deregister = if names::is_instance_id(&name) {
            ", and deregister it from SSM"
        } else {
            ""
        };
        let remedy = format!("run `kubectl delete node {name}`{deregister}");
        pass.report(Code::NodeLeftBehind.at(format!("Node {name}"), cause, remedy));
    }
}
