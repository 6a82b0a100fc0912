//! The agent's reports on its Node, and clones.

use crate::support::*;
use hybrid_e2e::cloud::{Node, cluster_rules};
use hybrid_e2e::sim::{ClusterFault, new_uuid};

#[test]
fn the_stand_in_refuses_what_a_real_cluster_does() {
    let machine = Machine::default();
    let mut world = machine.world();
    for name in ["node-01", "node-02"] {
        world.cloud.register_node(
            name,
            &Node {
                name: name.into(),
                ..Node::default()
            },
        );
    }
    let client =
        hybrid_e2e::tls::Client::new(&world.cloud.cluster_url, &world.cloud.cluster_certificate);
    drop(world);
    cluster_rules::assert_hold(&client);
}

#[test]
fn the_node_has_what_status_says_and_has_it_again_when_made_anew() {
    for provider in PROVIDERS {
        let machine = reporting(provider);
        let node = until_reported(&machine, "configured");
        let report = node.report();
        for (key, value) in machine.status().as_object().unwrap() {
            assert_eq!(report[key], *value, "{key}");
        }
        assert_eq!(
            [&report["format"], &report["version"]],
            [&json!(1), &json!(env!("CARGO_PKG_VERSION"))]
        );
        assert_eq!(report["machine"], machine.world().bios_uuid);
        assert_eq!(node.labels["hybrid-agent/state"], "configured");
        assert!(node.conditions["HybridAgentReady"]["status"] == "True" && !node.is_wiped);
        machine.until("there is an Event", |world| {
            world
                .cloud
                .events
                .iter()
                .any(|event| event["reason"] == "HybridAgentConfigured")
        });

        machine.world().cloud.nodes.clear();
        machine.world().stop_kubelet();
        assert_ne!(until_reported(&machine, "configured").uid, node.uid);
        machine.apply(&user_data_change("iamra: perhaps"));
        assert_eq!(
            until_reported(&machine, "invalid").conditions["HybridAgentReady"]["reason"],
            "bad-value"
        );
    }
}

#[test]
fn the_live_labels_follow_user_data_and_an_os_update() {
    let machine = reporting("ssm");
    let cluster = json!({"apiServerEndpoint": null, "certificateAuthority": null});
    let set = |labels: &str| {
        machine.apply(&user_data_change(node_config_for(
            &machine,
            "ssm",
            json!({"cluster": cluster, "kubelet": {"flags": [format!("--node-labels={labels}")]}}),
        )))
    };
    let until_labels = |wanted: [Option<&str>; 3]| {
        machine.until("the labels follow", |world| {
            let labels = &world.cloud.nodes.values().next().unwrap().labels;
            ["a", "b", "os.bottlerocket.aws/version"].map(|key| labels.get(key).map(String::as_str))
                == wanted
        })
    };
    set("a=1,b=1");
    until_labels([Some("1"), Some("1"), Some("1.50.0")]);
    set("a=2");
    until_labels([Some("2"), None, Some("1.50.0")]);
    machine.world().store.os.version = "1.51.0".into();
    machine.reboot();
    until_labels([Some("2"), None, Some("1.51.0")]);
    assert_eq!(machine.joined().labels["hybrid-agent/name"], "node-01");
}

#[test]
fn credentials_flow_whatever_the_cluster_does() {
    for fault in [
        ClusterFault::Down,
        ClusterFault::Hangs,
        ClusterFault::Answers(403),
        ClusterFault::Answers(200),
    ] {
        let machine = Machine::default();
        machine.world().network().cluster_fault = Some(fault);
        boot_in_own_cluster(&machine, SettingsFile::ssm());
        machine.joined();
        machine.rotate();
        assert!(machine.joined().annotations.is_empty());
        assert_eq!(machine.status()["warnings"], json!([]));
        machine.world().network().cluster_fault = None;
        until_reported(&machine, "configured");
    }
}

#[test]
fn a_clone_gives_way_and_its_original_is_untouched() {
    for provider in PROVIDERS {
        let original = reporting(provider);
        let commits = original.commit_count();
        let clone = original.cloned();
        let status = clone.until_state("degraded", "its pods run until it is powered off");
        assert!(
            status["reason"]
                .as_str()
                .unwrap()
                .contains(&original.world().bios_uuid)
        );
        clone.until("kubelet has started again with no credentials", |world| {
            world.kubelet_restarts == 1 && world.authenticate().is_err()
        });
        let uuid = clone.world().bios_uuid.clone();
        original.until_status("the original names the clone", |status| {
            has_warning(status, &uuid)
        });
        assert_eq!(
            original.joined().report()["machine"],
            original.world().bios_uuid
        );
        assert_eq!(original.commit_count(), commits);
        clone.reboot();
        after_a_pass(&clone);
        assert!(clone.status()["state"] == "degraded" && clone.world().authenticate().is_err());
    }
}

#[test]
fn a_machine_that_was_only_moved_keeps_working() {
    for provider in PROVIDERS {
        let (machine, uuid) = (reporting(provider), new_uuid());
        machine.world().bios_uuid = uuid.clone();
        machine.reboot();
        machine.until("it reports", |world| {
            world
                .cloud
                .nodes
                .values()
                .any(|node| node.report()["machine"] == uuid)
        });
        machine.joined();
        assert!(has_warning(&machine.status(), "machine-changed"));
    }
}
