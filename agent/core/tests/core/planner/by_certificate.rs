//! Nodes that join by Roles Anywhere.

use super::*;

#[test]
fn a_pair_that_is_early_waits_and_one_that_has_expired_degrades() {
    let mut host = by_certificate(100..200, false);
    let plan = host.settle();
    assert_eq!(
        (verdict(&plan), plan.recheck.as_secs()),
        ("waiting certificate-not-yet-valid".into(), 100)
    );
    assert_eq!(
        (host.disk.text(OWN_KEY), host.live.get(NODE_NAME)),
        (String::new(), None)
    );
    host.second = 100;
    assert_eq!(verdict(&host.settle()), "configured");
    let key = host.disk.text(OWN_KEY);
    host.spec = node_config("node-02", Some(issue(900..999, |_| {})), false);
    assert_eq!(
        (verdict(&host.settle()), host.live.text(NODE_NAME)),
        ("waiting certificate-not-yet-valid".into(), Some("node-01"))
    );
    host.second = 201;
    assert_eq!(
        (verdict(&host.settle()), host.disk.text(OWN_KEY)),
        ("degraded certificate-expired".into(), key)
    );
}

#[test]
fn a_new_name_blanks_our_key_first_and_never_someone_elses() {
    let mut host = by_certificate(YEAR, false);
    host.settle();
    host.spec.role.as_mut().unwrap().node_name = "node-02".into();
    let plan = host.pass();
    assert_eq!(
        (plan.steps.len(), host.disk.text(OWN_KEY)),
        (1, String::new())
    );
    assert_eq!(
        verdict(&host.settle()),
        "configured +cn-mismatch +node-left-behind"
    );

    let mut host = FakeHost {
        spec: node_config("node-01", None, false),
        ..FakeHost::ssm()
    };
    assert_eq!(
        (verdict(&host.settle()), host.live.text(NODE_NAME)),
        ("waiting no-pair".into(), Some("node-01"))
    );
    let (certificate, key) = issue(YEAR, |_| {});
    host.disk.put(
        CERTIFICATE,
        certificate + &case("pki/site-issuer.crt"),
        START,
    );
    host.disk.put(KEY, key.clone(), START);
    assert_eq!(verdict(&host.settle()), "configured +chain-unused");
    host.spec = node_config("node-02", None, false);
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
    assert!(matches!(host.pass().steps[..], [Step::Write(_)]));
    assert!(host.pass().steps.iter().all(commits(CONFIG)));
    assert_eq!(
        host.pass().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
}

#[test]
fn a_failed_refresh_is_a_warning_while_the_session_lasts() {
    let mut host = by_certificate(YEAR, true);
    host.disk.links.insert("/var/eks-hybrid/.aws".into());
    host.settle();
    grant(&mut host, 1700);
    assert_eq!(
        host.plan().steps,
        [Step::Unlink(HostPath::known("/var/eks-hybrid/.aws"))]
    );
    host.disk.links.clear();
    assert_eq!(verdict(&host.settle()), "configured +short-session");
    grant(&mut host, 1800);
    assert_eq!(verdict(&host.settle()), "configured");
    host.answer(Answer::Session(failure("aws-refused")));
    assert_eq!(verdict(&host.settle()), "configured +aws-refused");
    host.second += 1800;
    assert_eq!(
        verdict(&host.settle()),
        "degraded aws-refused credentials-expired"
    );
}

#[test]
fn an_outage_is_asked_about_often_and_a_refusal_seldom() {
    for (code, slowest) in [("unreachable", 12), ("aws-refused", 300)] {
        let mut host = by_certificate(YEAR, true);
        host.settle();
        (0..12).for_each(|_| host.answer(Answer::Session(failure(code))));
        let failed_at = host.second;
        let asks = [slowest - 1, slowest].map(|wait| {
            host.second = failed_at + wait;
            !host.plan().steps.is_empty()
        });
        assert_eq!(asks, [false, true], "{code}");
        host.answer(Answer::Session(failure("aws-busy")));
        host.second += 1;
        assert_eq!(
            host.plan().steps.len(),
            1,
            "another kind of failure starts the back-off anew"
        );
    }
}

#[test]
fn a_provider_id_that_the_agent_made_follows_a_corrected_cluster_name() {
    let mut host = by_certificate(YEAR, false);
    host.settle();
    host.spec
        .settings
        .as_mut()
        .unwrap()
        .set(CLUSTER_NAME, "prod");
    host.settle();
    assert_eq!(
        host.live.text(PROVIDER_ID),
        Some("eks-hybrid:///us-west-2/prod/node-01")
    );
    host.live.set(PROVIDER_ID, "site://mine");
    assert_eq!(host.plan().steps, []);
}

#[test]
fn a_change_to_ssm_takes_the_helper_away_before_the_name_changes() {
    let mut host = by_certificate(YEAR, false);
    host.settle();
    host.spec = Default::default();
    assert!(host.pass().steps.iter().all(commits(CONFIG)));
    assert_eq!(
        host.plan().steps,
        [],
        "the rendered file still names the helper"
    );
    host.disk.render_aws(&host.live, START);
    assert_eq!(verdict(&host.settle()), "configured +node-left-behind");
    assert_eq!(host.live.text(NODE_NAME), Some(INSTANCE));
}

#[test]
fn a_later_but_shorter_session_replaces_the_last_and_a_placeholder_is_not_left_behind() {
    let mut host = by_certificate(YEAR, false);
    host.os = os("aws-k8s-1.31", "1.36.0");
    host.live.set(NODE_NAME, "placeholder");
    host.settle();
    grant(&mut host, 3600);
    assert_eq!(verdict(&host.settle()), "configured");
    assert_ne!(host.disk.text(OWN_KEY), "");
    grant(&mut host, 1800);
    assert!(host.plan().steps.iter().any(commits(CREDENTIALS)));
}

#[test]
fn taking_static_keys_away_spares_someone_elses_key() {
    let mut host = FakeHost {
        spec: node_config("node-01", None, false),
        ..FakeHost::ssm()
    };
    let (certificate, key) = issue(YEAR, |_| {});
    host.disk.put(CERTIFICATE, certificate, START);
    host.disk.put(KEY, key, START);
    host.settle();
    host.live
        .set(CREDENTIALS, to_base64("[default]\naws_access_key_id = a\n"));
    host.spec = node_config("node-02", None, false);
    assert_eq!(
        host.plan().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
}

#[test]
fn the_chain_goes_where_the_helper_is_told_to_look() {
    let (certificate, key) = issue(YEAR, |_| {});
    let chain = case("pki/site-issuer.crt");
    let mut host = FakeHost {
        spec: node_config("node-01", Some((certificate + &chain, key)), false),
        ..FakeHost::ssm()
    };
    host.settle();
    let path = OWN_KEY.replace("key", "crt.chain");
    assert!(host.disk.text(&path) == chain && host.live.decoded(CONFIG).expose().contains(&path));
}

#[test]
fn a_usual_provider_id_from_first_boot_follows_a_corrected_cluster_name_too() {
    let mut host = by_certificate(YEAR, false);
    host.live
        .set(PROVIDER_ID, "eks-hybrid:///us-west-2/lab/node-01");
    host.settle();
    let mapped = host.spec.settings.as_mut().unwrap();
    mapped.set(CLUSTER_NAME, "prod");
    host.settle();
    assert_eq!(
        host.live.text(PROVIDER_ID),
        Some("eks-hybrid:///us-west-2/prod/node-01")
    );
}

#[test]
fn even_without_sh_the_key_waits_for_the_identity() {
    let mut host = by_certificate(YEAR, false);
    host.os = os("aws-k8s-1.31", "1.36.0");
    assert!(host.pass().steps.iter().any(commits(NODE_NAME)));
    host.pass();
    assert_eq!(host.disk.text(OWN_KEY), "");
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
                let (certificate, _) = issue(YEAR, |_| {});
                host.disk
                    .put(&OWN_KEY.replace("key", "crt"), certificate, START);
            }
            assert!(host.pass().steps.iter().any(commits(NODE_NAME)));
            assert_eq!(host.disk.text(OWN_KEY).is_empty(), is_half_replaced);
        }
    }
}
