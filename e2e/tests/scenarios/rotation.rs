//! Certificates that change under a running node, and a machine that changes its name.

use crate::expiry::past_its_certificates_end;
use crate::support::*;
use hybrid_e2e::pki::Authority;

fn set_pair(machine: &Machine, identity: &Identity) {
    machine.apply(&user_data_change(native_user_data(identity)));
}

#[test]
fn a_rotation_and_a_roll_back_restart_only_the_agent() {
    let machine = Machine::default();
    let (first, second) = (identity(&machine), identity(&machine));
    machine.boot(&SettingsFile::roles_anywhere(&first).to_toml());
    assert_joins(&machine, "iam-ra");
    for identity in [&second, &first] {
        set_pair(&machine, identity);
        machine.until("the key is replaced", |world| {
            world.read(KEY).as_ref() == Some(&identity.key)
        });
        assert_joins(&machine, "iam-ra");
    }
    assert_eq!(machine.world().kubelet_restarts, 1);
}

#[test]
fn a_new_pair_waits_out_an_outage_and_a_reboot_beside_the_old_one() {
    let machine = joined("iam-ra");
    let (old, new) = (machine.read(KEY), identity(&machine));
    machine.world().cloud.reachable = false;
    set_pair(&machine, &new);
    machine.until_state("waiting", "cannot be tried");
    machine.reboot();
    after_a_pass(&machine);
    machine.until_state("waiting", "cannot be tried");
    assert_eq!(machine.read(KEY), old);
    machine.world().cloud.reachable = true;
    machine.until("the key is replaced", |world| {
        world.read(KEY).as_ref() == Some(&new.key)
    });
    assert_joins(&machine, "iam-ra");
}

#[test]
fn a_bad_or_early_new_pair_leaves_the_old_one_working() {
    let machine = joined("iam-ra");
    let old = machine.read(KEY);
    let issue = |life| machine.world().cloud.authority.issue_for("node-01", life);
    let mismatched = Identity {
        key: identity(&machine).key,
        ..identity(&machine)
    };
    for (identity, state, reason) in [
        (mismatched, "invalid", "key-mismatch"),
        (issue(valid_for(-60)), "invalid", "certificate-expired"),
        (
            issue(valid_for(3600).end..valid_for(YEAR).end),
            "waiting",
            "not-yet-valid",
        ),
    ] {
        set_pair(&machine, &identity);
        machine.until_state(state, reason);
        assert!(
            machine.read(KEY) == old && machine.world().kubelet_works(),
            "{reason}"
        );
    }
}

#[test]
fn someone_elses_pair_is_followed_and_its_expiry_announced() {
    let machine = booted(
        SettingsFile::cluster()
            .with_helper(CERTIFICATE, KEY)
            .with_user_data("iamra: true"),
    );
    machine.until_state("waiting", "no-pair");
    machine.until("kubelet has its name", |world| world.kubelet_restarts == 1);
    let first = identity(&machine);
    machine.write(CERTIFICATE, first.certificate);
    machine.write(KEY, first.key);
    assert_joins(&machine, "iam-ra");

    let life = valid_for(-YEAR).end..valid_for(3 * 24 * 3600).end;
    let second = machine.world().cloud.authority.issue_for("node-01", life);
    machine.write(CERTIFICATE, &second.certificate);
    machine.until_state("degraded", "key-mismatch");
    machine.write(KEY, second.key);
    assert!(has_warning(
        &machine.until_state("configured", ""),
        "within a week"
    ));
    assert!(machine.console().contains("certificate-expiring"));
    assert_eq!(
        machine.mode(CERTIFICATE),
        0o600,
        "the agent would have made it 0644"
    );
}

#[test]
fn a_new_instance_id_is_followed_and_the_old_node_named() {
    let machine = joined("ssm");
    let old = machine.world().instance_id().unwrap();
    let mut world = machine.world();
    world.stop_control();
    std::fs::remove_dir_all(world.path(control::SSM_DIRECTORY)).unwrap();
    drop(world);
    machine.until("a second Node registers", |world| {
        world.cloud.nodes.len() == 2
    });
    let node = machine.joined();
    assert_eq!(
        node.provider_id,
        Some(format!("eks-hybrid:///us-west-2/lab/{}", node.name))
    );
    assert!(machine.world().cloud.refused_names.is_empty());
    assert!(
        machine
            .console()
            .contains(&format!("kubectl delete node {old}"))
    );
    assert_eq!(machine.run_once(), 0);
    assert!(has_warning(&machine.status(), &old));
}

#[test]
fn metrics_follow_the_state_and_count_rotations_and_failures() {
    const FILE: &str = "/var/lib/node-exporter/hybrid.prom";
    let machine =
        booted(SettingsFile::ssm().with_user_data(format!("agent: {{metrics_file: {FILE}}}")));
    let until_line = |line: &str| {
        machine.until(line, |world| {
            world
                .read(FILE)
                .unwrap_or_default()
                .contains(&format!("hybrid_agent_{line}\n"))
        })
    };
    until_line("state{state=\"configured\"} 1");
    let expiry = machine.rotate().expires_at.as_second();
    until_line("rotations_total 1");
    until_line(&format!("credentials_expiry_timestamp_seconds {expiry}"));
    until_line("failures_total 0");
    machine.world().api_fault = Some(ApiFault::RefusePatches);
    machine.world().fetch_credentials();
    until_line("state{state=\"degraded\"} 1");
    assert!(!machine.read(FILE).unwrap().contains("failures_total 0"));
}

#[test]
fn a_pair_that_aws_refuses_leaves_the_old_one_working_and_shows_everywhere() {
    const METRICS: &str = "/var/lib/node-exporter/hybrid.prom";
    let machine = joined("iam-ra");
    let (old, stranger) = (machine.read(KEY), Authority::root("Stranger"));
    let new = stranger.issue("node-01");
    machine.apply(&user_data_change(
        native_user_data(&new) + &format!("agent: {{metrics_file: {METRICS}}}"),
    ));
    machine.until_state("degraded", "Untrusted signing certificate");
    assert!(machine.read(KEY) == old && machine.world().kubelet_works());
    assert!(machine.console().contains("degraded: pair-refused"));
    assert!(
        machine
            .read(METRICS)
            .unwrap()
            .contains("{state=\"degraded\"} 1")
    );

    machine
        .world()
        .cloud
        .add_trust_anchor(&stranger.certificate);
    machine.until_state("configured", "");
    assert_eq!(machine.read(KEY), Some(new.key));
}

#[test]
fn a_pair_in_use_that_aws_stops_taking_is_degraded_from_the_next_start() {
    let machine = joined("iam-ra");
    machine.world().cloud.trust_anchors.clear();
    assert_eq!(machine.run_once(), 75);
    machine.release(Unit::Agent);
    machine.until_state("degraded", "certificate-untrusted");
}

#[test]
fn an_expired_pair_in_user_data_is_not_written_over_a_valid_one() {
    let machine = past_its_certificates_end();
    machine.until_state("degraded", "certificate-expired");
    // With the agent running, and one file at a time, as an operator would copy them.
    let valid = identity(&machine);
    for (path, content) in [(CERTIFICATE, &valid.certificate), (KEY, &valid.key)] {
        // A copy first empties the file.
        for stage in ["", content] {
            machine.write(path, stage);
            after_a_pass(&machine);
        }
    }
    assert!(has_warning(
        &machine.until_state("configured", ""),
        "pair-superseded"
    ));
    assert_eq!(machine.read(CERTIFICATE), Some(valid.certificate));
    assert!(machine.world().authenticate().is_ok());
}
