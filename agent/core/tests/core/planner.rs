//! What single passes decide and report.

use crate::bench::*;
use crate::certificates::issue;
use crate::input::*;
use hybrid_core::aws_files::{Issued, Keys};
use hybrid_core::cluster::Described;
use hybrid_core::finding::Finding;
use hybrid_core::kubelet::Process;
use hybrid_core::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::plan::{Answer, Plan, Step};
use hybrid_core::settings::*;
use hybrid_core::ssm::CONTROL_ROOT;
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

fn joined() -> Bench {
    let mut bench = Bench::ssm();
    assert_eq!(verdict(&bench.settle()), "configured");
    bench
}

fn rotate(bench: &mut Bench, id: &str, serial: usize, at_second: i64) {
    for (path, content) in rotation(id, serial, START + SignedDuration::from_secs(at_second)) {
        bench.disk.put(&path, content, START);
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

fn by_certificate(life: Range<i64>, pod_identity: bool) -> Bench {
    Bench {
        spec: node_config("node-01", Some(issue(life, |_| {})), pod_identity),
        ..Bench::ssm()
    }
}

fn grant(bench: &mut Bench, seconds: i64) {
    let keys = Keys::new("id", &bench.second.to_string(), "token").unwrap();
    let issued = Issued {
        keys,
        retrieved_at: bench.wall(),
        expires_at: bench.wall() + SignedDuration::from_secs(seconds),
    };
    bench.answer(Answer::Session(Ok(issued)));
}

fn failure<T>(code: &'static str) -> Result<T, Finding> {
    Err(Finding::new(code, "", "", ""))
}

#[test]
fn ssm_from_unregistered_to_expired() {
    let mut bench = Bench::ssm();
    bench.disk.files.retain(|path, _| path.starts_with("/etc"));
    assert_eq!(verdict(&bench.plan()), "waiting not-registered");
    bench.live.set(CONTROL_ENABLED, false);
    assert!(bench.plan().status.reason.contains("it is disabled"));
    bench.live.set(CONTROL_ENABLED, true);
    bench.disk.register(INSTANCE, START);
    assert_eq!(verdict(&bench.settle()), "waiting no-credentials");
    rotate(&mut bench, INSTANCE, 1, -3600 + 1);
    assert_eq!(verdict(&bench.settle()), "waiting no-credentials");
    rotate(&mut bench, INSTANCE, 2, 0);
    assert_eq!(
        bench.settle().status.credentials_expire_at,
        Some(START + SignedDuration::from_hours(1))
    );
    bench.second = 3590;
    assert_eq!(bench.plan().recheck.as_millis(), 10_010);
    bench.second = 3600;
    assert_eq!(verdict(&bench.plan()), "degraded credentials-expired");
}

#[test]
fn only_newer_credentials_replace_those_on_the_host() {
    for (at_second, replaces) in [(-1, false), (0, false), (1, true)] {
        let mut bench = joined();
        rotate(&mut bench, INSTANCE, 2, at_second);
        assert_eq!(
            bench.plan().steps.iter().any(commits(CREDENTIALS)),
            replaces,
            "{at_second}"
        );
    }
}

#[test]
fn the_old_identity_works_until_the_new_one_can_and_is_then_named_for_a_week() {
    const NEW: &str = "mi-0ffffffffffffffff";
    let mut bench = joined();
    bench.disk.register(NEW, START);
    assert_eq!(bench.plan().steps, []);
    rotate(&mut bench, NEW, 2, 0);
    assert_eq!(
        bench.pass().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
    assert_eq!(
        bench.plan().steps,
        [],
        "the old keys are still in the rendered file"
    );
    bench.disk.render_aws(&bench.live, START);
    let plan = bench.settle();
    assert_eq!(verdict(&plan), "configured +node-left-behind");
    assert!(plan.status.warnings[0].contains(INSTANCE));
    for (days, warns) in [(6, true), (8, false)] {
        bench.second = days * 24 * 3600;
        assert_eq!(verdict(&bench.plan()).contains("left-behind"), warns);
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
        let mut bench = Bench::ssm();
        bench.disk.kubelets = vec![kubelet("before", "other", -9)];
        bench.pass();
        bench.disk.render_kubelet(&bench.live, START);
        bench.disk.kubelets = vec![running.clone()];
        let plan = bench.plan();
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
        let mut bench = joined();
        bench.disk.put(path, content, START);
        assert_eq!(verdict(&bench.plan()), "configured");
        bench.second += 10;
        let plan = bench.plan();
        assert_eq!(
            (verdict(&plan), plan.steps),
            ("waiting apply-pending".into(), vec![Step::Reapply(key)])
        );
    }
}

#[test]
fn linked_credentials_leave_every_aws_setting_and_pod_identity_alone() {
    let mut bench = Bench {
        spec: accepted(case("nodeconfig-ssm.yaml").replace("us-west-2", "eu-west-1")),
        ..Bench::ssm()
    };
    bench.disk.links.insert(AWS_CREDENTIALS.into());
    assert_eq!(verdict(&bench.settle()), "configured +credentials-linked");
    assert_eq!(
        (bench.live.get(CREDENTIALS), bench.live.text(REGION)),
        (None, Some("us-west-2"))
    );
    assert_eq!(bench.disk.text("/var/eks-hybrid/.aws/credentials"), "");
}

#[test]
fn control_is_applied_again_if_its_user_data_is_missing_or_after_five_minutes_without_it() {
    let repeats = |has_user_data: bool, exists: bool| {
        let mut bench = Bench {
            spec: accepted(case("aws-ssm-command.txt")),
            ..Bench::ssm()
        };
        bench.disk.files.clear();
        assert!(bench.pass().steps.iter().any(commits(CONTROL_USER_DATA)));
        if has_user_data {
            bench.disk.put(
                "/local/host-containers/control/user-data",
                bench.live.decoded(CONTROL_USER_DATA).into_exposed(),
                START,
            );
        }
        if exists {
            bench.disk.put(CONTROL_ROOT, "", START);
        }
        bench
            .seconds_with(320, |step| *step == Step::Reapply(CONTROL_ENABLED))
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
    let mut bench = joined();
    bench.spec = accepted(
        "write_files: [{path: /var/a, content: x, append: true}, {path: /var/b, content: x, permissions: 600}]",
    );
    ["/var/a", "/var/b"]
        .into_iter()
        .for_each(|path| bench.disk.put(path, "x", START));
    let steps = bench.plan().steps;
    assert!(matches!(&steps[..], [Step::Append(_, data)] if data.content.expose() == b"xx"));
    assert_eq!(bench.plan().steps, []);
    bench.disk.put("/var/a", "emptied", START);
    bench.disk.links.insert("/var/b".into());
    assert_eq!(bench.plan().steps.len(), 2);
}

#[test]
fn a_pair_that_is_early_waits_and_one_that_has_expired_degrades() {
    let mut bench = by_certificate(100..200, false);
    let plan = bench.settle();
    assert_eq!(
        (verdict(&plan), plan.recheck.as_secs()),
        ("waiting certificate-not-yet-valid".into(), 100)
    );
    assert_eq!(
        (bench.disk.text(OWN_KEY), bench.live.get(NODE_NAME)),
        (String::new(), None)
    );
    bench.second = 100;
    assert_eq!(verdict(&bench.settle()), "configured");
    let key = bench.disk.text(OWN_KEY);
    bench.spec = node_config("node-02", Some(issue(900..999, |_| {})), false);
    assert_eq!(
        (verdict(&bench.settle()), bench.live.text(NODE_NAME)),
        ("waiting certificate-not-yet-valid".into(), Some("node-01"))
    );
    bench.second = 201;
    assert_eq!(
        (verdict(&bench.settle()), bench.disk.text(OWN_KEY)),
        ("degraded certificate-expired".into(), key)
    );
}

#[test]
fn a_new_name_blanks_our_key_first_and_never_someone_elses() {
    let mut bench = by_certificate(YEAR, false);
    bench.settle();
    bench.spec.role.as_mut().unwrap().node_name = "node-02".into();
    let plan = bench.pass();
    assert_eq!(
        (plan.steps.len(), bench.disk.text(OWN_KEY)),
        (1, String::new())
    );
    assert_eq!(
        verdict(&bench.settle()),
        "configured +cn-mismatch +node-left-behind"
    );

    let mut bench = Bench {
        spec: node_config("node-01", None, false),
        ..Bench::ssm()
    };
    assert_eq!(
        (verdict(&bench.settle()), bench.live.text(NODE_NAME)),
        ("waiting no-pair".into(), Some("node-01"))
    );
    let (certificate, key) = issue(YEAR, |_| {});
    bench.disk.put(
        CERTIFICATE,
        certificate + &case("pki/site-issuer.crt"),
        START,
    );
    bench.disk.put(KEY, key.clone(), START);
    assert_eq!(verdict(&bench.settle()), "configured +chain-unused");
    bench.spec = node_config("node-02", None, false);
    bench.settle();
    assert_eq!(
        (bench.disk.text(KEY), bench.live.text(NODE_NAME)),
        (key, Some("node-02"))
    );
}

#[test]
fn static_keys_go_only_once_the_helper_can_take_over() {
    let mut bench = by_certificate(YEAR, false);
    bench.settle();
    bench.disk.files.remove(OWN_KEY);
    bench.live.set(CONFIG, "");
    bench
        .live
        .set(CREDENTIALS, to_base64("[default]\naws_access_key_id = a\n"));
    assert!(matches!(bench.pass().steps[..], [Step::Write(_)]));
    assert!(bench.pass().steps.iter().all(commits(CONFIG)));
    assert_eq!(
        bench.pass().steps,
        [Step::Commit(Settings::of(CREDENTIALS, ""))]
    );
}

#[test]
fn a_failed_refresh_is_a_warning_while_the_session_lasts() {
    let mut bench = by_certificate(YEAR, true);
    bench.disk.links.insert("/var/eks-hybrid/.aws".into());
    bench.settle();
    grant(&mut bench, 1700);
    assert_eq!(
        bench.plan().steps,
        [Step::Unlink(HostPath::known("/var/eks-hybrid/.aws"))]
    );
    bench.disk.links.clear();
    assert_eq!(verdict(&bench.settle()), "configured +short-session");
    grant(&mut bench, 1800);
    assert_eq!(verdict(&bench.settle()), "configured");
    bench.answer(Answer::Session(failure("aws-refused")));
    assert_eq!(verdict(&bench.settle()), "configured +aws-refused");
    bench.second += 1800;
    assert_eq!(
        verdict(&bench.settle()),
        "degraded aws-refused credentials-expired"
    );
}

#[test]
fn an_outage_is_asked_about_often_and_a_refusal_seldom() {
    for (code, slowest) in [("unreachable", 12), ("aws-refused", 300)] {
        let mut bench = by_certificate(YEAR, true);
        bench.settle();
        (0..12).for_each(|_| bench.answer(Answer::Session(failure(code))));
        let failed_at = bench.second;
        let asks = [slowest - 1, slowest].map(|wait| {
            bench.second = failed_at + wait;
            !bench.plan().steps.is_empty()
        });
        assert_eq!(asks, [false, true], "{code}");
        bench.answer(Answer::Session(failure("aws-busy")));
        bench.second += 1;
        assert_eq!(
            bench.plan().steps.len(),
            1,
            "another kind of failure starts the back-off anew"
        );
    }
}

#[test]
fn discovery_fills_in_only_what_is_missing() {
    let lacking = |keys: &'static [&str]| {
        let mut bench = Bench {
            spec: accepted(HEAD),
            ..Bench::ssm()
        };
        bench.live.retain(|key| !keys.contains(&key));
        assert!(matches!(bench.plan().steps[..], [Step::Ask(_)]));
        bench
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
    let mut bench = lacking(&[API_SERVER]);
    bench.answer(Answer::Cluster(failure("aws-refused")));
    assert_eq!(verdict(&bench.settle()), "degraded discovery-failed");
    bench.answer(found(None));
    assert_eq!(verdict(&bench.pass()), "waiting no-credentials");
    assert_eq!(
        [API_SERVER, CLUSTER_CERTIFICATE].map(|key| bench.live.text(key)),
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
        let mut bench = lacking(&[CLUSTER_DNS]);
        bench.answer(answer);
        assert_eq!(verdict(&bench.settle()), expected);
    }
}

#[test]
fn a_provider_id_that_the_agent_made_follows_a_corrected_cluster_name() {
    let mut bench = by_certificate(YEAR, false);
    bench.settle();
    bench
        .spec
        .settings
        .as_mut()
        .unwrap()
        .set(CLUSTER_NAME, "prod");
    bench.settle();
    assert_eq!(
        bench.live.text(PROVIDER_ID),
        Some("eks-hybrid:///us-west-2/prod/node-01")
    );
    bench.live.set(PROVIDER_ID, "site://mine");
    assert_eq!(bench.plan().steps, []);
}

#[test]
fn a_change_to_ssm_takes_the_helper_away_before_the_name_changes() {
    let mut bench = by_certificate(YEAR, false);
    bench.settle();
    bench.spec = Default::default();
    assert!(bench.pass().steps.iter().all(commits(CONFIG)));
    assert_eq!(
        bench.plan().steps,
        [],
        "the rendered file still names the helper"
    );
    bench.disk.render_aws(&bench.live, START);
    assert_eq!(verdict(&bench.settle()), "configured +node-left-behind");
    assert_eq!(bench.live.text(NODE_NAME), Some(INSTANCE));
}
