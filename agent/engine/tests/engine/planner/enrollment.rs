//! Nodes that make their own keys.

use super::*;
use crate::enrolled::{Enrolled, HOUR, user_data, with_token};
use crate::fake_vault::{FakeVault, TOKEN, Trouble};

const SPENT: &str = "degraded token-spent";

fn issued(node: &Enrolled) -> usize {
    node.outside().vault.issued.len()
}

fn reason(passed: &Passed) -> String {
    let all = passed.health.reasons.iter().chain(&passed.health.warnings);
    all.map(ToString::to_string).collect()
}

#[test]
fn it_enrolls_and_renews_with_a_new_key_and_says_nothing_and_restarts_nothing() {
    let mut node = Enrolled::new(&with_token(TOKEN));
    assert!(node.host.pass().commits(NODE_NAME) && node.working_pair().is_none());
    node.host.second += 1;
    node.host.render();
    assert_eq!(node.settle().verdict(), "configured");
    let (first, mut cluster) = (node.working_pair().unwrap(), reported_on(&mut node.host));
    let said = node.host.console.len();

    node.until_due();
    node.host.second -= 100;
    assert!(node.settle().sleep.unwrap().as_secs() == 100 && issued(&node) == 1);
    let renewal = node.after(100).health.renewal.unwrap();
    assert_ne!(node.working_pair().unwrap().key, first.key);
    assert_eq!(
        renewal.recoverable_until,
        Some(node.now() + Duration::from_secs(90 * DAY))
    );
    assert_eq!(
        (
            node.later_commits.as_ref().unwrap().len(),
            &node.host.console[said..]
        ),
        (0, &[][..])
    );
    node.host.meet(Ok(&mut cluster));
    assert_eq!(cluster.report()["renewal"], json!(renewal));
    let metrics = node.host.disk.text("/var/metrics");
    assert!(
        metrics.contains(&format!(
            "renewal_due_timestamp_seconds {}\n",
            renewal.due_at.unwrap().as_second()
        )) && metrics.contains("renewal_failing 0\n")
    );
    node.assert_nothing_leaks(&cluster.object);
}

#[test]
fn a_kill_at_any_step_of_enrolling_never_sends_the_token_twice() {
    let mut endings = std::collections::BTreeMap::<_, u32>::new();
    for step in 0.. {
        let mut node = Enrolled::new(&with_token(TOKEN));
        node.host.kill_after = Some(step);
        node.settle();
        if node.host.kill_after.take().is_some() {
            break;
        }
        let verdict = node.after(HOUR).verdict();
        assert!(node.outside().vault.seen_tokens.len() <= 1, "{step}");
        *endings.entry(verdict).or_default() += 1;
    }
    // Only from the write that precedes the token up to the one that follows its answer.
    assert_eq!(Vec::from_iter(endings.keys()), ["configured", SPENT]);
    assert!(
        endings["configured"] > 15 && endings[SPENT] < 10,
        "{endings:?}"
    );
}

#[test]
fn a_kill_at_any_step_of_renewing_under_a_new_intermediate_loses_no_pair() {
    for step in 0.. {
        let mut node = Enrolled::joined();
        let first = node.working_pair().unwrap();
        node.until_due();
        node.outside().vault.replace_issuer();
        node.host.kill_after = Some(step);
        let passed = node.settle();
        assert_eq!(passed.verdict(), "configured");
        assert_ne!(node.working_pair().unwrap().leaf, first.leaf);
        assert_eq!(
            passed.health.renewal.unwrap().recoverable_until,
            Some(node.now() + Duration::from_secs(90 * DAY))
        );
        if node.host.kill_after.is_some() {
            return assert!(step > 8);
        }
    }
}

#[test]
fn a_token_waits_for_a_ca_that_is_well_and_a_disk_that_works() {
    for (trouble, cause) in [
        (Trouble::Absent, "made to fail"),
        (Trouble::Sealed, "it is sealed"),
        (
            Trouble::Throttles,
            "answers 429 (rate limit quota exceeded)",
        ),
        (Trouble::NoLeader, "answers 500 (local node not active"),
        (Trouble::Lags, "answers 412 (required index state"),
        (Trouble::LosesQuorum, "answers 500 (internal error)"),
    ] {
        let mut node = Enrolled::new(&with_token(TOKEN));
        node.outside().vault.trouble = trouble;
        let passed = node.settle();
        assert!(
            passed.verdict() == "degraded renewal-failing" && reason(&passed).contains(cause),
            "{passed:?}"
        );
        node.outside().vault.trouble = Trouble::None;
        assert_eq!(node.after(12).verdict(), "configured");
    }
    let mut node = Enrolled::new(&with_token(TOKEN));
    node.host.clock_error = SignedDuration::from_mins(-6);
    assert!(reason(&node.settle()).contains("over 5 minutes apart"));
    node.host.clock_error = SignedDuration::ZERO;
    node.host.fails = |action| {
        matches!(action, Action::Save(path, _) if path.as_str().ends_with("enrollment.json"))
            .then_some(Code::WriteFailed)
    };
    assert!(reason(&node.after(HOUR)).contains("its keys cannot be stored"));
    assert!(node.outside().vault.seen_tokens.is_empty());
    node.host.fails = |_| None;
    assert_eq!(node.after(HOUR).verdict(), "configured");
}

