//! A small fleet's reports on the real API server, as `hybridctl` sees them.

use crate::control_plane::{ControlPlane, STATUS_USER, create_node, get, until_conditions};
use crate::programs::{command, put, run as sh};
use crate::users::hybridctl_command;
use crate::users::{grant_documented_roles, hybridctl};
use hybrid_e2e::base64;
use hybrid_e2e::cloud::cluster_rules;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::pki::{YEAR, valid_for};
use hybrid_e2e::settings_file::{PKI, SettingsFile, helper_config, user_data_change};
use hybrid_e2e::sim::{Machine, Unit};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

pub fn run() {
    let plane = ControlPlane::start();
    println!("The API server refuses a node what the stand-in does");
    ["node-01", "node-02"]
        .iter()
        .for_each(|name| create_node(name, json!({})));
    cluster_rules::assert_hold(&plane.client());
    sh("kubectl delete node node-01 node-02");

    let name = plane.boot_reporting("web-01");
    beside_kubelet(&plane.machine, &name);
    grant_documented_roles(&plane.machine);
    let fleet = plane.machine.world().fleet_file(
        &["web-01", "web-02"],
        &["db-01", "db-02", "db-03", "db-04", "db-05", "db-06"],
    );
    put("fleet.yaml", fleet);
    let original = certified(&plane, "db-01", YEAR);
    each_state(&plane);
    a_clone_gives_way(&original);
}

fn condition(node: &str, kind: &str) -> Value {
    let conditions = get(&format!("node {node}"))["status"]["conditions"].take();
    conditions
        .as_array()
        .unwrap()
        .iter()
        .find(|condition| condition["type"] == kind)
        .expect(kind)
        .clone()
}

fn beside_kubelet(machine: &Machine, name: &str) {
    println!(
        "Kubelet's conditions survive the agent's patch, and the agent's survives kubelet's restart"
    );
    let set_agent = |is_on| {
        let mut world = machine.world();
        world.agent.terminate();
        if is_on {
            world.held.remove(&Unit::Agent)
        } else {
            world.held.insert(Unit::Agent)
        }
    };
    // Each is stopped in turn, so that neither can have put its own back.
    machine.world().held.insert(Unit::Kubelet);
    machine.world().stop_kubelet();
    let kubelets = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"];
    let before = kubelets.map(|kind| condition(name, kind));
    machine.apply(&user_data_change("iamra: perhaps"));
    until_conditions(machine, name, &["HybridAgentReady=False"]);
    assert_eq!(kubelets.map(|kind| condition(name, kind)), before);
    set_agent(false);
    let ours = condition(name, "HybridAgentReady");
    let heartbeat: Timestamp = before[3]["lastHeartbeatTime"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    machine.wait("a second has passed", || {
        (Timestamp::now() > heartbeat + SignedDuration::from_secs(1)).then_some(())
    });
    machine.release(Unit::Kubelet);
    machine.wait("the new kubelet posts", || {
        (condition(name, "Ready") != before[3]).then_some(())
    });
    assert_eq!(condition(name, "HybridAgentReady"), ours);
    assert!(sh(&format!("kubectl describe node {name}")).contains("HybridAgentInvalid"));

    println!("A Node that is made anew gets its report again");
    machine.apply(&user_data_change("iamra: false"));
    set_agent(true);
    until_conditions(machine, name, &["HybridAgentReady"]);
    sh(&format!("kubectl delete node {name}"));
    machine.world().stop_kubelet();
    until_conditions(machine, name, &["Ready", "HybridAgentReady"]);
}

/// A joined machine with a simulated kubelet, and a certificate that lasts so many seconds.
fn certified(plane: &ControlPlane, name: &str, life: i64) -> Machine {
    let machine = plane.machine.neighbour();
    let identity = plane.machine.world().cloud.authority.issue_for(
        name,
        Timestamp::now() - SignedDuration::from_hours(300 * 24)..valid_for(life).end,
    );
    let helper = helper_config(&format!("{PKI}/node.crt"), &format!("{PKI}/node.key"), name);
    let cluster = plane.machine.world().cluster_settings();
    machine.boot(
        &SettingsFile::roles_anywhere(&identity)
            .with(cluster)
            .with(json!({"aws": {"config": base64(helper)}}))
            .to_toml(),
    );
    create_node(name, json!(machine.joined().labels));
    until_conditions(&machine, name, &["HybridAgentReady"]);
    machine
}

fn each_state(plane: &ControlPlane) {
    println!("status names each kind of trouble, with only the documented role");
    let _expiring = certified(plane, "db-02", 7 * 86_400);
    let invalid = certified(plane, "db-03", YEAR);
    invalid.apply(&user_data_change("iamra: perhaps"));
    until_conditions(&invalid, "db-03", &["HybridAgentReady=False"]);
    drop(certified(plane, "db-04", YEAR));
    // In place of a wait of 15 minutes.
    let mut report: Value = get("node db-04")["metadata"]["annotations"]["hybrid-agent/status"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    report["at"] = json!(Timestamp::now() - SignedDuration::from_mins(16));
    let mut annotate = command("kubectl annotate --overwrite node db-04");
    assert!(
        annotate
            .arg(format!("hybrid-agent/status={report}"))
            .output()
            .unwrap()
            .status
            .success()
    );
    // As if its agent were too old to report.
    create_node("db-06", json!({}));
    for name in ["mi-00000000000000001", "mi-00000000000000002"] {
        create_node(name, json!({"hybrid-agent/name": "web-02"}));
    }

    let status = |flags: &str| {
        hybridctl(
            &plane.machine,
            STATUS_USER,
            &format!("status fleet.yaml {flags}"),
        )
    };
    let states = |flags: &str| {
        let line = format!("status fleet.yaml --json {flags}");
        let ran = Ran::of(
            hybridctl_command(&plane.machine, STATUS_USER, &line)
                .output()
                .unwrap(),
        );
        (ran.code, ran.column("state"))
    };
    println!("{}{}", status("").1, status("--node db-02").1);
    let failed = "db-03 invalid, web-02 doubled, db-04 silent, db-05 missing";
    assert_eq!(
        states(""),
        (
            1,
            format!(
                "{failed}, db-02 configured, db-06 unknown, db-01 configured, web-01 configured"
            )
        )
    );
    assert_eq!(states("--unhealthy"), (1, failed.into()));
    assert_eq!(states("--expiring 30d"), (1, "db-02 configured".into()));
    assert_eq!(states("--node db-02 --node db-06 --node web-01").0, 0);
    assert!(status("--node db-02").1.contains("certificate-expiring"));
}

fn a_clone_gives_way(original: &Machine) {
    println!("A second machine with a copy of the disk gives way");
    let clone = original.cloned();
    clone.until_state("degraded", "it is a clone");
    clone.until("kubelet has started again with no credentials", |world| {
        world.kubelet_restarts == 1 && world.authenticate().is_err()
    });
    original.joined();
    let (code, said) = hybridctl(original, STATUS_USER, "status fleet.yaml --node db-01");
    assert!(
        code == 0 && said.contains(&clone.world().bios_uuid),
        "{said}"
    );
}
