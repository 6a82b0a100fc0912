//! A machine's settings and user-data as a list of items with no secret in it. The node makes one from
//! what it has and `hybridctl` one from the fleet file, by the same code, so that they can be compared.

use super::format;
use crate::bottlerocket::settings::{LABELS, TAINTS};
use crate::cluster::Rotation;
use crate::spec::Provider;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The items that are no settings, or are not named by their keys.
pub const CERTIFICATE: &str = "certificate";
pub const IMAGE: &str = "image";
pub const PROVIDER: &str = "hybrid";
pub const ROLE: &str = "hybrid.iamRolesAnywhere.";
pub const ENROLL: &str = "hybrid.iamRolesAnywhere.enroll.";
const TOKEN: &str = "hybrid.iamRolesAnywhere.enroll.token";
pub const FILES: &str = "write_files.";
pub const INTERFACES: &str = "network.interfaces.";
pub const VARIANT: &str = "os.variant";
pub const INVALID: &str = "user-data";
pub const UPDATES: &str = "agent.updates";
pub const UPDATE_TIMEOUT: &str = "agent.update_timeout";
/// Stands between what is shown of a value, and the digest by which it is compared.
pub const DIGEST: &str = " sha256:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// What the fleet file or user-data asks for, as far as it may be shown.
    pub given: BTreeMap<String, String>,
    /// The host's other settings, such as the OS's defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other: BTreeMap<String, String>,
    /// What user-data asks for, and the agent has not stored. It goes away with that user-data.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub unstored: BTreeSet<String>,
    pub seals: BTreeMap<String, String>,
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
            .filter(|outline| outline.given.contains_key(PROVIDER))
    }

    pub fn text(&self) -> String {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        json["format"] = format::FORMAT.into();
        json.to_string()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.given
            .get(name)
            .or(self.other.get(name))
            .map(String::as_str)
    }

    /// For each item with a secret in it, a value that changes when the secret does. A node's seals
    /// are made with a key that only it has. A fleet file's are plain digests, and so are secrets too.
    pub fn seals(&self) -> &BTreeMap<String, String> {
        &self.seals
    }

    pub fn labels(&self) -> BTreeMap<&str, &str> {
        let entries = self.given.iter();
        entries
            .filter_map(|(name, value)| Some((entry_of(LABELS, name)?, &**value)))
            .collect()
    }

    /// Those that kubelet registers with, each as `key=value:Effect`.
    pub fn taints(&self) -> BTreeSet<String> {
        let all = self.given.iter().chain(&self.other);
        all.flat_map(|(name, values)| taints_in(name, values))
            .collect()
    }

    /// Those that say where the node enrolls.
    pub fn enrollment(&self) -> Vec<(&String, &String)> {
        self.given
            .iter()
            .filter(|(item, _)| item.starts_with(ENROLL))
            .collect()
    }

    /// `tried` is the fingerprint of the last token that the node has sent. A token is random, and that one is spent.
    pub fn ask_for_token(&mut self, tried: Option<&str>) {
        self.other
            .insert(TOKEN.into(), tried.unwrap_or_default().into());
    }

    /// What [`Self::ask_for_token`] was given, if the node asks for one.
    pub fn tried_token(&self) -> Option<&str> {
        self.get(TOKEN)
    }

    pub fn takes_updates(&self) -> bool {
        self.get(UPDATES) == Some("true")
    }

    pub fn update_timeout(&self) -> Option<SignedDuration> {
        self.get(UPDATE_TIMEOUT)?.parse().ok()
    }

    pub fn provider(&self) -> Provider {
        match self.get(PROVIDER) {
            Some("ssm") => Provider::Ssm,
            _ => Provider::RolesAnywhere,
        }
    }
}

/// The name of a label or a taint, if this is the key of one.
pub fn entry_of<'a>(table: &str, key: &'a str) -> Option<&'a str> {
    Some(
        key.strip_prefix(table)?
            .strip_prefix('.')?
            .trim_matches('"'),
    )
}

pub fn taints_in(name: &str, values: &str) -> BTreeSet<String> {
    let each = |key| {
        values
            .split(", ")
            .map(move |value| format!("{key}={value}"))
    };
    entry_of(TAINTS, name).into_iter().flat_map(each).collect()
}
