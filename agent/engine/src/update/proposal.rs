//! Whether a node takes an offer, and what it must keep in order to undo it.

use super::journal::{SavedFile, Trial};
use crate::health::Health;
use hybrid_core::aws::profile;
use hybrid_core::bottlerocket::host::{HostView, Observed, Seen};
use hybrid_core::bottlerocket::model::{self, Reader};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{
    CONFIG, CONTROL_USER_DATA, CREDENTIALS, NODE_NAME, Settings, container_key, container_of,
    segments,
};
use hybrid_core::bottlerocket::variant::Build;
use hybrid_core::check::{self, Target};
use hybrid_core::cluster::Authorities;
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::{Code, Finding, Findings, Severity};
use hybrid_core::identity;
use hybrid_core::identity::roles_anywhere::Setup;
use hybrid_core::names::is_container_name;
use hybrid_core::protocol::item::{Hazard, Item};
use hybrid_core::protocol::offer::{Offer, Update};
use hybrid_core::protocol::status::State;
use hybrid_core::protocol::{format, keys};
use hybrid_core::secret::Secret;
use hybrid_core::spec::{FileSpec, Spec, activation};
use hybrid_core::text::to_base64;
use hybrid_core::userdata::{self, Context};
use jiff::Timestamp;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const ORIGIN: &str = "the update";
/// Time for the old agent to be pulled again, and to deliver credentials.
const TIME_TO_ROLL_BACK: Duration = Duration::from_mins(2);

/// The node as it is.
pub struct NodeState<'a> {
    pub seen: &'a Observed<'a>,
    pub container: &'a str,
    pub spec: &'a Spec,

    pub authorities: &'a Authorities,
    /// The copy of user-data that the agent runs on, while the current one is invalid.
    pub last_valid: Option<&'a Secret<Vec<u8>>>,
    pub health: &'a Health,
    pub now: Timestamp,
}

pub struct Proposal {
    pub trial: Trial,
    /// The host's settings as they would be, if the update could stop a pull.
    pub to_rehearse: Option<Settings>,
}

/// `None` if nothing differs. An error is the reason for a refusal.
pub fn consider(
    hash: &str,
    bytes: &[u8],
    node_uid: &str,
    node: &NodeState,
) -> Result<Option<Proposal>, String> {
    let Offer { terms, update, .. } = open(bytes, node_uid, node.now)?;
    let offered = Offered::read(update, node)?;
    let (spec, changes, merged) = (&offered.spec, &offered.changes, &offered.merged);
    let mut touched = identity::common(spec, merged, None).differing_from(node.seen.settings);
    touched.overlay(changes);
    let mut as_it_is = node.authorities.refreshed(node.spec.clone());
    // An activation and a token are left out once they have served.
    as_it_is.activation = None;
    if let Some(enroll) = &mut as_it_is.options.enroll {
        enroll.token = None;
    }
    if touched.is_empty() && !offered.is_new_image && node.last_valid.is_none() && *spec == as_it_is
    {
        return Ok(None);
    }
    check_identity(spec, &touched, node)?;
    check_whole(merged, spec, node)?;
    let hazard = |key: &str| offered.hazard(key, node.seen.settings);
    if !terms.allows_unguarded
        && let Some(key) = changes.keys().find(|key| hazard(key).is_some())
    {
        return Err(format!(
            "settings.{key} changes, and a roll-back of it may fail; give --allow-unguarded"
        ));
    }
    touched.overlay(&offered.entry);
    let (before, created) = snapshot(&touched, node);
    let trial = Trial {
        offer: hash.into(),
        timeout: spec.options.update_timeout,
        was_ready: terms.is_ready,
        earlier_errors: excused_errors(spec, spec.options.enroll != as_it_is.options.enroll, node),
        after: offered.for_guard().to_nested().into_exposed(),
        before: before.to_nested().into_exposed(),
        created,
        files: files_to_restore(spec, merged, node)?,
        progress: None,
        warnings: BTreeSet::new(),
    };
    check_lifetimes(&trial, spec, node)?;
    let stops_pulls = changes
        .keys()
        .any(|key| hazard(key) == Some(Hazard::StopsPulls));
    let to_rehearse = stops_pulls.then(|| spec.over(merged));
    Ok(Some(Proposal { trial, to_rehearse }))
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
    /// The host's settings with both.
    merged: Settings,
    spec: Spec,
}

