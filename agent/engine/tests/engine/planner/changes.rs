//! A new pair, role or provider waits until it is ready, and going back restores the node.

use super::copied_by_hand::with_files;
use super::*;

#[test]
fn a_pair_that_aws_refuses_never_replaces_a_working_one() {
    let (old, new) = (pair(YEAR), pair(YEAR));
    let mut host = joined_with(&with_pair(&old));
    refuse(&mut host, &new);
    host.set_user_data(&with_pair(&new));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    assert_eq!(host.disk.text(OWN_KEY), old.1);

    host.answer(|_| Some(unreachable()));
    host.restart();
    assert_eq!(
        host.settle().verdict(),
        "degraded pair-refused",
        "an outage proves nothing"
    );
    assert_eq!(host.disk.text(OWN_KEY), old.1);

    host.answer(|_| None);
    host.second += 2;
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.disk.text(OWN_KEY), new.1);
}

#[test]
fn a_role_that_aws_refuses_never_replaces_a_working_one() {
    let user_data = with_pair(&pair(YEAR));
    let mut host = joined_with(&user_data);
    let config = host.live.decoded(CONFIG);
    host.answer(|call| {
        matches!(call, Call::CreateSession(request) if request.role_arn.ends_with("typo"))
            .then(refused)
    });
    host.set_user_data(&user_data.replace("role/a", "role/typo"));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    assert_eq!(host.live.decoded(CONFIG), config);
    host.set_user_data(&user_data);
    assert_eq!(host.settle().verdict(), "configured");
}

#[test]
fn a_new_pair_waits_for_awss_verdict_across_a_restart() {
    for error in [CallError::Unreachable, CallError::Busy, CallError::Garbled] {
        let (old, new) = (pair(YEAR), pair(YEAR));
        let mut host = joined_with(&with_pair(&old));
        host.answer(move |call| is_session(call).then(|| Err(error(finding(Code::Unreachable)))));
        host.set_user_data(&with_pair(&new));
        for _ in 0..2 {
            assert_eq!(host.settle().verdict(), "waiting pair-on-trial");
            assert_eq!(host.disk.text(OWN_KEY), old.1);
            host.restart();
        }
        host.answer(|_| None);
        assert_eq!(host.settle().verdict(), "configured");
        assert_eq!(host.disk.text(OWN_KEY), new.1);
    }
}

#[test]
fn a_new_name_or_role_waits_for_awss_verdict() {
    let user_data = with_pair(&pair(YEAR));
    for (old, new) in [("node-01", "node-02"), ("role/a", "role/b")] {
        let mut host = joined_with(&user_data);
        let before = (host.live.clone(), host.disk.text(OWN_KEY));
        host.answer(|call| is_session(call).then(unreachable));
        host.set_user_data(&user_data.replace(old, new));
        assert_eq!(host.settle().verdict(), "waiting pair-on-trial");
        assert!((host.live.clone(), host.disk.text(OWN_KEY)) == before);
        host.answer(|_| None);
        host.second += 20;
        assert_eq!(host.settle().health.state, State::Configured);
        assert!(host.live.decoded(CONFIG).expose().contains(new));
    }
}

#[test]
fn an_untried_pair_takes_over_the_moment_that_the_old_one_expires() {
    let (old, new) = (pair(-10..100), pair(YEAR));
    let mut host = FakeHost::new(&with_pair(&old));
    host.settle();
    host.answer(|call| is_session(call).then(unreachable));
    host.set_user_data(&with_pair(&new));
    let writes = |passed: &Passed| matches!(passed.actions[..], [Action::Write(_)]);
    assert_eq!(host.seconds_when(200, writes), [101]);
    assert_eq!(host.disk.text(OWN_KEY), new.1);
}

#[test]
fn an_untried_pair_does_not_slip_in_while_the_nodes_name_is_put_back() {
    let old = pair(YEAR);
    let mut host = joined_with(&with_pair(&old));
    host.answer(|call| is_session(call).then(unreachable));
    host.set_user_data(&with_pair(&pair(YEAR)));
    host.live.set(NODE_NAME, "a-scripts");
    assert_eq!(host.settle().verdict(), "waiting pair-on-trial");
    assert_eq!(host.disk.text(OWN_KEY), old.1);
    assert_eq!(host.live.text(NODE_NAME), Some("node-01"));
}

