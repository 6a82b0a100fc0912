//! The things that an outline lists, and what a change to each means. `hybridctl plan` and the node both ask here.

use crate::bottlerocket::settings::{
    self, CLUSTER_NAME, CONTROL_USER_DATA, LABELS, NODE_IP, PROVIDER_ID, REGION, TAINTS, segments,
};
use crate::cluster::DISCOVERED;
use derive_more::Display;
use serde::{Deserialize, Serialize};

/// In an annotation or a record it is the text that it displays, which must never change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(from = "String", into = "String")]
pub enum Item {
    /// A key under `agent`.
    #[display("agent.{_0}")]
    AgentOption(String),
    #[display("certificate")]
    Certificate,
    #[display("hybrid")]
    Provider,
    /// A key under `hybrid.iamRolesAnywhere.enroll`.
    #[display("hybrid.iamRolesAnywhere.enroll.{_0}")]
    Enroll(String),
    /// Any other key under `hybrid.iamRolesAnywhere`.
    #[display("hybrid.iamRolesAnywhere.{_0}")]
    Role(String),
    #[display("image")]
    Image,
    #[display("{}", settings::key(LABELS, _0))]
    Label(String),
    #[display("{}", settings::key(TAINTS, _0))]
    Taint(String),
    /// Any other of Bottlerocket's settings, by its key.
    Setting(String),
    #[display("network.interfaces.{_0}")]
    Interface(String),
    #[display("os.variant")]
    Variant,
    #[display("pki.{_0}")]
    CaBundle(String),
    /// Only on a node whose user-data is invalid.
    #[display("user-data")]
    InvalidUserData,
    #[display("write_files.{_0}")]
    File(String),
}

/// How a change can reach a running node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Risk {
    /// The node tries it, and rolls it back if it fails.
    Trial,
    /// The same, but a wrong value may leave the node with no way back.
    Unguarded,
    /// The node's agent cannot take a setting away.
    NewerAgent,
    NewMachine,
}

/// Why a change is unguarded.
#[derive(Clone, Copy, PartialEq)]
pub enum Hazard {
    /// A wrong value stops every pull, the guard's too.
    StopsPulls,
    WaitsForReboot,
    /// A kernel that does not start leaves no agent.
    StopsBoot,
    /// Only a Job could then reach the node.
    EndsUpdates,
}

/// A Node keeps its identity, and kubelet refuses to start on the state of another policy.
const FIXED_SETTINGS: [&str; 6] = [
    CLUSTER_NAME,
    REGION,
    PROVIDER_ID,
    NODE_IP,
    "kubernetes.cpu-manager-policy",
    "kubernetes.memory-manager-policy",
];

impl Item {
    pub fn of_setting(key: &str) -> Self {
        match segments(key)[..] {
            ["kubernetes", "node-labels", name] => Self::Label(name.into()),
            ["kubernetes", "node-taints", name] => Self::Taint(name.into()),
            ["pki", name, ..] => Self::CaBundle(name.into()),
            _ => Self::Setting(key.into()),
        }
    }

    pub fn needs_new_machine(&self) -> bool {
        match self {
            Self::Provider | Self::Variant | Self::Interface(_) => true,
            Self::Role(key) => key == "nodeName",
            Self::Setting(key) => FIXED_SETTINGS.contains(&&**key),
            _ => false,
        }
    }

    /// The node joined with it, so it is never pruned.
    pub fn is_of_joining(&self) -> bool {
        let Self::Setting(key) = self else {
            return false;
        };
        key.starts_with("aws.")
            || DISCOVERED.contains(&&**key)
            || [CONTROL_USER_DATA, PROVIDER_ID, NODE_IP].contains(&&**key)
    }

    /// Whether Bottlerocket's datastore holds it.
    pub fn is_setting(&self) -> bool {
        matches!(
            self,
            Self::Setting(_) | Self::Label(_) | Self::Taint(_) | Self::CaBundle(_)
        )
    }

    /// Whether it is a parameter of the kernel or of systemd, which they read at a boot.
    pub fn needs_reboot(&self) -> bool {
        matches!(self, Self::Setting(key) if matches!(segments(key)[..], ["boot", _, _]))
    }

    /// The datastore's keys for it.
    pub fn keys(&self) -> Vec<String> {
        match self {
            Self::CaBundle(_) => vec![format!("{self}.data"), format!("{self}.trusted")],
            _ => Vec::from_iter(self.is_setting().then(|| self.to_string())),
        }
    }

    /// A CA bundle may be the registry's, so it is safe only if it `is_new_and_trusted`.
    pub fn hazard(&self, is_new_and_trusted: bool) -> Option<Hazard> {
        let Self::Setting(key) = self else {
            return (matches!(self, Self::CaBundle(_)) && !is_new_and_trusted)
                .then_some(Hazard::StopsPulls);
        };
        match segments(key)[..] {
            ["container-registry" | "dns", ..]
            | ["network", "https-proxy" | "no-proxy" | "hosts"] => Some(Hazard::StopsPulls),
            _ if self.needs_reboot() => Some(Hazard::StopsBoot),
            ["boot" | "bootstrap-commands" | "bootstrap-containers", ..] => {
                Some(Hazard::WaitsForReboot)
            }
            _ => None,
        }
    }
}

impl From<Item> for String {
    fn from(item: Item) -> Self {
        item.to_string()
    }
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        use Item::*;
        let named = [AgentOption, Enroll, Role, Interface, CaBundle, File]
            .into_iter()
            .find_map(|kind| {
                Some(kind(
                    text.strip_prefix(&kind(String::new()).to_string())?.into(),
                ))
            });
        let mut single = [Certificate, Provider, Image, Variant, InvalidUserData].into_iter();
        named
            .or_else(|| single.find(|item| item.to_string() == text))
            .unwrap_or_else(|| Self::of_setting(&text))
    }
}
