//! Nodes that join by SSM, and what holds under either provider.

use super::*;

#[test]
fn ssm_from_unregistered_to_expired() {
    let mut host = FakeHost::ssm();
    host.disk.files.retain(|path, _| path.starts_with("/etc"));
    assert_eq!(verdict(&host.plan()), "waiting not-registered");
    host.live.set(CONTROL_ENABLED, false);
    assert!(host.plan().status.reason.contains("it is disabled"));
    host.live.set(CONTROL_ENABLED, true);
    host.disk.register(INSTANCE, START);
    assert_eq!(verdict(&host.settle()), "waiting no-credentials");
    rotate(&mut host, INSTANCE, 1, -3600 + 1);
    assert_eq!(verdict(&host.settle()), "waiting no-credentials");
    rotate(&mut host, INSTANCE, 2, 0);
    assert_eq!(
        host.settle().status.credentials_expire_at,
        Some(START + SignedDuration::from_hours(1))
    );
    host.second = 3590;
    assert_eq!(host.plan().recheck.as_millis(), 10_010);
    host.second = 3600;
    assert_eq!(verdict(&host.plan()), "degraded credentials-expired");
}

#[test]
fn only_newer_credentials_replace_those_on_the_host() {
    for (at_second, replaces) in [(-1, false), (0, false), (1, true)] {
        let mut host = joined();
        rotate(&mut host, INSTANCE, 2, at_second);
        assert_eq!(
            host.plan().steps.iter().any(commits(CREDENTIALS)),
            replaces,
            "{at_second}"
        );
    }
}

