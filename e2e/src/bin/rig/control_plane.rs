//! A real etcd, API server and authenticator, and a real kubelet for the simulated host.

use crate::programs::{attempt, command, containerd, daemon, put, run, start, work};
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::cloud::NODE_TOKEN;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::pki::Identity;
use hybrid_e2e::settings_file::{ROLE, SettingsFile};
use hybrid_e2e::sim::render::{KUBELET_CONFIG, PROVIDER_PROGRAMS};
use hybrid_e2e::sim::{Machine, World};
use hybrid_e2e::tls::{self, Endpoint};
use serde_json::{Value, json};
use std::os::unix::fs::symlink;
use std::process::{Child, Command};
use std::{fs, sync::Arc};

const SERVER: &str = "https://127.0.0.1:6443";

/// They may do nothing until a role is bound to them. Each has the token `NAME-token`.
pub const USERS: [&str; 5] = [STATUS_USER, RETIRE_USER, PLAN_USER, APPLY_USER, DOCTOR_USER];
pub const STATUS_USER: &str = "hybridctl-status";
pub const RETIRE_USER: &str = "hybridctl-retire";
pub const PLAN_USER: &str = "hybridctl-plan";
pub const APPLY_USER: &str = "hybridctl-apply";
pub const DOCTOR_USER: &str = "hybridctl-doctor";

/// With the mounts of `e2e/rigs/fence`, these keep kubelet's hands off the real machine.
const FENCE: &str = "
protectKernelDefaults: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
oomScoreAdj: 0
failSwapOn: false
failCgroupV1: false
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
address: 127.0.0.1
nodeLeaseDurationSeconds: 8
";

/// A kubelet that stays must not judge the real machine's disk and memory.
const NO_EVICTION: &str = "
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 0%, nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%, imagefs.inodesFree: 0%}
";

/// The environment that leads an SDK to the stand-in for AWS.
pub const AWS_OF_OPERATOR: [(&str, &str); 4] = [
    ("AWS_ACCESS_KEY_ID", hybrid_e2e::cloud::OPERATOR.0),
    ("AWS_SECRET_ACCESS_KEY", hybrid_e2e::cloud::OPERATOR.1),
    ("AWS_ENDPOINT_URL", "https://sts.amazonaws.com"),
    ("SSL_CERT_FILE", "ca.crt"),
];

pub struct ControlPlane {
    pub machine: Arc<Machine>,
    _sts: Endpoint,
}

impl ControlPlane {
    pub fn start() -> Self {
        let machine = Arc::new(Machine::default());
        let authority = Authority::root("Rig Root");
        let (serving, sts) = (
            authority.issue_server(&["127.0.0.1"]),
            authority.issue_server(&["sts.amazonaws.com"]),
        );
        put("ca.crt", &authority.certificate);
        put("server.crt", serving.certificate);
        put("server.key", serving.key);
        let clients = Authority::root("Clients");
        let identity = clients.issue(STATUS_USER);
        put("clients.crt", &clients.certificate);
        put("client.crt", identity.certificate);
        put("client.key", identity.key);
        let mut world = machine.world();
        world.cloud.cluster_url = SERVER.into();
        world.cloud.cluster_certificate = authority.certificate.clone();
        world.store.public_roots += &authority.certificate;
        world.cloud.cluster_authority = authority;
        world.environment.insert(
            "AWS_ENDPOINT_URL_STS".into(),
            "https://sts.amazonaws.com".into(),
        );
        world.real_kubelet = Some(kubelet);
        world.real_kubelet_log = work("kubelet.log");
        prepare_for_kubelet(&mut world);
        put(".kube/config", world.kubeconfig(ADMIN_TOKEN));
        drop(world);
        let _sts = listen_as_aws("127.0.0.1:443", sts, &machine);
        start_servers();
        Self { machine, _sts }
    }

    pub fn client(&self) -> tls::Client {
        tls::Client::new(SERVER, &self.machine.world().cloud.cluster_certificate)
    }

    /// For one of the [`USERS`].
    pub fn kubeconfig(&self, user: &str) -> String {
        self.machine.world().kubeconfig(&format!("{user}-token"))
    }

    /// Boots the machine that has the real kubelet, by SSM. Gives its Node's name once that has a report.
    pub fn boot_reporting(&self, fleet_name: &str) -> String {
        let cluster = self.machine.world().cluster_settings();
        let label = json!({"kubernetes": {"node-labels": {"hybrid-agent/name": fleet_name}}});
        self.machine
            .boot(&SettingsFile::ssm().with(cluster).with(label).to_toml());
        let name = self.machine.joined().name;
        until_conditions(&self.machine, &name, &["Ready", "HybridAgentReady"]);
        name
    }
}

/// Starts containerd, and shows kubelet the simulated host's files.
pub fn prepare_for_kubelet(world: &mut World) {
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(
        mounts.contains(" /proc/sys ro,"),
        "kubelet is not fenced in"
    );
    world.dhcp_lease = Some("10.80.0.7");
    symlink(world.path("/etc/kubernetes"), "/etc/kubernetes").unwrap();
    // Kubelet exits unless the program of each image credential provider is there.
    fs::create_dir(work("providers")).unwrap();
    symlink("/bin/false", work("providers/ecr-credential-provider")).unwrap();
    put(
        "cni/loopback.conflist",
        json!({"cniVersion": "1.0.0", "name": "lo", "plugins": [{"type": "loopback"}]}).to_string(),
    );
    let config = format!(
        "disabled_plugins = ['io.containerd.internal.v1.opt']\n[plugins.'io.containerd.grpc.v1.cri']\n\
         restrict_oom_score_adj = true\ncni = {{bin_dir = {0:?}, conf_dir = {0:?}}}\n",
        work("cni")
    );
    containerd("/run/containerd", &config);
}

