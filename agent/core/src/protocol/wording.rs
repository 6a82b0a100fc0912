//! A change in the fleet file's own words.

use super::keys;
use super::outline::{DIGEST, taints_in};
use crate::bottlerocket::settings::{
    API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS, CLUSTER_NAME, NAME_SERVERS, NO_PROXY, NODE_IP,
    PROXY, REGION, SEARCH_LIST, segments,
};
use crate::protocol::item::{Hazard, Item, Risk};
use crate::protocol::outline::TRUSTED;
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

fn name(item: &Item) -> String {
    match item {
        Item::File(path) => format!("write_files {}", redacted(path)),
        Item::CaBundle(name) if name.starts_with("ca-") => format!("caBundleFiles {name}"),
        Item::CaBundle(_) => format!("settings.{item}"),
        Item::Interface(name) => name.clone(),
        Item::Setting(key) => {
            match (NAMES.iter().find(|(named, _)| named == key), option_of(key)) {
                (Some((_, name)), _) => (*name).into(),
                (None, Some(option)) => [&[&*format!("kubelet {option}")], &segments(key)[2..]]
                    .concat()
                    .join("."),
                (None, None) => format!("settings.{key}"),
            }
        }
        _ => item.to_string(),
    }
}

/// An item before and after. The same value twice means that its secret part differs.
pub struct Difference<'a> {
    pub item: &'a Item,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
    /// Neither the fleet file nor user-data had it.
    pub is_first: bool,
    pub is_secret: bool,
}

impl Difference<'_> {
    pub fn hazard(&self) -> Option<Hazard> {
        self.item
            .hazard(self.old.is_none() && self.new.is_some_and(|new| new.starts_with(TRUSTED)))
    }

    pub fn lines(&self, risk: Risk) -> Vec<String> {
        match (self.item, self.notes(risk).join("; ")) {
            (Item::Label(key), _) => vec![label(key, self.old, self.new)],
            (Item::Taint(_), _) => {
                let taints = |values: Option<&str>| {
                    values
                        .map(|values| taints_in(self.item, values))
                        .unwrap_or_default()
                };
                let (old, new) = (taints(self.old), taints(self.new));
                let added = new.difference(&old).map(|added| taint(added, true));
                added
                    .chain(old.difference(&new).map(|gone| taint(gone, false)))
                    .collect()
            }
            (item, notes) if notes.is_empty() => vec![format!("{}: {}", name(item), self.values())],
            (item, notes) => vec![format!("{}: {} ({notes})", name(item), self.values())],
        }
    }

    fn values(&self) -> String {
        let shown = |value: &str| match value.split(DIGEST).next().unwrap_or_default() {
            "" if self.is_secret || value.contains(DIGEST) => "(not shown)".to_owned(),
            "" => "\"\"".into(),
            text => text.into(),
        };
        match (self.item, self.old.map(shown), self.new.map(shown)) {
            (Item::InvalidUserData, ..) => "invalid on the node -> the file's".into(),
            (_, None, Some(new)) => format!("+ {new}"),
            (_, _, None) => "removed".into(),
            (_, Some(old), Some(new)) if old != new => {
                format!("{old} -> {}", new.trim_start_matches("expires "))
            }
            (Item::Certificate, _, Some(new)) => format!("a new one that {new}"),
            (Item::File(_), ..) => "new content".into(),
            (Item::Interface(_), ..) => "new routes or options".into(),
            _ => "a new value (not shown)".into(),
        }
    }

    fn notes(&self, risk: Risk) -> Vec<String> {
        if risk == Risk::NewMachine {
            return vec!["needs a new VM".into()];
        }
        let is_set = matches!(self.item, Item::Setting(_)) && self.new.is_some();
        let (restarts, _) = keys::effects(&self.item.to_string());
        let restarts = restarts.filter(|_| is_set || matches!(self.item, Item::CaBundle(_)));
        let mut notes = Vec::from_iter(restarts.map(|what| format!("restarts {what}")));
        notes.extend(match (self.hazard(), self.item, self.new) {
            (Some(Hazard::StopsPulls), ..) => Some("no roll-back if it stops pulls".into()),
            (Some(Hazard::WaitsForReboot), ..) => {
                Some("untried until a reboot, and then no roll-back".into())
            }
            (None, Item::File(_), None) => Some("the file stays on the host".into()),
            _ => None,
        });
        notes.extend((self.is_first && is_set).then(|| "cannot be unset later".into()));
        notes
    }
}
