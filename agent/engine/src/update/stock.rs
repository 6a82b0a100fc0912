//! The values that the OS gives a setting which nobody has set, and so which settings were made by hand.

use super::journal::Trial;
use crate::reconcile::was_replaced;
use crate::store::Store;
use crate::store::originals::Originals;
use hybrid_core::bottlerocket::host::{Generator, HostView, Observed, Strength, boot_id};
use hybrid_core::bottlerocket::model::stored_key;
use hybrid_core::bottlerocket::path::{HostPath, strength_file};
use hybrid_core::bottlerocket::settings::{
    CLUSTER_CERTIFICATE, NODE_IP, Settings, comparable, is_within,
};
use hybrid_core::cluster::DISCOVERED;
use hybrid_core::document::toml;
use hybrid_core::identity;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::keys;
use hybrid_core::secret::fingerprint;
use hybrid_core::spec::Spec;
use std::collections::{BTreeMap, BTreeSet};

const DEFAULTS: &str = "/etc/storewolf/defaults.toml";

/// Neither part changes without a reboot.
pub struct Stock {
    pub defaults: Settings,
    pub generators: BTreeMap<String, Generator>,
}

pub fn is_weak(key: &str, host: &dyn HostView) -> bool {
    host.file(&strength_file(key)).text().contains("weak")
}

/// Of the operator's part, where the agent has one too.
fn fingerprint_of(key: &str, settings: &Settings) -> String {
    match keys::operators_part(key, settings) {
        Some(part) => fingerprint(part.expose()),
        None => fingerprint(
            settings
                .get(key)
                .map(comparable)
                .unwrap_or_default()
                .join("\n"),
        ),
    }
}

impl Stock {
    pub fn read(seen: &Observed) -> Option<Self> {
        let generators = seen.os.generators.clone()?;
        let file = toml::parse(seen.host.file(&HostPath::known(DEFAULTS)).text(), DEFAULTS).ok()?;
        let mut defaults = Settings::default();
        for (key, value) in Settings::from_nested(file.get("settings")?.to_json()).iter() {
            defaults.set(&stored_key(key), value.clone());
        }
        Some(Self {
            defaults,
            generators,
        })
    }

    /// Notes the defaults, and what each strong generator has given. Generators run before the
    /// agent does, so only what it finds `at_start` can be theirs.
    pub fn remember(
        &self,
        originals: &mut Originals,
        live: &Settings,
        spec: &Spec,
        at_start: bool,
    ) {
        for key in self.defaults.keys().filter(|_| at_start) {
            originals
                .defaults
                .entry(key.into())
                .or_default()
                .insert(fingerprint_of(key, &self.defaults));
        }
        for (table, _) in self
            .generators
            .iter()
            .filter(|(_, generator)| generator.strength == Strength::Strong)
        {
            let keys = Vec::from_iter(live.keys().filter(|key| is_within(key, table)));
            if keys.is_empty() {
                originals.generated.remove(table);
            } else if !originals.generated.contains_key(table) {
                let generated = keys.into_iter().filter(|key| at_start && !spec.gives(key));
                let values = generated.map(|key| (key.into(), fingerprint_of(key, live)));
                originals.generated.insert(table.clone(), values.collect());
            }
        }
    }

    /// The live keys that are not the OS's, the agent's own or the fleet file's.
    pub fn foreign(&self, seen: &Observed, spec: &Spec, store: &Store) -> BTreeSet<String> {
        let (live, originals) = (seen.settings, &store.originals);
        // The agent adds its image provider only where there is none.
        let agents = identity::common(spec, &Settings::default(), None);
        let others = live.differing_from(&self.defaults).differing_from(&agents);
        let is_foreign = |(key, value): &(&str, &serde_json::Value)| {
            let now = fingerprint_of(key, live);
            match *key {
                _ if spec.gives(key) || keys::is_derived(key, value, &store.container) => false,
                CLUSTER_CERTIFICATE | NODE_IP => false,
                _ if DISCOVERED.contains(key) => was_replaced(&store.record, key, value),
                _ => {
                    !(originals
                        .defaults
                        .get(*key)
                        .is_some_and(|seen| seen.contains(&now))
                        || originals
                            .generated
                            .values()
                            .any(|values| values.get(*key) == Some(&now))
                        || is_weak(key, seen.host))
                }
            }
        };
        others
            .iter()
            .filter(is_foreign)
            .map(|(key, _)| key.into())
            .collect()
    }
}

/// Keeps what only a trial knows, since its snapshot goes when it ends.
pub fn remember_trial(
    originals: &mut Originals,
    trial: Option<&Trial>,
    spec: &Spec,
    seen: &Observed,
) {
    let (live, boot) = (seen.settings, boot_id(seen.host));
    originals.lingering.retain(|_, then| *then == boot);
    originals
        .late_taints
        .retain(|key| live.get(key).is_some() || spec.gives(key) || trial.is_some());
    let Some(trial) = trial else {
        return originals.sysctls.retain(|key, _| live.get(key).is_some());
    };
    for (key, value) in &trial.sysctls {
        if trial.created.contains(key) && !originals.lingering.contains_key(key) {
            originals.sysctls.insert(key.clone(), value.clone());
        }
    }
    let after = Settings::from_nested(trial.after.clone());
    for key in after
        .keys()
        .chain(trial.removal.keys())
        .filter(|key| Item::of_setting(key).needs_reboot())
    {
        match trial.reboot.is_none() && trial.progress.is_some() && !trial.is_rolling_back() {
            true => originals.lingering.insert(key.into(), boot.clone()),
            false => originals.lingering.remove(key),
        };
    }
    if trial
        .progress
        .as_ref()
        .is_some_and(|progress| progress.has_taken_every_step && !progress.is_rolling_back)
    {
        for key in trial
            .removal
            .regenerated
            .keys()
            .filter(|key| !is_weak(key, seen.host))
        {
            originals.generated.insert(
                key.clone(),
                [(key.clone(), fingerprint_of(key, live))].into(),
            );
        }
        for key in trial
            .sysctls
            .keys()
            .filter(|key| trial.removal.unset.contains(*key))
        {
            if !originals.sysctls.contains_key(key) {
                originals.lingering.insert(key.clone(), boot.clone());
            }
        }
    }
}
