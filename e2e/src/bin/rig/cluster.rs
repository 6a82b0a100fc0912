//! A real Node, by each provider.

use crate::control_plane::until_conditions;
use crate::control_plane::{ControlPlane, get, node_names};
use crate::programs::{attempt, put, run as sh};
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::Machine;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

/// Longer than the API server remembers a token: a fixed 10 s, on top of the webhook's 2 s.
const TOKEN_CACHE: SignedDuration = SignedDuration::from_secs(13);

pub fn run() {
    let plane = ControlPlane::start();
    let machine = &*plane.machine;
    let boot = |settings: SettingsFile| {
        let cluster = machine.world().cluster_settings();
        let placeholder = json!({"kubernetes": {
            "hostname-override": "placeholder",
            "node-taints": {"dedicated": ["db:NoSchedule", ":NoExecute"]},
        }});
        machine.boot(&settings.with(cluster).with(placeholder).to_toml());
    };

    println!("SSM: the Node becomes Ready under its mi- name");
    boot(SettingsFile::ssm());
    let name = ready(machine, "ssm");
    assert!(name.starts_with("mi-"));
    outlives_revocation(machine, &name, || drop(machine.rotate()));
    doctor(machine);
    machine.world().replace_disk("aws-k8s-1.34", "1.36.0");
    sh(&format!("kubectl delete node {name}"));

    println!("The API server takes the update Job");
    let job = hybrid_e2e::repository().join("settings-examples/update-job.yaml");
    put(
        "job.yaml",
        std::fs::read_to_string(job)
            .unwrap()
            .replace("${NODE}", &name)
            .replace("${IMAGE}", "a:1"),
    );
    sh("kubectl create --dry-run=server --validate=strict -f job.yaml");

    println!("Roles Anywhere, on a host without sh: the Node becomes Ready");
    machine.world().cloud.session_life = SignedDuration::from_secs(60);
    let identity = machine.world().cloud.authority.issue("node-01");
    boot(SettingsFile::roles_anywhere(&identity));
    let name = ready(machine, "iam-ra");
    outlives_revocation(machine, &name, || {
        let count = machine.world().cloud.sessions.len();
        machine.world().cloud.session_life = SignedDuration::from_hours(1);
        let session = machine.wait("the agent refreshes", || {
            machine.world().cloud.sessions.get(count).cloned()
        });
        machine.until_host_has(&session);
    });
    doctor(machine);
    machine.world().replace_disk("aws-k8s-1.34", "1.36.0");
    sh(&format!("kubectl delete node {name}"));

    println!("With a stale node IP, the Node is Ready but has no address, and doctor says so");
    boot(SettingsFile::ssm().with(json!({"kubernetes": {"node-ip": "10.80.0.8"}})));
    ready(machine, "ssm");
    assert_eq!(machine.joined().address, None);
    assert_eq!(first_failure(machine).unwrap()["name"], "node-ip");
}

/// Holds the real Node to the simulated one, and gives its name.
fn ready(machine: &Machine, provider: &str) -> String {
    let simulated = machine.joined();
    let name = simulated.name;
    until_conditions(machine, &name, &["Ready"]);
    // Nothing deletes a Node meanwhile, so there never was another.
    assert_eq!(node_names(), [&*name]);
    let node = get(&format!("node {name}"));
    assert_eq!(
        node["spec"]["providerID"],
        format!("eks-hybrid:///us-west-2/lab/{name}")
    );
    assert_eq!(
        node["spec"]["providerID"].as_str(),
        simulated.provider_id.as_deref()
    );
    assert_eq!(
        node["status"]["addresses"][0]["address"].as_str(),
        simulated.address.as_deref()
    );
    let labels = &node["metadata"]["labels"];
    assert_eq!(labels["eks.amazonaws.com/compute-type"], "hybrid");
    assert_eq!(
        labels["eks.amazonaws.com/hybrid-credential-provider"],
        provider
    );
    assert!(
        simulated
            .labels
            .iter()
            .all(|(key, value)| labels[key] == *value),
        "{labels}"
    );
    let taints = node["spec"]["taints"].as_array().unwrap().iter();
    assert_eq!(
        taints.filter(|taint| taint["key"] == "dedicated").count(),
        simulated.taints.len()
    );
    name
}

fn outlives_revocation(machine: &Machine, name: &str, rotate: impl Fn()) {
    println!("  its lease renews after the old credentials are revoked");
    let kubelet = || {
        machine
            .world()
            .kubelet
            .as_ref()
            .unwrap()
            .process
            .as_ref()
            .unwrap()
            .id()
    };
    let before = kubelet();
    rotate();
    let revoked_at = Timestamp::now();
    machine
        .world()
        .cloud
        .sessions
        .iter_mut()
        .rev()
        .skip(1)
        .for_each(|old| old.expires_at = revoked_at);
    let renewal =
        format!("kubectl get lease -n kube-node-lease {name} -o jsonpath={{.spec.renewTime}}");
    machine.wait("the lease renews", || {
        // A Node can be Ready before kubelet has made its lease.
        let renewed: Timestamp = attempt(&renewal).ok()?.trim().parse().unwrap();
        (renewed > revoked_at + TOKEN_CACHE).then_some(())
    });
    assert_eq!((kubelet(), machine.world().kubelet_restarts), (before, 1));
}

fn first_failure(machine: &Machine) -> Option<Value> {
    machine
        .doctor()
        .into_iter()
        .find(|check| check["result"] == "fail")
}

fn doctor(machine: &Machine) {
    println!("  doctor passes, and names the cause when the role is not mapped");
    assert_eq!(first_failure(machine), None);
    let passed = machine.doctor();
    for name in [
        "cluster-authentication",
        "node-ready",
        "provider-id",
        "labels",
        "node-ip",
        "version-skew",
    ] {
        assert!(
            passed
                .iter()
                .any(|check| check["name"] == name && check["result"] == "pass"),
            "{name}: {passed:#?}"
        );
    }
    let mapped = std::mem::replace(&mut machine.world().cloud.role, "Unmapped");
    let failure = machine.wait("the cluster forgets the token", || first_failure(machine));
    assert!(
        failure["name"] == "cluster-authentication" && failure.to_string().contains("access entry"),
        "{failure}"
    );
    machine.world().cloud.role = mapped;
}
