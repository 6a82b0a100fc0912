//! What single passes decide and report.

use crate::certificates::issue;
use crate::fake_host::*;
use crate::input::*;
use hybrid_core::bottlerocket::kubelet::Process;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::cluster::Described;
use hybrid_core::finding::Finding;
use hybrid_core::plan::{Answer, Plan, Step};
use hybrid_core::provider::aws_files::{Issued, Keys};
use hybrid_core::provider::ssm::CONTROL_ROOT;
use hybrid_core::text::to_base64;
use jiff::SignedDuration;
use serde_json::json;
use std::ops::Range;

const CERTIFICATE: &str = "/etc/iam/pki/server.pem";
const KEY: &str = "/etc/iam/pki/server.key";
const OWN_KEY: &str = "/local/host-containers/hybrid-setup/pki/node.key";
const YEAR: Range<i64> = -10..365 * 24 * 3600;

/// The state, the codes of its reasons, and after a `+` those of the warnings.
fn verdict(plan: &Plan) -> String {
    let status = &plan.status;
    let code = |line: &str| format!(" {}", line.split(':').next().unwrap());
    let reasons: String = status
        .reason
        .lines()
        .filter(|line| line.contains(':'))
        .map(code)
        .collect();
    let warnings: String = status
        .warnings
        .iter()
        .map(|line| code(line).replace(' ', " +"))
        .collect();
    format!("{}{reasons}{warnings}", status.state)
}

fn joined() -> FakeHost {
    let mut host = FakeHost::ssm();
    assert_eq!(verdict(&host.settle()), "configured");
    host
}

fn rotate(host: &mut FakeHost, id: &str, serial: usize, at_second: i64) {
    for (path, content) in rotation(id, serial, START + SignedDuration::from_secs(at_second)) {
        host.disk.put(&path, content, START);
    }
}

fn node_config(
    name: &str,
    pair: Option<(String, String)>,
    pod_identity: bool,
) -> hybrid_core::spec::Spec {
    let sample = case("nodeconfig-iamra-multidoc.yaml")
        .replace("nodeName: node-01", &format!("nodeName: {name}"));
    let entries = pair
        .into_iter()
        .flat_map(|(certificate, key)| [(CERTIFICATE, certificate), (KEY, key)]);
    let files =
        Vec::from_iter(entries.map(|(path, content)| json!({"path": path, "content": content})));
    let native = json!({"write_files": files, "agent": {"pod_identity": pod_identity}});
    accepted(format!(
        "{}{native}",
        &sample[..sample.find("write_files").unwrap()]
    ))
}

fn by_certificate(life: Range<i64>, pod_identity: bool) -> FakeHost {
    FakeHost {
        spec: node_config("node-01", Some(issue(life, |_| {})), pod_identity),
        ..FakeHost::ssm()
    }
}

fn grant(host: &mut FakeHost, seconds: i64) {
    let keys = Keys::new("id", &host.second.to_string(), "token").unwrap();
    let issued = Issued {
        keys,
        retrieved_at: host.wall(),
        expires_at: host.wall() + SignedDuration::from_secs(seconds),
    };
    host.answer(Answer::Session(Ok(issued)));
}

fn failure<T>(code: &'static str) -> Result<T, Finding> {
    Err(Finding::new(code, "", "", ""))
}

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
fn pod_identity_gets_no_file_unless_it_is_asked_for() {
    assert_eq!(joined().disk.text("/var/eks-hybrid/.aws/credentials"), "");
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
