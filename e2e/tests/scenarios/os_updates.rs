//! `os.version` as a target, and boot settings that are tried by a reboot.

use crate::support::*;

use hybrid_e2e::sim::KUBELET_EXITS;

const APPLY: &str = "apply --yes --allow-drain";

fn want(estate: &mut Estate, version: &str) {
    estate.edit(json!({"defaults": {"os": {"version": version}}}));
}

/// Its version, and how often it has booted.
fn boots(machine: &Machine) -> (String, usize) {
    let world = machine.world();
    (world.store.os.version.clone(), world.boots)
}

#[test]
fn a_node_goes_up_with_a_drain_and_down_only_when_told() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    estate.put("old.yaml", estate.read("fleet.yaml"));
    want(&mut estate, "1.53.0");
    estate
        .run("plan --against old.yaml --check")
        .expect(3, "os.version: any -> 1.53.0");
    estate
        .run("status --outdated")
        .expect(1, "1 outdated")
        .expect(1, "node-01");
    estate
        .run("apply --yes")
        .expect(3, "a new OS needs --allow-drain");
    assert_eq!(machine.world().banks.spare, "");

    estate.run(APPLY).expect(0, "1 applied");
    assert_eq!(boots(&machine), ("1.53.0".into(), 2));
    assert_eq!(machine.setting("updates.version-lock"), "latest");
    assert_eq!(estate.run("plan --check").said, "No changes to 1 node.\n");
    assert!(
        !estate
            .run("status --outdated")
            .expect(0, "1 configured")
            .said
            .contains("node-01")
    );

    want(&mut estate, "1.52.0");
    estate
        .run("plan --check")
        .expect(0, "only with --allow-older os");
    estate.run(APPLY).expect(0, "1 unchanged");
    estate
        .run(&format!("{APPLY} --allow-older os"))
        .expect(0, "1 applied");
    assert_eq!(boots(&machine), ("1.52.0".into(), 3));
}

#[test]
fn an_os_that_cannot_join_is_left_with_no_operator_and_the_cordon_outlasts_ctrl_c() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    machine.world().held.insert(Unit::Reboot);
    want(&mut estate, KUBELET_EXITS);
    let apply = estate.command(APPLY).spawn().unwrap();
    machine.until("it is about to reboot", |world| world.banks.is_rebooting);
    press_ctrl_c(&apply);
    Ran::of(apply.wait_with_output().unwrap()).expect(1, "1 unfinished");
    estate.run("plan").expect(0, "hybridctl has it cordoned");

    machine.release(Unit::Reboot);
    machine.wait("it has gone back", || {
        (node_of(&machine).report()["update"]["result"] == "rolled-back").then_some(())
    });
    assert!(
        node_of(&machine).report()["update"]["reason"]
            .to_string()
            .contains("kubelet")
    );
    assert_eq!(boots(&machine), ("1.50.0".into(), 3));
    want(&mut estate, "1.50.0");
    estate.run("apply --yes").expect(0, "1 unchanged");
    assert_eq!(estate.run("plan --check").said, "No changes to 1 node.\n");
}

#[test]
fn a_boot_setting_is_tried_by_a_reboot_or_else_said_to_be_untried() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let is_in_force = |value| machine.read("/proc/bootconfig").unwrap().contains(value);
    let console =
        |value| json!({"defaults": {"settings": {"boot": {"kernel": {"console": [value]}}}}});
    estate.edit(console("tty1"));
    estate.run(APPLY).expect(3, "--allow-unguarded");
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    estate
        .run("plan --check")
        .expect(0, "untried until the node's next reboot");
    assert!(!is_in_force("tty1"));

    estate.edit(console("tty2"));
    estate
        .run(&format!("{APPLY} --allow-unguarded"))
        .expect(0, "1 applied");
    assert!(is_in_force("tty2") && boots(&machine).1 == 2);
    assert_eq!(estate.run("plan --check").said, "No changes to 1 node.\n");
}

#[test]
fn a_node_of_the_update_operator_is_left_to_it() {
    let label = json!({"labels": {"bottlerocket.aws/updater-interface-version": "2.0.0"}});
    let (mut estate, machine) = updatable("ssm", label);
    want(&mut estate, "1.53.0");
    estate.run(APPLY).expect(0, "left to the update operator");
    assert_eq!(boots(&machine), ("1.50.0".into(), 1));
}
