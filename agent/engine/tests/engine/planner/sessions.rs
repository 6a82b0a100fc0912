//! The agent's own sessions: for Pod Identity, for a host with no `sh`, and to try the pair in use.

use super::*;
use std::collections::BTreeSet;

fn asks_for_a_session(passed: &Passed) -> bool {
    passed.calls.iter().any(is_session)
}

#[test]
fn the_pair_in_use_is_tried_at_each_start_and_twice_an_hour() {
    let mut host = by_certificate(YEAR, false);
    assert!(asks_for_a_session(&host.pass()));
    host.render();
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.seconds_when(3700, asks_for_a_session), [1800, 3600]);
    host.restart();
    assert!(asks_for_a_session(&host.pass()));
}

#[test]
fn a_refusal_of_the_pair_in_use_degrades_the_node_until_aws_takes_it_again() {
    for pod_identity in [false, true] {
        let mut host = by_certificate(YEAR, pod_identity);
        host.settle();
        host.answer(|call| is_session(call).then(refused));
        host.second = 1800;
        assert_eq!(host.settle().verdict(), "degraded aws-refused");
        host.answer(|call| is_session(call).then(unreachable));
        host.restart();
        assert_eq!(host.settle().health.state, State::Degraded);
        host.answer(|_| None);
        host.second += 1;
        assert_eq!(host.settle().verdict(), "configured");
    }
}

#[test]
fn a_check_that_keeps_going_unanswered_is_only_a_warning() {
    let mut host = by_certificate(YEAR, false);
    host.answer(|call| is_session(call).then(unreachable));
    assert_eq!(host.settle().verdict(), "configured");
    host.second += 10;
    assert_eq!(host.settle().verdict(), "configured +unreachable");
}

#[test]
fn a_check_at_a_start_leaves_fresh_keys_where_they_are() {
    let mut host = by_certificate(YEAR, true);
    host.os = os("aws-k8s-1.31", "1.36.0");
    host.settle();
    host.second += 60;
    host.restart();
    assert!(asks_for_a_session(&host.pass()));
    assert_eq!(host.pass().actions, []);
}

#[test]
fn an_unanswered_refresh_is_a_warning_while_the_session_lasts() {
    let mut host = by_certificate(YEAR, true);
    host.disk.links.insert("/var/eks-hybrid/.aws".into());
    host.network = Box::new(|call, now| is_session(call).then(|| Ok(session(now, 1700))));
    assert_eq!(host.settle().verdict(), "configured +short-session");
    assert!(host.disk.links.is_empty() && !host.disk.text(POD_IDENTITY).is_empty());
    host.answer(|_| None);
    host.second = 900;
    assert_eq!(host.settle().verdict(), "configured");
    host.answer(|call| is_session(call).then(unreachable));
    host.second += 1800;
    assert_eq!(host.settle().verdict(), "configured +unreachable");
    host.second += 1800;
    assert_eq!(
        host.settle().verdict(),
        "degraded unreachable credentials-expired"
    );
}

#[test]
fn a_later_but_shorter_session_replaces_the_last() {
    let mut host = by_certificate(YEAR, false);
    host.os = os("aws-k8s-1.31", "1.36.0");
    host.settle();
    host.network = Box::new(|call, now| is_session(call).then(|| Ok(session(now, 900))));
    host.second = 1800;
    host.pass();
    assert!(host.pass().commits(CREDENTIALS));
}

#[test]
fn an_outage_is_asked_about_often_and_a_refusal_seldom() {
    for (failure, slowest) in [(unreachable as fn() -> _, 12), (refused, 300)] {
        let mut host = by_certificate(YEAR, true);
        host.answer(move |_| Some(failure()));
        host.settle();
        let asked = host.seconds_when(1200, asks_for_a_session);
        assert_eq!(asked[asked.len() - 1] - asked[asked.len() - 2], slowest);
        host.answer(|_| Some(Err(CallError::Busy(finding(Code::AwsBusy)))));
        let asked = host.seconds_when(1510, asks_for_a_session);
        assert_eq!(
            asked[1] - asked[0],
            1,
            "another kind of failure starts the back-off anew"
        );
    }
}

#[test]
fn a_corrected_clock_ends_the_back_off() {
    let mut host = by_certificate(-DAY.cast_signed()..YEAR.end, true);
    host.clock_error = SignedDuration::from_hours(-2);
    host.answer(|_| Some(refused()));
    host.settle();
    let last = *host.seconds_when(600, asks_for_a_session).last().unwrap();
    assert!(last + 300 > 610);
    assert_eq!(host.pass().sleep, Some(Duration::from_secs(30)));
    host.clock_error = SignedDuration::ZERO;
    assert!(asks_for_a_session(&host.pass()));
}

#[test]
fn a_refresh_comes_a_jittered_little_before_half_of_the_returned_life() {
    let user_data = role_config("node-01", Some(&pair(YEAR)), true);
    let refreshed_after = |start: u64| {
        let mut host = FakeHost::new(&user_data);
        host.second = start;
        host.network = Box::new(|call, now| is_session(call).then(|| Ok(session(now, 200))));
        host.pass();
        host.seconds_when(start + 101, asks_for_a_session)[0] - start
    };
    let seconds: BTreeSet<u64> = (0..8).map(refreshed_after).collect();
    assert!(
        seconds.len() > 2 && seconds.iter().all(|second| (90..100).contains(second)),
        "{seconds:?}"
    );
}
