//! Every kubelet option that Bottlerocket can honour.

use std::sync::LazyLock;

/// How a value differs between kubelet's config, its flag and Bottlerocket's setting.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Plain,
    /// In a flag, items between commas.
    List,
    /// In a flag, `name=value` or `name<value` between commas.
    Table,
    Taints,
    /// A table of switches, set as the list of those that are on.
    Switches,
    ReservedMemory,
    /// The path of a `write_files` entry, set as that file's content.
    File,
    /// The path of a `write_files` entry that holds a CredentialProviderConfig.
    CredentialProviders,
    /// The OS has no setting, and only these values, between `|`, are accepted.
    Fixed,
}

/// The config key, the flag, the form, and the setting under `kubernetes` or the fixed value.
pub struct Row(
    pub &'static str,
    pub &'static str,
    pub Form,
    pub &'static str,
);

// The fields were released without names.
impl Row {
    pub(super) fn config_key(&self) -> &'static str {
        self.0
    }

    pub(super) fn flag(&self) -> &'static str {
        self.1
    }

    pub(super) fn form(&self) -> Form {
        self.2
    }

    pub(super) fn setting(&self) -> &'static str {
        self.3
    }
}

use Form::*;

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    Row("", "node-labels", Table, "node-labels"),
    Row("registerWithTaints", "register-with-taints", Taints, "node-taints"),
    Row("clusterDNS", "cluster-dns", List, "cluster-dns-ip"),
    Row("clusterDomain", "cluster-domain", Plain, "cluster-domain"),
    Row("maxPods", "max-pods", Plain, "max-pods"),
    Row("podPidsLimit", "pod-max-pids", Plain, "pod-pids-limit"),
    Row("providerID", "provider-id", Plain, "provider-id"),
    Row("", "node-ip", Plain, "node-ip"),
    Row("", "cloud-provider", Plain, "cloud-provider"),
    Row("logging.verbosity", "v", Plain, "log-level"),
    Row("evictionHard", "eviction-hard", Table, "eviction-hard"),
    Row("evictionSoft", "eviction-soft", Table, "eviction-soft"),
    Row("evictionSoftGracePeriod", "eviction-soft-grace-period", Table, "eviction-soft-grace-period"),
    Row("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period", Plain, "eviction-max-pod-grace-period"),
    Row("kubeReserved", "kube-reserved", Table, "kube-reserved"),
    Row("systemReserved", "system-reserved", Table, "system-reserved"),
    Row("reservedSystemCPUs", "reserved-cpus", Plain, "reserved-cpus"),
    Row("imageGCHighThresholdPercent", "image-gc-high-threshold", Plain, "image-gc-high-threshold-percent"),
    Row("imageGCLowThresholdPercent", "image-gc-low-threshold", Plain, "image-gc-low-threshold-percent"),
    Row("imageMinimumGCAge", "minimum-image-ttl-duration", Plain, "image-minimum-gc-age"),
    Row("imageMaximumGCAge", "", Plain, "image-maximum-gc-age"),
    Row("registryPullQPS", "registry-qps", Plain, "registry-qps"),
    Row("registryBurst", "registry-burst", Plain, "registry-burst"),
    Row("eventRecordQPS", "event-qps", Plain, "event-qps"),
    Row("eventBurst", "event-burst", Plain, "event-burst"),
    Row("kubeAPIQPS", "kube-api-qps", Plain, "kube-api-qps"),
    Row("kubeAPIBurst", "kube-api-burst", Plain, "kube-api-burst"),
    Row("containerLogMaxSize", "container-log-max-size", Plain, "container-log-max-size"),
    Row("containerLogMaxFiles", "container-log-max-files", Plain, "container-log-max-files"),
    Row("containerLogMaxWorkers", "", Plain, "container-log-max-workers"),
    Row("containerLogMonitorInterval", "", Plain, "container-log-monitor-interval"),
    Row("cpuCFSQuota", "cpu-cfs-quota", Plain, "cpu-cfs-quota-enforced"),
    Row("cpuManagerPolicy", "cpu-manager-policy", Plain, "cpu-manager-policy"),
    Row("cpuManagerReconcilePeriod", "cpu-manager-reconcile-period", Plain, "cpu-manager-reconcile-period"),
    Row("cpuManagerPolicyOptions", "cpu-manager-policy-options", Switches, "cpu-manager-policy-options"),
    Row("topologyManagerPolicy", "topology-manager-policy", Plain, "topology-manager-policy"),
    Row("topologyManagerScope", "topology-manager-scope", Plain, "topology-manager-scope"),
    Row("topologyManagerPolicyOptions", "topology-manager-policy-options", Table, "topology-manager-policy-options"),
    Row("memoryManagerPolicy", "memory-manager-policy", Plain, "memory-manager-policy"),
    Row("reservedMemory", "reserved-memory", ReservedMemory, "memory-manager-reserved-memory"),
    Row("shutdownGracePeriod", "", Plain, "shutdown-grace-period"),
    Row("shutdownGracePeriodCriticalPods", "", Plain, "shutdown-grace-period-for-critical-pods"),
    Row("allowedUnsafeSysctls", "allowed-unsafe-sysctls", List, "allowed-unsafe-sysctls"),
    Row("seccompDefault", "seccomp-default", Plain, "seccomp-default"),
    Row("serverTLSBootstrap", "rotate-server-certificates", Plain, "server-tls-bootstrap"),
    Row("tlsCertFile", "tls-cert-file", File, "server-certificate"),
    Row("tlsPrivateKeyFile", "tls-private-key-file", File, "server-key"),
    Row("maxParallelImagePulls", "", Plain, "max-parallel-image-pulls"),
    Row("singleProcessOOMKill", "", Plain, "single-process-oom-kill"),
    Row("memorySwap.swapBehavior", "", Plain, "memory-swap-behavior"),
    Row("userNamespaces.idsPerPod", "", Plain, "ids-per-pod"),
    Row("", "image-credential-provider-config", CredentialProviders, "credential-providers"),
    Row("apiVersion", "", Fixed, "kubelet.config.k8s.io/v1beta1"),
    Row("kind", "", Fixed, "KubeletConfiguration"),
    Row("address", "address", Fixed, "0.0.0.0"),
    Row("authentication.anonymous.enabled", "anonymous-auth", Fixed, "false"),
    Row("authentication.webhook.enabled", "authentication-token-webhook", Fixed, "true"),
    Row("authentication.webhook.cacheTTL", "", Fixed, "2m|2m0s"),
    Row("authentication.x509.clientCAFile", "client-ca-file", Fixed, "/etc/kubernetes/pki/ca.crt"),
    Row("authorization.mode", "authorization-mode", Fixed, "Webhook"),
    Row("authorization.webhook.cacheAuthorizedTTL", "", Fixed, "5m|5m0s"),
    Row("authorization.webhook.cacheUnauthorizedTTL", "", Fixed, "30s"),
    Row("cgroupDriver", "cgroup-driver", Fixed, "systemd"),
    Row("cgroupRoot", "cgroup-root", Fixed, "/"),
    Row("containerRuntimeEndpoint", "container-runtime-endpoint", Fixed, "unix:///run/containerd/containerd.sock"),
    Row("hairpinMode", "hairpin-mode", Fixed, "hairpin-veth"),
    Row("protectKernelDefaults", "protect-kernel-defaults", Fixed, "true"),
    Row("readOnlyPort", "read-only-port", Fixed, "0"),
    Row("resolvConf", "resolv-conf", Fixed, "/run/netdog/resolv.conf"),
    Row("runtimeRequestTimeout", "runtime-request-timeout", Fixed, "15m|15m0s"),
    Row("serializeImagePulls", "serialize-image-pulls", Fixed, "false"),
    Row("staticPodPath", "pod-manifest-path", Fixed, "/etc/kubernetes/static-pods|/etc/kubernetes/static-pods/"),
    Row("tlsCipherSuites", "tls-cipher-suites", Fixed, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
];