#[test]
fn a_token_that_buys_nothing_says_why_and_a_new_one_cures_it() {
    for (token, trouble, cause) in [
        (
            "hvs.s3cr3t-used",
            Trouble::None,
            "403 (permission denied invalid token) to a request for a certificate. This node has not used it",
        ),
        (TOKEN, Trouble::LosesAnswers, "has no answer"),
        (TOKEN, Trouble::SignsWrongly, "CN is `node-02`"),
    ] {
        let mut node = Enrolled::new(&with_token(token));
        node.outside().vault.trouble = trouble;
        node.settle();
        node.outside().vault.trouble = Trouble::None;
        node.host.restart();
        let passed = node.after(DAY);
        assert!(
            passed.verdict() == SPENT && reason(&passed).contains(cause),
            "{passed:?}"
        );
        node.outside()
            .vault
            .tokens
            .insert("hvs.s3cr3t-new".into(), 1);
        node.host.set_user_data(&with_token("hvs.s3cr3t-new"));
        assert_eq!(node.settle().verdict(), "configured");
        assert_eq!(node.outside().vault.seen_tokens, [token, "hvs.s3cr3t-new"]);
    }
}

#[test]
fn a_token_that_a_failing_vault_used_up_is_not_called_stolen() {
    for (trouble, token, cause) in [
        (
            Trouble::FailsToSign,
            TOKEN,
            "may have used it up, when it answers 500 (internal error)",
        ),
        (
            Trouble::NoLeader,
            "hvs.s3cr3t-used",
            "someone else has used it",
        ),
    ] {
        let mut node = Enrolled::new(&with_token(token));
        node.outside().vault.trouble = trouble;
        assert_eq!(node.settle().verdict(), "degraded renewal-failing");
        node.outside().vault.trouble = Trouble::None;
        node.host.restart();
        let passed = node.after(HOUR);
        assert!(
            passed.verdict() == SPENT && reason(&passed).contains(cause),
            "{passed:?}"
        );
        let tries = node.outside().vault.seen_tokens.len();
        node.after(DAY);
        assert_eq!(node.outside().vault.seen_tokens.len(), tries);
    }
}

#[test]
fn a_standby_that_lags_is_no_refusal_of_the_login() {
    let mut node = Enrolled::joined();
    let first = node.working_pair();
    node.until_due();
    node.outside().vault.trouble = Trouble::Lags;
    assert_eq!(node.settle().verdict(), "configured");
    node.outside().vault.trouble = Trouble::None;
    node.after(12);
    assert_ne!(node.working_pair(), first);
}

#[test]
fn an_outage_is_quiet_then_a_warning_and_degrades_in_the_last_quarter() {
    let mut node = Enrolled::joined();
    node.until_due();
    node.outside().vault.trouble = Trouble::Sealed;
    let start = node.host.second;
    let is_asking = |passed: &Passed| {
        passed
            .calls
            .iter()
            .any(|call| matches!(call, Call::AskCa(_)))
    };
    node.settle();
    let asked = node.host.seconds_when(start + 700, is_asking);
    assert_eq!(
        Vec::from_iter(asked.iter().map(|at| at - start)),
        [10, 30, 70, 150, 310, 630]
    );
    for (second, verdict) in [
        (start + 5 * HOUR, "configured"),
        (start + 6 * HOUR, "configured +renewal-failing"),
        (
            22 * DAY,
            "configured +certificate-expiring +renewal-failing",
        ),
        (23 * DAY, "degraded renewal-failing +certificate-expiring"),
        (
            31 * DAY,
            "degraded certificate-expired renewal-failing certificate-untrusted",
        ),
    ] {
        node.host.second = second;
        let passed = node.settle();
        let [mut said, mut expected] = [&*passed.verdict(), verdict]
            .map(|text| Vec::from_iter(text.split(' ').map(String::from)));
        said.sort();
        expected.sort();
        assert!(
            said == expected && !reason(&passed).contains("supply a new"),
            "{passed:?}"
        );
    }
    node.outside().vault.trouble = Trouble::None;
    assert_eq!(node.after(18 * 60).verdict(), "configured");
}

