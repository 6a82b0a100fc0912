//! What a trial keeps of the node, in order to undo an update.

use super::node_state::NodeState;
use super::{effects, removal};
use crate::store::originals::SavedFile;
use hybrid_core::bottlerocket::host::Seen;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{CONFIG, Settings, container_key};
use hybrid_core::identity::roles_anywhere::Setup;
use hybrid_core::spec::{FileSpec, Spec};
use hybrid_core::text::to_base64;
use std::collections::{BTreeMap, BTreeSet};

/// The values to commit on a roll-back, and the keys to unset after that.
pub fn settings(touched: &BTreeSet<&str>, node: &NodeState) -> (Settings, BTreeSet<String>) {
    let (live, host) = (node.seen.settings, node.seen.host);
    let (mut before, mut created) = (Settings::default(), BTreeSet::new());
    // The agent points the signing helper at a new role or chain.
    before.set(CONFIG, live.get(CONFIG).cloned());
    for key in touched {
        if live.get(key).is_none() {
            created.insert(key.to_string());
        }
        let neutral =
            || removal::switch_off(key).or_else(|| effects::sysctl(key, host).map(Into::into));
        before.set(key, live.get(key).cloned().or_else(neutral));
    }
    // The update becomes the last valid copy, so a return to invalid user-data would leave it in force.
    let last_valid = node.last_valid.map(|bytes| to_base64(bytes.expose()));
    before.set(&container_key(node.container, "user-data"), last_valid);
    (before, created)
}

/// The old agent writes its own files again, but would leave the others as the new one wrote them.
pub fn files(
    spec: &Spec,
    merged: &Settings,
    node: &NodeState,
) -> Result<BTreeMap<String, Option<SavedFile>>, String> {
    let is_new = |file: &&FileSpec| {
        let mut earlier = node.spec.files.iter();
        !earlier.any(|old| old == *file || (old.path == file.path && !old.append))
    };
    let mut paths = Vec::from_iter(
        spec.files
            .iter()
            .filter(is_new)
            .map(|file| file.path.clone()),
    );
    // A pair that something else put on the host is in no user-data to go back to.
    if let (Some(_), None, Ok(setup)) = (&spec.pair, &node.spec.pair, Setup::new(spec, merged)) {
        paths.extend([
            setup.chain_path(spec),
            setup.paths.certificate,
            setup.paths.key,
        ]);
    }
    let saved = |path: HostPath| match node.seen.host.file(&path) {
        Seen::Missing => Ok((path.as_str().into(), None)),
        Seen::File(data, _) => Ok((path.as_str().into(), Some(SavedFile::of(&data)))),
        Seen::Unreadable(why) => Err(format!(
            "{path} cannot be read ({why}), so it could not be put back; choose another path"
        )),
    };
    paths.into_iter().map(saved).collect()
}
