//! Bottlerocket logs every setting that it is sent, and no secret of ours may stay in that log.
//! Besides these tests, any scenario fails in which the agent or its guard logs one.

use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::sim::{ImageFault, KillPoint, REGISTRY_LOGIN, assert_no_secret, find_secret};

const COPY: &str = "/local/host-containers/hybrid-setup/first-boot.log";

fn holds_a_secret(machine: &Machine) -> bool {
    find_secret(&machine.world().journal()).is_some()
}

fn whole_life(provider: &str) {
    let secret_file =
        |text: &str| json!([{"path": "/etc/token", "content": format!("{SECRET_MARKER}-{text}")}]);
    let (mut estate, machine) = updatable(provider, json!({"write_files": secret_file("first")}));
    assert_no_secret(&machine.read(COPY).unwrap());
    if provider == "ssm" {
        machine.rotate();
    }

    let proxy = machine.world().proxy_settings()["network"]["https-proxy"].take();
    let (username, password) = REGISTRY_LOGIN;
    let login = json!({"registry": "registry.example", "username": username, "password": password});
    estate.issue(&machine, "node-01");
    estate.edit(json!({"defaults": {
        "write_files": secret_file("second"),
        "proxy": {"url": proxy},
        "settings": {"container-registry": {"credentials": [&login]}},
    }}));
    let apply = "apply --yes --allow-unguarded";
    estate.run(apply).expect(0, "1 applied");
    let settings = machine.settings_at_rest();
    assert_eq!(settings["container-registry.credentials"], json!([login]));
    assert_eq!(settings["network.https-proxy"], proxy);

    let image = estate.image("bad");
    machine
        .world()
        .images
        .insert(image.clone(), ImageFault::Missing);
    estate.edit(json!({"defaults": {"image": image, "write_files": secret_file("third")}}));
    estate.run(apply).expect(1, "rolled-back");
    assert!(machine.settings_at_rest() == settings);

    machine.reboot();
    machine.joined();
    let journal = machine.world().journal();
    assert_no_secret(&journal);
    // The search has had something to search, and the later journal is whole.
    for logged in [
        "hybrid-setup.user-data",
        "https-proxy",
        "container-registry.credentials",
        "boot 2",
    ] {
        assert!(journal.contains(logged), "{logged}");
    }
}

#[test]
fn a_whole_life_under_ssm_logs_no_secret() {
    whole_life("ssm");
}

#[test]
fn a_whole_life_under_roles_anywhere_logs_no_secret() {
    whole_life("iam-ra");
}

#[test]
fn the_first_boots_journal_is_kept_as_text_and_emptied_before_kubelet_has_credentials() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    // So long that journald cuts the line, with the key in a later part.
    let padded = format!(
        "{}\n{}",
        "#".repeat(60_000),
        native_user_data(&identity(&machine))
    );
    let settings = settings_for(&machine, "iam-ra").with_user_data(padded);
    machine.boot(&settings.to_toml());
    // As a node with a static address does.
    machine.reboot();
    assert!(holds_a_secret(&machine));
    machine.release(Unit::Agent);
    machine.until("kubelet has credentials", |world| {
        let has_them = world.authenticate().is_ok();
        assert!(!has_them || find_secret(&world.journal()).is_none());
        has_them
    });
    machine.joined();
    let copy = machine.read(COPY).unwrap();
    assert_no_secret(&copy);
    assert!(copy.contains("boot 1 begins") && copy.contains("boot 2 begins"));
    assert_eq!(machine.mode(COPY), 0o600);
    assert_eq!(machine.status()["warnings"], json!([]));

    machine.world().log("kubelet", "a later line");
    machine.reboot();
    machine.joined();
    assert!(machine.world().journal().contains("a later line"));
    assert_eq!(machine.read(COPY), Some(copy));
}

