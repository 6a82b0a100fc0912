//! The settings that make a machine one particular hybrid node.

pub mod certified;
pub mod claim;
pub mod helper;
pub mod roles_anywhere;
pub mod ssm;

use crate::bottlerocket::host::Os;
use crate::bottlerocket::settings::{self, Settings};
use crate::finding::{Code, Finding};
use crate::spec::{Provider, Spec};
use crate::{cluster, names};

/// Starts the provider ID of every hybrid node.
pub const PROVIDER_ID_PREFIX: &str = "eks-hybrid:///";

pub fn hybrid_labels(provider: Provider) -> [(&'static str, &'static str); 2] {
    [
        ("eks.amazonaws.com/compute-type", "hybrid"),
        (
            "eks.amazonaws.com/hybrid-credential-provider",
            provider.label(),
        ),
    ]
}

pub const OS_LABELS: [&str; 2] = ["os.bottlerocket.aws/variant", "os.bottlerocket.aws/version"];

/// All that does not depend on the node's name. The OS labels are what Pod Identity looks for.
pub fn common(spec: &Spec, live: &Settings, os: Option<&Os>) -> Settings {
    let mut wanted = Settings::default();
    if let Some(mapped) = &spec.settings {
        wanted.overlay(&cluster::ecr_provider(&spec.over(live)));
        wanted.overlay(mapped);
    }
    let os_labels = os.into_iter().flat_map(|os| {
        OS_LABELS
            .into_iter()
            .zip([&*os.variant_id, &*os.version_id])
    });
    for (label, value) in os_labels.chain(hybrid_labels(spec.provider)) {
        if names::is_label_value(value) {
            wanted.set(&settings::key(settings::LABELS, label), value);
        }
    }
    wanted
}

/// `region` serves if no setting has one.
pub fn named(
    spec: &Spec,
    live: &Settings,
    name: &str,
    region: Option<&str>,
) -> Result<Settings, Finding> {
    let mut wanted = Settings::of(settings::NODE_NAME, name);
    wanted.set(settings::HOSTNAME, name);
    let mapped = spec
        .settings
        .as_ref()
        .and_then(|mapped| mapped.text(settings::PROVIDER_ID));
    let chosen = mapped.or_else(|| chosen_provider_id(live, name));
    let id = match chosen.filter(|_| spec.provider == Provider::RolesAnywhere) {
        Some(chosen) => chosen.into(),
        None => usual_provider_id(&spec.over(live), name, region)?,
    };
    wanted.set(settings::PROVIDER_ID, id);
    Ok(wanted)
}

pub fn usual_provider_id(
    known: &Settings,
    name: &str,
    region: Option<&str>,
) -> Result<String, Finding> {
    let cluster = cluster_name(known)?;
    let region = known.text(settings::REGION).or(region);
    let region = region.filter(|region| names::is_region(region));
    let region = region.ok_or_else(|| missing(settings::REGION))?;
    Ok(format!("{PROVIDER_ID_PREFIX}{region}/{cluster}/{name}"))
}

pub fn cluster_name(known: &Settings) -> Result<&str, Finding> {
    let name = known.text(settings::CLUSTER_NAME);
    name.filter(|name| names::is_cluster_name(name))
        .ok_or_else(|| missing(settings::CLUSTER_NAME))
}

fn missing(key: &str) -> Finding {
    let cause = "it is not set or not valid, and the provider ID is made from it";
    Code::ClusterIncomplete.at(format!("settings.{key}"), cause, "set it")
}

/// The provider ID, unless EC2's boot generated it or it only repeats a name that is going away.
fn chosen_provider_id<'a>(live: &'a Settings, name: &str) -> Option<&'a str> {
    let id = live.text(settings::PROVIDER_ID)?;
    let old_name = live.text(settings::NODE_NAME).filter(|old| *old != name);
    let follows_old_name = id.starts_with(PROVIDER_ID_PREFIX) && id.rsplit('/').next() == old_name;
    // The API lets a line break through, and kubelet's YAML takes the value unquoted.
    let one_word = !id.contains(char::is_whitespace);
    (one_word && !id.starts_with("aws://") && !follows_old_name).then_some(id)
}
