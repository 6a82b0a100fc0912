//! Nodes that join by SSM, and what holds under either provider.

use super::*;

#[test]
fn ssm_from_unregistered_to_expired() {
    let mut host = FakeHost::new("");
    host.disk.files.retain(|path, _| path.starts_with("/etc"));
    assert_eq!(host.pass().verdict(), "waiting not-registered");
    host.live.set(CONTROL_ENABLED, false);
    assert!(
        host.pass().health.reasons[0]
            .remedy
            .contains("it is disabled")
    );
    host.live.set(CONTROL_ENABLED, true);
    host.disk.register(INSTANCE, START);
    assert_eq!(host.settle().verdict(), "waiting no-credentials");
    rotate(&mut host, INSTANCE, 1, -3600 + 1);
    assert_eq!(host.settle().verdict(), "waiting no-credentials");
    rotate(&mut host, INSTANCE, 2, 0);
    assert_eq!(
        host.settle().health.credentials_expire_at,
        Some(START + SignedDuration::from_hours(1))
    );
    host.second = 3590;
    assert_eq!(host.pass().sleep, Some(Duration::from_millis(10_010)));
    host.second = 3600;
    assert_eq!(host.pass().verdict(), "degraded credentials-expired");
}

#[test]
fn only_newer_credentials_replace_those_on_the_host() {
    for (at_second, replaces) in [(-1, false), (0, false), (1, true)] {
        let mut host = joined();
        rotate(&mut host, INSTANCE, 2, at_second);
        assert_eq!(host.pass().commits(CREDENTIALS), replaces, "{at_second}");
    }
}

#[test]
fn the_old_identity_works_until_the_new_one_can_and_is_then_named_for_a_week() {
    const NEW: &str = "mi-0ffffffffffffffff";
    let mut host = joined();
    host.disk.register(NEW, START);
    assert_eq!(host.pass().actions, []);
    rotate(&mut host, NEW, 2, 0);
    assert_eq!(host.pass().actions, [blanking()]);
    assert_eq!(
        host.pass().actions,
        [],
        "the old keys are still in the rendered file"
    );
    host.disk.render_aws(&host.live, START);
    let passed = host.settle();
    assert_eq!(passed.verdict(), "configured +node-left-behind");
    assert!(passed.health.warnings[0].remedy.contains(INSTANCE));
    for (days, warns) in [(6, true), (8, false)] {
        host.second = days * DAY;
        assert_eq!(host.pass().verdict().contains("left-behind"), warns);
    }
}

#[test]
fn credentials_wait_for_each_kind_of_old_kubelet() {
    let kubelet = |id: &str, name: &str, second| Process {
        id: id.into(),
        arguments: vec![format!("--hostname-override={name}")],
        started_at: Some(START + SignedDuration::from_secs(second)),
    };
    for (running, waits) in [
        (kubelet("before", INSTANCE, 1), true),
        (kubelet("after", "other", 1), true),
        (kubelet("after", INSTANCE, -1), true),
        (kubelet("after", INSTANCE, 1), false),
    ] {
        let mut host = FakeHost::new("");
        host.disk.kubelets = vec![kubelet("before", "other", -9)];
        host.pass();
        host.disk.render_kubelet(&host.live, START);
        host.disk.kubelets = vec![running.clone()];
        assert_eq!(host.pass().commits(CREDENTIALS), !waits, "{running:?}");
    }
}

#[test]
fn a_routine_apply_shows_only_once_it_is_overdue_and_is_then_repeated() {
    let damages: [(&str, &str, &str); 4] = [
        (AWS_CREDENTIALS, "", CREDENTIALS),
        (
            "/root/.aws/config",
            "[default]\ncredential_process = old",
            CREDENTIALS,
        ),
        ("/etc/network/hostname.env", "HOSTNAME=old", HOSTNAME),
        (KUBELET_ENV, "NODE_LABELS=", NODE_NAME),
    ];
    for (path, content, key) in damages {
        let mut host = joined();
        host.disk.put(path, content, START);
        assert_eq!(host.pass().verdict(), "configured");
        host.second += 10;
        assert_eq!(host.pass().actions, [Action::apply(key)]);
        assert_eq!(host.pass().verdict(), "waiting apply-pending");
    }
}

#[test]
fn linked_credentials_leave_every_aws_setting_and_pod_identity_alone() {
    let mut host = FakeHost::new(&case("nodeconfig-ssm.yaml").replace("us-west-2", "eu-west-1"));
    host.disk.links.insert(AWS_CREDENTIALS.into());
    assert_eq!(host.settle().verdict(), "configured +credentials-linked");
    assert_eq!(
        (host.live.get(CREDENTIALS), host.live.text(REGION)),
        (None, Some("us-west-2"))
    );
    assert_eq!(host.disk.text(POD_IDENTITY), "");
}

