//! The files that each of the host's services is configured by.

pub use super::paths::*;

use super::datastore::Datastore;
use super::model::Key;
use super::template::line;
use super::{host_files, kubelet_files};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Aws,
    Containerd,
    Hostname,
    HostContainers,
    Kubernetes,
    Pki,
    StaticPods,
    Sysctl,
    /// Whatever restarts nothing that is simulated.
    Others,
}

pub type Rendered = (&'static str, u32, Vec<u8>);

impl Service {
    pub const ALL: [Self; 9] = [
        Self::Aws,
        Self::Containerd,
        Self::StaticPods,
        Self::Sysctl,
        Self::Hostname,
        Self::HostContainers,
        Self::Kubernetes,
        Self::Pki,
        Self::Others,
    ];

    pub fn affected_by(key: &Key) -> &'static [Self] {
        let names: Vec<&str> = key.iter().map(String::as_str).collect();
        match names[..] {
            ["kubernetes", "static-pods", ..] => &[Self::StaticPods],
            ["kernel", "sysctl", _] => &[Self::Sysctl],
            ["aws", "profile"] | ["kubernetes", ..] => &[Self::Kubernetes],
            ["aws", ..] => &[Self::Aws],
            ["network", "hostname"] => &[Self::Hostname],
            ["network", "https-proxy" | "no-proxy"] => {
                &[Self::Containerd, Self::Kubernetes, Self::HostContainers]
            }
            ["host-containers", ..] => &[Self::HostContainers],
            ["container-registry", ..] => &[Self::Containerd, Self::HostContainers],
            ["container-runtime" | "oci-defaults", ..] => &[Self::Containerd],
            ["pki", ..] => &[Self::Containerd, Self::Pki],
            ["boot" | "kernel" | "motd" | "ntp" | "updates", ..] => &[Self::Others],
            _ => &[],
        }
    }

    /// `None` if a template fails, as it does on bytes that are not UTF-8.
    pub fn render(self, store: &Datastore) -> Option<Vec<Rendered>> {
        let decoded = |key: &str| store.decoded(key).unwrap_or_default();
        let text = |key: &str| String::from_utf8(decoded(key)).ok().map(Vec::from);
        Some(match self {
            Self::Aws => vec![
                (AWS_CONFIG, 0o644, text("aws.config")?),
                (AWS_CREDENTIALS, 0o644, text("aws.credentials")?),
            ],
            Self::Containerd => vec![(
                "/etc/containerd/config.toml",
                0o644,
                b"version = 2\n".into(),
            )],
            Self::StaticPods => Vec::new(),
            Self::Sysctl => vec![(KERNEL, 0o644, host_files::kernel(store).into())],
            Self::Hostname => {
                let line = line(store, "network.hostname", "HOSTNAME=", "\n");
                vec![("/etc/network/hostname.env", 0o644, line.into())]
            }
            Self::HostContainers => {
                vec![(REGISTRIES, 0o600, host_files::registries(store)?.into())]
            }
            Self::Others => vec![
                (KERNEL, 0o644, host_files::kernel(store).into()),
                (
                    BOOT_CONFIG,
                    0o644,
                    format!("{}\n", serde_json::json!(store.table("boot"))).into(),
                ),
                (UPDATES, 0o644, host_files::updates(store).into()),
                (
                    "/etc/chrony.conf",
                    0o644,
                    host_files::time_servers(store).into(),
                ),
                ("/etc/motd", 0o644, line(store, "motd", "", "\n").into()),
            ],
            Self::Kubernetes => vec![
                (KUBELET_ENV, 0o644, kubelet_files::environment(store).into()),
                (KUBELET_CONFIG, 0o600, kubelet_files::config(store).into()),
                (KUBECONFIG, 0o600, kubelet_files::kubeconfig(store).into()),
                (KUBELET_UNIT, 0o600, kubelet_files::unit(store).into()),
                (CLUSTER_CA, 0o600, decoded("kubernetes.cluster-certificate")),
                (
                    IMAGE_PROVIDERS,
                    0o600,
                    kubelet_files::image_providers(store).into(),
                ),
                (
                    SERVING_CERTIFICATE,
                    0o600,
                    text("kubernetes.server-certificate")?,
                ),
                (SERVING_KEY, 0o600, text("kubernetes.server-key")?),
                (PROXY_ENV, 0o644, host_files::proxy(store)?.into()),
            ],
            Self::Pki => {
                let bundle = host_files::authorities(store).unwrap_or_default();
                vec![(
                    CA_BUNDLE,
                    0o644,
                    store.public_roots.bytes().chain(bundle).collect(),
                )]
            }
        })
    }
}
