//! Applies that are lost or cannot be confirmed.

use super::*;
use hybrid_engine::timing::backoff;

#[test]
fn a_lost_apply_is_repeated_ever_more_slowly_and_holds_back_credentials() {
    let mut host = FakeHost::new("");
    let repeats = host.seconds_when(200, |passed| passed.actions == [Action::apply(NODE_NAME)]);
    assert_eq!(repeats, [11, 31, 71, 151]);
    assert!(!host.live.has(CREDENTIALS));
    assert_eq!(host.status().state, State::Waiting);
}

#[test]
fn unrecognised_kubelet_files_hold_back_credentials_for_30_seconds() {
    let mut host = FakeHost::new("");
    for path in [UNIT, KUBELET_CONFIG, KUBELET_ENV] {
        host.disk.put(path, "a layout of the future", START);
    }
    assert_eq!(
        host.seconds_when(21, |passed| passed.commits(CREDENTIALS)),
        [0; 0]
    );
    assert_eq!(host.pass().sleep, Some(Duration::from_secs(11)));
    assert_eq!(
        host.seconds_when(40, |passed| passed.commits(CREDENTIALS)),
        [31]
    );
    assert_eq!(
        host.pass().verdict(),
        "configured +kubelet-files-unrecognised"
    );
}

#[test]
fn a_commit_that_is_never_seen_in_place_is_repeated_slowly_and_within_the_budget() {
    let mut host = FakeHost::new("");
    let undone = |second: &u64| {
        (host.second, host.live) = (*second, cluster_settings());
        host.pass().commits(NODE_NAME)
    };
    assert_eq!((0..600).filter(undone).collect::<Vec<_>>(), [0, 11, 31, 71]);
}

#[test]
fn a_rotation_does_not_wait_for_kubelet() {
    let mut host = joined();
    host.disk.put(UNIT, "ExecStart=/usr/bin/kubelet", START);
    at_second(&mut host, 1800);
    assert!(host.pass().commits(CREDENTIALS));
}

#[test]
fn vmware_before_1_37_cannot_join_and_says_so() {
    let mut host = FakeHost::new("");
    host.os = os("vmware-k8s-1.31", "1.36.0");
    let passed = host.pass();
    assert_eq!(
        (passed.verdict(), passed.actions.len()),
        ("degraded os-too-old".into(), 0)
    );
}

#[test]
fn jitter_adds_up_to_a_fifth() {
    let delay =
        |jitter| backoff(Duration::from_secs(10), Duration::from_secs(60), 1, jitter).as_secs();
    assert_eq!([delay(0.0), delay(1.0)], [20, 24]);
}
