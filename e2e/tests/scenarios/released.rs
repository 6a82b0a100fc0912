//! What release 0.1.0 wrote, as `e2e/fixtures/released` keeps it.

mod desk;

use crate::support::*;
use hybrid_e2e::fixture_path;
use std::path::Path;

/// The settings that today's `render` writes differently, each with its reason.
const CORRECTED: [(&str, &str); 1] = [(
    "/kubernetes/credential-providers/ecr-credential-provider/image-patterns",
    "ECR's dual-stack hosts and isolated partitions were missing",
)];

/// A joined node as 0.1.0 left it, with the agent stopped.
fn left_by_the_release(name: &str) -> Machine {
    let node: Value = fixture(&format!("released/0.1.0/nodes/{name}.json"))
        .parse()
        .unwrap();
    let machine = Machine::default().holding(&[Unit::Agent, Unit::Control]);
    let mut world = machine.world();
    world.cloud.cluster_url = node["settings"]["kubernetes"]["api-server"]
        .as_str()
        .unwrap()
        .into();
    world.cloud.cluster_certificate = fixture("cases/pki/cluster-ca.crt");
    world.cloud.open_session(node["name"].as_str().unwrap());
    drop(world);
    machine.boot(&SettingsFile(node["settings"].clone()).to_toml());
    for (path, file) in node["files"].as_object().unwrap() {
        machine.write(path, file["content"].as_str().unwrap());
        let mode = u32::from_str_radix(file["mode"].as_str().unwrap(), 8).unwrap();
        let mode = std::os::unix::fs::PermissionsExt::from_mode(mode);
        std::fs::set_permissions(machine.path(path), mode).unwrap();
    }
    machine.until("kubelet works", World::kubelet_works);
    machine
}

#[test]
fn a_node_of_the_release_opens_whole() {
    for name in PROVIDERS {
        let machine = left_by_the_release(name);
        let stored = |name: &str| -> Value {
            let text = machine.read(&format!("{OWN}/{name}")).unwrap();
            let mut file: Value = text.parse().unwrap();
            // The session stays, under the name that today's release gives it.
            file.pointer_mut("/session/1").map(Value::take);
            file
        };
        let before = ["state.json", "status.json"].map(stored);
        let pod_identity = machine.read(POD_IDENTITY);
        assert_at_rest(&machine);
        assert_eq!(machine.read("/var/log/site").unwrap(), "once\n");
        assert_eq!(machine.read(POD_IDENTITY), pod_identity);
        assert_eq!(["state.json", "status.json"].map(stored), before);
    }
}

#[test]
fn the_example_fleet_of_the_release_renders_the_same_settings() {
    let (release, out) = (fixture_path("released/0.1.0"), tempfile::tempdir().unwrap());
    let mut render = hybridctl(&release);
    render
        .args(["render", "fleet.yaml", "--out"])
        .arg(out.path());
    assert_eq!(outcome(&mut render).0, 0);
    let settings = |path: &Path| {
        let mut file: Value = toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
        for (pointer, _reason) in CORRECTED {
            file["settings"].pointer_mut(pointer).map(Value::take);
        }
        file
    };
    let listing = hybrid_e2e::run(&release.join("rendered"), "find . -name *.toml");
    assert_eq!(listing.lines().count(), 10);
    for name in listing.lines() {
        assert_eq!(
            settings(&out.path().join(name)),
            settings(&release.join("rendered").join(name)),
            "{name}"
        );
    }
}

/// The release's SSM node, had its user-data had these options, and so its settings these values.
fn upgraded_with(options: Value, committed: Value) -> Machine {
    let machine = left_by_the_release("ssm");
    let path = format!("{OWN}/user-data");
    let earlier = machine.read(&path).unwrap();
    let user_data = format!(
        "{earlier}\n---\n{}",
        json!({"kind": "NodeConfig", "spec": {"kubelet": {"config": options}}})
    );
    machine.apply(&json!({"kubernetes": committed}));
    machine.apply(&user_data_change(&user_data));
    machine.write(&format!("{path}.last-valid"), user_data);
    machine
}

#[test]
fn an_upgrade_commits_only_what_was_corrected_and_only_once() {
    let machine = upgraded_with(
        json!({"evictionHard": {"memory.available": "500Mi"}, "reservedSystemCPUs": "0"}),
        json!({"eviction-hard": {"memory.available": "500Mi"}, "reserved-cpus": "0"}),
    );
    let commits = machine.commits();
    assert_eq!(machine.run_once(), 0, "{:#}", machine.status());
    let keys = Vec::from_iter(
        commits
            .try_iter()
            .map(|(keys, _)| keys.join(" ").replace("settings.kubernetes.", "")),
    );
    assert_eq!(
        keys,
        [r#"eviction-hard."nodefs.available" eviction-hard."nodefs.inodesFree" reserved-cpus"#]
    );
    assert_at_rest(&machine);
}

#[test]
fn an_upgrade_holds_back_only_the_value_that_a_newer_rule_refuses() {
    let machine = upgraded_with(
        json!({"podPidsLimit": "100.0.0"}),
        json!({"pod-pids-limit": 100}),
    );
    assert_at_rest(&machine);
    let status = machine.status();
    assert!(
        has_warning(&status, "held-back") && has_warning(&status, "podPidsLimit"),
        "{status}"
    );
}
