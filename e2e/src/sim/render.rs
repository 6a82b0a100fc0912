//! The files that each of the host's services is configured by.

use super::datastore::Datastore;
use super::model::Key;
use serde_json::Value;

pub const KUBELET_UNIT: &str = "/etc/systemd/system/kubelet.service.d/exec-start.conf";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet/config";
pub const KUBELET_ENV: &str = "/etc/kubernetes/kubelet/env";
pub const KUBECONFIG: &str = "/etc/kubernetes/kubelet/kubeconfig";
pub const CLUSTER_CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const PROXY_ENV: &str = "/etc/network/proxy.env";
pub const CA_BUNDLE: &str = "/etc/pki/tls/certs/ca-bundle.crt";
pub const AWS_CONFIG: &str = "/root/.aws/config";
pub const AWS_CREDENTIALS: &str = "/root/.aws/credentials";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Aws,
    Hostname,
    HostContainers,
    Kubernetes,
    Pki,
}

pub type Rendered = (&'static str, u32, Vec<u8>);

impl Service {
    pub const ALL: [Self; 5] = [
        Self::Aws,
        Self::Hostname,
        Self::HostContainers,
        Self::Kubernetes,
        Self::Pki,
    ];

    pub fn affected_by(key: &Key) -> &'static [Self] {
        let names: Vec<&str> = key.iter().map(String::as_str).collect();
        match names[..] {
            ["kubernetes", "static-pods", ..] => &[],
            ["aws", "profile"] | ["kubernetes", ..] => &[Self::Kubernetes],
            ["aws", ..] => &[Self::Aws],
            ["network", "hostname"] => &[Self::Hostname],
            ["network", "https-proxy" | "no-proxy"] => &[Self::Kubernetes, Self::HostContainers],
            ["host-containers" | "container-registry", ..] => &[Self::HostContainers],
            ["pki", ..] => &[Self::Pki],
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
            Self::Hostname => {
                let line = line(store, "network.hostname", "HOSTNAME=", "\n");
                vec![("/etc/network/hostname.env", 0o644, line.into())]
            }
            Self::HostContainers => Vec::new(),
            Self::Kubernetes => vec![
                (KUBELET_ENV, 0o644, environment(store).into()),
                (KUBELET_CONFIG, 0o600, config(store).into()),
                (KUBECONFIG, 0o600, kubeconfig(store).into()),
                (KUBELET_UNIT, 0o600, unit(store).into()),
                (CLUSTER_CA, 0o600, decoded("kubernetes.cluster-certificate")),
                (PROXY_ENV, 0o644, proxy(store).into()),
            ],
            Self::Pki => {
                let bundles = store.table("pki");
                let trusted = bundles
                    .keys()
                    .filter(|name| store.is_true(&format!("pki.{name}.trusted")));
                let bundle = trusted.flat_map(|name| decoded(&format!("pki.{name}.data")));
                vec![(
                    CA_BUNDLE,
                    0o644,
                    store.public_roots.bytes().chain(bundle).collect(),
                )]
            }
        })
    }
}

fn words(value: Option<&Value>) -> Vec<String> {
    match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items.iter().flat_map(|item| words(Some(item))).collect(),
        Some(Value::String(text)) => vec![text.clone()],
        Some(other) => vec![other.to_string()],
    }
}

/// Nothing if the setting is unset. Values go in escaped and unquoted, as on the real host.
fn line(store: &Datastore, key: &str, before: &str, after: &str) -> String {
    let values = words(store.get(key));
    values
        .iter()
        .map(|value| format!("{before}{}{after}", escaped(value)))
        .collect()
}

/// The templates escape a plain substitution as if for HTML.
fn escaped(value: &str) -> String {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("\"", "&quot;"),
        ("'", "&#x27;"),
        ("`", "&#x60;"),
        ("=", "&#x3D;"),
    ];
    entities
        .iter()
        .fold(value.into(), |text, (from, to)| text.replace(from, to))
}

fn environment(store: &Datastore) -> String {
    let list = |table: &str| {
        let mut pairs = Vec::new();
        for (name, values) in store.table(table) {
            pairs.extend(
                words(Some(&values))
                    .iter()
                    .map(|value| format!("{name}={value}")),
            );
        }
        pairs.join(",")
    };
    format!(
        "{}NODE_LABELS={}\nNODE_TAINTS={}\n",
        line(store, "kubernetes.node-ip", "NODE_IP=", "\n"),
        list("kubernetes.node-labels"),
        list("kubernetes.node-taints")
    )
}

