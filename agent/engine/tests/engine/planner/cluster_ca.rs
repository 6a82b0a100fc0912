//! A node through EKS's rotation of the cluster's CA: first A, then A and B, then B.

use super::discovery::{bundle, publish};
use super::*;
use hybrid_core::cluster::Described;

const A: usize = 0;
const B: usize = 1;
const OTHER: usize = 2;

fn giving(authority: &str) -> String {
    let cluster = format!("name: lab, certificateAuthority: {authority}");
    ssm_config("").replace("name: lab", &cluster)
}

fn trusting(user_data: &str, cas: &[usize]) -> FakeHost {
    let mut host = FakeHost::new(user_data);
    host.live.set(CLUSTER_CERTIFICATE, bundle(cas));
    publish(&mut host, &[A]);
    host.settle();
    host
}

fn next_day(host: &mut FakeHost, published: &[usize]) {
    publish(host, published);
    let second = host.second + DAY;
    at_second(host, second);
}

#[track_caller]
fn assert_trusts(host: &mut FakeHost, cas: &[usize], verdict: &str) {
    assert_eq!(host.settle().verdict(), verdict);
    assert!(host.live.text(CLUSTER_CERTIFICATE) == Some(&bundle(cas)));
}

fn rotated(user_data: &str) -> FakeHost {
    let mut host = trusting(user_data, &[A]);
    for published in [&[A, B][..], &[B]] {
        next_day(&mut host, published);
        assert_trusts(&mut host, published, "configured");
    }
    host
}

#[test]
fn it_is_followed_whoever_gave_the_old_ca_and_a_restart_in_an_outage_keeps_it() {
    for user_data in [giving(&bundle(&[A])), ssm_config(""), String::new()] {
        let mut host = rotated(&user_data);
        host.answer(|_| Some(unreachable()));
        // Release 0.3.0 would rewrite this file, and leave out what it does not know.
        host.disk.files.remove(&format!("{OWN}/record.json"));
        host.restart();
        assert_eq!(host.pass().actions, []);
        assert_trusts(&mut host, &[B], "configured");
    }
}

#[test]
fn stale_user_data_never_puts_the_old_ca_back() {
    let mut host = rotated(&giving(&bundle(&[A])));
    host.answer(|_| Some(unreachable()));
    for given in [&[A, B][..], &[B], &[A]] {
        host.set_user_data(&giving(&bundle(given)));
        assert_eq!(host.pass().actions, []);
    }
}

#[test]
fn an_old_ca_that_is_set_by_hand_is_replaced_again() {
    let mut host = rotated("");
    host.answer(|_| Some(unreachable()));
    host.live.set(CLUSTER_CERTIFICATE, bundle(&[A]));
    host.restart();
    assert_trusts(&mut host, &[B], "configured");
}

#[test]
fn a_bundle_that_shares_no_ca_with_the_node_is_not_followed() {
    for user_data in [giving(&bundle(&[A])), String::new()] {
        let mut host = trusting(&user_data, &[A]);
        next_day(&mut host, &[B]);
        assert_trusts(&mut host, &[A], "configured +cluster-mismatch");
    }
}

#[test]
fn a_ca_that_is_really_new_is_taken_and_going_back_gives_the_latest_bundle() {
    let stale = giving(&bundle(&[A]));
    let mut host = rotated(&stale);
    host.set_user_data(&giving(&bundle(&[OTHER])));
    assert_trusts(&mut host, &[OTHER], "configured +cluster-mismatch");
    host.set_user_data(&stale);
    assert_trusts(&mut host, &[B], "configured");
}

#[test]
fn each_cluster_keeps_its_own_cas() {
    let stale = giving(&bundle(&[A]));
    let mut host = rotated(&stale);
    host.answer(|call| match call {
        Call::DescribeCluster { name, .. } => Some(Ok(Response::Cluster(Described {
            authority: bundle(&[if name == "lab" { B } else { OTHER }]),
            ..described(name)
        }))),
        _ => None,
    });
    host.set_user_data(&giving(&bundle(&[OTHER])).replace("name: lab", "name: prod"));
    assert_trusts(&mut host, &[OTHER], "configured");
    host.set_user_data(&stale);
    assert_trusts(&mut host, &[B], "configured");
}

#[test]
fn a_file_that_is_ahead_of_the_node_is_taken_without_eks() {
    let mut host = trusting(&giving(&bundle(&[A])), &[A]);
    host.answer(|_| Some(unreachable()));
    host.set_user_data(&giving(&bundle(&[A, B])));
    assert_trusts(&mut host, &[A, B], "configured");
}

#[test]
fn a_rotation_that_eks_calls_off_is_followed_too() {
    let mut host = trusting(&giving(&bundle(&[A])), &[A]);
    for published in [&[A, B][..], &[A]] {
        next_day(&mut host, published);
        assert_trusts(&mut host, published, "configured");
    }
}

#[test]
fn a_ca_of_the_operators_own_stays_beside_those_of_eks() {
    for user_data in [giving(&bundle(&[A, OTHER])), String::new()] {
        let mut host = trusting(&user_data, &[A, OTHER]);
        next_day(&mut host, &[A, B]);
        assert_trusts(&mut host, &[A, B, OTHER], "configured");
        next_day(&mut host, &[B]);
        assert_trusts(&mut host, &[B, OTHER], "configured");
    }
}

#[test]
fn a_ca_that_eks_dropped_before_the_node_was_made_is_not_trusted_for_ever() {
    let [old, current, next] = [-200, -100, -10].map(|start| pair(start..YEAR.end).0);
    let mut host = FakeHost::new(&giving(&to_base64(format!("{old}{current}{next}"))));
    let cluster = Described {
        authority: to_base64(&current),
        ..described("lab")
    };
    super::discovery::describe(&mut host, cluster);
    assert_eq!(host.settle().verdict(), "configured");
    assert!(*host.live.decoded(CLUSTER_CERTIFICATE).expose() == current + &next);
}
