use crate::support::*;
use std::process::Command;

#[test]
fn status_has_its_keys_and_exit_codes() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    assert_eq!(machine.exec(&["status"]).status.code(), Some(1));
    assert_eq!(machine.status()["running"], false);
    machine.release(Unit::Agent);
    let node = machine.joined();
    let expiry = machine.world().cloud.sessions[0].expires_at.to_string();
    let expected = json!({
        "state": "configured",
        "reason": "the node's name and credentials are in place",
        "running": true,
        "provider": "ssm",
        "node_name": node.name,
        "credentials_expire_at": expiry,
        "certificate_expires_at": null,
        "warnings": [],
    });
    assert_eq!(machine.status(), expected);
    let text = machine.exec(&["status"]);
    assert!(text.status.success());
    assert!(String::from_utf8_lossy(&text.stdout).contains(&node.name));
    machine.world().held.insert(Unit::Agent);
    machine.world().agent.kill();
    assert_eq!(machine.status()["running"], false);
}

#[test]
fn once_waits_for_its_own_applies() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.world().applier.delay = Duration::from_millis(300);
    machine.boot(&SettingsFile::ssm().to_toml());
    machine.until("control is done", |w| {
        !w.cloud.sessions.is_empty() && w.control.writes.is_done()
    });
    assert_eq!(machine.run_once(), 0);
    assert!(machine.world().authenticate().is_ok());
}

#[test]
fn a_second_agent_stands_back() {
    let machine = joined("ssm");
    let second = machine.exec(&["run", "--once"]);
    assert_eq!(second.status.code(), Some(75));
    assert!(String::from_utf8_lossy(&second.stderr).contains("another agent"));
}

#[test]
fn options_may_follow_the_subcommand() {
    let machine = joined("ssm");
    let mut agent = Command::new(hybrid_e2e::binaries::path("hybrid-agent"));
    let output = agent
        .args(["status", "--host-root"])
        .arg(machine.path("/"))
        .output();
    assert!(output.unwrap().status.success());
}

#[test]
fn the_container_may_have_another_name() {
    let mut settings = SettingsFile::ssm();
    let containers = settings.0["host-containers"].as_object_mut().unwrap();
    let ours = containers.remove("hybrid-setup").unwrap();
    containers.insert("join".into(), ours);
    let machine = booted(settings);
    assert_joins(&machine, "ssm");
    assert!(
        machine
            .path("/local/host-containers/join/status.json")
            .exists()
    );
}
