use crate::support::*;

fn boot(machine: &Machine, provider: &str, host: Value) {
    let bare =
        json!({"cluster": {"apiServerEndpoint": null, "certificateAuthority": null, "cidr": null}});
    let user_data = node_config_for(machine, provider, bare);
    machine.boot(
        &SettingsFile::agent_only()
            .with(host)
            .with_user_data(user_data)
            .to_toml(),
    );
}

#[test]
fn a_name_and_a_region_are_enough() {
    for provider in PROVIDERS {
        let machine = Machine::default();
        boot(&machine, provider, json!({}));
        assert_joins(&machine, provider);
        let expected = machine.world().cluster_settings();
        for key in ["api-server", "cluster-certificate"] {
            assert_eq!(
                machine.setting(&format!("kubernetes.{key}")),
                expected["kubernetes"][key]
            );
        }
        assert_eq!(machine.setting("kubernetes.cluster-dns-ip"), "172.16.0.10");
        assert_eq!(machine.world().kubelet_restarts, 1);
        assert_at_rest(&machine);
        assert_eq!(calls(&machine, "DescribeCluster"), 1);
    }
}

#[test]
fn a_refusal_holds_back_the_identity_until_it_ends() {
    let machine = Machine::default();
    machine.world().cloud.denied.insert("DescribeCluster");
    boot(&machine, "ssm", json!({}));
    machine.until_state("degraded", "not authorized to perform: eks:DescribeCluster");
    assert_eq!(machine.setting("kubernetes.hostname-override"), Value::Null);
    machine.world().cloud.denied.clear();
    assert_joins(&machine, "ssm");
}

#[test]
fn with_only_the_cidr_missing_a_refusal_is_a_warning() {
    for provider in PROVIDERS {
        let machine = Machine::default();
        machine.world().cloud.denied.insert("DescribeCluster");
        let host = machine.world().cluster_settings();
        boot(&machine, provider, host);
        assert_joins(&machine, provider);
        assert!(has_warning(&machine.status(), "no-cluster-dns"));
    }
}