/// Options at the value that Bottlerocket gives them, or leaves them at. Nothing is lost with these.
#[rustfmt::skip]
const UNCHANGED: &[Row] = &[
    Row("failSwapOn", "fail-swap-on", Fixed, "false"),
    Row("cgroupsPerQOS", "cgroups-per-qos", Fixed, "true"),
    Row("cpuCFSQuotaPeriod", "cpu-cfs-quota-period", Fixed, "100ms"),
    Row("enableDebuggingHandlers", "enable-debugging-handlers", Fixed, "true"),
    Row("enableServer", "enable-server", Fixed, "true"),
    Row("enforceNodeAllocatable", "enforce-node-allocatable", Fixed, "pods"),
    Row("evictionPressureTransitionPeriod", "eviction-pressure-transition-period", Fixed, "5m"),
    Row("featureGates.RotateKubeletServerCertificate", "feature-gates", Fixed, "true|RotateKubeletServerCertificate=true"),
    Row("healthzBindAddress", "healthz-bind-address", Fixed, "127.0.0.1"),
    Row("healthzPort", "healthz-port", Fixed, "10248"),
    Row("kubeReservedCgroup", "kube-reserved-cgroup", Fixed, "/runtime"),
    Row("makeIPTablesUtilChains", "make-iptables-util-chains", Fixed, "true"),
    Row("nodeStatusUpdateFrequency", "node-status-update-frequency", Fixed, "10s"),
    Row("podsPerCore", "pods-per-core", Fixed, "0"),
    Row("port", "port", Fixed, "10250"),
    Row("registerNode", "register-node", Fixed, "true"),
    Row("rotateCertificates", "rotate-certificates", Fixed, "false"),
    Row("streamingConnectionIdleTimeout", "streaming-connection-idle-timeout", Fixed, "4h"),
    Row("systemReservedCgroup", "system-reserved-cgroup", Fixed, "/system"),
    Row("tlsMinVersion", "tls-min-version", Fixed, "VersionTLS12"),
    Row("volumePluginDir", "volume-plugin-dir", Fixed, "/var/lib/kubelet/plugins/volume/exec"),
    Row("", "cert-dir", Fixed, "/var/lib/kubelet/pki"),
    Row("", "root-dir", Fixed, "/var/lib/kubelet"),
    Row("", "runtime-cgroups", Fixed, "/runtime.slice/containerd.service"),
];

/// Every option that is known, by its place in this list.
pub(super) static KNOWN: LazyLock<Vec<&Row>> =
    LazyLock::new(|| ROWS.iter().chain(UNCHANGED).collect());
