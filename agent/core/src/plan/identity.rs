//! The node's name, provider ID and labels. A Node keeps those it registers with, so they reach
//! kubelet before any credentials do.

use super::pass::Pass;
use super::{applies, credentials};
use crate::finding::Finding;
use crate::settings::{self, Settings};
use crate::{identity, model};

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
) -> Result<Gate, Finding> {
    pass.plan.status.node_name = Some(name.into());
    let changes = changes(pass, name, region)?;
    let renames = changes.has(settings::NODE_NAME) || changes.has(settings::PROVIDER_ID);
    let has_credentials = matches!(access, Access::Ours | Access::Foreign);
    let open = if renames && matches!(access, Access::Ours | Access::Lingering) {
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

fn changes(pass: &Pass, name: &str, region: Option<&str>) -> Result<Settings, Finding> {
    let mut wanted = identity::common(pass.spec, pass.settings, Some(pass.os));
    wanted.overlay(&identity::named(pass.spec, pass.settings, name, region)?);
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
