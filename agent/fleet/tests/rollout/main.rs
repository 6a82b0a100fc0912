//! Whole roll-outs on a virtual clock. The cluster checks the limits and the canaries as they run.

mod cluster;
mod machine;
mod operator;
mod os;
mod site;
mod vms;

use cluster::{BAD, Cluster, Event};
use hybrid_fleet::drain::{Owner, Pod, Toleration};
use hybrid_fleet::file::Inputs;
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::steps::Allowed;
use hybrid_fleet::rollout::Ending;
use jiff::SignedDuration;
use machine::Machine;
use operator::{Examples, Mishap, Ran, Run, cluster_of, differing, read};
use serde_json::{Value, json};

const MISHAPS: [Mishap; 4] = [
    Mishap::Kill,
    Mishap::Interrupt,
    Mishap::LoseLock,
    Mishap::StallLock,
];

/// Two pools at two sites, with `more` in its defaults and `ams` in that site's layer.
fn fleet(web: usize, more: Value, ams: Value) -> String {
    let nodes = |pool: &str, count| {
        Value::from_iter((0..count).map(|at| {
            (
                format!("{pool}-{at:02}"),
                json!({"site": (["fra", "ams"][at % 2])}),
            )
        }))
    };
    let hybrid = json!({"ssm": {"activationId": "0a1b2c3d-1111-4222-8333-444455556666", "activationCode": "a-code-of-more-than-twenty-letters"}});
    let mut defaults = json!({"image": "registry.example/agent:1", "agent": {"updates": true}, "cluster": {"name": "lab", "region": "us-west-2"}, "hybrid": hybrid});
    defaults
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    json!({"defaults": defaults, "sites": {"fra": {}, "ams": ams}, "pools": {"db": {"nodes": nodes("db", 2)}, "web": {"nodes": nodes("web", web)}}}).to_string()
}

fn plain(web: usize, seed: u64) -> Cluster {
    let mut cluster = cluster_of(&fleet(web, json!({}), json!({})), seed);
    cluster.limits = [("db".into(), 1), ("web".into(), (web / 10).max(1))].into();
    cluster
}

fn motd(text: &str) -> Value {
    json!({"settings": {"motd": text}})
}

fn draining() -> Run {
    Run {
        allowed: Allowed {
            drain: true,
            ..Allowed::default()
        },
        ..Run::default()
    }
}

/// Each machine gets a pod that must leave, and one that tolerates every taint.
fn add_pods(cluster: &mut Cluster) {
    let pod = |name: &str, tolerations| Pod {
        uid: name.into(),
        name: name.into(),
        owner: Owner::Controller(name.into()),
        tolerations,
        ..Pod::default()
    };
    for machine in &mut cluster.machines {
        machine.pods = vec![
            pod("leaves", Vec::new()),
            pod("stays", vec![Toleration::default()]),
        ];
    }
}

/// Holds each result to what the machine does when it is left alone. `before` has the counts of trials.
fn assert_true(ran: &Ran, file: &File, cluster: &mut Cluster, before: &[usize]) {
    let (end, differed) = (
        cluster.now() + SignedDuration::from_mins(7),
        differing(file, cluster),
    );
    while cluster.run_until(end).is_some() {}
    for (at, ((ending, reason), machine)) in ran.results.iter().zip(&cluster.machines).enumerate() {
        let (was_tried, result) = (
            machine.trials > before[at],
            machine.update.as_ref().and_then(|update| update.result),
        );
        let holds = match ending {
            Ending::Applied => !differed[at],
            Ending::Unchanged => !differed[at] && !was_tried,
            Ending::RolledBack => {
                was_tried && result.is_some_and(|result| result.to_string() == "rolled-back")
            }
            Ending::NotStarted => (!was_tried || machine.os.staged.is_some()) && differed[at],
            Ending::Skipped => differed[at] && (machine.is_dead || reason.contains("are down")),
            Ending::Failed | Ending::Refused => machine.is_dead,
            Ending::Unfinished => true,
        };
        assert!(
            holds,
            "{} is called {ending}: {reason}",
            machine.member.name
        );
    }
}

fn trials(cluster: &Cluster) -> Vec<usize> {
    cluster
        .machines
        .iter()
        .map(|machine| machine.trials)
        .collect()
}

fn assert_tidy(cluster: &Cluster) {
    assert!(cluster.parts.is_empty());
    for machine in &cluster.machines {
        assert!(
            !machine.is_unavailable() && machine.node().annotation("hybrid-agent/offer").is_none()
        );
    }
}

