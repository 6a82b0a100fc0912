use crate::support::*;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};
use std::io::Write;
use std::process::{Command, Stdio};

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

#[test]
fn status_does_not_vouch_for_credentials_that_expired_after_the_agent_stopped() {
    let machine = joined("ssm");

    machine.world().held.insert(Unit::Agent);
    machine.world().agent.kill();
    let file = format!("{OWN}/status.json");
    let mut recorded: Value = machine.read(&file).unwrap().parse().unwrap();
    recorded["credentials_expire_at"] = "2020-01-01T00:00:00Z".into();
    machine.write(&file, recorded.to_string());
    assert!(!machine.exec(&["status"]).status.success());
    let status = machine.status();
    assert!(
        status["state"] == "degraded"
            && status["reason"].to_string().contains("credentials-expired")
    );
}

#[test]
fn a_fifo_in_place_of_any_stored_file_hangs_no_command() {
    for name in ["lock", "status.json", "state.json", "record.json"] {
        let machine = Machine::default().holding(&[Unit::Agent]);
        machine.boot(&SettingsFile::ssm().to_toml());
        mkfifo(&machine.path(&format!("{OWN}/{name}")), Mode::S_IRWXU).unwrap();
        let mut status = machine
            .world()
            .agent_command()
            .arg("status")
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let ended = hybrid_e2e::poll(|| status.try_wait().unwrap());
        status.kill().unwrap();
        status.wait().unwrap();
        assert!(ended.is_some(), "{name}");
        machine.release(Unit::Agent);
        machine.until("kubelet works", World::kubelet_works);
    }
}

#[test]
fn a_console_that_nobody_reads_holds_up_neither_the_join_nor_a_signal() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let (_reader, mut writer) = std::io::pipe().unwrap();
    let size = fcntl(&writer, FcntlArg::F_GETPIPE_SZ).unwrap();
    writer.write_all(&vec![b'.'; size as usize]).unwrap();
    let mut agent = machine
        .world()
        .agent_command()
        .stderr(writer)
        .spawn()
        .unwrap();
    let joined = hybrid_e2e::poll(|| (machine.status()["state"] == "configured").then_some(()));
    kill(Pid::from_raw(agent.id() as i32), Signal::SIGTERM).unwrap();
    let ended = hybrid_e2e::poll(|| agent.try_wait().unwrap());
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(joined.is_some() && ended.is_some_and(|status| status.success()));
}

#[test]
fn a_healthy_boot_prints_nothing_that_reads_like_a_fault() {
    for provider in PROVIDERS {
        let machine = Machine::default();
        crate::discovery::boot(&machine, provider, json!({}));
        assert_joins(&machine, provider);
        let console = machine.console();
        let (waits, last) = console.trim_end().rsplit_once('\n').unwrap();
        assert!(
            waits
                .lines()
                .all(|line| line.contains("INFO hybrid-agent waiting for ")),
            "{console}"
        );
        assert!(last.contains("INFO hybrid-agent configured"), "{console}");
    }
}

#[test]
#[ignore = "needs a user namespace"]
fn a_node_with_no_inotify_watch_left_joins_and_says_so() {
    let machine = Machine::default().holding(&[Unit::Agent, Unit::Control]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let plain = machine.world().agent_command();
    let mut agent = Command::new("unshare")
        .args([
            "-Ur",
            "sh",
            "-c",
            "echo 0 >/proc/sys/user/max_inotify_watches && exec \"$@\"",
            "sh",
        ])
        .arg(plain.get_program())
        .args(plain.get_args())
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .envs(&machine.world().environment)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let until = |state: &str| {
        hybrid_e2e::poll(|| {
            (machine.status()["state"] == state && has_warning(&machine.status(), "no-inotify"))
                .then_some(())
        })
    };
    let waited = until("waiting");
    machine.release(Unit::Control);
    let joined = until("configured");
    agent.kill().unwrap();
    agent.wait().unwrap();
    assert!(waited.is_some() && joined.is_some());
}
