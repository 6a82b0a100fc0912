//! Whether a node takes an offer, and the trial that it then makes of it.

use super::journal::{Leg, Proofs, Reboot, Removal, Switch, Trial, fault};
use super::node_state::NodeState;
use super::refusals::{ORIGIN, check_identity, check_lifetimes, check_values, check_whole, listed};
use super::{effects, removal, snapshot, stock};
use hybrid_core::bottlerocket::host::{Version, boot_id, container_exists};
use hybrid_core::bottlerocket::settings::{
    CONTROL_USER_DATA, Settings, container_key, container_of,
};
use hybrid_core::finding::{Code, Finding, Severity};
use hybrid_core::identity;
use hybrid_core::protocol::item::{Hazard, Item};
use hybrid_core::protocol::offer::{BootStep, Offer, Terms, Update};
use hybrid_core::protocol::status::State;
use hybrid_core::protocol::{format, keys};
use hybrid_core::spec::{Spec, activation};
use hybrid_core::text::to_base64;
use hybrid_core::userdata::{self, Context};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::BTreeSet;

pub enum Proposal {
    NothingDiffers,
    Download(Version),
    /// With the host's settings as they would be, if the update could stop a pull.
    Trial(Box<Trial>, Option<Settings>),
}

/// `staged` is the version in the spare bank. An error is the reason for a refusal.
pub fn consider(
    hash: &str,
    bytes: &[u8],
    node_uid: &str,
    staged: Option<Version>,
    node: &NodeState,
) -> Result<Proposal, String> {
    let Offer { terms, update, .. } = open(bytes, node_uid, node.now)?;
    match (update.boot, node.seen.os.version()) {
        (None | Some(BootStep::Reboot), _) => of_settings(hash, &terms, update, node),
        (Some(BootStep::Download(to) | BootStep::Switch(to)), Some(running)) if running == to => {
            Ok(Proposal::NothingDiffers)
        }
        (Some(BootStep::Download(version)), _) => Ok(Proposal::Download(version)),
        (Some(BootStep::Switch(to)), Some(from)) if staged == Some(to) => {
            of_switch(hash, &terms, Switch { from, to }, node)
        }
        (Some(BootStep::Switch(to)), _) => Err(crate::os_update::not_staged(to)),
    }
}

fn of_switch(
    hash: &str,
    terms: &Terms,
    switch: Switch,
    node: &NodeState,
) -> Result<Proposal, String> {
    let (live, source) = (node.seen.settings, container_key(node.container, "source"));
    check_whole(live, node.spec, node)?;
    let runs = |name: &&str| {
        !name.ends_with(keys::GUARD_SUFFIX)
            && *name != node.container
            && container_exists(name, node.seen.host)
    };
    let trial = Trial {
        // The guard's image is taken from this.
        before: Settings::of(&source, live.get(&source).cloned())
            .to_nested()
            .into_exposed(),
        // The OS brings new images for its own host containers.
        proofs: Proofs {
            containers: live
                .keys()
                .filter_map(container_of)
                .filter(runs)
                .map(Into::into)
                .collect(),
            ..Proofs::default()
        },
        reboot: Some(reboot(Some(switch), node)),
        ..blank_trial(hash, terms, node.spec, node)
    };
    Ok(Proposal::Trial(trial.into(), None))
}

fn reboot(switch: Option<Switch>, node: &NodeState) -> Reboot {
    Reboot {
        switch,
        first_boot: boot_id(node.seen.host),
        leg: Leg::Before,
    }
}

/// One that changes nothing, of a node that is to run on this user-data.
fn blank_trial(hash: &str, terms: &Terms, spec: &Spec, node: &NodeState) -> Trial {
    let excused = excused_errors(spec, node);
    Trial {
        offer: hash.into(),
        timeout: spec.options.update_timeout,
        was_ready: terms.is_ready,
        earlier_errors: excused
            .iter()
            .map(|error| error.code.name().into())
            .collect(),
        earlier_faults: excused.into_iter().map(fault).collect(),
        after: Settings::default().to_nested().into_exposed(),
        ..Trial::default()
    }
}

