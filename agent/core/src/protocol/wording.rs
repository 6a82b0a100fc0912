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

pub fn taint(taint: &str, is_added: bool, mut notes: Vec<String>) -> String {
    if is_added && taint.ends_with(":NoExecute") {
        notes.push("evicts the pods that do not tolerate it; needs --allow-drain".into());
    }
    let sign = if is_added { '+' } else { '-' };
    noted(
        format!("taints: {sign} {}", taint.replace("=:", ":")),
        &notes,
    )
}

fn noted(line: String, notes: &[String]) -> String {
    match notes {
        [] => line,
        _ => format!("{line} ({})", notes.join("; ")),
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
    /// The node does not know what was there before.
    pub is_unsaved: bool,
}

impl Difference<'_> {
    pub fn hazard(&self) -> Option<Hazard> {
        if *self.item == Item::AgentOption("updates".into()) && self.new == Some("false") {
            return Some(Hazard::EndsUpdates);
        }
        self.item
            .hazard(self.old.is_none() && self.new.is_some_and(|new| new.starts_with(TRUSTED)))
    }

    pub fn lines(&self, risk: Risk) -> Vec<String> {
        let notes = self.notes(risk);
        match self.item {
            // By the name that `unmanaged` takes.
            item if self.is_drift() => {
                let value = self.shown(self.old.unwrap_or_default());
                vec![noted(
                    format!("settings.{item}: {value}, set by hand"),
                    &notes,
                )]
            }
            Item::Label(key) => vec![noted(label(key, self.old, self.new), &notes)],
            Item::Taint(_) => {
                let [old, new] = [self.old, self.new].map(|values| {
                    values
                        .map(|values| taints_in(self.item, values))
                        .unwrap_or_default()
                });
                let added = new
                    .difference(&old)
                    .map(|added| taint(added, true, notes.clone()));
                added
                    .chain(
                        old.difference(&new)
                            .map(|gone| taint(gone, false, notes.clone())),
                    )
                    .collect()
            }
            item => vec![noted(
                format!("{}: {}", name(item), self.values(risk)),
                &notes,
            )],
        }
    }

    fn is_drift(&self) -> bool {
        self.is_first && self.new.is_none()
    }

    fn shown(&self, value: &str) -> String {
        match value.split(DIGEST).next().unwrap_or_default() {
            "" if self.is_secret || value.contains(DIGEST) => "(not shown)".to_owned(),
            "" => "\"\"".into(),
            text => text.into(),
        }
    }

    fn values(&self, risk: Risk) -> String {
        let shown = |value| self.shown(value);
        match (self.item, self.old.map(shown), self.new.map(shown)) {
            (Item::InvalidUserData, ..) => "invalid on the node -> the file's".into(),
            (_, None, Some(new)) => format!("+ {new}"),
            (_, Some(old), None) if risk == Risk::NewMachine => format!("{old} -> the default"),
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
        match risk {
            Risk::NewMachine => return vec!["needs a new VM".into()],
            _ if self.is_drift() && self.item.is_of_joining() => {
                return vec!["never pruned, since the node joined with it".into()];
            }
            Risk::NewerAgent => return vec!["waits for an agent of release 0.4.0 or later".into()],
            Risk::Trial | Risk::Unguarded => {}
        }
        let key = self.item.to_string();
        let restarts = keys::effects(&key).0.filter(|_| self.item.is_setting());
        let mut notes = Vec::from_iter(restarts.map(|what| format!("restarts {what}")));
        let trace = match (self.item, &segments(&key)[..]) {
            _ if self.new.is_some() => None,
            (Item::File(_), _) if self.is_unsaved => {
                Some("the file stays, since the node did not save what was there before")
            }
            (_, ["kernel", "sysctl", _]) if self.is_unsaved => {
                Some("the kernel keeps this value until a reboot")
            }
            (_, ["host-containers", name, "source"]) if !["admin", "control"].contains(name) => {
                Some("deletes its folder on the host")
            }
            _ => None,
        };
        let hazard = self.hazard().map(|hazard| match hazard {
            Hazard::StopsPulls => "no roll-back if it stops pulls, so needs --allow-unguarded",
            Hazard::WaitsForReboot => "untried until a reboot, so needs --allow-unguarded",
            Hazard::StopsBoot => {
                "may stop a boot, so needs --allow-unguarded; --allow-drain tries it by a reboot"
            }
            Hazard::EndsUpdates => "only a Job can turn it on again, so needs --allow-unguarded",
        });
        let flag = self.is_drift().then_some("needs --prune");
        notes.extend([trace, hazard, flag].into_iter().flatten().map(Into::into));
        notes
    }
}
