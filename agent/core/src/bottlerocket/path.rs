//! Paths on the host, and which of them users may write.

use crate::document::tree::Element;
use crate::finding::{Code, Finding};
use crate::text::redacted;
use derive_more::Display;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use std::fmt;

/// Every CA that the host trusts.
pub const CA_BUNDLE: &str = "/etc/pki/tls/certs/ca-bundle.crt";

const WRITABLE: [&str; 8] = [
    "/etc",
    "/var",
    "/opt",
    "/mnt",
    "/local",
    "/run",
    "/tmp",
    "/root/.aws",
];

const RESERVED: [(&str, &str); 7] = [
    ("/var/lib/bottlerocket", "is the settings datastore"),
    ("/local/var/lib/bottlerocket", "is the settings datastore"),
    (AWS_CONFIG, "is rendered from settings.aws.config"),
    (AWS_CREDENTIALS, "is rendered from settings.aws.credentials"),
    (API_SOCKET, "is Bottlerocket's API"),
    ("/run/host-containerd", "holds the running host containers"),
    (CONTROL_SSM_DIR, "is the SSM agent's own state"),
];

/// The files that Bottlerocket writes from its settings, and the settings that each comes from.
const RENDERED: [(&str, &str); 17] = [
    (CONTAINERD_CONFIG, "container-runtime"),
    ("/etc/host-containers", "host-containers"),
    ("/etc/hosts", "network.hosts"),
    (KUBELET_CONFIG, "kubernetes"),
    (
        "/etc/kubernetes/kubelet/credential-provider-config.yaml",
        "kubernetes.credential-providers",
    ),
    (KUBELET_ENV, "kubernetes"),
    ("/etc/kubernetes/kubelet/kubeconfig", "kubernetes"),
    ("/etc/kubernetes/kubelet/bootstrap-kubeconfig", "kubernetes"),
    (
        "/etc/kubernetes/pki/ca.crt",
        "kubernetes.cluster-certificate",
    ),
    (
        "/etc/kubernetes/pki/kubelet-server.crt",
        "kubernetes.server-certificate",
    ),
    (
        "/etc/kubernetes/pki/private/kubelet-server.key",
        "kubernetes.server-key",
    ),
    ("/etc/chrony.conf", "ntp"),
    ("/etc/motd", "motd"),
    ("/etc/network/hostname.env", "network.hostname"),
    ("/etc/network/proxy.env", "network.https-proxy"),
    (CA_BUNDLE, "pki"),
    (KUBELET_UNIT, "kubernetes"),
];

pub const AWS_CONFIG: &str = "/root/.aws/config";
pub const AWS_CREDENTIALS: &str = "/root/.aws/credentials";
pub const CONTAINERD_CONFIG: &str = "/etc/containerd/config.toml";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet/config";
pub const KUBELET_ENV: &str = "/etc/kubernetes/kubelet/env";
pub const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service.d/exec-start.conf";
pub const API_SOCKET: &str = "/run/api.sock";
pub const CONTROL_SSM_DIR: &str = "/local/host-containers/control/ssm";
const DATASTORE: &str = "/var/lib/bottlerocket/datastore/current";
const HOST_CONTAINERS: &str = "/local/host-containers";

/// An absolute path as the host sees it, with no `.`, `..` or control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", redacted(_0))]
pub struct HostPath(String);

impl HostPath {
    /// For the program's own paths, which are already in normal form.
    pub fn known(path: &str) -> Self {
        Self(path.into())
    }

    /// A host container's persistent directory.
    pub fn of_container(name: &str) -> Self {
        Self::known(HOST_CONTAINERS).join(name)
    }

    /// Bottlerocket rewrites this before each start of that host container.
    pub fn user_data_of(container: &str) -> Self {
        Self::of_container(container).join(super::container::USER_DATA)
    }

    /// One of the agent's files that a reboot is to empty.
    pub fn in_memory(container: &str, name: &str) -> Self {
        Self::known("/run/hybrid-agent").join(container).join(name)
    }

