//! A kubelet that exits, and one that is restarted again and again.

use crate::support::*;

fn with_options(machine: &Machine, options: Value) -> String {
    node_config_for(machine, "ssm", json!({"kubelet": {"config": options}}))
}

fn joined_with(options: Value) -> Machine {
    let machine = Machine::default();
    machine.boot(
        &SettingsFile::agent_only()
            .with_user_data(with_options(&machine, options))
            .to_toml(),
    );
    assert_joins(&machine, "ssm");
    machine
}

#[test]
fn the_simulated_kubelet_exits_on_what_the_real_one_was_seen_to() {
    let machine = Machine::default().holding(&[Unit::Agent, Unit::Control]);
    let mut judged = [0, 0];
    for line in fixture("recorded/values.jsonl").lines() {
        let row: Value = line.parse().unwrap();
        // The recording has these two as taken, but kubelet 1.34 exits on them when it reads its flags.
        let is_bad_flag = row["outcome"] == "taken"
            && ["node-role.kubernetes.io", "v:Bogus"]
                .iter()
                .any(|flag| line.contains(flag));
        let exits = row["outcome"] == "kubelet-exits" || is_bad_flag;
        if !(exits || row["outcome"] == "taken") || row["settings"]["kubernetes"].is_null() {
            continue;
        }

        let mut world = machine.world();
        world.replace_disk("vmware-k8s-1.33", "1.68.0");
        let settings = SettingsFile::ssm().with(row["settings"].clone());
        if world.read_user_data(&settings.to_toml()).is_err() && !exits {
            continue;
        }
        world.power_on().unwrap();
        let complaint = world.start_kubelet().map(|kubelet| kubelet.complaint);
        assert_eq!(
            complaint.is_none_or(|expected| expected.is_some()),
            exits,
            "{line}: {complaint:?}"
        );
        judged[usize::from(exits)] += 1;
    }
    assert!(judged[0] > 200 && judged[1] == 34, "{judged:?}");
}

#[test]
fn a_value_that_no_rule_foresees_degrades_the_node_until_it_is_taken_back() {
    let fitting = json!({"reservedSystemCPUs": "0-1"});
    let machine = joined_with(fitting.clone());
    let seen = machine.console().len();
    machine.apply(&user_data_change(with_options(
        &machine,
        json!({"reservedSystemCPUs": "0-63"}),
    )));
    machine.until_state("degraded", "kubelet-exits");
    assert!(!machine.console()[seen..].contains("configured"));
    machine.rotate();
    machine.apply(&user_data_change(with_options(&machine, fitting)));
    assert_joins(&machine, "ssm");
}

#[test]
fn a_value_on_which_kubelet_is_known_to_exit_does_not_reach_it() {
    let machine = joined_with(json!({}));
    machine.apply(&user_data_change(with_options(
        &machine,
        json!({"containerLogMaxFiles": 1}),
    )));
    machine.until_state("degraded", "container-log-max-files");
    assert!(machine.world().kubelet_works() && machine.world().kubelet_restarts == 1);
}

#[test]
fn a_label_that_is_set_back_again_and_again_is_put_back_three_times() {
    const LABEL: &str = "kubernetes.node-labels.\"eks.amazonaws.com/compute-type\"";
    let machine = joined("ssm");
    let set_back = || {
        machine.apply(
            &json!({"kubernetes": {"node-labels": {"eks.amazonaws.com/compute-type": "theirs"}}}),
        )
    };
    for _ in 0..3 {
        set_back();
        machine.until("it is put back", |world| {
            world.store.text(LABEL) == Some("hybrid")
        });
        machine.joined();
    }
    set_back();
    machine.until_state("degraded", "setting-does-not-stay");
    machine.rotate();
    assert_eq!(machine.setting(LABEL), "theirs");
}

#[test]
fn two_agents_that_disagree_stop_and_say_so() {
    let machine = joined_with(json!({"maxPods": 30}));
    machine.write(
        "/local/host-containers/second/user-data",
        with_options(&machine, json!({"maxPods": 40})),
    );
    let mut second = machine
        .world()
        .agent_command()
        .args(["--name", "second"])
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let says_so = |name| {
        String::from_utf8(machine.exec(&["status", "--name", name]).stdout)
            .unwrap()
            .contains("only every ten minutes")
    };
    let stopped = hybrid_e2e::poll(|| (says_so("hybrid-setup") || says_so("second")).then_some(()));
    second.kill().unwrap();
    second.wait().unwrap();
    assert!(stopped.is_some(), "{}", machine.console());
    assert!(machine.world().kubelet_restarts <= 2 * (1 + 3));
}

#[test]
fn a_provider_id_that_the_template_escapes_restarts_kubelet_once() {
    let machine = Machine::default();
    let chosen = json!({"kubernetes": {"provider-id": "site://dc1/vm?id=7"}});
    machine.boot(&settings_for(&machine, "iam-ra").with(chosen).to_toml());
    assert_eq!(
        machine.joined().provider_id.unwrap(),
        "site://dc1/vm?id&#x3D;7"
    );
    assert!(has_warning(&machine.status(), "escapes"));
    assert_at_rest(&machine);
    assert_eq!(machine.world().kubelet_restarts, 1);
}
