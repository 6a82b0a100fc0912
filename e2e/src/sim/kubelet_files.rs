//! Kubelet's config, environment, kubeconfig and unit.

use super::datastore::Datastore;
use super::paths::{
    CLUSTER_CA, IMAGE_PROVIDERS, KUBECONFIG, KUBELET_CONFIG, PROVIDER_PROGRAMS,
    SERVING_CERTIFICATE, SERVING_KEY,
};
use super::template::{entries, escaped, line, words};

pub fn environment(store: &Datastore) -> String {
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

/// Settings under `kubernetes`, each with its name in kubelet's config, that go in with no quotes.
const PLAIN: &str = "cluster-domain:clusterDomain provider-id:providerID max-pods:maxPods pod-pids-limit:podPidsLimit
    container-log-max-files:containerLogMaxFiles container-log-max-size:containerLogMaxSize
    container-log-max-workers:containerLogMaxWorkers container-log-monitor-interval:containerLogMonitorInterval
    event-burst:eventBurst event-qps:eventRecordQPS kube-api-burst:kubeAPIBurst kube-api-qps:kubeAPIQPS
    registry-burst:registryBurst registry-qps:registryPullQPS max-parallel-image-pulls:maxParallelImagePulls
    image-gc-high-threshold-percent:imageGCHighThresholdPercent image-gc-low-threshold-percent:imageGCLowThresholdPercent
    image-maximum-gc-age:imageMaximumGCAge image-minimum-gc-age:imageMinimumGCAge
    reserved-cpus:reservedSystemCPUs cpu-cfs-quota-enforced:cpuCFSQuota cpu-manager-policy:cpuManagerPolicy
    cpu-manager-reconcile-period:cpuManagerReconcilePeriod topology-manager-policy:topologyManagerPolicy
    topology-manager-scope:topologyManagerScope seccomp-default:seccompDefault
    eviction-max-pod-grace-period:evictionMaxPodGracePeriod shutdown-grace-period:shutdownGracePeriod
    shutdown-grace-period-for-critical-pods:shutdownGracePeriodCriticalPods";

/// The same for tables, whose values go in quotes.
const TABLES: &str = "eviction-hard:evictionHard eviction-soft:evictionSoft system-reserved:systemReserved
    eviction-soft-grace-period:evictionSoftGracePeriod topology-manager-policy-options:topologyManagerPolicyOptions";

fn options(list: &str) -> impl Iterator<Item = (String, &str)> {
    let pairs = list
        .split_whitespace()
        .filter_map(|pair| pair.split_once(':'));
    pairs.map(|(name, option)| (format!("kubernetes.{name}"), option))
}

/// Nothing if there is nothing below it.
fn section(option: &str, body: String) -> String {
    if body.is_empty() {
        body
    } else {
        format!("{option}:\n{body}")
    }
}

fn quoted(table: serde_json::Map<String, serde_json::Value>) -> String {
    let entry =
        |(name, value)| format!("  {name}: \"{}\"\n", escaped(&words(Some(&value)).concat()));
    table.into_iter().map(entry).collect()
}

fn kube_reserved(store: &Datastore) -> String {
    let mut reserved = store.table("kubernetes.kube-reserved");
    reserved.entry("cpu").or_insert("70m".into());
    reserved.entry("ephemeral-storage").or_insert("1Gi".into());
    let pods = store
        .get("kubernetes.max-pods")
        .and_then(|pods| pods.as_u64());
    if let Some(pods) = pods.filter(|pods| *pods > 0) {
        reserved
            .entry("memory")
            .or_insert(format!("{}Mi", pods * 11 + 255).into());
    }
    quoted(reserved)
}

/// The policy goes in only beside a reservation.
fn memory_manager(store: &Datastore) -> String {
    let mut body = String::new();
    for (node, key) in entries(store, "kubernetes.memory-manager-reserved-memory") {
        if store.is_true(&format!("{key}.enabled")) {
            body += &format!("  - numaNode: {node}\n    limits:\n");
            body += &line(store, &format!("{key}.memory"), "      memory: ", "\n");
        }
    }
    let policy = line(
        store,
        "kubernetes.memory-manager-policy",
        "memoryManagerPolicy: ",
        "\n",
    );
    if body.is_empty() {
        body
    } else {
        policy + &section("reservedMemory", body)
    }
}

pub fn config(store: &Datastore) -> String {
    let mut file =
        "---\nkind: KubeletConfiguration\napiVersion: kubelet.config.k8s.io/v1beta1\n".to_owned();
    file.extend(
        options(PLAIN).map(|(key, option)| line(store, &key, &format!("{option}: "), "\n")),
    );
    file.extend(options(TABLES).map(|(key, option)| section(option, quoted(store.table(&key)))));
    file += &section(
        "clusterDNS",
        line(store, "kubernetes.cluster-dns-ip", "- ", "\n"),
    );
    file += &section("kubeReserved", kube_reserved(store));
    file += &section(
        "cpuManagerPolicyOptions",
        line(
            store,
            "kubernetes.cpu-manager-policy-options",
            "  ",
            ": \"true\"\n",
        ),
    );
    file += &section(
        "memorySwap",
        line(
            store,
            "kubernetes.memory-swap-behavior",
            "  swapBehavior: ",
            "\n",
        ),
    );
    file += &section(
        "userNamespaces",
        line(store, "kubernetes.ids-per-pod", "  idsPerPod: ", "\n"),
    );
    file += &memory_manager(store);
    if store.is_true("kubernetes.single-process-oom-kill") {
        file += "singleProcessOOMKill: true\n";
    }
    let sysctls = words(store.get("kubernetes.allowed-unsafe-sysctls"));
    if !sysctls.is_empty() {
        file += &format!("allowedUnsafeSysctls: [{}]\n", escaped(&sysctls.join(", ")));
    }
    let is_set = |key| store.text(key).is_some_and(|text| !text.is_empty());
    file += &if is_set("kubernetes.server-certificate") && is_set("kubernetes.server-key") {
        format!("tlsCertFile: {SERVING_CERTIFICATE:?}\ntlsPrivateKeyFile: {SERVING_KEY:?}\n")
    } else {
        line(
            store,
            "kubernetes.server-tls-bootstrap",
            "serverTLSBootstrap: ",
            "\n",
        )
    };
    file + "serializeImagePulls: false\nreadOnlyPort: 0\n"
}

fn enabled_providers(store: &Datastore) -> Vec<(String, String)> {
    let mut providers = entries(store, "kubernetes.credential-providers");
    providers.retain(|(_, key)| store.is_true(&format!("{key}.enabled")));
    providers
}

pub fn image_providers(store: &Datastore) -> String {
    let mut file =
        "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:\n"
            .to_owned();
    for (name, key) in enabled_providers(store) {
        let cached = store
            .text(&format!("{key}.cache-duration"))
            .unwrap_or("12h");
        file += &format!("- name: {name}\n  apiVersion: credentialprovider.kubelet.k8s.io/v1\n");
        file += &format!("  defaultCacheDuration: {cached:?}\n  matchImages:\n");
        file += &line(store, &format!("{key}.image-patterns"), "  - \"", "\"\n");
        file += "  env:\n";
        for (name, key) in entries(store, &format!("{key}.environment")) {
            file += &line(
                store,
                &key,
                &format!("  - {{name: {name}, value: '"),
                "'}\n",
            );
        }
        file += &line(
            store,
            "aws.profile",
            "  - {name: AWS_PROFILE, value: '",
            "'}\n",
        );
    }
    file
}

pub fn kubeconfig(store: &Datastore) -> String {
    let cluster = store.text("kubernetes.api-server").map_or(
        serde_json::json!({}),
        |server| serde_json::json!({"server": escaped(server), "certificate-authority": CLUSTER_CA}),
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

pub fn unit(store: &Datastore) -> String {
    let providers = match enabled_providers(store).len() {
        0 => String::new(),
        _ => format!(
            "    --image-credential-provider-bin-dir {PROVIDER_PROGRAMS} \\\n    --image-credential-provider-config {IMAGE_PROVIDERS} \\\n"
        ),
    };
    let flag = |key, name: &str| line(store, key, &format!("    {name} "), " \\\n");
    [
        "[Service]\nExecStart=\nExecStart=/usr/bin/kubelet \\\n",
        &flag("kubernetes.cloud-provider", "--cloud-provider").replace("&quot;", "\""),
        &format!("    --kubeconfig {KUBECONFIG} \\\n    --config {KUBELET_CONFIG} \\\n"),
        &providers,
        &flag("kubernetes.log-level", "-v"),
        &flag("kubernetes.hostname-override", "--hostname-override"),
        "    --node-ip ${NODE_IP} \\\n    --node-labels \"${NODE_LABELS}\" \\\n",
        "    --register-with-taints \"${NODE_TAINTS}\"\n",
    ]
    .concat()
}
