//! A kubelet that does not stay up.

use super::*;

fn run_kubelet(host: &mut FakeHost, started: Option<u64>) {
    let process = |second| Process {
        id: format!("{second}"),
        arguments: vec![format!("--hostname-override={INSTANCE}")],
        started_at: Some(START + Duration::from_secs(second)),
    };
    (host.disk.lists_processes, host.disk.kubelets) =
        (true, started.into_iter().map(process).collect());
}

/// The recorded state at each second from 100 on, if kubelet then lives and is down by turns.
fn states(host: &mut FakeHost, life: u64, gap: u64, seconds: u64) -> Vec<State> {
    let mut next_pass = 0;
    let state = |second: u64| {
        host.second = 100 + second;
        let age = second % (life + gap);
        run_kubelet(host, (age < life).then(|| 100 + second - age));
        if second >= next_pass {
            next_pass = second + host.pass().sleep.unwrap().as_secs();
        }
        host.status().state
    };
    (0..seconds).map(state).collect()
}

#[test]
fn a_kubelet_that_exits_on_its_settings_is_never_configured_and_soon_degraded() {
    for life in [0, 1] {
        let mut host = joined();
        host.disk.files.remove(&format!("{OWN}/status.json"));
        host.restart();
        let states = states(&mut host, life, 5, 300);
        assert!(!states.contains(&State::Configured));
        assert!(states[25..].iter().all(|state| *state == State::Degraded));
        assert_eq!(host.pass().verdict(), "degraded kubelet-exits");
    }
}

#[test]
fn a_kubelet_that_exits_later_each_time_is_degraded_too_until_one_stays_up() {
    let mut host = joined();
    let states = states(&mut host, 30, 5, 600);
    assert!(states[150..].iter().all(|state| *state == State::Degraded));
    run_kubelet(&mut host, Some(700));
    for (second, state) in [(760, State::Degraded), (820, State::Configured)] {
        host.second = second;
        assert_eq!(host.pass().health.state, state);
    }
}

#[test]
fn an_ordinary_restart_is_no_change_of_state() {
    let mut host = joined();
    let lines = host.console.len();
    for (second, started) in [(10, Some(5)), (20, None), (22, Some(22)), (24, Some(22))] {
        host.second = second;
        run_kubelet(&mut host, started);
        assert_eq!(host.pass().verdict(), "configured");
    }
    assert_eq!(host.console.len(), lines);
}

#[test]
fn a_value_on_which_kubelet_is_known_to_exit_is_never_committed() {
    for (option, setting) in [
        ("containerLogMaxFiles: 1", "container-log-max-files"),
        (
            "cpuManagerPolicyOptions: {full-pcpus-only: true}",
            "cpu-manager-policy-options",
        ),
        (
            "allowedUnsafeSysctls: [vm.swappiness]",
            "allowed-unsafe-sysctls",
        ),
        (
            "containerLogMonitorInterval: 500ms",
            "container-log-monitor-interval",
        ),
        (
            "imageGCHighThresholdPercent: 70",
            "image-gc-high-threshold-percent",
        ),
        ("imageMaximumGCAge: 2m", "image-maximum-gc-age"),
        ("kubeAPIQPS: -1", "kube-api-qps"),
        ("shutdownGracePeriod: 500ms", "shutdown-grace-period"),
        ("reservedSystemCPUs: 1-0", "reserved-cpus"),
        ("allowedUnsafeSysctls: ['*']", "allowed-unsafe-sysctls"),
        ("evictionSoft: {pid.available: 5%}", "eviction-soft"),
    ] {
        let mut host = FakeHost::new(&ssm_config(&format!("config: {{maxPods: 30, {option}}}")));
        host.os.version_id = "1.60.0".into();
        assert_eq!(
            host.settle().verdict(),
            "degraded kubelet-conflict",
            "{option}"
        );
        assert!(
            !host.live.keys().any(|key| key.contains(setting)),
            "{option}"
        );
        assert!(host.live.has(MAX_PODS) && host.live.has(CREDENTIALS));
    }
}
