//! The node's name, provider ID and labels. A Node keeps those it registers with, so they reach
//! kubelet before any credentials do.

use super::applies;
use super::pass::Pass;
use crate::finding::Finding;
use crate::names;
use crate::settings::{self, Settings};
use crate::spec::Provider;

pub const COMPUTE_TYPE_LABEL: &str = "eks.amazonaws.com/compute-type";
pub const PROVIDER_LABEL: &str = "eks.amazonaws.com/hybrid-credential-provider";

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
    let changes = wanted(pass, name, region)?.differing_from(pass.settings);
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

fn wanted(pass: &Pass, name: &str, region: Option<&str>) -> Result<Settings, Finding> {
    let mut wanted = Settings::default();
    wanted.set(settings::NODE_NAME, name);
    wanted.set(settings::HOSTNAME, name);
    wanted.set(settings::PROVIDER_ID, provider_id(pass, name, region)?);
    for (label, value) in [
        (COMPUTE_TYPE_LABEL, "hybrid"),
        (PROVIDER_LABEL, pass.spec.provider.label()),
        ("os.bottlerocket.aws/variant", &pass.os.variant_id),
        ("os.bottlerocket.aws/version", &pass.os.version_id),
    ] {
        if names::is_label_value(value) {
            wanted.set(&settings::key(settings::LABELS, label), value);
        }
    }
    Ok(wanted)
}

fn provider_id(pass: &Pass, name: &str, region: Option<&str>) -> Result<String, Finding> {
    let live = pass.settings;
    if pass.spec.provider == Provider::RolesAnywhere
        && let Some(chosen) = chosen_provider_id(live, name)
    {
        return Ok(chosen.into());
    }
    let missing = |key: &str| {
        let cause = "it is not set or not valid, and the provider ID is made from it";
        Finding::new(
            "cluster-incomplete",
            format!("settings.{key}"),
            cause,
            "set it",
        )
    };
    let cluster = live
        .text(settings::CLUSTER_NAME)
        .filter(|c| names::is_cluster_name(c));
    let region = live
        .text(settings::REGION)
        .or(region)
        .filter(|r| names::is_region(r));
    Ok(names::provider_id(
        region.ok_or_else(|| missing(settings::REGION))?,
        cluster.ok_or_else(|| missing(settings::CLUSTER_NAME))?,
        name,
    ))
}

/// The provider ID, unless EC2's boot generated it or it only repeats a name that is going away.
fn chosen_provider_id<'a>(live: &'a Settings, name: &str) -> Option<&'a str> {
    let id = live.text(settings::PROVIDER_ID)?;
    let old_name = live.text(settings::NODE_NAME).filter(|old| *old != name);
    let follows_old_name = id.starts_with("eks-hybrid:///") && id.rsplit('/').next() == old_name;
    // The API lets a line break through, and kubelet's YAML takes the value unquoted.
    let one_word = !id.contains(char::is_whitespace);
    (one_word && !id.starts_with("aws://") && !follows_old_name).then_some(id)
}