    pub fn parse(text: &str, place: impl fmt::Display) -> Result<Self, Finding> {
        let parts = text.split('/').filter(|part| !matches!(*part, "" | "."));
        let parts: Vec<&str> = parts.take(4096).collect();
        let cause = if !text.starts_with('/') {
            "is not an absolute path"
        } else if text.contains(char::is_control) {
            "holds a line break or another control character"
        } else if parts.contains(&"..") {
            "holds `..`"
        } else if text.ends_with('/') || text.ends_with("/.") {
            "names a directory"
        } else if text.len() > 1024 || parts.iter().any(|part| part.len() > 255) {
            "is past the limit of 1024 bytes, or 255 for one name"
        } else {
            return Ok(Self(format!("/{}", parts.join("/"))));
        };
        Err(Code::BadPath.at(
            place,
            format!("`{}` {cause}", redacted(text)),
            "give a file's full path, such as /var/lib/site/rack",
        ))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn join(&self, name: &str) -> Self {
        Self(format!("{}/{name}", self.0.trim_end_matches('/')))
    }

    /// The directory and the last name. The root has neither.
    pub fn split(&self) -> Option<(HostPath, &str)> {
        match self.0.rsplit_once('/')? {
            (_, "") => None,
            ("", name) => Some((Self::known("/"), name)),
            (directory, name) => Some((Self::known(directory), name)),
        }
    }

    pub fn is_inside(&self, directory: &str) -> bool {
        self.0
            .strip_prefix(directory)
            .is_some_and(|rest| rest.starts_with('/'))
    }

    pub fn survives_reboots(&self) -> bool {
        let under_any = |directories: &[&str]| directories.iter().any(|d| self.is_inside(d));
        under_any(&["/var", "/opt", "/mnt", "/local"]) && !under_any(&["/var/run", "/var/lock"])
    }

    /// Why users' content may not go here.
    pub fn refusal(&self) -> Option<String> {
        if !WRITABLE.iter().any(|directory| self.is_inside(directory)) {
            return Some(format!("{self} is read-only on Bottlerocket"));
        }
        // A container's user-data and the agent's state lie directly in its directory.
        let container_file = self.split().is_some_and(|(directory, name)| {
            let in_container = |(parent, _): (HostPath, &str)| parent.0 == HOST_CONTAINERS;
            directory.split().is_some_and(in_container) && super::container::is_reserved(name)
        });
        if container_file {
            return Some(format!("{self} belongs to a host container"));
        }
        RESERVED
            .iter()
            .find(|(path, _)| self.0 == *path || self.is_inside(path))
            .map(|(path, why)| format!("{self} may not be written: {path} {why}"))
    }

    /// Why a write here would be undone by the next apply, and would undo that apply in its turn.
    pub fn rendered_by_host(&self, place: impl fmt::Display) -> Option<Finding> {
        let is_it = |(path, _): &(&str, &str)| self.0 == *path || self.is_inside(path);
        let (_, key) = RENDERED.into_iter().find(is_it)?;
        let cause = format!("Bottlerocket writes {self} itself, from its settings");
        Some(Code::ForbiddenPath.at(
            place,
            cause,
            format!("remove this entry, and use settings.{key}"),
        ))
    }

    pub fn at(element: &Element) -> Result<Self, Finding> {
        Self::parse(element.text()?.trim_matches(' '), &element.place)
    }

    pub fn writable_at(element: &Element) -> Result<Self, Finding> {
        let path = Self::at(element)?;
        match path.refusal() {
            None => Ok(path),
            Some(cause) => Err(forbidden(&element.place, cause)),
        }
    }
}

/// The file in which Bottlerocket's datastore keeps a setting. The API has no way to unset one.
pub fn datastore_file(key: &str) -> HostPath {
    in_datastore(&["live"], key)
}

/// It holds `"weak"` or `"strong"`, and a key without one is strong.
pub fn strength_file(key: &str) -> HostPath {
    HostPath(datastore_file(key).0 + ".strength")
}

/// Every change by the API passes through this directory.
pub fn pending_transactions() -> HostPath {
    HostPath::known(DATASTORE).join("pending")
}

/// The file that holds a setting until its transaction is committed.
pub fn pending_file(transaction: &str, key: &str) -> HostPath {
    in_datastore(&["pending", transaction], key)
}

fn in_datastore(folder: &[&str], key: &str) -> HostPath {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    let datastore = HostPath::known(DATASTORE);
    let names = [folder, &["settings"], &super::settings::segments(key)].concat();
    names.into_iter().fold(datastore, |path, name| {
        path.join(&utf8_percent_encode(name, ENCODED).to_string())
    })
}

pub fn forbidden(place: impl fmt::Display, cause: String) -> Finding {
    let remedy = format!("choose another path under {}", WRITABLE.join(", "));
    Code::ForbiddenPath.at(place, cause, remedy)
}
