//! What a decision may know about a host.

use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::secret::Secret;
use crate::text;
use derive_more::Display;
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::str::FromStr;

/// A read-only view of the host's files and processes.
pub trait HostView {
    /// Follows links, inside the host's root.
    fn file(&self, path: &HostPath) -> Seen;
    /// As [`HostView::file`], and a later change to the file starts another pass.
    fn watched_file(&self, path: &HostPath) -> Seen;
    /// A later change among the directory's entries starts another pass.
    fn watch_directory(&self, _path: &HostPath) {}
    /// Whether the path's last name is a symbolic link.
    fn is_link(&self, path: &HostPath) -> bool;
    /// Where a write to `path` would land, once links among its directories are followed.
    fn destination(&self, path: &HostPath) -> HostPath;
    fn kubelets(&self) -> Vec<Process>;
    /// Whether an empty [`HostView::kubelets`] proves that none runs.
    fn lists_processes(&self) -> bool {
        false
    }
    /// The addresses that the machine has now. `None` if they cannot be listed.
    fn addresses(&self) -> Option<Vec<InterfaceAddress>> {
        None
    }
    /// Whether an agent holds the lock of the host container with this name.
    fn runs_agent(&self, _container: &str) -> bool {
        false
    }
    /// Whether every [`HostView::watched_file`] of this pass is in fact watched.
    fn notices_changes(&self) -> bool {
        true
    }
}

/// From the text of `/proc/uptime`.
pub fn uptime(text: &str) -> Option<std::time::Duration> {
    std::time::Duration::try_from_secs_f64(text.split_whitespace().next()?.parse().ok()?).ok()
}

/// A host container's root filesystem is there from the end of its image's pull until it stops.
pub fn container_exists(name: &str, host: &dyn HostView) -> bool {
    let root = format!("/run/host-containerd/io.containerd.runtime.v2.task/default/{name}/rootfs");
    host.file(&HostPath::known(&root)) != Seen::Missing
}

/// No two boots have the same.
pub fn boot_id(host: &dyn HostView) -> String {
    host.file(&HostPath::known("/proc/sys/kernel/random/boot_id"))
        .text()
        .trim()
        .into()
}

/// A machine that has yet to be made: it has no file and no process.
pub struct NoHost;

impl HostView for NoHost {
    fn file(&self, _: &HostPath) -> Seen {
        Seen::Missing
    }

    fn watched_file(&self, _: &HostPath) -> Seen {
        Seen::Missing
    }

    fn is_link(&self, _: &HostPath) -> bool {
        false
    }

    fn destination(&self, path: &HostPath) -> HostPath {
        path.clone()
    }

    fn kubelets(&self) -> Vec<Process> {
        Vec::new()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    /// Process ID and start tick: a later process has another.
    pub id: String,
    pub arguments: Vec<String>,
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct InterfaceAddress {
    pub interface: String,
    /// The address, with the length of its prefix.
    pub network: IpNet,
}

pub struct Observed<'a> {
    pub settings: &'a Settings,
    pub os: &'a Os,
    pub host: &'a dyn HostView,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Seen {
    Missing,
    /// It is there, but is no regular file or cannot be read.
    Unreadable(String),
    File(FileData, Timestamp),
}

impl Seen {
    /// The one reason for being [`Seen::Unreadable`] that another try cannot change.
    pub const NOT_REGULAR: &str = "it is not a regular file";

    pub fn bytes(&self) -> &[u8] {
        match self {
            Seen::File(data, _) => data.content.expose(),
            _ => &[],
        }
    }

    /// Empty unless the file is there and is text.
    pub fn text(&self) -> &str {
        text::decode_utf8(self.bytes()).unwrap_or_default()
    }

    pub fn modified(&self) -> Option<Timestamp> {
        match self {
            Seen::File(_, modified) => Some(*modified),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FileData {
    pub content: Secret<Vec<u8>>,
    pub mode: u32,
    pub owner: Owner,
}

impl FileData {
    /// Owned by root.
    pub fn new(content: impl Into<Vec<u8>>, mode: u32) -> Self {
        Self {
            content: Secret::new(content.into()),
            mode,
            owner: Owner::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

/// The name that the docs and `hybridctl render` give the agent's host container.
pub const DEFAULT_CONTAINER: &str = "hybrid-setup";

/// The API's answer to `GET /os`.
#[derive(Clone, Debug, Deserialize)]
pub struct Os {
    pub variant_id: String,
    pub version_id: String,
    /// By their keys, each of which may be a table's. `None` if the API does not list them, as before 1.33.
    #[serde(skip)]
    pub generators: Option<BTreeMap<String, Generator>>,
}

/// A program that gives a setting its value at a boot that finds it unset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generator {
    pub command: String,
    pub strength: Strength,
}

/// An OS update drops a weak value, and so brings its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strength {
    Strong,
    Weak,
}

impl Os {
    pub fn version(&self) -> Option<Version> {
        self.version_id.parse().ok()
    }

    /// `credential_process` needs `sh`.
    pub fn has_shell(&self) -> bool {
        self.version().is_none_or(|v| v >= Version::FIRST_HYBRID)
    }

    /// VMware variants got `aws-iam-authenticator` in the release that brought `sh`.
    pub fn has_authenticator(&self) -> bool {
        self.has_shell() || self.is_ec2()
    }

    pub fn is_ec2(&self) -> bool {
        self.variant_id.starts_with("aws-")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize, Deserialize)]
#[display("{_0}.{_1}.{_2}")]
#[serde(try_from = "String", into = "String")]
pub struct Version(pub u32, pub u32, pub u32);

impl Version {
    pub const FIRST_HYBRID: Version = Version(1, 37, 0);
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl TryFrom<String> for Version {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let release = text.trim_start_matches('v').split(['-', '+']).next();
        let numbers = release.unwrap_or_default().split('.').map(str::parse);
        match numbers.collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[major, minor]) => Ok(Self(major, minor, 0)),
            Ok(&[major, minor, patch]) => Ok(Self(major, minor, patch)),
            _ => Err("give a Bottlerocket version, such as 1.50.0"),
        }
    }
}
