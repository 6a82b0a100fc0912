//! What an update may do to each setting, and what follows from that on the host.

use crate::aws_profile as profile;
use crate::bottlerocket::netdog::{REBOOT_COMMAND, STORE_COMMAND};
use crate::bottlerocket::path::{
    AWS_CONFIG, CA_BUNDLE, CONTAINERD_CONFIG, HostPath, KUBELET_CONFIG,
};
use crate::bottlerocket::settings::{
    CONFIG, CONTROL_ENABLED, CONTROL_USER_DATA, CREDENTIALS, HOSTNAME, NODE_NAME, PROVIDER_ID,
    Settings, segments,
};
use crate::identity::helper::{CREDENTIAL_PROCESS, Helper};
use crate::identity::{self, OS_LABELS};
use crate::secret::Secret;
use crate::spec::{Provider, activation};
use serde_json::Value;

/// Ends the name of a guard's host container, after the name of the agent's.
pub const GUARD_SUFFIX: &str = "-update-guard";

/// A node keeps these while the fleet file names another provider, which only a new VM can take.
pub const OF_PROVIDER: [&str; 3] = [CONFIG, CONTROL_ENABLED, CONTROL_USER_DATA];

/// Whether the agent or the first boot looks after it, so that no update sets it and no plan compares it.
pub fn is_derived(key: &str, value: &Value, agent: &str) -> bool {
    let own_labels = identity::hybrid_labels(Provider::Ssm).map(|(label, _)| label);
    match segments(key)[..] {
        [
            "host-containers",
            name,
            "enabled" | "superpowered" | "user-data",
        ] if name == agent => true,
        ["host-containers", name, _] => name.ends_with(GUARD_SUFFIX),
        ["kubernetes", "node-labels", label] => {
            own_labels.contains(&label) || OS_LABELS.contains(&label)
        }
        ["bootstrap-commands", ..] => [STORE_COMMAND, REBOOT_COMMAND].into_iter().any(|entry| {
            key.rsplit_once('.')
                .is_some_and(|(table, _)| table == entry)
        }),
        _ if key == PROVIDER_ID => value
            .as_str()
            .is_some_and(|id| id.starts_with(identity::PROVIDER_ID_PREFIX)),
        _ => [NODE_NAME, HOSTNAME, CREDENTIALS].contains(&key),
    }
}

/// For the two settings that the agent shares with the operator, the operator's part.
pub fn operators_part(key: &str, settings: &Settings) -> Option<Secret> {
    let words = match key {
        CONFIG => {
            let rest = profile::set(settings.decoded(CONFIG).expose(), CREDENTIAL_PROCESS, None);
            let helper = Helper::in_use(settings);
            let flags = helper.map(Helper::operators_words).unwrap_or_default();
            let lines = rest
                .lines()
                .map(str::trim)
                .filter(|line| !["", "[default]"].contains(line));
            lines
                .map(String::from)
                .chain(flags.into_exposed())
                .collect()
        }
        CONTROL_USER_DATA => {
            let data = activation::control_user_data(settings).unwrap_or_default();
            let others = data.iter().filter(|(name, _)| *name != "ssm");
            Vec::from_iter(others.map(|(name, value)| format!("{name}={value}")))
        }
        _ => return None,
    };
    Some(Secret::new(words.join("\n")))
}

/// Bottlerocket turns a bootstrap entry's `once` into `off` when it has run.
pub fn has_run_once(key: &str, wanted: &str, live: &str) -> bool {
    key.starts_with("bootstrap-") && key.ends_with(".mode") && (wanted, live) == ("once", "off")
}

/// What the apply of a setting restarts, and a file that it is known to rewrite.
pub fn effects(key: &str) -> (Option<String>, Option<HostPath>) {
    let (restarts, file) = match segments(key)[..] {
        ["host-containers", name, _] => {
            return (
                Some(format!("the {name} container")),
                Some(environment_file(name)),
            );
        }
        ["kubernetes", "static-pods", ..] => (Some("the pod"), None),
        ["kubernetes", ..] | ["aws", "profile"] => (Some("kubelet"), Some(KUBELET_CONFIG)),
        ["aws", "config"] => (Some("kubelet"), Some(AWS_CONFIG)),
        ["aws", ..] => (None, Some(AWS_CONFIG)),
        ["dns", ..] => (Some("kubelet"), None),
        ["network", "https-proxy" | "no-proxy"] => (
            Some("kubelet, containerd and every host container"),
            Some("/etc/network/proxy.env"),
        ),
        ["network", "hosts"] => (Some("kubelet"), Some("/etc/hosts")),
        ["container-registry", ..] => (
            Some("kubelet, containerd and every host container"),
            Some("/etc/host-containers/host-ctr.toml"),
        ),
        ["container-runtime" | "oci-defaults", ..] => {
            (Some("kubelet and containerd"), Some(CONTAINERD_CONFIG))
        }
        ["pki", ..] => (Some("kubelet and containerd"), Some(CA_BUNDLE)),
        ["ntp", ..] => (Some("chronyd"), Some("/etc/chrony.conf")),
        ["boot", _, _] => (None, Some("/var/lib/bottlerocket/bootconfig.data")),
        ["motd"] => (None, Some("/etc/motd")),
        _ => (None, None),
    };
    (restarts.map(Into::into), file.map(HostPath::known))
}

/// Whether it could break kubelet's next login, though its apply does not restart kubelet.
pub fn affects_login(key: &str) -> bool {
    matches!(
        segments(key)[..],
        ["aws", "config"] | ["dns", ..] | ["network", "hosts"]
    )
}

pub fn affects_network(key: &str) -> bool {
    matches!(segments(key)[0], "dns" | "kernel" | "network" | "pki")
}

/// Bottlerocket rewrites this just before it stops the container, and starts it again if it is enabled.
pub fn environment_file(container: &str) -> HostPath {
    HostPath::known("/etc/host-containers").join(&format!("{container}.env"))
}
