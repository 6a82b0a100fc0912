use crate::fake_host::*;
use hybrid_core::bottlerocket::settings::{CREDENTIALS, NODE_NAME};
use hybrid_core::plan::{Step, backoff};
use hybrid_core::status::State;
use std::time::Duration;

#[test]
fn a_lost_apply_is_repeated_ever_more_slowly_and_holds_back_credentials() {
    let mut host = FakeHost::ssm();
    let repeats = host.seconds_with(200, |step| *step == Step::Reapply(NODE_NAME));
    assert_eq!(repeats, [11, 31, 71, 151]);
    assert!(!host.live.has(CREDENTIALS));
    assert_eq!(host.plan().status.state, State::Waiting);
}

#[test]
fn unrecognised_kubelet_files_hold_back_credentials_for_30_seconds() {
    let mut host = FakeHost::ssm();
    for path in [UNIT, KUBELET_CONFIG, KUBELET_ENV] {
        host.disk.put(path, "a layout of the future", START);
    }
    assert_eq!(host.seconds_with(21, commits(CREDENTIALS)), [0; 0]);
    let plan = host.plan();
    assert!(plan.settling && plan.recheck.as_secs() == 11);
    assert_eq!(host.seconds_with(40, commits(CREDENTIALS)), [31]);
    assert!(host.plan().status.warnings[0].starts_with("kubelet-files-unrecognised"));
}

#[test]
fn a_setting_that_does_not_stay_is_no_restart_loop() {
    let mut host = FakeHost::ssm();
    let undone = |second: &u64| {
        (host.second, host.live) = (*second, cluster_settings());
        host.pass().steps.iter().any(commits(NODE_NAME))
    };
    assert_eq!((0..100).filter(undone).collect::<Vec<_>>(), [0, 11, 31, 71]);
}

#[test]
fn a_rotation_does_not_wait_for_kubelet() {
    let mut host = FakeHost::ssm();
    host.pass();
    host.disk.render_kubelet(&host.live, START);
    assert!(host.pass().steps.iter().any(commits(CREDENTIALS)));
    host.disk.put(UNIT, "ExecStart=/usr/bin/kubelet", START);
    host.second = 1800;
    for (path, content) in rotation(INSTANCE, 2, host.wall()) {
        host.disk.put(&path, content, START);
    }
    assert!(host.pass().steps.iter().any(commits(CREDENTIALS)));
    host.disk.render_aws(&host.live, START);
    assert!(host.disk.text("/root/.aws/credentials").contains("ID2"));
}

#[test]
fn vmware_before_1_37_cannot_join_and_says_so() {
    let mut host = FakeHost::ssm();
    host.os = os("vmware-k8s-1.31", "1.36.0");
    let plan = host.plan();
    assert_eq!((plan.status.state, plan.steps.len()), (State::Degraded, 0));
    assert!(plan.status.reason.contains("either provider"));
}

#[test]
fn jitter_adds_up_to_a_fifth() {
    let delay =
        |jitter| backoff(Duration::from_secs(10), Duration::from_secs(60), 1, jitter).as_secs();
    assert_eq!([delay(0.0), delay(1.0)], [20, 24]);
}