#[test]
fn a_refused_pair_does_not_slip_in_under_a_new_name_while_aws_is_unreachable() {
    let (old, new) = (pair(YEAR), pair(YEAR));
    let mut host = joined_with(&with_pair(&old));
    refuse(&mut host, &new);
    host.set_user_data(&with_pair(&new));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    host.answer(|call| is_session(call).then(unreachable));
    host.set_user_data(&with_pair(&new).replace("node-01", "node-02"));
    assert_eq!(host.settle().verdict(), "waiting pair-on-trial");
    assert_eq!(host.disk.text(OWN_KEY), old.1);
    host.answer(|_| None);
    host.second += 20;
    host.render();
    assert_eq!(host.settle().health.state, State::Configured);
    assert_eq!(host.disk.text(OWN_KEY), new.1);
}

#[test]
fn a_node_stays_on_ssm_with_fresh_keys_until_roles_anywhere_is_ready() {
    let new = pair(YEAR);
    let mut host = joined();
    host.answer(|call| is_session(call).then(unreachable));
    for (pair, verdict) in [
        (None, "waiting no-pair"),
        (Some(&new), "waiting pair-on-trial"),
    ] {
        host.set_user_data(&role_config("node-01", pair, false));
        assert_eq!(
            host.settle().verdict(),
            format!("{verdict} +provider-unchanged")
        );
        let later = host.second + 1800;
        at_second(&mut host, later);
        assert!(host.pass().commits(CREDENTIALS));
        host.render();
        assert_eq!(host.live.text(NODE_NAME), Some(INSTANCE));
    }
    refuse(&mut host, &new);
    host.second += 20;
    assert_eq!(
        host.settle().verdict(),
        "degraded pair-refused +provider-unchanged"
    );
    host.answer(|_| None);
    host.second += 20;
    assert_eq!(host.settle().verdict(), "configured +node-left-behind");
    assert_eq!(
        (host.live.text(NODE_NAME), host.live.text(CREDENTIALS)),
        (Some("node-01"), None)
    );
}

#[test]
fn a_node_stays_on_roles_anywhere_until_ssm_has_credentials() {
    let mut host = joined_with(&with_pair(&pair(YEAR)));
    host.disk
        .files
        .retain(|path, _| !path.starts_with(CONTROL_ROOT));
    host.set_user_data("");
    let passed = host.settle();
    assert!(
        passed
            .verdict()
            .starts_with("waiting no-credentials +provider-unchanged")
    );
    assert_eq!(passed.health.node_name.as_deref(), Some("node-01"));
    assert_ne!(host.disk.text(OWN_KEY), "");
}

const SITE_CHAIN: &str = "/var/site/chain.pem";

/// Native user-data, with the pair and a chain where the operator's own helper looks.
fn for_own_helper((certificate, key): &PemPair, chain: &str) -> String {
    with_files(&[
        ("/var/site/a.crt", certificate),
        ("/var/site/a.key", key),
        (SITE_CHAIN, &case(chain)),
    ])
}

fn with_site_helper(user_data: &str, more_flags: &str) -> FakeHost {
    let flags = format!(
        "--certificate /var/site/a.crt --private-key /var/site/a.key --intermediates {SITE_CHAIN}{more_flags}"
    );
    let mut host = FakeHost::new(user_data);
    host.live.set(CONFIG, helper_config(&flags));
    host
}

#[test]
fn a_chain_in_a_file_of_its_own_is_tried_and_replaced_with_its_pair() {
    let old = for_own_helper(&pair(YEAR), "pki/site-issuer.crt");
    let mut host = with_site_helper(&old, " --role-session-name node-01");
    assert_eq!(host.settle().verdict(), "configured");
    let new_chain = certificates(case("pki/root.crt").as_bytes(), "").unwrap();
    host.answer(move |call| {
        matches!(call, Call::CreateSession(request) if request.pair.chain == new_chain)
            .then(refused)
    });
    host.set_user_data(&for_own_helper(&pair(YEAR), "pki/root.crt"));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    assert_eq!(host.disk.text(SITE_CHAIN), case("pki/site-issuer.crt"));
    host.answer(|_| None);
    host.second += 2;
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.disk.text(SITE_CHAIN), case("pki/root.crt"));
}