#[test]
fn a_refused_renewal_is_reported_at_once_and_tried_hourly() {
    for (trouble, cause) in [
        (
            Trouble::DisabledEntity,
            "403 (permission denied) to the node's login",
        ),
        (Trouble::SignsWrongly, "of no use"),
    ] {
        let mut node = Enrolled::joined();
        let first = node.working_pair();
        node.until_due();
        node.outside().vault.trouble = trouble;
        let passed = node.settle();
        assert!(
            passed.verdict() == "configured +renewal-failing" && reason(&passed).contains(cause),
            "{passed:?}"
        );
        node.outside().vault.trouble = Trouble::None;
        node.after(HOUR - 1);
        assert_eq!(node.working_pair(), first);
        assert_eq!(node.after(1).verdict(), "configured");
        assert_ne!(node.working_pair(), first);
    }
}

#[test]
fn a_candidate_waits_for_aws_until_the_old_pair_has_expired() {
    for (failure, certificates) in [(refused::<()>(), 3), (unreachable(), 2)] {
        let mut node = Enrolled::joined();
        let first = node.working_pair();
        node.until_due();
        let since = node.now() - Duration::from_secs(60);
        node.outside().aws_failure = failure.err();
        node.outside().aws_fails_since = since;
        node.settle();
        node.after(5 * HOUR);
        assert_eq!(issued(&node), 2);
        let passed = node.after(HOUR);
        assert!(
            passed.verdict() == "configured +renewal-failing"
                && reason(&passed).contains("not proved with AWS"),
            "{passed:?}"
        );
        assert_eq!((issued(&node), node.working_pair()), (certificates, first));
        node.host.second = 31 * DAY;
        assert_eq!(node.settle().health.state, State::Degraded);
        // AWS's own refusal shows that the swap would gain nothing.
        assert_eq!(node.working_pair().is_some(), certificates == 2);
        node.outside().aws_failure = None;
        assert_eq!(node.after(HOUR).verdict(), "configured");
    }
}

#[test]
fn a_node_that_was_off_recovers_while_its_login_lasts() {
    for (days, verdict) in [(89, "configured"), (91, "no-token")] {
        let mut node = Enrolled::joined();
        node.host.second += days * DAY;
        node.host.restart();
        let passed = node.settle();
        assert!(passed.verdict().contains(verdict), "{passed:?}");
        assert_eq!(node.outside().vault.seen_tokens, [TOKEN]);
    }
}

#[test]
fn a_delivered_pair_serves_until_the_enrolled_one_is_proved_and_after_a_return() {
    let file = |path, name: &str| json!({"path": path, "content": name.split(' ').map(|name| case(&format!("pki/{name}"))).collect::<String>()});
    let delivered = user_data(
        json!(null),
        json!({"write_files": [file(CERTIFICATE, "site-node.crt site-issuer.crt"), file(KEY, "site-node.key")]}),
    );
    for step in 0.. {
        let mut node = Enrolled::new(&delivered);
        node.outside().anchors.extend(
            hybrid_core::pki::certificates(case("pki/site-root.crt").as_bytes(), "").unwrap(),
        );
        node.settle();
        let first = node.working_pair().unwrap();
        node.outside().aws_failure = unreachable::<()>().err();
        node.host.set_user_data(&with_token(TOKEN));
        assert!(
            node.settle()
                .verdict()
                .starts_with("degraded renewal-failing")
        );
        assert_eq!(node.working_pair(), Some(first.clone()));
        node.outside().aws_failure = None;
        node.host.kill_after = Some(step);
        assert_eq!(node.after(60).verdict(), "configured");
        assert!(node.working_pair().unwrap() != first && node.host.disk.text(OWN_KEY).is_empty());
        assert!(
            node.later_commits
                .iter()
                .flatten()
                .all(|changes| changes.keys().eq([CONFIG]))
        );
        if node.host.kill_after.take().is_some() {
            node.host.set_user_data(&delivered);
            node.settle();
            assert_eq!(node.working_pair(), Some(first));
            assert!(
                !node
                    .host
                    .disk
                    .files
                    .keys()
                    .any(|path| path.contains("enrolled.pem"))
            );
            node.after(91 * DAY);
            return assert!(
                !node
                    .host
                    .disk
                    .text(&format!("{OWN}/enrollment.json"))
                    .contains("KEY")
            );
        }
    }
}

#[test]
fn new_settings_for_the_ca_are_proved_at_once() {
    let mut node = Enrolled::joined();
    node.host.set_user_data(&user_data(
        json!({"url": "https://typo.example"}),
        json!({}),
    ));
    assert_eq!(node.settle().verdict(), "degraded renewal-failing");
    node.host.set_user_data(&user_data(
        json!({"url": "https://vault.example/"}),
        json!({}),
    ));
    assert_eq!(
        (node.settle().verdict(), issued(&node)),
        ("configured".into(), 1)
    );
}

