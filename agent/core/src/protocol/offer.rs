//! An update, as it travels in a Secret. It is the whole state that the fleet file asks for, so
//! the node works out for itself what differs.

use super::format;
use super::item::Item;
use crate::bottlerocket::host::Version;
use crate::secret::{self, Secret};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeSet;

/// A Secret holds no more.
pub const LARGEST: usize = 1 << 20;
pub const LIFE: SignedDuration = SignedDuration::from_mins(15);

/// It has no `Debug`, since it holds the node's secrets.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Update {
    pub image: String,
    pub user_data: String,
    /// Nested, as the API takes them.
    pub settings: Value,
    /// The keys that stay as they are, though the fleet file no longer gives them.
    #[serde(default)]
    pub keeps: BTreeSet<String>,
    /// What was set by hand, and is to go.
    #[serde(default)]
    pub prunes: BTreeSet<Item>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<BootStep>,
}

/// Only an agent whose report has `os` knows of these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BootStep {
    /// Write this OS version to the spare bank. The rest of the update is empty.
    Download(Version),
    /// Boot that bank, on trial. The rest of the update is empty.
    Switch(Version),
    /// Make the update, and try it by a reboot.
    Reboot,
}

impl BootStep {
    /// If so, the node must have been drained.
    pub fn reboots(self) -> bool {
        !matches!(self, Self::Download(_))
    }
}

/// Which Node an update is for, and what the operator has allowed.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub node_uid: String,
    /// The Node is Ready, and so must be after the update.
    pub is_ready: bool,
    pub allows_unguarded: bool,
    pub expires_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    #[serde(flatten)]
    pub terms: Terms,
    /// Makes each offer's hash its own, and useless for testing a guess at a secret.
    nonce: String,
    #[serde(flatten)]
    pub update: Update,
}

impl Update {
    /// The bytes of the Secret, whose fingerprint goes on the Node. `None` if the system gives no random numbers.
    pub fn offer(self, terms: Terms) -> Option<Secret<Vec<u8>>> {
        Some(Secret::new(format::encode(&Offer {
            terms,
            nonce: secret::random()?,
            update: self,
        })))
    }
}

/// Where `hybridctl apply` keeps its offers, its records and its lock.
pub const NAMESPACE: &str = "hybrid-system";

/// The key of an offer's Secret that holds the update.
pub const UPDATE_KEY: &str = "update";

/// The name of the Secret that holds a node's update, and of the Role that lets it read that.
pub fn offer_name(node: &str) -> String {
    format!("update-{node}")
}