/// Has each mishap strike after each request to three nodes, and holds the next run to `is_done`.
fn assert_each_mishap_is_made_good(
    file: &File,
    start: impl Fn() -> Cluster,
    is_done: fn(&Machine) -> bool,
) {
    let mut steps = 0;
    for mishap in MISHAPS {
        for after in 0.. {
            let mut cluster = start();
            let ran = Run {
                mishap: Some((after, mishap)),
                ..draining()
            }
            .apply(file, &mut cluster);
            if mishap == Mishap::Kill && !ran.results.is_empty() {
                steps = after;
            }
            if steps > 0 && after >= steps {
                break;
            }
            if mishap != Mishap::Kill {
                assert_true(&ran, file, &mut cluster, &[0; 3]);
            }
            let again = draining().apply(file, &mut cluster);
            let done = again.count(Ending::Applied) + again.count(Ending::Unchanged);
            assert!(
                done == 3 && cluster.machines.iter().all(is_done),
                "{mishap:?} after {after}: {:?}",
                again.results
            );
            assert_tidy(&cluster);
        }
    }
    assert!(steps > 50, "{steps}");
}

#[test]
fn a_mishap_at_each_step_is_made_good_by_the_next_run() {
    let changed =
        json!({"settings": {"motd": "new"}, "taints": {"a": ":NoSchedule", "b": ":NoExecute"}});
    let start = || {
        let mut cluster = plain(1, 0);
        add_pods(&mut cluster);
        cluster
    };
    assert_each_mishap_is_made_good(&read(&fleet(1, changed, json!({}))), start, |machine| {
        machine.trials == 1 && machine.node().taints().len() == 2 && machine.pods.len() == 1
    });
}

fn random_roll_out(seed: u64) {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut cluster = plain(rng.usize(2..32), seed);
    let count = cluster.machines.len();
    let ams = motd(rng.choice(["ams", "ams", BAD]).unwrap());
    let file = read(&fleet(
        count - 2,
        json!({"image": "registry.example/agent:2", "settings": {"motd": "all"}}),
        ams.clone(),
    ));
    cluster.trouble = rng.choice([0, 5, 15]).unwrap();
    for _ in 0..rng.usize(..3) {
        let when = rng.choice([0..1, 0..600_000]).unwrap();
        cluster.after(when, Event::Die(rng.usize(..count)));
    }
    let mishap = rng
        .bool()
        .then(|| (rng.usize(..count * 10), rng.choice(MISHAPS).unwrap()));
    for run in [
        Run {
            mishap,
            ..Run::default()
        },
        Run::default(),
    ] {
        let before = trials(&cluster);
        let ran = run.apply(&file, &mut cluster);
        if !ran.results.is_empty() {
            assert_true(&ran, &file, &mut cluster, &before);
        } else if ams == motd(BAD) {
            return;
        }
        assert!(ran.count(Ending::RolledBack) <= 1);
    }
}

#[test]
fn no_mixture_of_faults_breaks_a_promise() {
    let failed = Vec::from_iter(
        (0..60).filter(|seed| std::panic::catch_unwind(|| random_roll_out(*seed)).is_err()),
    );
    assert_eq!(failed, [0; 0]);
}

#[test]
fn the_first_goes_alone_and_waves_double_up_to_the_limit() {
    let file = read(&fleet(61, motd("new"), json!({})));
    for (limit, most, waves) in [("100%", 32, 6), ("4", 4, 18), ("10%", 7, 13)] {
        let mut cluster = plain(61, 0);
        cluster.limits.clear();
        let ran = Run {
            limit: Some(limit),
            ..Run::default()
        }
        .apply(&file, &mut cluster);
        assert_eq!(ran.count(Ending::Applied), 63);
        assert!(
            (most * 3 / 4..=most).contains(&cluster.most_at_once),
            "{limit}: {}",
            cluster.most_at_once
        );
        assert!(
            (waves - 1..=waves + 1).contains(&(ran.time.as_secs() / 70)),
            "{limit}: {}",
            ran.time
        );
    }
}

#[test]
fn a_bad_image_for_one_site_costs_one_node_a_trial() {
    let mut cluster = plain(30, 0);
    cluster.limits.clear();
    let file = read(&fleet(
        30,
        motd("new"),
        json!({"image": format!("registry.example/agent:{BAD}")}),
    ));
    let ran = Run {
        limit: Some("10"),
        ..Run::default()
    }
    .apply(&file, &mut cluster);
    let at_ams = cluster
        .machines
        .iter()
        .filter(|machine| machine.member.site.as_deref() == Some("ams"));
    assert_eq!(
        (
            ran.count(Ending::RolledBack),
            at_ams.map(|machine| machine.trials).sum()
        ),
        (1, 1)
    );
    assert_tidy(&cluster);
}

