//! `record.json`: what the agent stores beyond the `state.json` of release 0.1.0, which leaves
//! this file alone after a roll-back. Add fields with defaults, and change nothing else.

use super::budget::Budget;
use hybrid_core::aws::session::SessionRequest;
use hybrid_core::bottlerocket::settings::{NODE_NAME, Settings};
use hybrid_core::identity::helper;
use hybrid_core::names::is_instance_id;
use hybrid_core::secret::fingerprint;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

/// It has no `Debug`, since a helper's command may hold a key's password.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The fingerprint of the user-data in use. The next two start anew when it changes.
    pub user_data: String,
    pub put_backs: Budget,
    /// The version of the OS under which those were counted.
    pub os_version: String,
    /// Every setting has been as this user-data asks, so any further commit is a put-back.
    pub was_in_place: bool,
    /// The session requests that AWS refused when it last answered them.
    pub refused: Vec<Refused>,
    /// For each setting that came from `DescribeCluster`, its value's fingerprint.
    /// `None` until the first lookup.
    pub discovered: Option<BTreeMap<String, String>>,
    /// The fingerprint of a DNS address that is left over from another cluster.
    pub stale_dns: Option<String>,
    /// The name and provider ID that kubelet was last seen to have from the agent.
    pub confirmed_identity: Option<[String; 2]>,
    /// The name and the operator's provider ID that a change to SSM overwrote, by their keys.
    pub replaced_identity: BTreeMap<String, String>,
    /// The `credential_process` that a change to SSM took out of `aws.config`.
    pub removed_helper: Option<String>,
    /// Files of the agent's own that earlier user-data asked for.
    pub unwanted_files: BTreeSet<String>,
    /// Where earlier user-data had its pair.
    pub earlier_pair: BTreeSet<String>,
    /// The files and settings that user-data has stopped asking for, and since when.
    pub dropped_files: BTreeMap<String, Timestamp>,
    pub dropped_settings: BTreeMap<String, Timestamp>,
    /// The labels that user-data has stopped asking for, each with the UID of the last Node seen
    /// without it. They stay in kubelet's flags, so a Node that is made anew has them again.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped_labels: BTreeMap<String, Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// Random, and never sent anywhere, so that nobody can test a guess against the hashes of the node's secrets.
    #[serde(rename = "seal_key", skip_serializing_if = "Option::is_none")]
    pub hash_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub journal_scrub: Option<JournalScrub>,
    /// The node's address, if it was last seen on another interface than the primary one.
    /// Bottlerocket never picks such an address, so the operator did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_address: Option<IpAddr>,
}

/// The one try at taking first-boot user-data out of the host's journal.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JournalScrub {
    pub at: Timestamp,
    pub failure: Option<String>,
}

/// The machine to which the node's identity belongs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    /// The BIOS UUID.
    pub machine: String,
    pub node: String,
    /// This is another machine, and the owner has shown that it runs.
    pub has_answered: bool,
}

/// The fingerprints of a session request, and of the certificate in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refused {
    pub request: String,
    pub certificate: String,
}

impl Refused {
    pub fn of(request: &SessionRequest) -> Self {
        Self {
            request: request.fingerprint(),
            certificate: fingerprint(&request.pair.leaf.der),
        }
    }

    /// One that an earlier release stored is known by its certificate alone.
    pub fn is_of(&self, request: &SessionRequest) -> bool {
        if SessionRequest::is_earlier_fingerprint(&self.request) {
            self.certificate == fingerprint(&request.pair.leaf.der)
        } else {
            self.request == request.fingerprint()
        }
    }
}

impl Record {
    /// The host's settings as they were before a change to SSM, for a return to Roles Anywhere.
    pub fn before_ssm(&self, live: &Settings) -> Settings {
        let mut restored = self.with_removed_helper(live);
        if live.text(NODE_NAME).is_some_and(is_instance_id) {
            for (key, value) in &self.replaced_identity {
                restored.set(key, value.as_str());
            }
        }
        restored
    }
    /// The host's settings, with the helper back in them if the agent took it out.
    pub fn with_removed_helper(&self, live: &Settings) -> Settings {
        match &self.removed_helper {
            Some(command) if helper::command_in(live).is_none() => {
                live.with(&helper::with_command(live, Some(command)))
            }
            _ => live.clone(),
        }
    }
}
