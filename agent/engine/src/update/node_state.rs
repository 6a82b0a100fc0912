//! What an offer is held against.

use super::stock::Stock;
use crate::health::Health;
use crate::store::Store;
use hybrid_core::bottlerocket::host::Observed;
use hybrid_core::secret::Secret;
use hybrid_core::spec::Spec;
use jiff::Timestamp;

/// The node as it is.
pub struct NodeState<'a> {
    pub seen: &'a Observed<'a>,
    pub container: &'a str,
    pub spec: &'a Spec,

    pub store: &'a Store,
    /// `None` if the OS does not tell its defaults.
    pub stock: Option<&'a Stock>,
    /// The copy of user-data that the agent runs on, while the current one is invalid.
    pub last_valid: Option<&'a Secret<Vec<u8>>>,
    pub health: &'a Health,
    pub now: Timestamp,
}
