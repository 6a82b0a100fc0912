//! What new user-data no longer asks for.

use super::*;

const METRICS: &str = "/var/lib/metrics/agent.prom";

fn with_everything() -> FakeHost {
    let native = json!({
        "agent": {"pod_identity": true, "metrics_file": METRICS},
        "write_files": [{"path": "/var/site", "content": "a"}],
    });
    let kubelet = "config: {maxPods: 30}, flags: [--node-labels=tier=db]";
    joined_with(&format!("{}---\n{native}", ssm_config(kubelet)))
}

#[test]
fn the_agents_own_files_go_and_the_rest_is_named_for_a_week() {
    let mut host = with_everything();
    let exists = |host: &FakeHost| {
        [POD_IDENTITY, METRICS, "/var/site"].map(|path| host.disk.files.contains_key(path))
    };
    assert_eq!(exists(&host), [true; 3]);
    host.set_user_data(&ssm_config(""));
    host.settle();
    assert_eq!(exists(&host), [false, false, true]);
    for (days, places) in [
        (6, &["/var/site", "settings.kubernetes.max-pods"][..]),
        (8, &[]),
    ] {
        at_second(&mut host, days * DAY);
        host.restart();
        let health = host.settle().health;
        assert!(
            health
                .warnings
                .iter()
                .all(|warning| warning.is(Code::LeftInPlace))
        );
        assert_eq!(
            Vec::from_iter(health.warnings.iter().map(|warning| &*warning.place)),
            places
        );
    }
}

#[test]
fn going_back_ends_the_warning_and_brings_the_files_back() {
    let mut host = with_everything();
    let earlier = host.disk.text(&format!("{OWN}/user-data"));
    host.set_user_data(&ssm_config(""));
    host.settle();
    host.set_user_data(&earlier);
    assert_eq!(host.settle().verdict(), "configured");
    assert!(!host.disk.text(POD_IDENTITY).is_empty() && !host.disk.text(METRICS).is_empty());
}

#[test]
fn invalid_user_data_takes_nothing_away() {
    let mut host = with_everything();
    host.set_user_data("agent: [");
    assert_eq!(
        host.settle().verdict(),
        "invalid bad-yaml +using-last-valid"
    );
    assert_ne!(host.disk.text(POD_IDENTITY), "");
}

#[test]
fn a_pair_that_user_data_hands_over_stays() {
    let persistent = |pair| {
        with_paths(
            &role_config("node-01", pair, false),
            "/var/iam/pki/server.pem",
            "/var/iam/pki/server.key",
        )
    };
    let pair = pair(YEAR);
    let mut host = joined_with(&persistent(Some(&pair)));
    host.set_user_data(&persistent(None));
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.disk.text("/var/iam/pki/server.key"), pair.1);
}

#[test]
fn a_kill_at_any_step_leaves_no_file_of_user_data_that_was_in_force_for_a_moment() {
    let mut was_written = false;
    for steps in 0..8 {
        let mut host = FakeHost::new("agent: {}");
        host.settle();
        host.set_user_data("agent: {pod_identity: true}");
        host.kill_after = Some(steps);
        host.pass();
        was_written |= host.disk.files.contains_key(POD_IDENTITY);
        host.kill_after = None;
        host.set_user_data("agent: {pod_identity: false}");
        host.settle();
        assert_eq!(host.disk.text(POD_IDENTITY), "", "{steps}");
    }
    assert!(was_written);
}