#[test]
fn a_change_of_provider_waits_for_the_new_cluster_too() {
    let mut host = joined();
    host.answer(|call| is_lookup(call).then(refused));
    host.set_user_data(&with_pair(&pair(YEAR)).replace("name: lab", "name: prod"));
    assert_eq!(
        host.settle().verdict(),
        "degraded discovery-failed +provider-unchanged"
    );
    at_second(&mut host, 1800);
    assert!(host.pass().commits(CREDENTIALS));
    host.answer(|_| None);
    host.second += 20;
    host.render();
    assert_eq!(host.settle().verdict(), "configured +node-left-behind");
    assert_eq!(
        host.live.text(PROVIDER_ID),
        Some("eks-hybrid:///us-west-2/prod/node-01")
    );
}

#[test]
fn roles_anywhere_is_never_configured_behind_the_bootstrap_scripts_link() {
    for was_on_ssm in [true, false] {
        let mut host = if was_on_ssm {
            joined()
        } else {
            FakeHost::new("")
        };
        host.disk.links.insert(AWS_CREDENTIALS.into());
        host.set_user_data(&with_pair(&pair(YEAR)));
        assert!(host.settle().verdict().starts_with("degraded no-helper"));
        assert_eq!(host.live.text(NODE_NAME) == Some(INSTANCE), was_on_ssm);
    }
}

#[test]
fn a_pair_that_moves_keeps_its_old_files_until_the_helper_has_left_them() {
    let user_data = with_pair(&pair(YEAR));
    let mut host = joined_with(&user_data);
    host.set_user_data(&with_paths(
        &user_data,
        "/var/iam/pki/server.pem",
        "/var/iam/pki/server.key",
    ));
    let end = host.second + 8;
    assert_eq!(
        host.seconds_when(end, |passed| passed.commits(CONFIG))
            .len(),
        1
    );
    assert!(host.disk.files.contains_key(OWN_KEY));
    host.render();
    host.settle();
    assert!(!host.disk.files.contains_key(OWN_KEY));
}

#[test]
fn going_back_from_ssm_restores_the_operators_name_and_provider_id() {
    let user_data = for_own_helper(&pair(YEAR), "pki/site-issuer.crt");
    let mut host = with_site_helper(&user_data, "");
    host.live.set(NODE_NAME, "rack-7");
    host.live.set(PROVIDER_ID, "site://mine");
    for (user_data, name) in [
        (&*user_data, "rack-7"),
        ("", INSTANCE),
        (&user_data, "rack-7"),
    ] {
        host.set_user_data(user_data);
        host.settle();
        assert_eq!(host.live.text(NODE_NAME), Some(name));
    }
    assert_eq!(host.live.text(PROVIDER_ID), Some("site://mine"));
}

#[test]
fn a_change_to_ssm_takes_the_helper_away_first_and_going_back_restores_it() {
    let pair = pair(YEAR);
    let user_data = for_own_helper(&pair, "pki/site-issuer.crt");
    let mut host = with_site_helper(&user_data, " --role-session-name node-01");
    assert_eq!(host.settle().verdict(), "configured");
    let config = host.live.decoded(CONFIG);

    host.set_user_data("");
    host.fails = |action| matches!(action, Action::Save(..)).then_some(Code::WriteFailed);
    assert_eq!(host.pass().actions, [], "the command could not be kept");
    host.fails = |_| None;
    assert!(host.pass().commits(CONFIG));
    assert!(
        !host.pass().commits(NODE_NAME),
        "the rendered file still names the helper"
    );
    host.disk.render_aws(&host.live, START);
    assert_eq!(
        host.settle().verdict(),
        "configured +left-in-place +node-left-behind"
    );
    assert_eq!(host.live.text(NODE_NAME), Some(INSTANCE));
    assert!(
        !host
            .disk
            .files
            .keys()
            .any(|path| path.starts_with("/var/site/a."))
    );

    host.set_user_data(&user_data);
    assert_eq!(host.settle().verdict(), "configured +node-left-behind");
    assert_eq!(
        (host.live.text(NODE_NAME), host.live.decoded(CONFIG)),
        (Some("node-01"), config)
    );
    assert_eq!(host.disk.text("/var/site/a.key"), pair.1);
}
