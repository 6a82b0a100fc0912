//! Every kubelet option that Bottlerocket can honour.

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

pub struct Row {
    pub config_key: &'static str,
    pub flag: &'static str,
    pub form: Form,
    /// The setting under `kubernetes`, or the fixed value.
    pub setting: &'static str,
}

const fn row(
    config_key: &'static str,
    flag: &'static str,
    form: Form,
    setting: &'static str,
) -> Row {
    Row {
        config_key,
        flag,
        form,
        setting,
    }
}

use Form::*;

#[rustfmt::skip]
pub const ROWS: &[Row] = &[
    row("", "node-labels", Table, "node-labels"),
    row("registerWithTaints", "register-with-taints", Taints, "node-taints"),
    row("clusterDNS", "cluster-dns", List, "cluster-dns-ip"),
    row("clusterDomain", "cluster-domain", Plain, "cluster-domain"),
    row("maxPods", "max-pods", Plain, "max-pods"),
    row("podPidsLimit", "pod-max-pids", Plain, "pod-pids-limit"),
    row("providerID", "provider-id", Plain, "provider-id"),
    row("", "node-ip", Plain, "node-ip"),
    row("", "cloud-provider", Plain, "cloud-provider"),
    row("logging.verbosity", "v", Plain, "log-level"),
    row("evictionHard", "eviction-hard", Table, "eviction-hard"),
    row("evictionSoft", "eviction-soft", Table, "eviction-soft"),
    row("evictionSoftGracePeriod", "eviction-soft-grace-period", Table, "eviction-soft-grace-period"),
    row("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period", Plain, "eviction-max-pod-grace-period"),
    row("kubeReserved", "kube-reserved", Table, "kube-reserved"),
    row("systemReserved", "system-reserved", Table, "system-reserved"),
    row("reservedSystemCPUs", "reserved-cpus", Plain, "reserved-cpus"),
    row("imageGCHighThresholdPercent", "image-gc-high-threshold", Plain, "image-gc-high-threshold-percent"),
    row("imageGCLowThresholdPercent", "image-gc-low-threshold", Plain, "image-gc-low-threshold-percent"),
    row("imageMinimumGCAge", "minimum-image-ttl-duration", Plain, "image-minimum-gc-age"),
    row("imageMaximumGCAge", "", Plain, "image-maximum-gc-age"),
    row("registryPullQPS", "registry-qps", Plain, "registry-qps"),
    row("registryBurst", "registry-burst", Plain, "registry-burst"),
    row("eventRecordQPS", "event-qps", Plain, "event-qps"),
    row("eventBurst", "event-burst", Plain, "event-burst"),
    row("kubeAPIQPS", "kube-api-qps", Plain, "kube-api-qps"),
    row("kubeAPIBurst", "kube-api-burst", Plain, "kube-api-burst"),
    row("containerLogMaxSize", "container-log-max-size", Plain, "container-log-max-size"),
    row("containerLogMaxFiles", "container-log-max-files", Plain, "container-log-max-files"),
    row("containerLogMaxWorkers", "", Plain, "container-log-max-workers"),
    row("containerLogMonitorInterval", "", Plain, "container-log-monitor-interval"),
    row("cpuCFSQuota", "cpu-cfs-quota", Plain, "cpu-cfs-quota-enforced"),
    row("cpuManagerPolicy", "cpu-manager-policy", Plain, "cpu-manager-policy"),
    row("cpuManagerReconcilePeriod", "cpu-manager-reconcile-period", Plain, "cpu-manager-reconcile-period"),
    row("cpuManagerPolicyOptions", "cpu-manager-policy-options", Switches, "cpu-manager-policy-options"),
    row("topologyManagerPolicy", "topology-manager-policy", Plain, "topology-manager-policy"),
    row("topologyManagerScope", "topology-manager-scope", Plain, "topology-manager-scope"),
    row("topologyManagerPolicyOptions", "topology-manager-policy-options", Table, "topology-manager-policy-options"),
    row("memoryManagerPolicy", "memory-manager-policy", Plain, "memory-manager-policy"),
    row("reservedMemory", "reserved-memory", ReservedMemory, "memory-manager-reserved-memory"),
    row("shutdownGracePeriod", "", Plain, "shutdown-grace-period"),
    row("shutdownGracePeriodCriticalPods", "", Plain, "shutdown-grace-period-for-critical-pods"),
    row("allowedUnsafeSysctls", "allowed-unsafe-sysctls", List, "allowed-unsafe-sysctls"),
    row("seccompDefault", "seccomp-default", Plain, "seccomp-default"),
    row("serverTLSBootstrap", "rotate-server-certificates", Plain, "server-tls-bootstrap"),
    row("tlsCertFile", "tls-cert-file", File, "server-certificate"),
    row("tlsPrivateKeyFile", "tls-private-key-file", File, "server-key"),
    row("maxParallelImagePulls", "", Plain, "max-parallel-image-pulls"),
    row("singleProcessOOMKill", "", Plain, "single-process-oom-kill"),
    row("memorySwap.swapBehavior", "", Plain, "memory-swap-behavior"),
    row("userNamespaces.idsPerPod", "", Plain, "ids-per-pod"),
    row("", "image-credential-provider-config", CredentialProviders, "credential-providers"),
    row("apiVersion", "", Fixed, "kubelet.config.k8s.io/v1beta1"),
    row("kind", "", Fixed, "KubeletConfiguration"),
    row("address", "address", Fixed, "0.0.0.0"),
    row("authentication.anonymous.enabled", "anonymous-auth", Fixed, "false"),
    row("authentication.webhook.enabled", "authentication-token-webhook", Fixed, "true"),
    row("authentication.webhook.cacheTTL", "", Fixed, "2m|2m0s"),
    row("authentication.x509.clientCAFile", "client-ca-file", Fixed, "/etc/kubernetes/pki/ca.crt"),
    row("authorization.mode", "authorization-mode", Fixed, "Webhook"),
    row("authorization.webhook.cacheAuthorizedTTL", "", Fixed, "5m|5m0s"),
    row("authorization.webhook.cacheUnauthorizedTTL", "", Fixed, "30s"),
    row("cgroupDriver", "cgroup-driver", Fixed, "systemd"),
    row("cgroupRoot", "cgroup-root", Fixed, "/"),
    row("containerRuntimeEndpoint", "container-runtime-endpoint", Fixed, "unix:///run/containerd/containerd.sock"),
    row("hairpinMode", "hairpin-mode", Fixed, "hairpin-veth"),
    row("protectKernelDefaults", "protect-kernel-defaults", Fixed, "true"),
    row("readOnlyPort", "read-only-port", Fixed, "0"),
    row("resolvConf", "resolv-conf", Fixed, "/run/netdog/resolv.conf"),
    row("runtimeRequestTimeout", "runtime-request-timeout", Fixed, "15m|15m0s"),
    row("serializeImagePulls", "serialize-image-pulls", Fixed, "false"),
    row("staticPodPath", "pod-manifest-path", Fixed, "/etc/kubernetes/static-pods|/etc/kubernetes/static-pods/"),
    row("tlsCipherSuites", "tls-cipher-suites", Fixed, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
    // Options at the value that Bottlerocket gives them, or leaves them at. Nothing is lost with these.
    row("failSwapOn", "fail-swap-on", Fixed, "false"),
    row("cgroupsPerQOS", "cgroups-per-qos", Fixed, "true"),
    row("cpuCFSQuotaPeriod", "cpu-cfs-quota-period", Fixed, "100ms"),
    row("enableDebuggingHandlers", "enable-debugging-handlers", Fixed, "true"),
    row("enableServer", "enable-server", Fixed, "true"),
    row("enforceNodeAllocatable", "enforce-node-allocatable", Fixed, "pods"),
    row("evictionPressureTransitionPeriod", "eviction-pressure-transition-period", Fixed, "5m"),
    row("featureGates.RotateKubeletServerCertificate", "feature-gates", Fixed, "true|RotateKubeletServerCertificate=true"),
    row("healthzBindAddress", "healthz-bind-address", Fixed, "127.0.0.1"),
    row("healthzPort", "healthz-port", Fixed, "10248"),
    row("kubeReservedCgroup", "kube-reserved-cgroup", Fixed, "/runtime"),
    row("makeIPTablesUtilChains", "make-iptables-util-chains", Fixed, "true"),
    row("nodeStatusUpdateFrequency", "node-status-update-frequency", Fixed, "10s"),
    row("podsPerCore", "pods-per-core", Fixed, "0"),
    row("port", "port", Fixed, "10250"),
    row("registerNode", "register-node", Fixed, "true"),
    row("rotateCertificates", "rotate-certificates", Fixed, "false"),
    row("streamingConnectionIdleTimeout", "streaming-connection-idle-timeout", Fixed, "4h"),
    row("systemReservedCgroup", "system-reserved-cgroup", Fixed, "/system"),
    row("tlsMinVersion", "tls-min-version", Fixed, "VersionTLS12"),
    row("volumePluginDir", "volume-plugin-dir", Fixed, "/var/lib/kubelet/plugins/volume/exec"),
    row("", "cert-dir", Fixed, "/var/lib/kubelet/pki"),
    row("", "root-dir", Fixed, "/var/lib/kubelet"),
    row("", "runtime-cgroups", Fixed, "/runtime.slice/containerd.service"),
];
