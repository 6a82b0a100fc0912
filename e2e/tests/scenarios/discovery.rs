use crate::support::*;
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::sim::ImageFault;

pub fn boot(machine: &Machine, provider: &str, host: Value) {
    let bare =
        json!({"cluster": {"apiServerEndpoint": null, "certificateAuthority": null, "cidr": null}});
    boot_by_node_config(machine, provider, host, bare);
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
fn a_successor_ca_is_followed_whether_the_ca_was_discovered_or_given() {
    for provider in PROVIDERS {
        let (discovered, given) = (Machine::default(), Machine::default());
        boot(&discovered, provider, json!({}));
        boot_in_own_cluster(&given, settings_for(&given, provider));
        for machine in [&discovered, &given] {
            assert_joins(machine, provider);
            machine.world().cloud.cluster_certificate += &Authority::root("kubernetes").certificate;
            assert_eq!(machine.run_once(), 0);
            let bundle = machine.world().cloud.cluster_certificate.clone();
            assert_eq!(machine.read(render::CLUSTER_CA), Some(bundle));
            assert_eq!(machine.status()["warnings"], json!([]));
            assert_at_rest(machine);
        }
    }
}

/// A reboot stands in for the day after which the agent would ask EKS again.
fn until_it_trusts_what_eks_lists(machine: &Machine) {
    machine.reboot();
    machine.until("the node has EKS's bundle", |world| {
        world.read(render::CLUSTER_CA).as_ref() == Some(&world.cloud.cluster_certificate)
    });
    machine.joined();
}

fn until_the_plan_says(estate: &Estate, machine: &Machine, is_stale: bool) {
    machine.wait("the plan follows the node", || {
        let plan = estate.run("plan --check").expect(0, "No changes");
        (plan.said.contains("has followed EKS") == is_stale).then_some(())
    });
}

#[test]
fn a_fleet_whose_file_is_never_touched_lives_through_a_rotation() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let successor = Authority::root("kubernetes");
    machine.world().cloud.cluster_certificate += &successor.certificate;
    until_it_trusts_what_eks_lists(&machine);
    until_the_plan_says(&estate, &machine, true);

    let current = successor.certificate.clone();
    machine.world().finish_ca_rotation(successor);
    estate.put("kubeconfig", machine.world().kubeconfig(ADMIN_TOKEN));
    until_it_trusts_what_eks_lists(&machine);

    // From here on, only what the agent has stored can keep the node in its cluster.
    machine.world().cloud.denied.insert("DescribeCluster");
    machine
        .world()
        .images
        .insert(estate.image("bad"), ImageFault::Crashes);
    for (tag, code, result) in [("bad", 1, "1 rolled-back"), ("2", 0, "1 applied")] {
        estate.edit(json!({"defaults": {"image": estate.image(tag)}}));
        estate.run("apply --yes").expect(code, result);
        machine.settings_at_rest();
        assert_eq!(machine.read(render::CLUSTER_CA).as_ref(), Some(&current));
    }
    until_the_plan_says(&estate, &machine, true);
    assert_eq!(doctors_check(&machine, "tls-cluster")["result"], "pass");

    let giving =
        |pem: &str| json!({"defaults": {"cluster": {"certificateAuthority": base64(pem)}}});
    estate.edit(giving(&current));
    until_the_plan_says(&estate, &machine, false);
    estate.edit(giving(&Authority::root("Other").certificate));
    estate
        .run("plan --check")
        .expect(3, "cluster.certificateAuthority: a new value");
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
