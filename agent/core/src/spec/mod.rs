//! What the operator asked for, checked, whichever way it was spelled.

pub mod activation;
mod enroll;

pub use enroll::Enroll;

use crate::bottlerocket::host::FileData;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::pki::Pair;
use crate::secret::Secret;
use crate::spec::activation::Activation;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, time::Duration};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub provider: Provider,
    /// One entry for each path. The pair is not among them.
    pub files: Vec<FileSpec>,
    /// `None` leaves the pair to whoever else keeps it on the host.
    pub pair: Option<Pair>,
    pub activation: Option<Activation>,
    /// Set when the agent, and not the operator, writes `credential_process`.
    pub role: Option<Role>,
    /// What a NodeConfig maps to.
    pub settings: Option<Settings>,
    pub options: Options,
}

impl Spec {
    /// Whether the fleet file or the NodeConfig gives this setting.
    pub fn gives(&self, key: &str) -> bool {
        self.options.fleet_settings.contains(key)
            || self
                .settings
                .as_ref()
                .is_some_and(|mapped| mapped.get(key).is_some())
    }

    /// The host's settings, as they will be once the NodeConfig's are in place.
    pub fn over(&self, live: &Settings) -> Settings {
        live.with(self.settings.as_ref().unwrap_or(&Settings::default()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Role {
    pub node_name: String,
    pub trust_anchor_arn: String,
    pub profile_arn: String,
    pub role_arn: String,
    pub paths: PairPaths,
}

/// The keys under `agent` and `fleet` in user-data.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub pod_identity: bool,
    pub restart_control: bool,
    pub metrics_file: Option<HostPath>,
    pub report: bool,
    pub updates: bool,
    pub update_timeout: Duration,
    pub enroll: Option<Enroll>,
    /// The settings that the fleet file gave the machine. Its datastore mixes them with the OS's own.
    pub fleet_settings: BTreeSet<String>,
    /// Those that may look public, but came from a variable.
    pub secret_settings: BTreeSet<String>,
    /// Those that the NodeConfig maps to, but which only a new machine can take.
    pub held_settings: BTreeSet<String>,
}

impl Options {
    /// The token that buys a node its first login certificate.
    pub fn token(&self) -> Option<&Secret> {
        self.enroll.as_ref()?.token.as_ref()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            pod_identity: false,
            restart_control: true,
            metrics_file: None,
            report: true,
            updates: false,
            update_timeout: Duration::from_mins(5),
            enroll: None,
            fleet_settings: BTreeSet::new(),
            secret_settings: BTreeSet::new(),
            held_settings: BTreeSet::new(),
        }
    }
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

impl Default for PairPaths {
    fn default() -> Self {
        Self::in_directory(&HostPath::known("/var/lib/eks-hybrid/roles-anywhere/pki"))
    }
}

impl PairPaths {
    pub fn in_directory(directory: &HostPath) -> Self {
        Self {
            certificate: directory.join("node.crt"),
            key: directory.join("node.key"),
        }
    }

    pub fn in_one_file(file: HostPath) -> Self {
        Self {
            certificate: file.clone(),
            key: file,
        }
    }

    pub fn survive_reboots(&self) -> bool {
        self.certificate.survives_reboots() && self.key.survives_reboots()
    }

    /// Where the agent puts a chain that came with the certificate.
    pub fn chain(&self) -> HostPath {
        HostPath::known(&format!("{}.chain", self.certificate.as_str()))
    }
}