impl Offered {
    fn read(update: Update, node: &NodeState) -> Result<Self, String> {
        let (live, container) = (node.seen.settings, node.container);
        let mut entry = Settings::of(&container_key(container, "source"), update.image);
        let is_new_image = !entry.differing_from(live).is_empty();
        let mut offered = Settings::from_nested(update.settings);
        node.authorities.refresh(&mut offered);
        let changes = differing(&offered, live, container);
        check_values(&changes.with(&entry), node, is_new_image)?;
        entry.set(
            &container_key(container, "user-data"),
            to_base64(&update.user_data),
        );
        let merged = live.with(&changes).with(&entry);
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
            .authorities
            .refreshed(read.spec.ok_or_else(|| listed(&read.findings.errors))?);
        Ok(Self {
            entry,
            is_new_image,
            changes,
            merged,
            spec,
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

/// The codes of what is wrong with the node already, and says nothing of the update.
fn excused_errors(spec: &Spec, proves_enrollment: bool, node: &NodeState) -> BTreeSet<String> {
    let (health, live) = (node.health, node.seen.settings);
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
        .map(|finding| finding.code.name().into())
        .collect()
}

fn unless_any(errors: &[Finding]) -> Result<(), String> {
    errors
        .is_empty()
        .then_some(())
        .ok_or_else(|| listed(errors))
}

fn listed(errors: &[Finding]) -> String {
    Vec::from_iter(errors.iter().take(3).map(ToString::to_string)).join("; and ")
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
            && operators.is_none_or(|part| {
                !part.expose().is_empty() && Some(part) != keys::operators_part(key, live)
            })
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

/// Each value by itself, for this OS version, which `hybridctl` may not have known.
fn check_values(changes: &Settings, node: &NodeState, allow_unknown: bool) -> Result<(), String> {
    let whole = model::with_companions(changes, node.seen.settings).to_nested();
    let reader = Reader {
        os_version: node.seen.os.version(),
        allow_unknown,
        strict_types: false,
    };
    let mut findings = Findings::default();
    reader.read(
        "",
        &Element::of_json(whole.expose(), Place::root(ORIGIN)),
        &mut findings,
    );
    unless_any(&findings.errors)
}

fn check_identity(spec: &Spec, touched: &Settings, node: &NodeState) -> Result<(), String> {
    // The change could complete during the trial, and a roll-back would then undo half of it.
    if node
        .health
        .provider
        .is_some_and(|in_use| in_use != node.spec.provider)
    {
        return Err("the node is in the midst of a change of provider; see that through as its status says, or set its earlier user-data again".into());
    }
    let name = node.seen.settings.text(NODE_NAME);
    let what = if spec.provider != node.spec.provider || spec.activation.is_some() {
        "the provider or its activation".into()
    } else if spec
        .role
        .as_ref()
        .is_some_and(|role| Some(&*role.node_name) != name)
    {
        "the node's name".into()
    } else if let Some(key) = touched
        .keys()
        .find(|key| Item::of_setting(key).needs_new_machine())
    {
        format!("settings.{key}")
    } else {
        return Ok(());
    };
    Err(format!("the update changes {what}, which needs a new VM"))
}

/// What `hybridctl check` would say. An error that the node has already does not stand in the way of its cure.
fn check_whole(merged: &Settings, spec: &Spec, node: &NodeState) -> Result<(), String> {
    let Build { version, variant } = Build::of(node.seen.os);
    let target = Target {
        os_version: version,
        variant,
        allow_unknown: true,
        now: node.now,
    };
    let errors = |settings: &Settings, spec: &Spec| {
        let mut settings = spec.over(settings);
        settings
            .retain(|key| container_of(key).is_none_or(|name| !name.ends_with(keys::GUARD_SUFFIX)));
        check::settings(&settings, Some(spec.clone()), &target)
            .findings
            .errors
    };
    let (earlier, mut found) = (errors(node.seen.settings, node.spec), errors(merged, spec));
    found.retain(|error| !earlier.contains(error));
    if !is_container_name(&format!("{}{}", node.container, keys::GUARD_SUFFIX)) {
        found.push(Code::BadName.at(
            "the agent's host container",
            "its name leaves no room for that of a guard",
            "give it a shorter one",
        ));
    }
    unless_any(&found)
}

/// With the agent gone, nothing renews static credentials.
fn check_lifetimes(trial: &Trial, spec: &Spec, node: &NodeState) -> Result<(), String> {
    let time = trial.time_to_start_guard() + trial.timeout + trial.timeout.min(TIME_TO_ROLL_BACK);
    let end = node.now.checked_add(time).unwrap_or(node.now);
    let has_static_keys = profile::has_keys(node.seen.settings.decoded(CREDENTIALS).expose());
    let leaf = spec.pair.as_ref().map(|pair| &pair.leaf);
    if let Some(at) = node
        .health
        .credentials_expire_at
        .filter(|at| has_static_keys && *at < end)
    {
        Err(format!(
            "the node's credentials expire at {at:.0}, before a trial and its roll-back could end; try again once they are renewed"
        ))
    } else if let Some(leaf) =
        leaf.filter(|leaf| leaf.not_after < end || leaf.not_before > node.now)
    {
        Err(format!(
            "the certificate is valid from {:.0} to {:.0}, which does not cover a trial and its roll-back; issue another",
            leaf.not_before, leaf.not_after
        ))
    } else {
        Ok(())
    }
}

/// The values to commit on a roll-back, and the keys to unset after that.
fn snapshot(touched: &Settings, node: &NodeState) -> (Settings, BTreeSet<String>) {
    let (live, host) = (node.seen.settings, node.seen.host);
    let (mut before, mut created) = (Settings::default(), BTreeSet::new());
    // The agent points the signing helper at a new role or chain.
    before.set(CONFIG, live.get(CONFIG).cloned());
    for key in touched.keys() {
        if live.get(key).is_none() {
            created.insert(key.to_owned());
        }
        before.set(
            key,
            live.get(key).cloned().or_else(|| neutral_value(key, host)),
        );
    }
    // The update becomes the last valid copy, so a return to invalid user-data would leave it in force.
    let last_valid = node.last_valid.map(|bytes| to_base64(bytes.expose()));
    before.set(&container_key(node.container, "user-data"), last_valid);
    (before, created)
}

/// Unsetting these stops no container or pod, and changes nothing in the kernel.
fn neutral_value(key: &str, host: &dyn HostView) -> Option<Value> {
    match segments(key)[..] {
        ["host-containers", _, "enabled"] | ["kubernetes", "static-pods", _, "enabled"] => {
            Some(false.into())
        }
        ["kernel", "sysctl", name] => {
            let path =
                HostPath::parse(&format!("/proc/sys/{}", name.replace('.', "/")), "").ok()?;
            let value = host.file(&path).text().replace('\t', " ");
            Some(value.trim())
                .filter(|value| !value.is_empty())
                .map(Into::into)
        }
        _ => None,
    }
}

/// The old agent writes its own files again, but would leave the others as the new one wrote them.
fn files_to_restore(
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
