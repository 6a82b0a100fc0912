//! The cluster's endpoint and CA: at the join, after a change of cluster, and where it is left to the lookup.

use super::*;
use hybrid_core::cluster::Described;

fn lacking(keys: &[&str]) -> FakeHost {
    let mut host = FakeHost::new(&ssm_config(""));
    host.live.retain(|key| !keys.contains(&key));
    host
}

pub fn describe(host: &mut FakeHost, cluster: Described) {
    host.answer(move |call| is_lookup(call).then(|| Ok(Response::Cluster(cluster.clone()))));
}

/// The first is the cluster's CA, and the others stand for its successors.
pub fn bundle(numbers: &[usize]) -> String {
    let names = ["cluster-ca", "root", "site-root"];
    to_base64(String::from_iter(
        numbers
            .iter()
            .map(|at| case(&format!("pki/{}.crt", names[*at]))),
    ))
}

pub fn publish(host: &mut FakeHost, numbers: &[usize]) {
    describe(
        host,
        Described {
            authority: bundle(numbers),
            ..described("lab")
        },
    );
}

#[test]
fn discovery_fills_in_only_what_is_missing() {
    let mut host = lacking(&[API_SERVER]);
    host.live.set(CLUSTER_DNS, "169.254.20.10");
    host.answer(|_| Some(refused()));
    assert_eq!(host.pass().verdict(), "waiting discovery-pending");
    assert_eq!(host.settle().verdict(), "degraded discovery-failed");
    host.answer(|_| None);
    host.second += 1;
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(
        [API_SERVER, CLUSTER_DNS].map(|key| host.live.text(key)),
        [Some("https://lab.example"), Some("169.254.20.10")]
    );
}

#[test]
fn with_only_the_cidr_missing_the_node_joins_without_it() {
    let mut host = lacking(&[CLUSTER_DNS]);
    host.answer(|_| Some(refused()));
    assert_eq!(host.settle().verdict(), "configured +no-cluster-dns");
    describe(
        &mut host,
        Described {
            service_cidr: None,
            ..described("lab")
        },
    );
    host.second += 10;
    assert_eq!(host.settle().verdict(), "configured +no-cluster-dns");
}

#[test]
fn a_new_cluster_name_waits_for_its_endpoint_and_takes_it_along() {
    for is_recorded in [true, false] {
        let mut host = lacking(&[API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS]);
        host.settle();
        // Release 0.1.0 kept no record of what it had discovered.
        host.disk
            .files
            .retain(|path, _| is_recorded || !path.ends_with("record.json"));
        host.answer(|_| Some(refused()));
        host.set_user_data(&ssm_config("").replace("name: lab", "name: prod"));
        assert_eq!(host.settle().verdict(), "degraded discovery-failed");
        at_second(&mut host, 1800);
        assert!(
            host.pass().commits(CREDENTIALS),
            "the old cluster's node works on"
        );
        assert_eq!(host.live.text(CLUSTER_NAME), Some("lab"));

        let prod = Described {
            authority: bundle(&[1]),
            service_cidr: Some("10.100.0.0/16".into()),
            ..described("prod")
        };
        describe(&mut host, prod);
        host.second += 10;
        assert_eq!(host.settle().verdict(), "configured");
        assert_eq!(
            [CLUSTER_NAME, API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS]
                .map(|key| host.live.text(key).unwrap()),
            ["prod", "https://prod.example", &bundle(&[1]), "10.100.0.10"]
        );
    }
}

#[test]
fn a_discovered_ca_follows_a_whole_rotation_within_a_day_of_each_step() {
    let mut host = lacking(&[CLUSTER_CERTIFICATE]);
    publish(&mut host, &[0]);
    host.settle();
    // In the last step the node has missed a whole rotation, as if it had been off.
    for (day, numbers) in (1..).zip([&[0, 1][..], &[1], &[2]]) {
        publish(&mut host, numbers);
        at_second(&mut host, day * DAY);
        assert_eq!(host.settle().verdict(), "configured");
        assert_eq!(host.live.text(CLUSTER_CERTIFICATE), Some(&*bundle(numbers)));
    }
}

#[test]
fn a_ca_from_the_hosts_settings_is_followed_only_if_the_bundle_shares_one_with_it() {
    for (own, after, verdict) in [
        (&[0][..], &[0, 1][..], "configured"),
        (&[1, 0], &[1, 0], "configured"),
        (&[0, 2], &[0, 1, 2], "configured"),
        (&[2], &[2], "configured +cluster-mismatch"),
    ] {
        let mut host = lacking(&[]);
        host.live.set(CLUSTER_CERTIFICATE, bundle(own));
        publish(&mut host, &[0, 1]);
        assert_eq!(host.settle().verdict(), verdict, "{own:?}");
        assert_eq!(host.live.text(CLUSTER_CERTIFICATE), Some(&*bundle(after)));
    }
}

#[test]
fn a_role_that_may_not_look_up_is_named_and_asked_seldom_where_the_ca_was_given() {
    for (user_data, asks_again) in [("", false), (&ssm_config(""), true)] {
        let mut host = FakeHost::new(user_data);
        host.answer(|_| Some(refused()));
        assert_eq!(host.settle().verdict(), "configured +cluster-unchecked");
        host.second += 1800;
        assert_eq!(host.pass().calls.iter().any(is_lookup), asks_again);
    }
}

#[test]
fn the_old_clusters_dns_address_is_named_until_the_new_ones_is_known() {
    let with = |cluster: &str| ssm_config("").replace("name: lab", cluster);
    let mut host = joined_with(&with("name: lab, cidr: 172.16.0.0/16"));
    host.answer(|_| Some(refused()));
    let given = format!(
        "apiServerEndpoint: 'https://prod.example', certificateAuthority: {}",
        bundle(&[0])
    );
    host.set_user_data(&with(&format!("name: prod, {given}")));
    assert_eq!(host.settle().verdict(), "configured +no-cluster-dns");
    assert_eq!(host.live.text(CLUSTER_NAME), Some("prod"));
    let service_cidr = Some("10.100.0.0/16".into());
    describe(
        &mut host,
        Described {
            service_cidr,
            authority: bundle(&[0]),
            ..described("prod")
        },
    );
    host.restart();
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.live.text(CLUSTER_DNS), Some("10.100.0.10"));
}