#[test]
fn a_login_path_that_does_not_work_is_found_at_once_and_costs_no_login() {
    for (path, cause) in [
        ("pki/sign/node", "with the node's new login certificate"),
        ("login/sign/typo", "403"),
    ] {
        let mut node = Enrolled::joined();
        node.host.set_user_data(&user_data(
            json!({"url": "https://vault.example", "vault": {"loginSignPath": path}}),
            json!({}),
        ));
        let passed = node.settle();
        assert!(
            passed.verdict() == "degraded renewal-failing" && reason(&passed).contains(cause),
            "{passed:?}"
        );
        node.host.set_user_data(&with_token(TOKEN));
        assert_eq!(node.settle().verdict(), "configured");
        node.until_due();
        assert_eq!(node.settle().verdict(), "configured");
    }
}

#[test]
fn a_return_from_a_vault_that_aws_does_not_trust_renews_as_before() {
    let (mut node, mut other) = (Enrolled::joined(), FakeVault::new());
    other.url = "https://other.example/";
    other.tokens.insert("hvs.other".into(), 1);
    std::mem::swap(&mut node.outside().vault, &mut other);
    node.host.set_user_data(&user_data(
        json!({"url": "https://other.example", "token": "hvs.other"}),
        json!({}),
    ));
    assert!(reason(&node.settle()).contains("not proved with AWS"));
    std::mem::swap(&mut node.outside().vault, &mut other);
    node.host.set_user_data(&with_token(TOKEN));
    assert_eq!(node.after(DAY).verdict(), "configured");
    node.until_due();
    assert_eq!(
        (node.settle().verdict(), issued(&node)),
        ("configured".into(), 2)
    );
}

#[test]
fn a_short_life_is_quiet_while_it_is_healthy() {
    let mut node = Enrolled::new(&with_token(TOKEN));
    node.outside().vault.life = SignedDuration::from_mins(10);
    for _ in 0..60 {
        assert_eq!(node.after(20).verdict(), "configured");
    }
    assert!((4..=7).contains(&issued(&node)));
}

#[test]
fn a_damaged_store_leaves_the_pair_in_use_and_says_what_is_needed() {
    let mut node = Enrolled::joined();
    node.host
        .disk
        .put(&format!("{OWN}/enrollment.json"), "{", START);
    node.host.restart();
    assert_eq!(
        node.settle().verdict(),
        "degraded token-spent +state-unreadable"
    );
    assert!(node.working_pair().is_some());
}

#[test]
fn the_operators_own_helper_gives_the_role() {
    let mut node = Enrolled::joined();
    let native =
        json!({"iamra": true, "agent": {"enroll": {"url": "https://vault.example"}}}).to_string();
    node.host.set_user_data(&native);
    node.until_due();
    assert!(node.settle().verdict().starts_with("configured") && issued(&node) == 2);
    assert_refused(native, "nothing gives the three ARNs");
}

#[test]
fn each_mistake_in_the_block_is_named() {
    let url = "https://vault.example";
    for (enroll, naming) in [
        (json!({"url": "http://vault.example"}), "Vault's address"),
        (json!({"url": "https://a:s3cr3t@vault.example"}), "no login"),
        (json!({"url": "https://vault.example/v1/"}), "or /v1"),
        (json!({"token": TOKEN}), "`url` is missing"),
        (
            json!({"url": url, "token": "a\r\nx-vault-namespace: b"}),
            "a Vault token by itself",
        ),
        (json!({"url": url, "ca": "none"}), "no PEM certificate"),
        (
            json!({"url": url, "vault": {"signPath": "pki/../sys"}}),
            "a path in Vault",
        ),
        (
            json!({"url": url, "vault": {"signpath": "a"}}),
            "did you mean `signPath`",
        ),
    ] {
        assert_refused(user_data(enroll, json!({})), naming);
    }
    assert_refused(
        json!({"agent": {"enroll": {"url": url}}}).to_string(),
        "only Roles Anywhere",
    );
    let (certificate, key) = pair(YEAR);
    let files = json!({"write_files": [{"path": CERTIFICATE, "content": certificate}, {"path": KEY, "content": key}]});
    assert_refused(
        user_data(json!({"url": url}), files),
        "is given a pair as well",
    );
}

#[test]
fn a_read_that_fails_for_a_moment_loses_no_stored_file() {
    let mut node = Enrolled::joined();
    let path = format!("{OWN}/enrollment.json");
    let before = node.host.disk.text(&path);
    node.host.disk.fails_reads = true;
    node.host.restart();
    assert_eq!(node.host.pass().verdict(), "waiting state-unreadable");
    node.host.disk.fails_reads = false;
    assert_eq!(node.after(30).verdict(), "configured");
    assert_eq!(node.host.disk.text(&path), before);
}