/// Each setting under `kubernetes` that kubelet validates, and its name in kubelet's config.
const PLAIN_OPTIONS: [(&str, &str); 19] = [
    ("max-pods", "maxPods"),
    ("container-log-max-files", "containerLogMaxFiles"),
    ("container-log-max-size", "containerLogMaxSize"),
    ("container-log-max-workers", "containerLogMaxWorkers"),
    (
        "container-log-monitor-interval",
        "containerLogMonitorInterval",
    ),
    ("event-burst", "eventBurst"),
    ("event-qps", "eventRecordQPS"),
    (
        "image-gc-high-threshold-percent",
        "imageGCHighThresholdPercent",
    ),
    (
        "image-gc-low-threshold-percent",
        "imageGCLowThresholdPercent",
    ),
    ("image-maximum-gc-age", "imageMaximumGCAge"),
    ("image-minimum-gc-age", "imageMinimumGCAge"),
    ("kube-api-burst", "kubeAPIBurst"),
    ("kube-api-qps", "kubeAPIQPS"),
    ("max-parallel-image-pulls", "maxParallelImagePulls"),
    ("registry-burst", "registryBurst"),
    ("registry-qps", "registryPullQPS"),
    ("reserved-cpus", "reservedSystemCPUs"),
    ("shutdown-grace-period", "shutdownGracePeriod"),
    (
        "shutdown-grace-period-for-critical-pods",
        "shutdownGracePeriodCriticalPods",
    ),
];

fn list_option(store: &Datastore, key: &str, option: &str) -> String {
    store
        .get(key)
        .map_or(String::new(), |list| format!("{option}: {list}\n"))
}

fn config(store: &Datastore) -> String {
    let dns = line(store, "kubernetes.cluster-dns-ip", "- ", "\n");
    [
        "---\nkind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\n".into(),
        line(store, "kubernetes.cluster-domain", "clusterDomain: ", "\n"),
        if dns.is_empty() {
            dns
        } else {
            format!("clusterDNS:\n{dns}")
        },
        line(store, "kubernetes.provider-id", "providerID: ", "\n"),
        line(
            store,
            "kubernetes.server-tls-bootstrap",
            "serverTLSBootstrap: ",
            "\n",
        ),
        PLAIN_OPTIONS
            .map(|(key, option)| {
                line(
                    store,
                    &format!("kubernetes.{key}"),
                    &format!("{option}: "),
                    "\n",
                )
            })
            .concat(),
        list_option(
            store,
            "kubernetes.allowed-unsafe-sysctls",
            "allowedUnsafeSysctls",
        ),
        "readOnlyPort: 0\n".into(),
    ]
    .concat()
}

fn kubeconfig(store: &Datastore) -> String {
    let cluster = store.text("kubernetes.api-server").map_or(
        serde_json::json!({}),
        |server| serde_json::json!({"server": server, "certificate-authority": CLUSTER_CA}),
    );
    let mut user = serde_json::json!({});
    if let (Some("aws"), Some(name)) = (
        store.text("kubernetes.authentication-mode"),
        store.text("kubernetes.cluster-name"),
    ) {
        let mut arguments = vec!["token", "-i", name];
        arguments.extend(
            store
                .text("aws.region")
                .into_iter()
                .flat_map(|region| ["--region", region]),
        );
        user["exec"] = serde_json::json!({
            "apiVersion": "client.authentication.k8s.io/v1beta1",
            "command": "/usr/bin/aws-iam-authenticator",
            "args": arguments,
        });
    }
    let file = serde_json::json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "kubernetes", "cluster": cluster}],
        "users": [{"name": "kubelet", "user": user}],
        "contexts": [{"name": "kubelet", "context": {"cluster": "kubernetes", "user": "kubelet"}}],
        "current-context": "kubelet",
    });
    format!("{file:#}\n")
}

fn unit(store: &Datastore) -> String {
    let flag = |key, name: &str| line(store, key, &format!("    {name} "), " \\\n");
    [
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet \\\n",
        &flag("kubernetes.cloud-provider", "--cloud-provider").replace("&quot;", "\""),
        &format!("    --kubeconfig {KUBECONFIG} \\\n    --config {KUBELET_CONFIG} \\\n"),
        &flag("kubernetes.hostname-override", "--hostname-override"),
        "    --node-ip ${NODE_IP} \\\n    --node-labels \"${NODE_LABELS}\" \\\n",
        "    --register-with-taints \"${NODE_TAINTS}\"\n",
    ]
    .concat()
}

fn proxy(store: &Datastore) -> String {
    line(store, "network.https-proxy", "HTTPS_PROXY=", "\n")
}