fn of_settings(
    hash: &str,
    terms: &Terms,
    update: Update,
    node: &NodeState,
) -> Result<Proposal, String> {
    let reboot = update.boot.map(|_| reboot(None, node));
    let offered = Offered::read(update, node)?;
    let (spec, changes, merged) = (&offered.spec, &offered.changes, &offered.merged);
    let live = node.seen.settings;
    let mapped = identity::common(spec, merged, None).differing_from(live);
    let guards = BTreeSet::from_iter(changes.keys().chain(offered.removal.keys()));
    let touched = BTreeSet::from_iter(mapped.keys().chain(guards.iter().copied()));
    if touched.is_empty() && !offered.is_new_image && is_in_use(spec, node) {
        return Ok(Proposal::NothingDiffers);
    }
    check_identity(spec, &mapped.with(changes), node)?;
    check_whole(merged, spec, node)?;
    let hazard = |key: &str| offered.hazard(key, live);
    if !terms.allows_unguarded
        && let Some(key) = guards.iter().find(|key| hazard(key).is_some())
    {
        return Err(format!(
            "settings.{key} changes, and a roll-back of it may fail; give --allow-unguarded"
        ));
    }
    let trial = offered.trial(
        Trial {
            reboot,
            ..blank_trial(hash, terms, spec, node)
        },
        touched,
        node,
    )?;
    check_lifetimes(&trial, spec, node)?;
    let stops_pulls = guards
        .iter()
        .any(|key| hazard(key) == Some(Hazard::StopsPulls));
    let to_rehearse = stops_pulls.then(|| spec.over(merged));
    Ok(Proposal::Trial(trial.into(), to_rehearse))
}

/// Whether the node runs on this user-data, and has no file left of an earlier one.
fn is_in_use(spec: &Spec, node: &NodeState) -> bool {
    let mut as_it_is = node.store.authorities.refreshed(node.spec.clone());
    // An activation and a token are left out once they have served.
    as_it_is.activation = None;
    if let Some(enroll) = &mut as_it_is.options.enroll {
        enroll.token = None;
    }
    node.last_valid.is_none()
        && *spec == as_it_is
        && node.store.originals.dropped_files(spec).next().is_none()
}

fn open(bytes: &[u8], node_uid: &str, now: Timestamp) -> Result<Offer, String> {
    let offer: Offer = format::decode(bytes)
        .ok_or("this agent cannot read the update; use the hybridctl of its release")?;
    let expires_at = offer.terms.expires_at;
    if offer.terms.node_uid != node_uid {
        Err("the update is for another Node, or for an earlier one of this name".into())
    } else if expires_at < now {
        Err(format!(
            "the offer expired at {expires_at:.0}, by the node's clock; check both clocks, and run `hybridctl apply` again"
        ))
    } else {
        Ok(offer)
    }
}

/// An update whose values are each valid on this node.
struct Offered {
    /// The agent's image and user-data.
    entry: Settings,
    is_new_image: bool,
    /// The other settings that differ.
    changes: Settings,
    removal: Removal,
    /// The host's settings with all of that.
    merged: Settings,
    spec: Spec,
}

impl Offered {
    fn read(update: Update, node: &NodeState) -> Result<Self, String> {
        let (live, container) = (node.seen.settings, node.container);
        let mut entry = Settings::of(&container_key(container, "source"), &*update.image);
        let is_new_image = !entry.differing_from(live).is_empty();
        let mut offered = Settings::from_nested(update.settings.clone());
        node.store.authorities.refresh(&mut offered);
        let mut changes = differing(&offered, live, container);
        check_values(&changes.with(&entry), node, is_new_image)?;
        entry.set(
            &container_key(container, "user-data"),
            to_base64(&update.user_data),
        );
        let mut merged = live.with(&changes).with(&entry);
        let context = Context {
            origin: ORIGIN,
            container,
            settings: &merged,
            os_version: node.seen.os.version(),
            host: Some(node.seen.host),
            now: node.now,
            in_use: false,
        };
        let read = userdata::read_update(update.user_data.as_bytes(), &context, is_new_image);
        let spec = node
            .store
            .authorities
            .refreshed(read.spec.ok_or_else(|| listed(&read.findings.errors))?);
        let (values, removal) = match node.stock {
            Some(stock) => {
                let foreign = stock.foreign(node.seen, node.spec, node.store);
                let dropped = dropped(&update, &offered.with(&entry), &spec, &foreign, node);
                removal::plan(&dropped, live, stock, &node.store.originals)?
            }
            None => Default::default(),
        };
        changes.overlay(&values);
        merged.overlay(&values);
        merged.retain(|key| !removal.unset.contains(key));
        Ok(Self {
            entry,
            is_new_image,
            changes,
            removal,
            merged,
            spec,
        })
    }

