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

#[test]
fn a_private_key_in_utf_16_defaults_to_0600_too() {
    let with_mark = utf16(&fixture("cases/pki/node.key"));
    let entry =
        |path, bytes: &[u8]| json!({"path": path, "encoding": "b64", "content": base64(bytes)});
    let files = [
        entry("/opt/a.key", &with_mark),
        entry("/opt/b.key", &with_mark[2..]),
    ];
    let machine = prepared(&json!({"write_files": files}).to_string());
    assert_eq!(machine.run_once(), 0);
    assert_eq!(
        ["/opt/a.key", "/opt/b.key"].map(|path| machine.mode(path)),
        [0o600; 2]
    );
}

#[test]
fn an_append_onto_a_link_keeps_what_the_path_held_and_who_may_read_it() {
    let machine = prepared("write_files: [{path: /opt/x, content: ours, append: true}]");
    machine.write("/opt/target", "theirs ");
    symlink("/opt/target", machine.path("/opt/x")).unwrap();
    assert_eq!([machine.run_once(), machine.run_once()], [0, 0]);
    assert_eq!(machine.read("/opt/x").unwrap(), "theirs ours");
    assert_eq!(machine.mode("/opt/x"), 0o600);
    assert_eq!(machine.read("/opt/target").unwrap(), "theirs ");
}

#[test]
fn a_file_that_bottlerocket_renders_is_refused_on_the_node_and_by_check() {
    let user_data = format!(
        "write_files: [{{path: {}, content: x}}]",
        render::KUBELET_CONFIG
    );
    assert_eq!(check("input", &user_data).0, 78);
    let machine = prepared(&user_data);
    assert_eq!(machine.run_once(), 78);
    assert_ne!(machine.read(render::KUBELET_CONFIG).unwrap(), "x");
}

#[test]
fn what_user_data_drops_is_removed_if_it_is_the_agents_and_named_if_not() {
    let machine = prepared(
        "agent: {pod_identity: true, metrics_file: /opt/m.prom}\nwrite_files: [{path: /opt/x}]",
    );
    let exist = || [POD_IDENTITY, "/opt/m.prom", "/opt/x"].map(|path| machine.path(path).exists());
    assert_eq!((machine.run_once(), exist()), (0, [true; 3]));
    machine.apply(&user_data_change("agent: {}"));
    assert_eq!((machine.run_once(), exist()), (0, [false, false, true]));
    assert!(has_warning(&machine.status(), "left-in-place: /opt/x"));
}

#[test]
fn a_damaged_state_is_named_and_repeats_no_append() {
    let machine = prepared("write_files: [{path: /opt/x, content: a, append: true}]");
    assert_eq!(machine.run_once(), 0);
    machine.write(&format!("{OWN}/state.json"), "{\"format\": 1, \"le");
    assert_eq!(machine.run_once(), 0);
    assert!(has_warning(&machine.status(), "state-unreadable"));
    assert_eq!(machine.read("/opt/x").unwrap(), "a");
}
