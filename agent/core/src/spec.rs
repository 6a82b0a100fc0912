//! What the operator asked for, checked, whichever way it was spelled.

use crate::host::FileData;
use crate::path::HostPath;
use crate::pki::Pair;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub provider: Provider,
    /// One entry for each path. The pair is not among them.
    pub files: Vec<FileSpec>,
    /// `None` leaves the pair to whoever else keeps it on the host.
    pub pair: Option<Pair>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Provider {
    #[default]
    #[serde(rename = "ssm")]
    Ssm,
    #[serde(rename = "iam-ra")]
    RolesAnywhere,
}

impl Provider {
    pub fn label(self) -> &'static str {
        match self {
            Provider::Ssm => "ssm",
            Provider::RolesAnywhere => "iam-ra",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileSpec {
    pub path: HostPath,
    pub data: FileData,
    /// The content goes after whatever the host's file holds.
    pub append: bool,
}

/// Where a pair is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct PairPaths {
    pub certificate: HostPath,
    pub key: HostPath,
}

impl PairPaths {
    pub const DEFAULT_DIRECTORY: &str = "/var/lib/eks-hybrid/roles-anywhere/pki";

    pub fn in_directory(directory: &HostPath) -> Self {
        Self {
            certificate: directory.join("node.crt"),
            key: directory.join("node.key"),
        }
    }

    /// Where the agent puts a chain that came with the certificate.
    pub fn chain(&self) -> HostPath {
        HostPath::known(&format!("{}.chain", self.certificate.as_str()))
    }
}