    /// `touched` are the keys that the guard or the new agent changes, but for the agent's entry.
    fn trial<'a>(
        &'a self,
        blank: Trial,
        mut touched: BTreeSet<&'a str>,
        node: &NodeState,
    ) -> Result<Trial, String> {
        let (spec, host) = (&self.spec, node.seen.host);
        let must_run = |name: &&str| self.merged.is_true(&container_key(name, "enabled"));
        let containers = touched
            .iter()
            .filter_map(|key| container_of(key))
            .filter(must_run);
        let enroll = spec
            .options
            .enroll
            .as_ref()
            .filter(|_| touched.iter().any(|key| keys::affects_network(key)));
        let proofs = Proofs {
            login: touched.iter().any(|key| keys::affects_login(key)),
            vault: enroll.map(|enroll| enroll.vault.clone()),
            containers: containers.map(Into::into).collect(),
        };
        touched.extend(self.entry.keys());
        let (before, created) = snapshot::settings(&touched, node);
        Ok(Trial {
            after: self.for_guard().to_nested().into_exposed(),
            before: before.to_nested().into_exposed(),
            files: snapshot::files(spec, &self.merged, node)?,
            removal: self.removal.clone(),
            weak: touched
                .iter()
                .filter(|key| !created.contains(**key) && stock::is_weak(key, host))
                .map(ToString::to_string)
                .collect(),
            sysctls: touched
                .iter()
                .filter_map(|key| Some((key.to_string(), effects::sysctl(key, host)?)))
                .collect(),
            created,
            proofs,
            ..blank
        })
    }

    fn hazard(&self, key: &str, live: &Settings) -> Option<Hazard> {
        let item = Item::of_setting(key);
        item.hazard(
            !live.has(&format!("{item}.data")) && self.merged.is_true(&format!("{item}.trusted")),
        )
    }

    /// The new agent commits the settings that its user-data maps to.
    fn for_guard(&self) -> Settings {
        let mut settings = self.changes.clone();
        settings.retain(|key| {
            self.spec
                .settings
                .as_ref()
                .is_none_or(|mapped| mapped.get(key).is_none())
        });
        settings.with(&self.entry)
    }
}

/// The live keys that the node was given and no longer is, and those that are pruned.
fn dropped(
    update: &Update,
    offered: &Settings,
    spec: &Spec,
    foreign: &BTreeSet<String>,
    node: &NodeState,
) -> BTreeSet<String> {
    let is_dropped = |(key, value): &(&str, &Value)| {
        let item = Item::of_setting(key);
        let is_pruned =
            foreign.contains(*key) && update.prunes.contains(&item) && !item.is_of_joining();
        let stays = offered.get(key).is_some() || spec.gives(key) || update.keeps.contains(*key);
        (is_pruned || node.spec.gives(key))
            && !stays
            && !keys::is_derived(key, value, node.container)
    };
    node.seen
        .settings
        .iter()
        .filter(is_dropped)
        .map(|(key, _)| key.into())
        .collect()
}

/// What is wrong with the node already, and says nothing of the update.
fn excused_errors<'a>(spec: &Spec, node: &NodeState<'a>) -> Vec<&'a Finding> {
    let (health, live) = (node.health, node.seen.settings);
    let mut in_use = node.spec.options.enroll.clone();
    in_use.iter_mut().for_each(|enroll| enroll.token = None);
    let proves_enrollment = spec.options.enroll != in_use;
    // While the user-data is invalid, any other error is among the warnings.
    let hidden = health.warnings.iter().filter(|finding| {
        health.state == State::Invalid && finding.severity() != Severity::Warning
    });
    let new_values = spec.over(live).differing_from(&node.spec.over(live));
    let is_excused = |error: &&Finding| {
        // While a rival keeps a new value out of force, the trial would prove nothing of it.
        let hides_a_new_value = error.is(Code::SettingDoesNotStay)
            && new_values.keys().any(|key| error.place.contains(key));
        // The node goes on with an older pair, so the trial would prove nothing of this one.
        let hides_a_new_pair = error.is(Code::PairOnTrial)
            || (error.is(Code::PairRefused)
                && (&spec.pair, &spec.role) != (&node.spec.pair, &node.spec.role));
        let is_of_enrollment = [
            Code::Enrolling,
            Code::NoToken,
            Code::RenewalFailing,
            Code::TokenSpent,
        ]
        .into_iter()
        .any(|code| error.is(code));
        !(hides_a_new_value || hides_a_new_pair || (proves_enrollment && is_of_enrollment))
    };
    health
        .reasons
        .iter()
        .chain(hidden)
        .filter(is_excused)
        .collect()
}

/// The offered settings that the host lacks, less what the agent looks after.
fn differing(offered: &Settings, live: &Settings, agent: &str) -> Settings {
    let mut changes = offered.differing_from(live);
    changes.retain(|key| {
        let operators = keys::operators_part(key, offered);
        let [wanted, has] = [offered, live].map(|settings| settings.text(key).unwrap_or_default());
        offered
            .get(key)
            .is_some_and(|value| !keys::is_derived(key, value, agent))
            && !keys::has_run_once(key, wanted, has)
            && operators.is_none_or(|part| Some(part) != keys::operators_part(key, live))
    });
    if changes.has(CONTROL_USER_DATA) {
        let [mut wanted, mut has] = [offered, live]
            .map(|settings| activation::control_user_data(settings).unwrap_or_default());
        wanted.remove("ssm");
        wanted.extend(has.remove_entry("ssm"));
        changes.set(
            CONTROL_USER_DATA,
            to_base64(Value::from(wanted).to_string()),
        );
    }
    changes
}
