//! A machine's settings and user-data as a list of items with no secret in it. The node makes one from
//! what it has and `hybridctl` one from the fleet file, by the same code, so that they can be compared.

use super::format;
use crate::cluster::Rotation;
use crate::protocol::item::Item;
use crate::spec::Provider;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const TOKEN: &str = "token";
/// Half of what a Node's annotations may hold. A patch past that would lose the report too.
pub const LARGEST: usize = 128 << 10;
/// Starts the value of a CA bundle that the node trusts.
pub const TRUSTED: &str = "trusted";
/// Stands between what is shown of a value, and the digest by which it is compared.
pub const DIGEST: &str = " sha256:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// What the fleet file or user-data asks for, as far as it may be shown.
    pub given: BTreeMap<Item, String>,
    /// The host's other settings, such as the OS's defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<Item, String>,
    /// What user-data asks for, and the agent has not stored. It goes away with that user-data.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unstored: BTreeSet<Item>,
    /// Those of `other` that were set by hand. `None` from an agent that cannot tell, and so can take nothing away.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub foreign: Option<BTreeSet<Item>>,
    /// The files and sysctls whose earlier state the agent does not know.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unsaved: BTreeSet<Item>,
    /// The sysctls that were taken away and the boot settings that were changed, both of which wait for a reboot.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub lingering: BTreeSet<Item>,
    /// The taints that kubelet got after it had registered.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub late_taints: BTreeSet<Item>,
    /// For each item with a secret in it, a value that changes when the secret does. A node's
    /// are made with a key that only it has. A fleet file's are plain digests, and so are secrets too.
    #[serde(rename = "seals")]
    pub secret_hashes: BTreeMap<Item, String>,
    /// Only in the outline of a node that has seen its cluster's CA change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Rotation>,
    /// When the certificate starts and ends. A node tells that in its report, of the one in use.
    #[serde(skip)]
    pub certificate_life: Option<(Timestamp, Timestamp)>,
}

impl Outline {
    /// `None` if the text is no outline, or one of a later format.
    pub fn read(text: &str) -> Option<Self> {
        format::decode::<Self>(text.as_bytes())
            .filter(|outline| outline.given.contains_key(&Item::Provider))
    }

    pub fn text(&self) -> String {
        format::line(self)
    }

    pub fn get(&self, item: &Item) -> Option<&str> {
        self.given
            .get(item)
            .or(self.other.get(item))
            .map(String::as_str)
    }

    pub fn labels(&self) -> BTreeMap<&str, &str> {
        self.given
            .iter()
            .filter_map(|(item, value)| match item {
                Item::Label(key) => Some((&**key, &**value)),
                _ => None,
            })
            .collect()
    }

    /// Each as `key=value:Effect`.
    pub fn taints(&self, is_counted: impl Fn(&Item) -> bool) -> BTreeSet<String> {
        let all = self
            .given
            .iter()
            .chain(&self.other)
            .filter(|(item, _)| is_counted(item));
        all.flat_map(|(item, values)| taints_in(item, values))
            .collect()
    }

    pub fn is_foreign(&self, item: &Item) -> bool {
        self.foreign
            .as_ref()
            .is_some_and(|foreign| foreign.contains(item))
    }

    /// Those that say where the node enrolls.
    pub fn enrollment(&self) -> Vec<(&Item, &String)> {
        self.given
            .iter()
            .filter(|(item, _)| matches!(item, Item::Enroll(_)))
            .collect()
    }

    /// `tried` is the fingerprint of the last token that the node has sent. A token is random, and that one is spent.
    pub fn ask_for_token(&mut self, tried: Option<&str>) {
        self.other
            .insert(Item::Enroll(TOKEN.into()), tried.unwrap_or_default().into());
    }

    /// What [`Self::ask_for_token`] was given, if the node asks for one.
    pub fn tried_token(&self) -> Option<&str> {
        self.get(&Item::Enroll(TOKEN.into()))
    }

    pub fn takes_updates(&self) -> bool {
        self.get(&Item::AgentOption("updates".into())) == Some("true")
    }

    pub fn update_timeout(&self) -> Option<SignedDuration> {
        self.get(&Item::AgentOption("update_timeout".into()))?
            .parse()
            .ok()
    }

    pub fn provider(&self) -> Provider {
        match self.get(&Item::Provider) {
            Some("ssm") => Provider::Ssm,
            _ => Provider::RolesAnywhere,
        }
    }
}

pub fn taints_in(item: &Item, values: &str) -> BTreeSet<String> {
    let Item::Taint(key) = item else {
        return BTreeSet::new();
    };
    values
        .split(", ")
        .map(|value| format!("{key}={value}"))
        .collect()
}
