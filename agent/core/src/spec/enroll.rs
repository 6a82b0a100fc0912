//! Where a node gets its own certificates.

use super::{PairPaths, Spec};
use crate::bottlerocket::path::HostPath;
use crate::secret::Secret;
use crate::vault::Vault;

/// The key and its certificate share it, so that one rename replaces both.
const FILE: &str = "pki/enrolled.pem";

#[derive(Clone, Debug, PartialEq)]
pub struct Enroll {
    pub vault: Vault,
    /// It buys the first login certificate.
    pub token: Option<Secret>,
}

impl PairPaths {
    pub fn enrolled(container: &str) -> Self {
        Self::in_one_file(HostPath::of_container(container).join(FILE))
    }

    pub fn are_enrolled(&self) -> bool {
        let container = self
            .key
            .as_str()
            .strip_suffix(FILE)
            .and_then(|rest| rest.rsplit('/').nth(1));
        container.is_some_and(|name| *self == Self::enrolled(name))
    }
}

impl Spec {
    /// Whether the agent makes the pair itself.
    pub fn enrolls(&self) -> bool {
        self.options.enroll.is_some()
    }
}
