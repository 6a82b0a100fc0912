//! What `node retire` shares with `apply`: the lock, a node's trial, and the tidy-up after a hang-up.

use crate::support::*;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::File;
use std::process::{Child, Command};

/// Returns once the node is on trial. Every write of this `apply` fails, as it does to a closed terminal.
fn applying() -> (Estate, Machine, Child) {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    estate.edit(
        json!({"defaults": {"settings": {"motd": "new"}, "agent": {"update_timeout": "30s"}}}),
    );
    let full = || File::create("/dev/full").unwrap();
    // The tests themselves may run under `nohup`.
    let apply = Command::new("env")
        .args(["-i", "--default-signal=HUP", "KUBECONFIG=kubeconfig"])
        .arg(hybrid_e2e::binaries::path("hybridctl"))
        .args(["apply", "fleet.yaml", "--yes"])
        .current_dir(estate.path(""))
        .stdout(full())
        .stderr(full())
        .spawn()
        .unwrap();
    until_on_trial(&machine);
    (estate, machine, apply)
}

fn retire(estate: &Estate) -> String {
    estate
        .run("node retire node-01 --yes --kubeconfig kubeconfig")
        .expect(0, "")
        .said
}

fn assert_trial_passed_and_node_is_gone(machine: &Machine) {
    machine.until_no_trial();
    assert_eq!(machine.setting("motd"), "new");
    assert!(machine.world().cloud.nodes.is_empty());
}

#[test]
fn a_hang_up_erases_the_offer_and_its_trial_is_then_waited_for() {
    let (estate, machine, mut apply) = applying();
    kill(Pid::from_raw(apply.id() as i32), Signal::SIGHUP).unwrap();
    assert_eq!(apply.wait().unwrap().code(), Some(1));
    let paths = Vec::from_iter(machine.world().cloud.objects.keys().cloned());
    assert!(!paths.concat().contains("/update-"), "{paths:?}");

    let said = retire(&estate);
    assert!(
        said.contains("an update is on trial") && !said.contains("holds the lock"),
        "{said}"
    );
    assert_trial_passed_and_node_is_gone(&machine);
}

#[test]
fn a_running_apply_is_waited_for() {
    let (estate, machine, mut apply) = applying();
    let said = retire(&estate);
    apply.wait().unwrap();
    assert!(said.contains("holds the lock"), "{said}");
    assert_trial_passed_and_node_is_gone(&machine);
}
