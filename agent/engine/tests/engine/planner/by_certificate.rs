//! Nodes that join by Roles Anywhere.

use super::*;

#[test]
fn a_pair_that_is_early_waits_and_one_that_has_expired_degrades() {
    let mut host = by_certificate(100..200, false);
    host.second = 90;
    let passed = host.settle();
    assert_eq!(passed.verdict(), "waiting certificate-not-yet-valid");
    assert_eq!(passed.sleep.unwrap().as_secs(), 10);
    assert_eq!(
        (host.disk.text(OWN_KEY), host.live.get(NODE_NAME)),
        (String::new(), None)
    );
    host.second = 100;
    assert_eq!(host.settle().verdict(), "configured");
    let key = host.disk.text(OWN_KEY);
    host.set_user_data(&role_config("node-02", Some(&pair(900..999)), false));
    assert_eq!(host.settle().verdict(), "waiting certificate-not-yet-valid");
    assert_eq!(host.live.text(NODE_NAME), Some("node-01"));
    host.second = 201;
    assert_eq!(host.settle().verdict(), "degraded certificate-expired");
    assert_eq!(host.disk.text(OWN_KEY), key);
}

fn with_someone_elses(certificate: &str, key: &str) -> FakeHost {
    let mut host = FakeHost::new(&role_config("node-01", None, false));
    assert_eq!(host.settle().verdict(), "waiting no-pair");
    assert_eq!(host.live.text(NODE_NAME), Some("node-01"));
    host.disk.put(CERTIFICATE, certificate, START);
    host.disk.put(KEY, key, START);
    host
}

#[test]
fn a_new_name_blanks_our_key_first() {
    let pair = pair(YEAR);
    let mut host = joined_with(&role_config("node-01", Some(&pair), false));
    host.set_user_data(&role_config("node-02", Some(&pair), false));
    assert_eq!(host.pass().verdict(), "waiting pair-on-trial");
    assert_eq!(
        (host.pass().actions.len(), host.disk.text(OWN_KEY)),
        (1, String::new())
    );
    assert_eq!(
        host.settle().verdict(),
        "configured +cn-mismatch +node-left-behind"
    );
}

#[test]
fn a_new_name_takes_static_keys_away_and_spares_someone_elses_key() {
    let (certificate, key) = pair(YEAR);
    let mut host = with_someone_elses(&(certificate + &case("pki/site-issuer.crt")), &key);
    assert_eq!(host.settle().verdict(), "configured +chain-unused");
    host.set_user_data(&role_config("node-02", None, false));
    host.pass();
    host.live
        .set(CREDENTIALS, to_base64("[default]\naws_access_key_id = a\n"));
    assert_eq!(host.pass().actions, [blanking()]);
    host.settle();
    assert_eq!(
        (host.disk.text(KEY), host.live.text(NODE_NAME)),
        (key, Some("node-02"))
    );
}

#[test]
fn static_keys_go_only_once_the_helper_can_take_over() {
    let mut host = by_certificate(YEAR, false);
    host.settle();
    host.disk.files.remove(OWN_KEY);
    host.live.set(CONFIG, "");
    host.live
        .set(CREDENTIALS, to_base64("[default]\naws_access_key_id = a\n"));
    assert!(matches!(host.pass().actions[..], [Action::Write(_)]));
    let passed = host.pass();
    assert!(passed.actions.len() == 1 && passed.commits(CONFIG));
    assert_eq!(host.pass().actions, [blanking()]);
}

#[test]
fn a_provider_id_that_is_nobodys_choice_follows_a_corrected_cluster_name() {
    for at_first_boot in [None, Some("eks-hybrid:///us-west-2/lab/node-01")] {
        let user_data = role_config("node-01", Some(&pair(YEAR)), false);
        let mut host = FakeHost::new(&user_data);
        host.live.set(PROVIDER_ID, at_first_boot);
        host.settle();
        host.set_user_data(&user_data.replace("name: lab", "name: prod"));
        host.settle();
        assert_eq!(
            host.live.text(PROVIDER_ID),
            Some("eks-hybrid:///us-west-2/prod/node-01")
        );
        host.live.set(PROVIDER_ID, "site://mine");
        assert_eq!(host.pass().actions, []);
    }
}

#[test]
fn a_provider_id_that_the_template_escapes_is_recognised_and_named() {
    let mut host = by_certificate(YEAR, false);
    host.live.set(PROVIDER_ID, "site://dc1/vm?id=7");
    assert_eq!(host.settle().verdict(), "configured +provider-id");
    assert_ne!(host.disk.text(OWN_KEY), "");
    assert_eq!(
        host.seconds_when(100, |passed| !passed.actions.is_empty()),
        [0; 0]
    );
}

#[test]
fn the_chain_goes_where_the_helper_is_told_to_look() {
    let ((certificate, key), chain) = (pair(YEAR), case("pki/site-issuer.crt"));
    let host = joined_with(&role_config(
        "node-01",
        Some(&(certificate + &chain, key)),
        false,
    ));
    let path = format!("{OWN_CERTIFICATE}.chain");
    assert!(host.disk.text(&path) == chain && host.live.decoded(CONFIG).expose().contains(&path));
}

#[test]
fn even_without_sh_the_key_waits_for_the_identity_and_a_placeholder_is_not_left_behind() {
    let mut host = by_certificate(YEAR, false);
    host.os = os("aws-k8s-1.31", "1.36.0");
    host.live.set(NODE_NAME, "placeholder");
    assert!(host.pass().commits(NODE_NAME));
    host.pass();
    assert_eq!(
        (host.disk.text(OWN_KEY), host.live.get(CREDENTIALS)),
        (String::new(), None)
    );
    host.render();
    assert_eq!(host.settle().verdict(), "configured");
    assert!(!host.disk.text(OWN_KEY).is_empty() && host.live.has(CREDENTIALS));
}

#[test]
fn a_half_replaced_pair_loses_its_key_while_the_identity_is_awaited() {
    for version in ["1.36.0", "1.50.0"] {
        for is_half_replaced in [false, true] {
            let mut host = by_certificate(YEAR, false);
            host.settle();
            host.os = os("aws-k8s-1.31", version);
            host.live.set(CONFIG, "");
            host.live.set(NODE_NAME, "other");
            if is_half_replaced {
                host.disk.put(OWN_CERTIFICATE, pair(YEAR).0, START);
            }
            assert!(host.pass().commits(NODE_NAME));
            assert_eq!(host.disk.text(OWN_KEY).is_empty(), is_half_replaced);
        }
    }
}
