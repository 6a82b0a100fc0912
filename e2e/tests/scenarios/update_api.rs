//! The simulated update API against recordings of the real one.

use crate::support::*;
use hybrid_e2e::sim::FAILS_TO_MIGRATE;

fn machine() -> Machine {
    let machine = Machine::new("vmware-k8s-1.34", "1.54.0").holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    machine.world().repository.releases = vec!["1.55.0", "1.54.0"];
    machine
}

fn status(machine: &Machine) -> Value {
    machine
        .wait("no command runs", || {
            Some(machine.call("GET", "/updates/status", "")).filter(|(code, _)| *code != 423)
        })
        .1
        .parse()
        .unwrap_or_default()
}

/// What `signpost status` says, but for the devices.
fn banks(text: &str) -> Vec<&str> {
    text.split_whitespace()
        .filter(|word| !word.contains("/dev/") && !["OS", "disk:"].contains(word))
        .collect()
}

fn signpost(machine: &Machine, verb: &str) -> (i32, String) {
    outcome(
        std::process::Command::new(machine.path("/usr/bin/signpost"))
            .arg(verb)
            .current_dir(machine.path("/")),
    )
}

fn comparable(body: &str) -> Value {
    let mut value: Value = body.parse().unwrap_or(body.into());
    for pointer in ["/build_id", "/most_recent_command/timestamp"] {
        value.pointer_mut(pointer).map(Value::take);
    }
    value
}

/// Gives the number of exchanges. `before` is called with the number of each.
fn replay(machine: &Machine, recording: &str, before: impl Fn(usize)) -> usize {
    let exchanges = Vec::from_iter(
        regex_lite::Regex::new(r"(?s)> (\w+) (\S+)\n(.*?)\n< (\d+)|\$ signpost status\n(.*?)\n\n")
            .unwrap()
            .captures_iter(recording),
    );
    for (at, exchange) in exchanges.iter().enumerate() {
        if exchange.get(4).is_none_or(|code| code.as_str() != "423") {
            machine.release(Unit::UpdateCommand);
            status(machine);
            machine.world().held.insert(Unit::UpdateCommand);
        }
        before(at);
        if let Some(shown) = exchange.get(5) {
            assert_eq!(banks(&signpost(machine, "status").1), banks(shown.as_str()));
            continue;
        }
        let (code, body) = machine.call(&exchange[1], &exchange[2], "");
        assert_eq!(
            (&*code.to_string(), comparable(&body)),
            (&exchange[4], comparable(&exchange[3])),
            "{}",
            &exchange[0]
        );
    }
    exchanges.len()
}

#[test]
fn the_recorded_exchanges_replay() {
    let recording = fixture("recorded/os-update-api.txt");
    let (first, second) = recording.split_once("#####").unwrap();
    assert_eq!(replay(&machine(), first, |_| {}), 23);

    let machine = machine();
    assert_eq!(
        replay(&machine, second, |at| machine
            .world()
            .repository
            .is_gone_for =
            (at == 2).then_some("activate")),
        6
    );
    machine.world().banks.spare = FAILS_TO_MIGRATE.into();
    machine.reboot();
    assert_eq!(
        banks(&signpost(&machine, "status").1),
        banks(second.rsplit_once("OS disk:").unwrap().1)
    );
    assert!(!machine.path("/run/api.sock").exists());
    machine.reboot();
    assert!(machine.call("GET", "/os", "").1.contains("1.54.0"));
    assert_eq!(signpost(&machine, "rollback-to-inactive").0, 1);
}

#[test]
fn each_recorded_lock_has_its_recorded_effect() {
    let (machine, recording) = (machine(), fixture("recorded/version-lock.txt"));
    machine.world().repository.releases.push("1.53.0");
    machine.world().repository.early = Some("1.55.1");
    let pattern =
        regex_lite::Regex::new(r"lock=(\S+) ignore-waves=(\w+)\n \[POST (\S+) -> 204\]\n(.*)")
            .unwrap();
    for case in pattern.captures_iter(&recording) {
        machine.apply(
            &json!({"updates": {"version-lock": &case[1], "ignore-waves": &case[2] == "true"}}),
        );
        assert_eq!(machine.call("POST", &case[3], "").0, 204);
        let (status, command) = (status(&machine), |name| {
            status(&machine)["most_recent_command"][name].take()
        });
        let seen = json!({
        "update_state": status["update_state"], "available_updates": status["available_updates"],
        "chosen": status["chosen_update"]["version"], "staged": status["staging_partition"]["image"]["version"],
        "cmd": [command("cmd_type"), command("cmd_status"), command("stderr")],
        });
        assert_eq!(seen, comparable(&case[4]), "{}", &case[0]);
    }
    assert_eq!(
        (
            pattern.find_iter(&recording).count(),
            &*machine.world().banks.spare
        ),
        (8, "")
    );
}

#[test]
fn a_new_os_drops_weak_settings_and_is_called_good_before_kubelet_runs() {
    let machine = machine().holding(&[Unit::Kubelet]);
    let control = || machine.setting("host-containers.control.source");
    let at_first = control();
    for command in ["refresh-updates", "prepare-update", "activate-update"] {
        assert_eq!(
            machine.call("POST", &format!("/actions/{command}"), "").0,
            204
        );
        status(&machine);
    }
    for _ in 0..2 {
        machine.reboot();
        assert!(machine.call("GET", "/os", "").1.contains("1.55.0") && control() != at_first);
        assert_eq!(machine.call("GET", "/updates/status", "").0, 404);
    }
    assert_eq!(signpost(&machine, "rollback-to-inactive").0, 0);
    machine.reboot();
    assert_eq!(control(), at_first);
}