/// The node joins all the same.
fn first_boot_with_journalctl(script: &str, cause: &str) {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let program = machine.path("/usr/bin/journalctl");
    std::fs::remove_file(&program).unwrap();
    // Another process writes it, or a fork of this one could hold it open and make it busy.
    machine.write("/script", format!("#!/bin/sh\n{script}\n"));
    hybrid_e2e::run(&machine.path(""), "install script usr/bin/journalctl");
    machine.release(Unit::Agent);
    assert_joins(&machine, "ssm");
    assert!(machine.world().journal().contains("boot 1 begins"));
    assert_eq!(machine.run_once(), 0);
    let status = machine.status();
    assert!(
        has_warning(&status, "secret-logged") && has_warning(&status, cause),
        "{status}"
    );
}

#[test]
fn a_journal_that_cannot_be_saved_is_left_whole() {
    first_boot_with_journalctl(r#"test "$1" != --merge"#, "failed (exit status: 1)");
}

#[test]
fn a_journalctl_that_hangs_does_not_keep_the_node_from_joining() {
    first_boot_with_journalctl("exec /bin/sleep 600", "did not end in 5 s");
}

#[test]
fn a_kill_at_any_step_of_a_rotation_leaves_the_old_keys_or_the_new() {
    let machine = joined("ssm");
    // The agent reads the settings, and then takes four requests to commit.
    for (request, carried_out) in (1..=5).flat_map(|request| [(request, false), (request, true)]) {
        after_a_pass(&machine);
        let commits = machine.commit_count();
        machine.world().kill_point = Some(KillPoint {
            request,
            writes_only: false,
            carried_out,
        });
        let session = machine.rotate();
        machine.until("the agent has been killed, and has tidied up", |world| {
            world.kill_point.is_none() && world.store.pending.is_empty()
        });
        let world = machine.world();
        let committed = Vec::from_iter(world.store.commits[commits..].iter().flatten());
        let [(_, value)] = committed[..] else {
            panic!("{} commits", committed.len());
        };
        let file = hybrid_e2e::unbase64(value.as_str().unwrap()).unwrap();
        assert_eq!(
            world.session_in(str::from_utf8(&file).unwrap()),
            Some(&session)
        );
    }
}

#[test]
fn with_another_layout_of_the_datastore_a_node_joins_takes_updates_and_warns() {
    let machine = Machine::default();
    machine.world().store.pending.folder = "staged";
    let mut estate = Estate::new(&machine, &["node-01"], &[]);
    machine.boot(&estate.settings("node-01"));
    machine.joined();
    let report = until_reported(&machine, "configured").report();
    assert!(
        has_warning(&report, "secret-logged: settings.aws.credentials"),
        "{report}"
    );

    estate.edit(json!({"defaults": {"write_files": [{"path": "/etc/a", "content": "b"}]}}));
    let warning = "passed; secret-logged: settings.host-containers.hybrid-setup.user-data";
    estate.run("apply --yes").expect(0, warning);
    machine.settings_at_rest();
    assert!(machine.world().violations.remove("a secret was logged"));
    machine.world().power_off();
}

/// The simulated API is as unforgiving as the real one.
#[test]
fn a_refused_value_in_a_pending_file_is_committed_and_stops_the_next_boot() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let patch = json!({"aws": {"credentials": "aGlkZQ=="}}).to_string();
    assert_eq!(machine.call("PATCH", "/settings?tx=a.b", &patch).0, 204);
    assert!(machine.world().journal().contains("aGlkZQ=="));
    let file = "/var/lib/bottlerocket/datastore/current/pending/a%2Eb/settings/aws/credentials";
    assert_eq!(machine.read(file).unwrap(), r#""aGlkZQ==""#);
    machine.write(file, r#""no base64""#);
    assert_eq!(machine.call("GET", "/tx?tx=a.b", "").0, 500);
    assert_eq!(machine.call("POST", "/tx/commit?tx=a.b", "").0, 200);
    assert_eq!(machine.call("GET", "/settings", "").0, 500);
    let mut world = machine.world();
    world.power_off();
    assert!(world.power_on().is_err());
    world.replace_disk("vmware-k8s-1.33", "1.50.0");
}
