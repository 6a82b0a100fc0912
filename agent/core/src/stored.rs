//! What the agent keeps in its container's persistent directory.
//!
//! Every later release must open these files: add fields with defaults, and change nothing else
//! without raising [`FORMAT`] and migrating.

pub use crate::bottlerocket::container::{FILES, LAST_VALID, LOCK, STATE, STATUS, USER_DATA};

use crate::aws::profile::{Issued, Keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::collections::BTreeSet;

pub const FORMAT: u32 = 1;

/// The few facts that the host cannot tell us again. None is a secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    /// The times of the credentials on the host, whose file holds none.
    pub lease: Option<CredentialTimes>,
    /// Set from a commit of kubelet's settings until kubelet is seen to have them.
    pub awaited_render: Option<AwaitedRender>,
    /// Fingerprints of the appends that were begun.
    pub appended: BTreeSet<String>,
    /// The last Roles Anywhere session, and the fingerprint of the request for it.
    pub session: Option<(CredentialTimes, String)>,
    /// The last provider ID that merely followed from the other settings, and so was nobody's choice.
    pub derived_provider_id: Option<String>,
    pub control_restarted_at: Option<Timestamp>,
    /// The name that the node had before its last change, and the time of that change.
    pub left_behind: Option<(String, Timestamp)>,
}

/// When the keys with this fingerprint were issued, and when they end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialTimes {
    pub fingerprint: String,
    pub retrieved_at: Timestamp,
    pub expires_at: Timestamp,
}

impl CredentialTimes {
    pub fn of(issued: &Issued) -> Self {
        Self {
            fingerprint: issued.keys.fingerprint(),
            retrieved_at: issued.retrieved_at,
            expires_at: issued.expires_at,
        }
    }

    pub fn covers(&self, keys: &Keys) -> bool {
        self.fingerprint == keys.fingerprint()
    }
}

/// The host as it was before the commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AwaitedRender {
    pub rendered_at: Option<Timestamp>,
    pub kubelets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

pub fn encode(content: &impl Serialize) -> Vec<u8> {
    let format = FORMAT;
    serde_json::to_vec_pretty(&Versioned { format, content }).unwrap_or_default()
}

/// `None` if the file is damaged or of a later format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let file: Versioned<T> = serde_json::from_slice(bytes).ok()?;
    (file.format == FORMAT).then_some(file.content)
}
