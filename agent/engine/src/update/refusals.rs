//! Why a node refuses an update that it can read. Each error is the reason that the operator sees.

use super::journal::Trial;
use super::node_state::NodeState;
use hybrid_core::aws_profile as profile;
use hybrid_core::bottlerocket::model::{self, Reader};
use hybrid_core::bottlerocket::settings::{CREDENTIALS, NODE_NAME, Settings, container_of};
use hybrid_core::bottlerocket::variant::Build;
use hybrid_core::check::{self, Target};
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::is_container_name;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::keys;
use hybrid_core::spec::Spec;
use std::time::Duration;

pub const ORIGIN: &str = "the update";
/// Time for the old agent to be pulled again, and to deliver credentials.
const TIME_TO_ROLL_BACK: Duration = Duration::from_mins(2);

/// Each value by itself, for this OS version, which `hybridctl` may not have known.
pub fn check_values(
    changes: &Settings,
    node: &NodeState,
    allow_unknown: bool,
) -> Result<(), String> {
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

pub fn check_identity(spec: &Spec, touched: &Settings, node: &NodeState) -> Result<(), String> {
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
pub fn check_whole(merged: &Settings, spec: &Spec, node: &NodeState) -> Result<(), String> {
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
pub fn check_lifetimes(trial: &Trial, spec: &Spec, node: &NodeState) -> Result<(), String> {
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

fn unless_any(errors: &[Finding]) -> Result<(), String> {
    errors
        .is_empty()
        .then_some(())
        .ok_or_else(|| listed(errors))
}

pub fn listed(errors: &[Finding]) -> String {
    Vec::from_iter(errors.iter().take(3).map(ToString::to_string)).join("; and ")
}
