//! What reaches the console and `status`.

use super::*;

#[test]
fn a_usual_wait_is_told_calmly_and_explained_once_it_lasts() {
    let mut host = FakeHost::new("");
    host.disk
        .files
        .retain(|path, _| !path.contains("/control/"));
    host.seconds_when(119, |_| false);
    assert_eq!(
        host.console,
        ["hybrid-agent waiting for the control container to register with SSM"]
    );
    host.seconds_when(600, |_| false);
    assert_eq!(host.console.len(), 2);
    assert!(
        host.console[1].contains("not-registered") && host.console[1].contains("activation's ID")
    );
}

#[test]
fn a_node_that_is_not_configured_is_looked_at_every_30_seconds_and_faster_without_inotify() {
    for (is_registered, lacks_inotify, seconds) in [
        (true, false, 240),
        (true, true, 30),
        (false, false, 30),
        (false, true, 1),
    ] {
        let mut host = FakeHost::new("");
        host.disk.lacks_inotify = lacks_inotify;
        host.disk
            .files
            .retain(|path, _| is_registered || !path.contains("/control/"));
        let passed = host.settle();
        assert_eq!(passed.sleep, Some(Duration::from_secs(seconds)));
        assert_eq!(passed.verdict().contains("+no-inotify"), lacks_inotify);
    }
}

#[test]
fn silent_calls_hold_up_neither_the_status_nor_a_pass_and_are_made_once() {
    let mut host = by_certificate(YEAR, true);
    host.settle();
    host.disk.files.remove(&format!("{OWN}/status.json"));
    host.network = Box::new(|_, _| None);
    host.restart();
    let started = host.second;
    let with_calls = host.seconds_when(started + 4, |passed| !passed.calls.is_empty());
    assert_eq!(
        with_calls,
        [started, started + 3],
        "the pair, and then the cluster"
    );
    assert_eq!(host.status().state, State::Configured);
    let is_busy = |passed: &Passed| !passed.calls.is_empty() || passed.verdict() != "configured";
    assert_eq!(host.seconds_when(200, is_busy), [0; 0]);
}

#[test]
fn status_judges_what_was_recorded_against_the_clock() {
    for (mut host, code) in [
        (joined(), "credentials-expired"),
        (by_certificate(-10..3000, false), "certificate-expired"),
    ] {
        host.settle();
        assert_eq!(host.status().state, State::Configured);
        host.second = 3601;
        let status = host.status();
        assert!(status.state == State::Degraded && status.reason.starts_with(code));
    }
}

#[test]
fn a_full_disk_does_not_leave_an_old_good_status_standing() {
    let mut host = joined();
    host.fails = |action| {
        matches!(action, Action::Save(path, _) if path.survives_reboots())
            .then_some(Code::WriteFailed)
    };
    host.live.set(AUTHENTICATION_MODE, "tls");
    host.settle();
    assert!(host.status().reason.starts_with("authentication-mode"));
    host.fails = |_| None;
    host.live.set(AUTHENTICATION_MODE, "aws");
    host.restart();
    host.settle();
    assert_eq!(host.status().state, State::Configured);
}

#[test]
fn a_failed_action_is_degraded_and_tried_again_ever_more_slowly() {
    let mut host = joined();
    host.fails = |action| matches!(action, Action::Commit(_)).then_some(Code::ApiRefused);
    rotate(&mut host, INSTANCE, 2, 1);
    let sleeps = Vec::from_iter((0..12).map(|_| host.pass().sleep.unwrap().as_millis()));
    assert_eq!((&sleeps[..3], sleeps[11]), (&[50, 100, 200][..], 15_000));
    assert_eq!(host.pass().verdict(), "degraded api-refused");
    host.fails = |_| None;
    host.pass();
    assert!(host.pass().all_actions.contains(&Action::DropTransactions));
}

#[test]
fn passes_that_go_round_in_a_circle_are_reported_and_slowed() {
    let mut host = joined_with("agent: {pod_identity: true}");
    let mut verdict = || {
        host.disk.links.insert("/var/eks-hybrid/.aws".into());
        let passed = host.pass();
        assert_eq!(
            passed.actions,
            [Action::Remove(HostPath::known("/var/eks-hybrid/.aws"))]
        );
        passed.sleep.map(|_| passed.verdict())
    };
    assert_eq!(Vec::from_iter((0..5).filter_map(|_| verdict())), [""; 0]);
    assert_eq!(verdict().unwrap(), "degraded not-converging");
}
