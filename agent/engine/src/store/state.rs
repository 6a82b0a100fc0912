//! `state.json`. Add fields with defaults, and change nothing else.

use hybrid_core::aws_profile::{Issued, Keys};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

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
