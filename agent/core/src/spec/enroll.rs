//! Where a node gets its own certificates.

use super::{PairPaths, Spec};
use crate::bottlerocket::path::HostPath;
use crate::secret::Secret;

/// The key and its certificate share it, so that one rename replaces both.
const FILE: &str = "pki/enrolled.pem";

#[derive(Clone, Debug, PartialEq)]
pub struct Enroll {
    pub vault: Vault,
    /// It buys the first login certificate.
    pub token: Option<Secret>,
}

/// A Vault server, and the paths at which it serves nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Vault {
    /// With no `/` at its end.
    pub url: String,
    /// In PEM. Without it, the server is trusted as any other is.
    pub authorities: Option<String>,
    pub namespace: Option<String>,
    pub auth_mount: String,
    pub role: String,
    /// Signs the certificate that AWS sees.
    pub sign_path: String,
    /// Signs the longer-lived one with which a node logs in to renew.
    pub login_sign_path: String,
}

impl Vault {
    /// By their keys under `vault`.
    pub fn paths(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let always = [
            ("authMount", &self.auth_mount),
            ("role", &self.role),
            ("signPath", &self.sign_path),
            ("loginSignPath", &self.login_sign_path),
        ];
        let namespace = self.namespace.iter().map(|name| ("namespace", name));
        always
            .into_iter()
            .chain(namespace)
            .map(|(key, text)| (key, &**text))
    }

    pub fn at(url: String) -> Self {
        Self {
            url,
            authorities: None,
            namespace: None,
            auth_mount: "hybrid".into(),
            role: "node".into(),
            sign_path: "pki/sign/node".into(),
            login_sign_path: "login/sign/node".into(),
        }
    }
}

impl PairPaths {
    pub fn enrolled(container: &str) -> Self {
        let file = HostPath::of_container(container).join(FILE);
        Self {
            certificate: file.clone(),
            key: file,
        }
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
