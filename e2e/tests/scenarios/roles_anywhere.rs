use crate::expiry::past_its_certificates_end;
use crate::support::*;

fn with_pair(certificate: &str, key: &str) -> SettingsFile {
    SettingsFile::roles_anywhere(&Identity {
        certificate: certificate.into(),
        key: key.into(),
    })
}

#[test]
fn every_key_encoding_joins_even_with_stray_blanks() {
    for name in ["rsa", "node", "site-node"] {
        let read = |suffix| fixture(&format!("cases/pki/{name}.{suffix}"));
        let chain = if name == "site-node" {
            fixture("cases/pki/site-issuer.crt")
        } else {
            "".into()
        };
        let messy = |pem: String| pem.replace('\n', "  \t\n\n  ");
        let machine = booted(with_pair(&messy(read("crt") + &chain), &messy(read("key"))));
        assert_joins(&machine, "iam-ra");
        assert_eq!(machine.read(KEY), Some(read("key")));
        assert_eq!(
            (machine.mode(CERTIFICATE), machine.mode(KEY)),
            (0o644, 0o600)
        );
        assert_eq!(
            machine.status()["certificate_expires_at"],
            "2075-01-01T00:00:00Z"
        );
    }
}

#[test]
fn the_pair_goes_only_where_the_helper_looks_and_is_back_after_a_reboot() {
    let machine = Machine::default();
    let settings =
        settings_for(&machine, "iam-ra").with_helper("/root/.aws/node.crt", "/root/.aws/node.key");
    machine.boot(&settings.to_toml());
    assert_joins(&machine, "iam-ra");
    assert!(!machine.path(KEY).exists() && !machine.path("/etc/roles-anywhere").exists());
    machine.reboot();
    assert_joins(&machine, "iam-ra");
    assert_eq!(machine.world().kubelet_restarts, 1);
}

#[test]
fn a_node_survives_a_reboot_without_the_agent() {
    let machine = joined("iam-ra").holding(&[Unit::Agent]);
    machine.reboot();
    machine.until("kubelet works", World::kubelet_works);
}

#[test]
fn the_operators_provider_id_is_kept() {
    let machine = Machine::default();
    let chosen = json!({"kubernetes": {"provider-id": "vsphere://4204"}});
    machine.boot(&settings_for(&machine, "iam-ra").with(chosen).to_toml());
    assert_eq!(machine.joined().provider_id.unwrap(), "vsphere://4204");
}

#[test]
fn a_proxy_is_passed_to_the_helper() {
    let machine = Machine::default();
    let proxy = machine.world().proxy_settings();
    machine.boot(&settings_for(&machine, "iam-ra").with(proxy).to_toml());
    assert_joins(&machine, "iam-ra");
    assert!(
        machine
            .read(render::AWS_CONFIG)
            .unwrap()
            .contains("region = us-west-2\n")
    );
    assert_at_rest(&machine);
}

#[test]
fn a_certificate_that_is_not_yet_valid_is_a_wait() {
    let machine = Machine::default();
    let life = valid_for(3600).end..valid_for(YEAR).end;
    let early = machine.world().cloud.authority.issue_for("node-01", life);
    machine.boot(&SettingsFile::roles_anywhere(&early).to_toml());
    machine.until_state("waiting", "not valid until");
    assert!(machine.world().cloud.nodes.is_empty());
}

#[test]
fn a_pair_that_expires_in_use_degrades_the_node_even_after_a_reboot() {
    let machine = past_its_certificates_end();
    machine.until_state("degraded", "certificate-expired");
    machine.reboot();
    assert_eq!(machine.run_once(), 75);
    assert_eq!(machine.status()["state"], "degraded");
}

#[test]
fn without_a_helper_the_pair_is_written_and_the_node_is_degraded() {
    let machine = Machine::default();
    let pair = identity(&machine);
    machine.boot(
        &SettingsFile::cluster()
            .with_user_data(native_user_data(&pair))
            .to_toml(),
    );
    let status = machine.until_state("degraded", "credential_process");
    assert_eq!(status["node_name"], "node-01");
    assert_eq!(machine.read(KEY), Some(pair.key));
}

#[test]
fn a_change_from_ssm_takes_the_old_credentials_away_first() {
    let machine = joined("ssm");
    let mut change = user_data_change(native_user_data(&identity(&machine)));
    change["aws"] = json!({"config": base64(helper_config(CERTIFICATE, KEY, "node-01"))});
    machine.apply(&change);
    machine.until("the new Node exists", |world| {
        world.cloud.nodes.contains_key("node-01")
    });
    assert_eq!(
        machine.joined().provider_id.unwrap(),
        "eks-hybrid:///us-west-2/lab/node-01"
    );
    assert!(machine.world().cloud.refused_names.is_empty());
}

#[test]
fn a_change_from_ssm_waits_for_the_pair_and_ssms_keys_stay_fresh() {
    let machine = joined("ssm");
    let mut change = user_data_change("iamra: true");
    change["aws"] = json!({"config": base64(helper_config(CERTIFICATE, KEY, "node-01"))});
    machine.apply(&change);
    machine.until_state("waiting", "no-pair");
    machine.rotate();
    assert!(machine.world().kubelet_works() && machine.world().kubelet_restarts == 1);
    let pair = identity(&machine);
    machine.write(CERTIFICATE, pair.certificate);
    machine.write(KEY, pair.key);
    machine.until("the new Node exists", |world| {
        world.cloud.nodes.contains_key("node-01")
    });
    assert_eq!(machine.joined().name, "node-01");
}

#[test]
fn a_node_comes_back_from_empty_user_data_though_control_is_registered() {
    let machine = Machine::default();
    let pair = identity(&machine);
    machine.boot(
        &SettingsFile::roles_anywhere(&pair)
            .with_activation()
            .to_toml(),
    );
    assert_joins(&machine, "iam-ra");
    let helper = machine.world().helper_arguments();
    machine.apply(&user_data_change(""));
    machine.until_status("it is an SSM node", |status| {
        status["provider"] == "ssm" && status["state"] == "configured"
    });
    assert!(!machine.path(KEY).exists());
    machine.apply(&user_data_change(native_user_data(&pair)));
    machine.until("it has its name again", |world| world.hostname == "node-01");
    assert_eq!(machine.joined().name, "node-01");
    assert_eq!(machine.world().helper_arguments(), helper);
}

#[test]
fn an_obstacle_at_one_half_of_the_pair_is_named_by_its_own_path() {
    let machine = Machine::default();
    std::fs::create_dir_all(machine.path(CERTIFICATE)).unwrap();
    machine.boot(&settings_for(&machine, "iam-ra").to_toml());
    let status = machine.until_state("degraded", "node.crt: this cannot be written");
    assert!(!status["reason"].to_string().contains("node.key"));
    assert!(!machine.path(KEY).exists());
}