#[test]
fn control_is_applied_again_if_its_user_data_is_missing_or_after_five_minutes_without_it() {
    let repeats = |has_user_data: bool, exists: bool| {
        let mut host = FakeHost::new(&case("aws-ssm-command.txt"));
        host.disk.files.clear();
        assert!(host.pass().commits(CONTROL_USER_DATA));
        if has_user_data {
            let user_data = host.live.decoded(CONTROL_USER_DATA).into_exposed();
            host.disk
                .put("/local/host-containers/control/user-data", user_data, START);
        }
        if exists {
            host.disk.put(CONTROL_ROOT, "", START);
        }
        let repeats = |passed: &Passed| passed.actions == [Action::apply(CONTROL_ENABLED)];
        host.seconds_when(320, repeats).first().copied()
    };
    assert_eq!(
        [
            repeats(false, false),
            repeats(true, false),
            repeats(true, true)
        ],
        [Some(10), Some(310), None]
    );
}

const APPEND: &str = "write_files: [{path: /var/a, content: x, append: true}]";

#[test]
fn an_append_happens_once_even_onto_the_same_bytes_and_again_once_the_file_is_emptied() {
    let mut host = joined();
    host.disk.put("/var/a", "x", START);
    host.set_user_data(APPEND);
    host.settle();
    host.restart();
    host.settle();
    assert_eq!(host.disk.text("/var/a"), "xx");
    host.disk.put("/var/a", "new ", START);
    host.settle();
    assert_eq!(host.disk.text("/var/a"), "new x");
}

#[test]
fn an_append_waits_for_the_state_to_be_saved() {
    let mut host = joined();
    host.set_user_data(APPEND);
    host.fails = |action| matches!(action, Action::Save(..)).then_some(Code::WriteFailed);
    assert_eq!(host.pass().health.state, State::Degraded);
    assert_eq!(host.disk.text("/var/a"), "");
    host.fails = |_| None;
    assert_eq!(
        (host.settle().verdict(), host.disk.text("/var/a")),
        ("configured".into(), "x".into())
    );
}

#[test]
fn a_link_is_replaced_even_if_its_target_has_the_content() {
    let mut host = joined_with("write_files: [{path: /var/b, content: x}]");
    host.disk.links.insert("/var/b".into());
    host.settle();
    assert!(host.disk.links.is_empty());
}

#[test]
fn a_rotation_goes_ahead_beside_other_changes_but_first_credentials_do_not() {
    for lacking in [CLUSTER_DNS, AUTHENTICATION_MODE] {
        for has_credentials in [true, false] {
            let mut host = joined();
            host.set_user_data(&ssm_config(""));
            host.live
                .retain(|key| key != lacking && (has_credentials || key != CREDENTIALS));
            host.disk.render_aws(&host.live, START);
            rotate(&mut host, INSTANCE, 2, 1);
            assert_eq!(
                host.pass().commits(CREDENTIALS),
                has_credentials,
                "{lacking}"
            );
        }
    }
}

#[test]
fn a_joined_node_waits_for_its_own_apply_but_not_for_a_kubelet_that_looks_old() {
    let mut host = joined();
    host.disk.kubelets = vec![Process {
        id: "1".into(),
        arguments: Vec::new(),
        started_at: None,
    }];
    assert_eq!(host.pass().sleep, Some(Duration::from_mins(4)));
    host.set_user_data(&ssm_config(""));
    host.pass();
    assert_eq!(host.pass().verdict(), "waiting apply-pending");
}

#[test]
fn a_rotation_whose_apply_is_lost_is_applied_again() {
    let mut host = joined();
    rotate(&mut host, INSTANCE, 2, 1);
    host.pass();
    host.pass();
    host.second += 10;
    assert_eq!(host.pass().actions, [Action::apply(CREDENTIALS)]);
}

#[test]
fn pod_identity_gets_no_file_unless_it_is_asked_for() {
    assert_eq!(joined().disk.text(POD_IDENTITY), "");
}

#[test]
fn state_is_synced_before_a_change_of_identity_but_holds_up_no_rotation() {
    let mut host = FakeHost::new("");
    assert!(matches!(
        host.pass().all_actions[..],
        [Action::Save(..), .., Action::Commit(_), Action::Save(..)]
    ));
    host.render();
    host.settle();
    rotate(&mut host, INSTANCE, 2, 1);
    assert!(matches!(
        host.pass().all_actions[..],
        [Action::Commit(_), ..]
    ));
}

#[test]
fn a_new_provider_id_alone_takes_the_credentials_away_first() {
    let mut host = joined();
    host.live.set(CLUSTER_NAME, "prod");
    assert_eq!(host.pass().actions, [blanking()]);
}

#[test]
fn setting_the_host_name_back_awaits_no_kubelet() {
    let mut host = joined();
    host.live.set(HOSTNAME, "other");
    assert!(host.pass().commits(HOSTNAME));
    assert_eq!(host.pass().sleep, Some(Duration::from_mins(4)));
}

#[test]
fn a_rotation_stands_though_ssm_tears_its_files_straight_after_the_commit() {
    let mut host = joined();
    at_second(&mut host, 1800);
    assert!(host.pass().commits(CREDENTIALS));
    host.disk
        .put(&format!("{CONTROL_ROOT}/root/.aws/credentials"), "", START);
    host.render();
    assert_eq!(host.settle().verdict(), "configured");
    // Nor may older keys replace them.
    rotate(&mut host, INSTANCE, 1, 0);
    assert!(!host.pass().commits(CREDENTIALS));
}
