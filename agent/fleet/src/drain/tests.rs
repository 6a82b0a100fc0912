use super::*;

const NOW: Duration = Duration::ZERO;
const TIMEOUT: Duration = Duration::from_secs(60);
const HOSTNAME: &str = "kubernetes.io/hostname";

fn retiring() -> Terms {
    Terms {
        is_vm_to_go: true,
        timeout: TIMEOUT,
        ..Terms::default()
    }
}

fn dead() -> Terms {
    Terms {
        is_dead: true,
        ..retiring()
    }
}

fn pod(name: &str, owner: Owner) -> Pod {
    Pod {
        uid: name.into(),
        namespace: "ns".into(),
        name: name.into(),
        owner,
        ..Pod::default()
    }
}

fn replica(name: &str) -> Pod {
    pod(name, Owner::Controller("web".into()))
}

fn with_scratch(pod: Pod) -> Pod {
    Pod {
        empty_dirs: vec!["scratch".into()],
        ..pod
    }
}

fn with_claim(pod: Pod) -> Pod {
    Pod {
        claims: vec!["ns/data".into()],
        ..pod
    }
}

fn labels(name: &str) -> Labels {
    let pairs = [(HOSTNAME, name), ("lvm/node", name), ("a/zone", name)];
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn node<'a>(pods: &[Pod]) -> Seen<'a> {
    Seen {
        is_ready: true,
        is_cordoned: true,
        labels: labels("a"),
        pods: pods.into(),
        ..Seen::default()
    }
}

fn disk() -> Volume {
    Volume {
        name: "pv".into(),
        claim: Some("ns/data".into()),
        handle: Some("csi^1".into()),
        ..Volume::default()
    }
}

fn disk_where(key: &str, operator: &str, values: &[&str]) -> Volume {
    let requirement = Requirement {
        key: key.into(),
        operator: operator.into(),
        values: values.iter().map(|value| (*value).into()).collect(),
    };
    Volume {
        affinity: vec![vec![requirement]],
        ..disk()
    }
}

/// The step in a line.
fn said(step: Step) -> String {
    let listed = |obstacles: Vec<Obstacle>| {
        Vec::from_iter(obstacles.iter().map(Obstacle::to_string)).join("; ")
    };
    match step {
        Step::Act(taints, removals) => {
            let taints = taints.iter().map(|taint| format!("{taint:?}"));
            let removals = removals.iter().map(|(pod, how)| format!("{how:?} {pod}"));
            Vec::from_iter(taints.chain(removals)).join(", ")
        }
        Step::Wait(obstacles, _) => format!("wait: {}", listed(obstacles)),
        Step::Stop(obstacles) => format!("stop: {}", listed(obstacles)),
        Step::Done => "done".into(),
    }
}

#[test]
fn what_pods_would_lose_is_named_unless_it_is_accepted() {
    let mut seen = node(&[pod("bare", Owner::Nobody), with_scratch(replica("web"))]);
    assert_eq!(
        said(check(&retiring(), &seen, NOW)),
        "stop: ns/bare has no controller, so nothing would replace it; ns/web would lose the files in its emptyDir scratch"
    );
    for (flag, file) in [(true, false), (false, true)] {
        let mut terms = retiring();
        (terms.flag_deletes_local_data, terms.file_deletes_local_data) = (flag, file);
        assert_eq!(check(&terms, &seen, NOW), Step::Done);
    }
    seen.pods[0].is_safe_to_evict = true;
    seen.pods[1].is_terminating = true;
    assert_eq!(check(&retiring(), &seen, NOW), Step::Done);
}

#[test]
fn static_daemon_and_ended_pods_neither_refuse_nor_hold_up() {
    let owners = [Owner::Kubelet, Owner::DaemonSet, Owner::Nobody];
    let mut seen = node(&owners.map(|owner| with_scratch(pod("a", owner))));
    seen.pods[2].has_ended = true;
    for is_ready in [true, false] {
        seen.is_ready = is_ready;
        assert_eq!(check(&retiring(), &seen, NOW), Step::Done);
        assert_eq!(Drain::new(retiring()).next(&seen, NOW), Step::Done);
    }
}

#[test]
fn a_tied_volume_goes_only_by_the_flag_with_the_node_named() {
    let volumes = [disk_where(HOSTNAME, "In", &["a"])];
    let seen = Seen {
        volumes: &volumes,
        ..node(&[])
    };
    for (is_vm_to_go, flag, is_named, is_allowed) in [
        (true, false, true, false),
        (true, true, false, false),
        (true, true, true, true),
        (false, false, false, true),
    ] {
        let terms = Terms {
            is_vm_to_go,
            flag_deletes_local_data: flag,
            file_deletes_local_data: true,
            is_named,
            ..retiring()
        };
        let step = check(&terms, &seen, NOW);
        assert_eq!(step == Step::Done, is_allowed, "{terms:?}");
    }
}

#[test]
fn a_volume_is_tied_when_its_data_is_on_no_node_that_stays() {
    let on_host = |volume| Volume {
        is_host_path: true,
        ..volume
    };
    for (volume, is_tied) in [
        (disk(), false),
        (disk_where("lvm/node", "In", &["a"]), true),
        (disk_where(HOSTNAME, "In", &["a", "also-retired"]), true),
        (disk_where(HOSTNAME, "NotIn", &["b"]), true),
        (disk_where(HOSTNAME, "In", &["a", "b"]), false),
        (disk_where(HOSTNAME, "In", &["gone"]), false),
        (disk_where(HOSTNAME, "Exists", &[]), false),
        (disk_where("a/zone", "In", &["a"]), false),
        (on_host(disk_where("a/zone", "In", &["a"])), true),
        (on_host(disk()), true),
    ] {
        let (volumes, staying) = ([volume], [labels("b")]);
        let seen = Seen {
            volumes: &volumes,
            staying: &staying,
            ..node(&[with_claim(replica("db"))])
        };
        let step = check(&retiring(), &seen, NOW);
        assert_eq!(step != Step::Done, is_tied, "{volumes:?}");
    }
}

#[test]
fn a_refused_eviction_is_tried_again_until_the_time_is_up() {
    let (mut drain, seen) = (Drain::new(retiring()), node(&[replica("web")]));
    for (elapsed, outcome) in [(NOW, "wait"), (TIMEOUT / 2, "wait"), (TIMEOUT, "stop")] {
        assert_eq!(said(drain.next(&seen, elapsed)), "Evict ns/web");
        drain.answered(&seen.pods[0], Err("a budget".into()));
        assert_eq!(
            said(drain.next(&seen, elapsed)),
            format!("{outcome}: ns/web cannot be evicted: a budget")
        );
    }
    assert_eq!(said(drain.failed("503".into(), NOW)), "wait: 503");
    assert_eq!(said(drain.failed("503".into(), TIMEOUT)), "stop: 503");
}

#[test]
fn a_daemons_volume_goes_last_and_the_drain_ends_only_with_none_attached() {
    let (mut drain, volumes) = (Drain::new(retiring()), [disk()]);
    let logs = with_claim(pod("logs", Owner::DaemonSet));
    let mut seen = Seen {
        volumes: &volumes,
        attached: ["pv".into(), "csi^1".into()].into(),
        ..node(&[logs, pod("csi", Owner::DaemonSet), replica("web")])
    };
    let attached = "the volume pv (claim ns/data, csi^1) is still attached";
    assert_eq!(said(drain.next(&seen, NOW)), "Evict ns/web");
    seen.pods[2].is_terminating = true;
    for _ in 0..2 {
        assert_eq!(
            said(drain.next(&seen, NOW)),
            format!("wait: ns/web has not stopped yet; {attached}")
        );
    }
    seen.pods.pop();
    let mut rebooting = retiring();
    rebooting.is_vm_to_go = false;
    assert_eq!(Drain::new(rebooting).next(&seen, NOW), Step::Done);
    assert_eq!(said(drain.next(&seen, NOW)), "KeepOff, Delete ns/logs");
    seen.pods.remove(0);
    let step = drain.next(&seen, TIMEOUT);
    assert_eq!(said(step), format!("stop: {attached}"));
    seen.attached.clear();
    assert_eq!(drain.next(&seen, TIMEOUT), Step::Done);
}

#[test]
fn a_node_that_is_not_ready_keeps_its_pods_unless_it_is_dead() {
    let mut seen = node(&[replica("db")]);
    let not_dead = Step::Stop(vec![Obstacle::NotDead]);
    assert_eq!(check(&dead(), &seen, NOW), not_dead);
    assert_eq!(Drain::new(dead()).next(&seen, NOW), not_dead);

    (seen.is_ready, seen.pods[0].is_terminating) = (false, true);
    let why = "the Node is NotReady, and may still be running ns/db";
    assert_eq!(said(check(&retiring(), &seen, NOW)), format!("stop: {why}"));
    let step = Drain::new(retiring()).next(&seen, NOW);
    assert_eq!(said(step), format!("wait: {why}"));

    seen.is_on_trial = true;
    let mut drain = Drain::new(dead());
    assert_eq!(check(&dead(), &seen, NOW), Step::Done);
    assert_eq!(said(drain.next(&seen, NOW)), "OutOfService, Force ns/db");
    drain.answered(&seen.pods[0], Ok(()));
    assert_eq!(drain.next(&seen, NOW), Step::Done);
}

#[test]
fn a_trial_is_waited_for_even_on_an_empty_node() {
    let mut seen = node(&[replica("web")]);
    (seen.is_on_trial, seen.is_ready) = (true, false);
    for (elapsed, outcome) in [(NOW, "wait"), (TIMEOUT, "stop")] {
        let step = check(&retiring(), &seen, elapsed);
        assert_eq!(said(step), format!("{outcome}: an update is on trial"));
    }
    seen.pods.clear();
    let step = Drain::new(retiring()).next(&seen, NOW);
    assert_eq!(said(step), "wait: an update is on trial");
}

#[test]
fn a_late_pod_counts_unless_it_replaces_one_that_was_evicted() {
    let (mut drain, first) = (Drain::new(retiring()), replica("web-1"));
    drain.next(&node(std::slice::from_ref(&first)), NOW);
    drain.answered(&first, Ok(()));
    assert_eq!(drain.next(&node(&[replica("web-2")]), NOW), Step::Done);
    let other = pod("db", Owner::Controller("db".into()));
    assert_eq!(said(drain.next(&node(&[other]), NOW)), "Evict ns/db");
    let bare = node(&[pod("bare", Owner::Nobody)]);
    assert!(said(drain.next(&bare, NOW)).starts_with("stop: ns/bare has no controller"));
}

#[test]
fn a_node_that_someone_uncordons_is_drained_no_further() {
    let mut seen = node(&[replica("web")]);
    seen.is_cordoned = false;
    let step = Drain::new(retiring()).next(&seen, NOW);
    assert_eq!(step, Step::Stop(vec![Obstacle::Uncordoned]));
}
