use crate::support::*;
use hybrid_e2e::pki::Authority;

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
        assert_eq!(calls(&machine, "DescribeCluster"), 2, "one at each start");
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

#[test]
fn a_successor_ca_is_followed_where_the_ca_was_discovered_and_named_where_it_was_given() {
    for provider in PROVIDERS {
        let (discovered, given) = (Machine::default(), Machine::default());
        boot(&discovered, provider, json!({}));
        let cluster = given.world().cluster_settings();
        given.boot(&settings_for(&given, provider).with(cluster).to_toml());
        for machine in [&discovered, &given] {
            assert_joins(machine, provider);
            machine.world().cloud.cluster_certificate += &Authority::root("kubernetes").certificate;
            assert_eq!(machine.run_once(), 0);
        }
        let bundle = discovered.world().cloud.cluster_certificate.clone();
        assert_eq!(discovered.read(render::CLUSTER_CA), Some(bundle));
        assert_eq!(discovered.status()["warnings"], json!([]));
        assert_at_rest(&discovered);

        assert!(has_warning(&given.status(), "cluster-ca-behind"));
        let details = given
            .doctor()
            .into_iter()
            .find(|check| check["name"] == "cluster-details")
            .unwrap();
        assert!(
            details["result"] == "warn" && details.to_string().contains("cluster-ca-behind"),
            "{details}"
        );
    }
}

#[test]
fn a_cluster_name_that_eks_does_not_know_leaves_the_node_in_its_old_cluster() {
    let machine = Machine::default();
    boot(&machine, "ssm", json!({}));
    assert_joins(&machine, "ssm");
    let other = json!({"cluster": {"name": "prod", "apiServerEndpoint": null, "certificateAuthority": null, "cidr": null}});
    machine.apply(&user_data_change(node_config_for(&machine, "ssm", other)));
    machine.until_state("degraded", "No cluster found");
    machine.rotate();
    assert_eq!(machine.setting("kubernetes.cluster-name"), "lab");
    assert!(machine.world().kubelet_works());
}