fn start_servers() {
    let mapping = json!({
        "roleARN": ROLE,
        "username": "system:node:{{SessionName}}",
        "groups": ["system:nodes"],
    });
    put(
        "authenticator.json",
        json!({"clusterID": "lab", "server": {"mapRoles": [mapping]}}).to_string(),
    );
    let others = USERS
        .map(|user| format!("{user}-token,{user},{user}\n"))
        .concat();
    put(
        "tokens.csv",
        format!(
            "{ADMIN_TOKEN},admin,admin,system:masters\n{NODE_TOKEN},system:node:node-01,node-01,system:nodes\n{others}"
        ),
    );
    daemon(
        "etcd",
        &mut command(
            "etcd --data-dir /var/lib/etcd --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379",
        ),
    );
    let mut authenticator = command(
        "aws-iam-authenticator server -c authenticator.json --state-dir . --generate-kubeconfig webhook.yaml",
    );
    authenticator.envs([
        ("AWS_REGION", "us-west-2"),
        ("AWS_ACCESS_KEY_ID", "fake"),
        ("AWS_SECRET_ACCESS_KEY", "fake"),
    ]);
    daemon(
        "authenticator",
        authenticator.env("SSL_CERT_FILE", work("ca.crt")),
    );
    hybrid_e2e::poll(|| std::net::TcpStream::connect("127.0.0.1:21362").ok())
        .expect("the authenticator starts");
    daemon(
        "kube-apiserver",
        &mut command(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --tls-cert-file server.crt --tls-private-key-file server.key
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
            --service-cluster-ip-range 127.100.0.0/24 --service-account-key-file server.crt
            --service-account-signing-key-file server.key --service-account-issuer https://localhost
            --client-ca-file clients.crt --token-auth-file tokens.csv --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction
            --authentication-token-webhook-config-file webhook.yaml --authentication-token-webhook-cache-ttl 2s",
        ),
    );
    hybrid_e2e::poll(|| attempt("kubectl get --raw /readyz").ok())
        .expect("the API server gets ready");
}

fn kubelet(world: &World, arguments: &[String]) -> Child {
    start(
        "kubelet",
        &mut fenced_kubelet(world, arguments, NO_EVICTION),
    )
}

/// From the rendered unit, config and kubeconfig, with only the fence and `more` added.
pub fn fenced_kubelet(world: &World, arguments: &[String], more: &str) -> Command {
    let own = format!(
        "volumePluginDir: {:?}\ncontainerRuntimeEndpoint: unix://{}\n",
        work("plugins"),
        work("containerd.sock").display()
    );
    put(
        "kubelet.yaml",
        world.read(KUBELET_CONFIG).unwrap() + FENCE + more + &own,
    );
    put(
        "sysctl/boot_id",
        world.read("/proc/sys/kernel/random/boot_id").unwrap(),
    );
    let mut kubelet = command("kubelet");
    kubelet.args(arguments[1..].iter().map(|word| {
        word.replace(KUBELET_CONFIG, "kubelet.yaml")
            .replace(PROVIDER_PROGRAMS, &work("providers").to_string_lossy())
    }));
    kubelet.env("HOME", world.path("/root"));
    kubelet
}

/// A running pod of a StatefulSet, whose disruption budget `keep` allows no eviction.
pub fn pin_a_pod_to(node: &str) {
    run("kubectl create serviceaccount default");
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "a", "uid": "a", "controller": true});
    create(json!({
    "apiVersion": "v1", "kind": "Pod",
    "metadata": {"name": "postgres", "labels": {"app": "postgres"}, "ownerReferences": [owner]},
    "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]},
    }));
    run(r#"kubectl patch pod postgres --subresource status -p '{"status":{"phase":"Running"}}'"#);
    run("kubectl create poddisruptionbudget keep --selector app=postgres --min-available 1");
}

pub fn get(what: &str) -> Value {
    serde_json::from_str(&run(&format!("kubectl get {what} -o json"))).unwrap()
}

pub fn node_names() -> Vec<String> {
    run("kubectl get nodes -o jsonpath={.items[*].metadata.name}")
        .split_whitespace()
        .map(Into::into)
        .collect()
}

pub fn until_conditions(machine: &Machine, node: &str, conditions: &[&str]) {
    for condition in conditions {
        let holds = format!("kubectl wait --for condition={condition} --timeout 1s node/{node}");
        machine.wait(condition, || attempt(&holds).ok());
    }
}

pub fn create(object: Value) {
    put("object.json", object.to_string());
    run("kubectl create -f object.json");
}

/// The Node of a machine whose kubelet is only simulated.
pub fn create_node(name: &str, labels: Value) {
    create(ready_node(name, labels));
}

pub fn ready_node(name: &str, labels: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("eks-hybrid:///us-west-2/lab/{name}")},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    })
}

pub fn listen_as_aws(address: &str, identity: Identity, machine: &Arc<Machine>) -> Endpoint {
    let weak = Arc::downgrade(machine);
    Endpoint::listen(address, move |stream| {
        tls::exchange(tls::accept(stream, &identity), |request| {
            Some(weak.upgrade()?.world().cloud.answer_as_aws(request))
        });
    })
}
