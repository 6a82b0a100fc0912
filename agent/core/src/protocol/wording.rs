//! A change in the fleet file's own words.

use super::difference::{Difference, Way, costs_a_ca};
use super::keys;
use super::outline::{
    CERTIFICATE, DIGEST, FILES, IMAGE, INTERFACES, INVALID, PROVIDER, VARIANT, entry_of, taints_in,
};
use crate::bottlerocket::settings::{
    API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS, CLUSTER_NAME, LABELS, NAME_SERVERS, NO_PROXY,
    NODE_IP, PROXY, REGION, SEARCH_LIST, TAINTS, segments,
};
use crate::text::redacted;
use crate::userdata::kubelet::option_of;

const NAMES: [(&str, &str); 14] = [
    (NODE_IP, "the node's IP"),
    (API_SERVER, "cluster.apiServerEndpoint"),
    (CLUSTER_CERTIFICATE, "cluster.certificateAuthority"),
    (CLUSTER_NAME, "cluster.name"),
    (REGION, "cluster.region"),
    (PROXY, "proxy"),
    (NO_PROXY, "proxy.noProxy"),
    (NAME_SERVERS, "network.nameServers"),
    (SEARCH_LIST, "network.searchDomains"),
    ("container-registry.mirrors", "registryMirror"),
    ("container-registry.credentials", "registryMirror's login"),
    ("host-containers.admin.enabled", "admin"),
    ("host-containers.admin.user-data", "admin.sshKeyFiles"),
    (
        CLUSTER_DNS,
        "the DNS address, from cluster.cidr or clusterDNS",
    ),
];

pub fn label(key: &str, old: Option<&str>, new: Option<&str>) -> String {
    match (old, new) {
        (Some(old), Some(new)) => format!("labels: {key}={old} -> {key}={new}"),
        (None, Some(new)) => format!("labels: + {key}={new}"),
        (_, None) => format!("labels: - {key}"),
    }
}

pub fn taint(taint: &str, is_added: bool) -> String {
    let taint = taint.replace("=:", ":");
    match (is_added, taint.ends_with(":NoExecute")) {
        (false, _) => format!("taints: - {taint}"),
        (true, false) => format!("taints: + {taint}"),
        (true, true) => format!("taints: + {taint} (evicts the pods that do not tolerate it)"),
    }
}

/// Whether the item is one of Bottlerocket's settings, under its own key.
pub fn is_setting(item: &str) -> bool {
    ![CERTIFICATE, IMAGE, INVALID, PROVIDER, VARIANT].contains(&item)
        && ![FILES, INTERFACES, "agent.", "hybrid."]
            .iter()
            .any(|start| item.starts_with(start))
}

fn name(item: &str) -> String {
    if let Some((_, name)) = NAMES.iter().find(|(key, _)| *key == item) {
        (*name).into()
    } else if let Some(path) = item.strip_prefix(FILES) {
        format!("write_files {}", redacted(path))
    } else if let Some(bundle) = item
        .strip_prefix("pki.")
        .filter(|name| name.starts_with("ca-"))
    {
        format!("caBundleFiles {bundle}")
    } else if let Some(option) = option_of(item) {
        let members = segments(item).into_iter().skip(2);
        format!(
            "kubelet {option}{}",
            String::from_iter(members.flat_map(|name| [".", name]))
        )
    } else if is_setting(item) {
        format!("settings.{item}")
    } else {
        item.trim_start_matches(INTERFACES).into()
    }
}

fn values(
    &Difference {
        item,
        old,
        new,
        is_secret,
        ..
    }: &Difference,
) -> String {
    let shown = |value: &str| match value.split(DIGEST).next().unwrap_or_default() {
        "" if is_secret || value.contains(DIGEST) => "(not shown)".to_owned(),
        "" => "\"\"".into(),
        text => text.into(),
    };
    match (old.map(shown), new.map(shown)) {
        _ if item == INVALID => "invalid on the node -> the file's".into(),
        (None, Some(new)) => format!("+ {new}"),
        (_, None) => "removed".into(),
        (Some(old), Some(new)) if old != new => {
            format!("{old} -> {}", new.trim_start_matches("expires "))
        }
        (_, Some(new)) if item == CERTIFICATE => format!("a new one that {new}"),
        _ if item.starts_with(FILES) => "new content".into(),
        _ if item.starts_with(INTERFACES) => "new routes or options".into(),
        _ => "a new value (not shown)".into(),
    }
}

fn notes(difference: &Difference, way: Way) -> Vec<String> {
    let &Difference {
        item,
        old,
        new,
        is_first,
        ..
    } = difference;
    if way == Way::NewMachine {
        return vec!["needs a new VM".into()];
    }
    let is_stored = is_setting(item) && (new.is_some() || item.starts_with("pki."));
    let restarts = keys::effects(item).0.filter(|_| is_stored);
    let notes = [
        (
            new.is_none() && item.starts_with(FILES),
            "the file stays on the host",
        ),
        (
            keys::can_stop_pulls(item) || costs_a_ca(item, old, new),
            "no roll-back if it stops pulls",
        ),
        (
            keys::waits_for_reboot(item),
            "untried until a reboot, and then no roll-back",
        ),
        (
            is_first && is_stored && !item.starts_with("pki."),
            "cannot be unset later",
        ),
    ];
    let notes = notes
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, note)| note.into());
    restarts
        .map(|what| format!("restarts {what}"))
        .into_iter()
        .chain(notes)
        .collect()
}

pub fn lines(difference: &Difference, way: Way) -> Vec<String> {
    let &Difference { item, old, new, .. } = difference;
    if let Some(key) = entry_of(LABELS, item) {
        return vec![label(key, old, new)];
    }
    if entry_of(TAINTS, item).is_some() {
        let [old, new] =
            [old, new].map(|values| values.map(|its| taints_in(item, its)).unwrap_or_default());
        let mut lines = Vec::from_iter(
            old.symmetric_difference(&new)
                .map(|its| taint(its, new.contains(its))),
        );
        lines.sort();
        return lines;
    }
    let line = format!("{}: {}", name(item), values(difference));
    match notes(difference, way).join("; ") {
        notes if notes.is_empty() => vec![line],
        notes => vec![format!("{line} ({notes})")],
    }
}
