use crate::support::*;

fn boot(machine: &Machine, provider: &str, host: Value, spec: Value) {
    boot_by_node_config(machine, provider, host, spec);
    assert_joins(machine, provider);
}

#[test]
fn a_node_config_is_all_that_a_vmware_host_needs() {
    for provider in PROVIDERS {
        let machine = Machine::default();
        boot(&machine, provider, json!({}), json!({}));
        assert_eq!(machine.status()["warnings"], json!([]));
        assert_eq!(
            machine.setting("kubernetes.credential-providers.ecr-credential-provider.enabled"),
            true
        );
        assert_eq!(machine.world().kubelet_restarts, 1);
        assert!(
            !machine
                .world()
                .container_restarts
                .contains_key("hybrid-setup")
        );
        assert_at_rest(&machine);
    }
}

#[test]
fn a_pair_named_in_memory_moves_to_disk_and_aws_config_is_merged() {
    let machine = Machine::default();
    let theirs = "[profile backup]\nregion = eu-west-1\n";
    boot(
        &machine,
        "iam-ra",
        json!({"aws": {"config": base64(theirs)}}),
        json!({}),
    );
    assert!(
        machine
            .read(render::AWS_CONFIG)
            .unwrap()
            .starts_with(theirs)
    );
    assert_eq!(
        machine.world().helper_flag("--private-key").unwrap(),
        format!("{OWN}/pki/node.key")
    );
    machine.world().held.insert(Unit::Agent);
    machine.reboot();
    machine.until("kubelet works without the agent", World::kubelet_works);
}

#[test]
fn a_path_with_quotes_and_blanks_stays_one_argument() {
    let machine = Machine::default();
    let path = "/var/lib/a b'c\" --debug #;$(x)/node.key";
    boot(
        &machine,
        "iam-ra",
        json!({}),
        json!({"hybrid": {"iamRolesAnywhere": {"privateKeyPath": path, "certificatePath": "/opt/c"}}}),
    );
    assert_eq!(machine.world().helper_arguments().unwrap().len(), 14);
}

#[test]
fn controls_other_user_data_stays_and_a_lost_apply_is_repeated() {
    let machine = Machine::default();
    machine.world().applier.to_lose.push("host-containers");
    let control = json!({"user-data": base64(r#"{"inspector":{"upload-sbom":false}}"#)});
    boot(
        &machine,
        "ssm",
        json!({"host-containers": {"control": control}}),
        json!({}),
    );
    assert!(
        machine
            .read("/local/host-containers/control/user-data")
            .unwrap()
            .contains("upload-sbom")
    );
}

#[test]
fn a_new_activation_does_not_disturb_a_registered_machine() {
    let machine = Machine::default();
    boot(&machine, "ssm", json!({}), json!({}));
    let other = json!({"hybrid": {"ssm": {"activationCode": "AnotherCode0123456789"}}});
    machine.apply(&user_data_change(node_config_for(&machine, "ssm", other)));
    assert_at_rest(&machine);
    assert_eq!(machine.world().container_restarts["control"], 1);
}

/// The simulated API has its own reading of the settings model.
#[test]
fn the_api_takes_every_kubelet_option_and_they_settle() {
    let machine = Machine::new("vmware-k8s-1.35", "1.68.0");
    let user_data = fixture("every-option.yaml");
    machine.boot(&SettingsFile::ssm().with_user_data(&user_data).to_toml());
    assert_joins(&machine, "ssm");
    assert_at_rest(&machine);

    // One changed key of a provider must bring along the keys that the API demands.
    machine.apply(&user_data_change(
        user_data.replace("Duration: 1h", "Duration: 2h"),
    ));
    assert_eq!(machine.run_once(), 0);
    assert_eq!(
        machine.setting("kubernetes.credential-providers.ecr-credential-provider.cache-duration"),
        "2h"
    );
}

#[test]
fn a_setting_newer_than_the_host_is_refused_or_ignored_by_name() {
    let user_data = node_config(json!({"kubelet": {"config": {"maxParallelImagePulls": 4}}}));
    let machine = booted(SettingsFile::ssm().with_user_data(&user_data));
    machine.until_state("invalid", "1.51.0");
    machine.apply(&user_data_change(
        user_data + "\n---\nagent: {ignore_unsupported: true}",
    ));
    assert_joins(&machine, "ssm");
    assert!(has_warning(&machine.status(), "maxParallelImagePulls"));
}
