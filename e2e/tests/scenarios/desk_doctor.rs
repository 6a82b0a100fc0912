//! `hybridctl doctor`, and the findings that reach `status` unasked.

use crate::support::*;
use hybrid_e2e::sim::ImageFault;

const ANSWER: &str = "hybrid-agent/doctor";

fn joined_without_updates() -> (Estate, Machine) {
    let machine = reporting("ssm");
    (estate_of(&machine, "ssm"), machine)
}

#[test]
fn a_node_answers_with_its_checks_and_its_log_and_nothing_is_left() {
    let (estate, machine) = joined_without_updates();
    let commits = machine.commit_count();
    let ran = estate
        .run("doctor node-01 --json")
        .expect(0, "hybrid-agent configured");
    let node = &ran.out.parse::<Value>().unwrap()["nodes"][0];
    assert_eq!(
        (&node["name"], &node["checks"]),
        (&json!("node-01"), &json!(machine.doctor()))
    );
    assert_eq!(
        node["log"].as_array().unwrap().len(),
        machine.console().lines().count()
    );
    assert!(
        !node_of(&machine)
            .annotations
            .keys()
            .any(|key| key.starts_with(ANSWER))
    );
    assert_eq!(machine.commit_count(), commits);
    estate
        .run("doctor node-1")
        .expect(78, "no node has this name");
}

#[test]
fn a_clock_that_locks_kubelet_out_is_named_and_shows_in_status() {
    let (estate, machine) = joined_without_updates();
    let mut world = machine.world();
    world.cloud.clock_offset = SignedDuration::from_mins(-10);
    world.cloud.cluster_clock_offset = world.cloud.clock_offset;
    drop(world);
    estate
        .run("doctor")
        .expect(1, "10 min ahead")
        .expect(1, "The first failure is the cause: clock.");
    machine.wait("status shows it", || {
        estate
            .run("status --node node-01")
            .said
            .contains("check-failed: doctor: clock")
            .then_some(())
    });
}

#[test]
fn an_image_that_the_registry_has_lost_is_reported_unasked() {
    let machine = Machine::default();
    machine.world().head_start = Duration::from_mins(3);
    boot_in_own_cluster(&machine, SettingsFile::ssm());
    machine.joined();
    let image = machine.setting("host-containers.control.source");
    machine
        .world()
        .images
        .insert(image.as_str().unwrap().into(), ImageFault::Missing);
    machine.wait("the report has it", || {
        node_of(&machine).report()["warnings"]
            .to_string()
            .contains("doctor: registry")
            .then_some(())
    });
}

#[test]
fn silence_an_old_agent_and_a_hostile_answer_each_get_a_plain_line() {
    let (mut estate, machine) = joined_without_updates();
    machine.world().held.insert(Unit::Agent);
    machine.world().agent.terminate();
    estate.edit(json!({"pools": {"web": {"nodes": ["node-01", "node-02"]}}}));
    let ran = estate
        .run("doctor --timeout 1s")
        .expect(1, "it has not answered in 1 s");
    ran.expect(1, "the cluster has no Node for it")
        .expect(1, "2 nodes: 2 with a failure");

    let annotate = |key: &str, value: Value| {
        let mut world = machine.world();
        world
            .cloud
            .nodes
            .values_mut()
            .next()
            .unwrap()
            .annotations
            .insert(key.into(), value.to_string());
    };
    let asking = estate.command("doctor node-01").spawn().unwrap();
    machine.wait("it is asked", || {
        node_of(&machine)
            .annotations
            .remove("hybrid-agent/doctor-request")
    });
    let check = json!({"name": "a\u{1b}[2J", "result": "pass", "detail": "one\nNo check fails.", "remedy": ""});
    annotate(
        ANSWER,
        json!({"format": 1, "checks": [check], "log": ["\u{7}"]}),
    );
    let said = Ran::of(asking.wait_with_output().unwrap())
        .expect(0, "pass")
        .said;
    assert!(
        said.lines().count() == 4 && !said.contains(['\u{1b}', '\u{7}']),
        "{said}"
    );

    let mut report = node_of(&machine).report();
    report["version"] = "0.3.0".into();
    annotate("hybrid-agent/status", report);
    estate
        .run("doctor node-01")
        .expect(1, "release 0.3.0, which cannot be asked");
}
