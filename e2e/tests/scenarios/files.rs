use crate::support::*;
use std::os::unix::fs::symlink;

/// Booted, with the agent yet to start.
fn prepared(user_data: &str) -> Machine {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().with_user_data(user_data).to_toml());
    machine.until("control is done", |w| {
        !w.cloud.sessions.is_empty() && w.control.writes.is_done()
    });
    machine
}

#[test]
fn a_private_key_defaults_to_0600() {
    let entry = file_entry("/var/lib/site/tls.key", &fixture("cases/pki/node.key"));
    let machine = prepared(&format!("write_files:\n{entry}"));
    assert_eq!(machine.run_once(), 0);
    assert_eq!(machine.mode("/var/lib/site/tls.key"), 0o600);
}

#[test]
fn an_absolute_link_resolves_inside_the_host() {
    let machine = prepared("write_files: [{path: /var/lock/site/x, content: a}]");
    assert_eq!(machine.run_once(), 0);
    assert_eq!(machine.read("/run/lock/site/x").unwrap(), "a");
}

#[test]
fn a_final_link_is_replaced_and_its_target_untouched() {
    let machine = prepared("write_files: [{path: /opt/x, content: a}]");
    machine.write("/opt/target", "theirs");
    symlink("target", machine.path("/opt/x")).unwrap();
    assert_eq!(machine.run_once(), 0);
    assert!(!machine.path("/opt/x").is_symlink());
    assert_eq!(machine.read("/opt/target").unwrap(), "theirs");
}

#[test]
fn no_link_leads_out_of_the_allowed_places() {
    for target in [
        "/usr/bin",
        "../../../../../../usr/bin",
        "/var/lib/bottlerocket",
        "../root/.aws",
        "/nowhere",
    ] {
        let machine = prepared("write_files: [{path: /opt/fine}, {path: /opt/link/config}]");
        symlink(target, machine.path("/opt/link")).unwrap();
        assert_eq!(machine.run_once(), 78, "{target}");
        assert!(!machine.path("/opt/fine").exists());
    }
}

#[test]
fn a_link_that_appears_later_is_refused_too() {
    let machine = prepared("write_files: [{path: /opt/site/x}]");
    machine.release(Unit::Agent);
    machine.joined();
    std::fs::remove_dir_all(machine.path("/opt/site")).unwrap();
    symlink("/usr/bin", machine.path("/opt/site")).unwrap();
    machine.rotate();
    machine.until_state("degraded", "read-only");
    assert!(!machine.path("/usr/bin/x").exists());
}

#[test]
fn a_file_that_cannot_be_written_does_not_stop_the_join() {
    let machine = prepared("write_files: [{path: /opt/x, content: a}]");
    std::fs::create_dir(machine.path("/opt/x")).unwrap();
    machine.release(Unit::Agent);
    machine.until("kubelet works", World::kubelet_works);
    machine.until_state("degraded", "/opt/x");
    std::fs::remove_dir(machine.path("/opt/x")).unwrap();
    machine.until_state("configured", "");
}