#[test]
fn nodes_that_are_off_are_no_canaries_and_cost_15_s_each() {
    let mut cluster = plain(4, 0);
    [0, 2, 3].into_iter().for_each(|at| cluster.kill(at));
    let ran = Run {
        limit: Some("1"),
        ..Run::default()
    }
    .apply(&read(&fleet(4, motd("new"), json!({}))), &mut cluster);
    assert_eq!(
        (ran.count(Ending::Applied), ran.count(Ending::Skipped)),
        (3, 3)
    );
    assert!(ran.time.as_secs() < 3 * (75 + 20), "{}", ran.time);
    assert_tidy(&cluster);
}

#[test]
fn a_taint_that_evicts_needs_the_flag_room_and_an_empty_node() {
    let file = read(&fleet(
        2,
        json!({"taints": {"a": ":NoSchedule", "b": ":NoExecute"}}),
        json!({}),
    ));
    let mut cluster = plain(2, 0);
    add_pods(&mut cluster);
    let taints = |cluster: &Cluster| {
        Vec::from_iter(
            cluster
                .machines
                .iter()
                .map(|machine| machine.node().taints().len()),
        )
    };
    let ran = Run::default().apply(&file, &mut cluster);
    assert_eq!(
        ran.results[0].1,
        "a NoExecute taint needs --allow-drain; its other changes are made"
    );
    assert_eq!(
        (ran.count(Ending::Skipped), taints(&cluster)),
        (4, vec![1; 4])
    );

    cluster.blocked.insert(0);
    let ran = draining().apply(&file, &mut cluster);
    assert!(
        ran.results[0].0 == Ending::Failed && ran.results[0].1.contains("its budget is used up")
    );
    assert_eq!(
        (ran.count(Ending::NotStarted), taints(&cluster)),
        (3, vec![1; 4])
    );
    assert_tidy(&cluster);

    cluster.blocked.clear();
    cluster.machines[3].object["spec"]["unschedulable"] = true.into();
    let ran = draining().apply(&file, &mut cluster);
    assert!(
        ran.results[2]
            .1
            .contains("too many nodes of its pool are down")
    );
    assert_eq!(taints(&cluster), [2, 2, 1, 2]);
    assert!(cluster.machines[3].node().is_cordoned());
}

#[test]
fn an_old_agent_is_upgraded_before_anything_is_taken_away() {
    let mut cluster = cluster_of(&fleet(2, motd("old"), json!({})), 0);
    for machine in &mut cluster.machines {
        machine.old_image = Some("registry.example/agent:1".into());
        machine.show_settings(&cluster.target);
    }
    let ran = Run::default().apply(&read(&fleet(2, json!({}), json!({}))), &mut cluster);
    assert!(
        ran.count(Ending::Skipped) == 4
            && ran.results[0].1.contains("too old to take a setting away")
    );
    let ran = Run::default().apply(
        &read(&fleet(
            2,
            json!({"image": "registry.example/agent:2"}),
            json!({}),
        )),
        &mut cluster,
    );
    assert_eq!(
        (ran.count(Ending::Applied), trials(&cluster)),
        (4, vec![2; 4])
    );
    assert!(
        cluster
            .machines
            .iter()
            .all(|machine| !machine.live.has("motd"))
    );
}

/// `e2e/rigs/bench` prints its line. The time is simulated, so it is the same on any machine.
#[test]
fn a_label_reaches_the_example_estate() {
    let text = String::from_utf8(Examples.file("estate.yaml", 0).unwrap()).unwrap();
    let mut cluster = cluster_of(&text, 0);
    cluster.limits = [("web".into(), 20), ("batch".into(), 9), ("db".into(), 1)].into();
    let ran = Run::default().apply(
        &read(&text.replace("    rack: ", "    new: label\n    rack: ")),
        &mut cluster,
    );
    // A record that is there already takes a second request to replace.
    let (minutes, each) = (
        ran.time.as_secs_f64() / 60.0,
        ran.requests as f64 / 300.0 + 2.0,
    );
    println!(
        "| `apply`, a label for the 300 nodes of `estate.yaml`, simulated | {minutes:.1} minutes, and {each:.0} API calls for each node | |"
    );
    assert!(ran.count(Ending::Applied) == 300 && minutes <= 20.0 && each <= 25.0);
}