#[test]
fn the_old_identity_works_until_the_new_one_can_and_is_then_named_for_a_week() {
    const NEW: &str = "mi-0ffffffffffffffff";
    let mut host = joined();
    host.disk.register(NEW, START);
    assert_eq!(host.plan().steps, []);
    rotate(&mut host, NEW, 2, 0);
    assert_eq!(
        host.pass().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
    assert_eq!(
        host.plan().steps,
        [],
        "the old keys are still in the rendered file"
    );
    host.disk.render_aws(&host.live, START);
    let plan = host.settle();
    assert_eq!(verdict(&plan), "configured +node-left-behind");
    assert!(plan.status.warnings[0].contains(INSTANCE));
    for (days, warns) in [(6, true), (8, false)] {
        host.second = days * 24 * 3600;
        assert_eq!(verdict(&host.plan()).contains("left-behind"), warns);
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
        let mut host = FakeHost::ssm();
        host.disk.kubelets = vec![kubelet("before", "other", -9)];
        host.pass();
        host.disk.render_kubelet(&host.live, START);
        host.disk.kubelets = vec![running.clone()];
        let plan = host.plan();
        assert_eq!(
            (plan.steps.is_empty(), plan.settling),
            (waits, waits),
            "{running:?}"
        );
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
        assert_eq!(verdict(&host.plan()), "configured");
        host.second += 10;
        let plan = host.plan();
        assert_eq!(
            (verdict(&plan), plan.steps),
            ("waiting apply-pending".into(), vec![Step::Reapply(key)])
        );
    }
}

#[test]
fn linked_credentials_leave_every_aws_setting_and_pod_identity_alone() {
    let mut host = FakeHost {
        spec: accepted(case("nodeconfig-ssm.yaml").replace("us-west-2", "eu-west-1")),
        ..FakeHost::ssm()
    };
    host.disk.links.insert(AWS_CREDENTIALS.into());
    assert_eq!(verdict(&host.settle()), "configured +credentials-linked");
    assert_eq!(
        (host.live.get(CREDENTIALS), host.live.text(REGION)),
        (None, Some("us-west-2"))
    );
    assert_eq!(host.disk.text("/var/eks-hybrid/.aws/credentials"), "");
}

#[test]
fn control_is_applied_again_if_its_user_data_is_missing_or_after_five_minutes_without_it() {
    let repeats = |has_user_data: bool, exists: bool| {
        let mut host = FakeHost {
            spec: accepted(case("aws-ssm-command.txt")),
            ..FakeHost::ssm()
        };
        host.disk.files.clear();
        assert!(host.pass().steps.iter().any(commits(CONTROL_USER_DATA)));
        if has_user_data {
            host.disk.put(
                "/local/host-containers/control/user-data",
                host.live.decoded(CONTROL_USER_DATA).into_exposed(),
                START,
            );
        }
        if exists {
            host.disk.put(CONTROL_ROOT, "", START);
        }
        host.seconds_with(320, |step| *step == Step::Reapply(CONTROL_ENABLED))
            .first()
            .copied()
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

#[test]
fn an_append_happens_once_even_onto_the_same_bytes_and_a_link_is_replaced() {
    let mut host = joined();
    host.spec = accepted(
        "write_files: [{path: /var/a, content: x, append: true}, {path: /var/b, content: x, permissions: 600}]",
    );
    ["/var/a", "/var/b"]
        .into_iter()
        .for_each(|path| host.disk.put(path, "x", START));
    let steps = host.plan().steps;
    assert!(host.memory.must_precede(&steps));
    assert!(matches!(&steps[..], [Step::Append(_, data)] if data.content.expose() == b"xx"));
    assert_eq!(host.plan().steps, []);
    host.disk.put("/var/a", "emptied", START);
    host.disk.links.insert("/var/b".into());
    assert_eq!(host.plan().steps.len(), 2);
}

#[test]
fn discovery_fills_in_only_what_is_missing() {
    let lacking = |keys: &'static [&str]| {
        let mut host = FakeHost {
            spec: accepted(HEAD),
            ..FakeHost::ssm()
        };
        host.live.retain(|key| !keys.contains(&key));
        assert!(matches!(host.plan().steps[..], [Step::Ask(_)]));
        host
    };
    let found = |cidr: Option<&str>| {
        let (endpoint, authority) = ("https://found.example".into(), "Rk9VTkQ=".into());
        Answer::Cluster(Ok(Described {
            endpoint,
            authority,
            service_cidr: cidr.map(Into::into),
            node_networks: Vec::new(),
        }))
    };
    let mut host = lacking(&[API_SERVER]);
    host.answer(Answer::Cluster(failure("aws-refused")));
    assert_eq!(verdict(&host.settle()), "degraded discovery-failed");
    host.answer(found(None));
    assert_eq!(verdict(&host.pass()), "waiting no-credentials");
    assert_eq!(
        [API_SERVER, CLUSTER_CERTIFICATE].map(|key| host.live.text(key)),
        [Some("https://found.example"), Some("Q0E=")]
    );

    for (answer, expected) in [
        (
            Answer::Cluster(failure("aws-refused")),
            "configured +no-cluster-dns",
        ),
        (found(None), "configured +no-cluster-dns"),
        (found(Some("10.0.0.0/16")), "configured"),
    ] {
        let mut host = lacking(&[CLUSTER_DNS]);
        host.answer(answer);
        assert_eq!(verdict(&host.settle()), expected);
    }
}

#[test]
fn a_rotation_goes_ahead_beside_other_changes_but_first_credentials_do_not() {
    for lacking in [CLUSTER_DNS, AUTHENTICATION_MODE] {
        let mut host = joined();
        host.spec = accepted(HEAD);
        host.live.retain(|key| key != lacking);
        rotate(&mut host, INSTANCE, 2, 1);
        assert!(
            host.plan().steps.iter().any(commits(CREDENTIALS)),
            "{lacking}"
        );

        host.live.set(CREDENTIALS, "");
        host.disk.render_aws(&host.live, START);
        assert!(
            !host.plan().steps.iter().any(commits(CREDENTIALS)),
            "{lacking}"
        );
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
    assert!(!host.plan().settling);
    host.spec = accepted(HEAD);
    host.pass();
    assert_eq!(verdict(&host.plan()), "waiting apply-pending");
}

#[test]
fn a_rotation_whose_apply_is_lost_is_applied_again() {
    let mut host = joined();
    rotate(&mut host, INSTANCE, 2, 1);
    host.pass();
    host.plan();
    host.second += 10;
    assert_eq!(host.plan().steps, [Step::Reapply(CREDENTIALS)]);
}

#[test]
fn pod_identity_gets_no_file_unless_it_is_asked_for() {
    assert_eq!(joined().disk.text("/var/eks-hybrid/.aws/credentials"), "");
}

#[test]
fn state_is_synced_before_a_change_of_identity_but_holds_up_no_rotation() {
    let mut host = FakeHost::ssm();
    let steps = host.plan().steps;
    assert!(steps.iter().any(commits(NODE_NAME)) && host.memory.must_precede(&steps));
    host.settle();
    rotate(&mut host, INSTANCE, 2, 1);
    let steps = host.plan().steps;
    assert!(steps.iter().any(commits(CREDENTIALS)) && !host.memory.must_precede(&steps));
}

#[test]
fn a_new_provider_id_alone_takes_the_credentials_away_first() {
    let mut host = joined();
    host.live.set(CLUSTER_NAME, "prod");
    assert_eq!(
        host.plan().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
}

#[test]
fn setting_the_host_name_back_awaits_no_kubelet() {
    let mut host = joined();
    host.live.set(HOSTNAME, "other");
    assert!(host.pass().steps.iter().any(commits(HOSTNAME)));
    assert!(!host.plan().settling);
}
