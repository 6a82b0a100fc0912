//! The node's name, provider ID and labels. A Node keeps those it registers with, so they reach
//! kubelet before any credentials do.

use super::pass::Pass;
use super::{applies, credentials, discovery};
use crate::aws::profile::Issued;
use crate::bottlerocket::model;
use crate::bottlerocket::settings::{self, Settings};
use crate::finding::{Code, Finding};
use crate::spec::Provider;
use crate::{identity, names};
use jiff::SignedDuration;

const LEFT_BEHIND_WARNING: SignedDuration = SignedDuration::from_hours(7 * 24);

/// The credentials that kubelet can get at.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    None,
    /// Taken out of the settings, but still in the rendered file.
    Lingering,
    Ours,
    /// Not ours to take away.
    Foreign,
}

#[derive(PartialEq)]
pub enum Gate {
    /// The identity is in place: credentials may be delivered.
    Open,
    Closed,
    /// The identity must change, and the old one's credentials must go first.
    Revoke,
}

pub fn converge(
    pass: &mut Pass,
    name: &str,
    region: Option<&str>,
    access: Access,
    issued: Option<&Issued>,
) -> Result<Gate, Finding> {
    pass.plan.status.node_name = Some(name.into());
    let usual = identity::usual_provider_id(pass.settings, name, region).ok();
    if usual.is_some() && usual.as_deref() == pass.settings.text(settings::PROVIDER_ID) {
        pass.memory.stored.derived_provider_id = usual;
    }
    let discovered = discovery::find(pass, issued);
    let can_commit = discovered.is_some();
    let changes = changes(pass, name, region, discovered.unwrap_or_default())?;
    let renames = changes.has(settings::NODE_NAME) || changes.has(settings::PROVIDER_ID);
    let has_credentials = matches!(access, Access::Ours | Access::Foreign);
    if changes.has(settings::NODE_NAME) {
        note_left_behind(pass, access);
    }
    let open = if !can_commit {
        has_credentials && !renames
    } else if renames && matches!(access, Access::Ours | Access::Lingering) {
        return Ok(Gate::Revoke);
    } else if changes.is_empty() {
        pass.memory.last_restarting_commit = None;
        applies::confirm_hostname(pass);
        applies::kubelet_is_current(pass, has_credentials) || has_credentials
    } else {
        let restarts_kubelet = changes.keys().any(|key| key.starts_with("kubernetes."));
        if pass.commit_restarting(changes) && restarts_kubelet {
            applies::expect_kubelet_render(pass);
        }
        has_credentials && !renames
    };
    Ok(if open { Gate::Open } else { Gate::Closed })
}

/// A placeholder never had credentials, so it never became a Node.
fn note_left_behind(pass: &mut Pass, access: Access) {
    let old = pass.settings.text(settings::NODE_NAME);
    let noted = &mut pass.memory.stored.left_behind;
    if let Some(old) = old.filter(|old| names::is_instance_id(old) || access == Access::Ours)
        && noted.as_ref().is_none_or(|(name, _)| name != old)
    {
        *noted = Some((old.into(), pass.now.wall));
    }
}

pub fn mention_left_behind(pass: &mut Pass) {
    let (now, current) = (pass.now.wall, pass.plan.status.node_name.as_ref());
    let noted = &mut pass.memory.stored.left_behind;
    noted.take_if(|(name, at)| {
        now.duration_since(*at) > LEFT_BEHIND_WARNING || current == Some(name)
    });
    if let Some((name, at)) = noted.clone() {
        let cause =
            format!("this machine took a new name at {at:.0}, and that Node is left behind");
        let deregister = if names::is_instance_id(&name) {
            ", and deregister it from SSM"
        } else {
            ""
        };
        let remedy = format!("run `kubectl delete node {name}`{deregister}");
        pass.warn(Code::NodeLeftBehind.at(format!("Node {name}"), cause, remedy));
    }
}

fn changes(
    pass: &Pass,
    name: &str,
    region: Option<&str>,
    mut wanted: Settings,
) -> Result<Settings, Finding> {
    wanted.overlay(&identity::common(pass.spec, pass.settings, Some(pass.os)));
    let mut chosen = pass.settings.clone();
    // Only Roles Anywhere keeps an operator's provider ID, and one that we derived is not theirs.
    if pass.spec.provider == Provider::RolesAnywhere
        && chosen.text(settings::PROVIDER_ID) == pass.memory.stored.derived_provider_id.as_deref()
    {
        chosen.retain(|key| key != settings::PROVIDER_ID);
    }
    wanted.overlay(&identity::named(pass.spec, &chosen, name, region)?);
    if credentials::is_linked(pass) {
        wanted.retain(|key| !key.starts_with("aws."));
    }
    let mut changes = wanted.differing_from(pass.settings);
    for key in changes
        .keys()
        .flat_map(model::companions)
        .collect::<Vec<_>>()
    {
        changes.set(&key, wanted.get(&key).cloned());
    }
    Ok(changes)
}
