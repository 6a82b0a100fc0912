//! Taking changes back, a taint that evicts, and two fleets in one cluster.

use crate::control_plane::{get, pin_a_pod_to, until_conditions};
use crate::programs::run as sh;
use crate::rollouts::has_taint;
use crate::site::{Site, stand_in_for_kubelet};
use hybrid_e2e::estate::{Estate, Ran};
use serde_json::json;
use std::sync::Arc;

const SWAPPINESS: &str = "/proc/sys/vm/swappiness";

pub fn run() {
    let mut site = Site::start(&["db-01"]);
    revert(&mut site);
    evict(&mut site);
    share_the_cluster(&mut site);
    site.assert_nothing_is_left_and_nothing_leaks();
}

fn revert(site: &mut Site) {
    println!("A kubelet option, a sysctl, a file and a taint are applied and reverted");
    let state = |site: &Site| {
        let (node, machine) = (site.node("web-01"), &site.machines["web-01"]);
        let pods = node["status"]["capacity"]["pods"].clone();
        json!([
            pods,
            machine.read(SWAPPINESS),
            machine.read("/etc/site"),
            has_taint(&node, "dedicated")
        ])
    };
    let (file, settings, at_first) = (site.estate.file.clone(), site.settings(), state(site));
    site.estate.edit(json!({"defaults": {
        "kubelet": {"config": {"maxPods": 3}},
        "settings": {"kernel": {"sysctl": {"vm.swappiness": "7"}}},
        "write_files": [{"path": "/etc/site", "content": "new"}],
        "taints": {"dedicated": "db:NoSchedule"},
    }}));
    site.estate.run("apply --yes").expect(0, "2 applied");
    assert_eq!(state(site), json!(["3", "7\n", "new", true]));

    site.estate.restore(file);
    site.estate.run("apply --yes").expect(0, "2 applied");
    assert_eq!(state(site), at_first);
    let without_user_data = |mut all: Vec<std::collections::BTreeMap<String, _>>| {
        // An update has no activation.
        all.iter_mut()
            .for_each(|one| drop(one.remove("host-containers.hybrid-setup.user-data")));
        all
    };
    assert_eq!(
        without_user_data(site.settings()),
        without_user_data(settings)
    );
    site.estate.assert_no_changes();
}

fn evict(site: &mut Site) {
    println!("A NoExecute taint waits for its flag, and then for the disruption budget");
    pin_a_pod_to("db-01");
    site.estate
        .edit(json!({"pools": {"db": {"taints": {"away": ":NoExecute"}}}}));
    site.estate
        .run("apply --yes")
        .expect(3, "needs --allow-drain");
    let drain = "apply --yes --allow-drain --timeout 2s";
    site.estate
        .run(drain)
        .expect(1, "default/postgres cannot be evicted");
    let node = site.node("db-01");
    assert!(!has_taint(&node, "away") && node["spec"]["unschedulable"].is_null());

    sh("kubectl delete poddisruptionbudget keep");
    site.estate.run(drain).expect(0, "evicted default/postgres");
    let node = site.node("db-01");
    assert!(has_taint(&node, "away") && node["spec"]["unschedulable"].is_null());
    assert_eq!(get("pods")["items"], json!([]));
}

fn share_the_cluster(site: &mut Site) {
    println!("Two fleets roll out side by side, and neither sees the other's Nodes");
    let mut theirs = Estate::new(&site.plane.machine, &[], &["data-01"]);
    theirs.put("kubeconfig", site.estate.read("kubeconfig"));
    theirs.edit(json!({"name": "data", "defaults": {"agent": {"update_timeout": "25s"}}}));
    let machine = Arc::new(site.plane.machine.neighbour());
    machine.boot(&theirs.settings("data-01"));
    stand_in_for_kubelet(site.plane.client(), &machine, &machine.joined());
    until_conditions(&machine, "data-01", &["HybridAgentReady"]);

    site.estate
        .edit(json!({"pools": {"db": {"settings": {"motd": "ours"}}}}));
    theirs.edit(json!({"defaults": {"settings": {"motd": "theirs"}}}));
    let runs = [&site.estate, &theirs].map(|estate| estate.command("apply --yes").spawn().unwrap());
    for run in runs {
        let ran = Ran::of(run.wait_with_output().unwrap()).expect(0, "1 applied");
        assert!(!ran.said.contains("lock"), "{}", ran.said);
    }
    assert_eq!(
        [
            site.machines["db-01"].setting("motd"),
            machine.setting("motd")
        ],
        ["ours", "theirs"]
    );
    assert_eq!(site.estate.run("plan").said, "No changes to 2 nodes.\n");
    assert_eq!(theirs.run("plan").said, "No changes to 1 node.\n");

    theirs.edit(json!({"pools": {"web": {"nodes": ["web-01"]}}}));
    theirs
        .run("apply --yes")
        .expect(78, "belongs to the fleet `default`");
}
