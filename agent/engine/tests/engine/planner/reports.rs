//! What the agent writes to its Node, and when.

use super::*;
use hybrid_core::protocol::report::{ANNOTATION, Report};
use std::str::FromStr;

fn with_labels(labels: &str) -> String {
    ssm_config(&format!("flags: ['--node-labels={labels}']"))
}

/// The seconds at which the Node is written to, looking at every tenth.
fn writes_until(
    end: u64,
    host: &mut FakeHost,
    node: &mut FakeNode,
    mut meddle: impl FnMut(&mut FakeNode),
) -> Vec<u64> {
    let seconds = (host.second..end).step_by(10);
    Vec::from_iter(seconds.filter(|second| {
        let before = node.patches;
        at_second(host, *second);
        meddle(node);
        host.meet(Ok(node));
        node.patches > before
    }))
}

#[test]
fn an_idle_node_reports_every_four_to_five_minutes_whatever_its_credentials_do() {
    for jitter in [0.0, 0.999] {
        let mut host = joined();
        host.jitter = jitter;
        let mut node = reported_on(&mut host);
        let writes = writes_until(1300, &mut host, &mut node, |_| {});
        assert!(
            writes.len() == 4
                && writes
                    .windows(2)
                    .all(|pair| (240..=300).contains(&(pair[1] - pair[0]))),
            "{writes:?}"
        );
        assert_eq!(node.events.len(), 1);
    }
}

#[test]
fn a_change_of_state_is_told_at_once_and_a_restart_is_none() {
    let mut host = joined();
    let mut node = reported_on(&mut host);
    let became_ready = node.object["condition"]["lastTransitionTime"].clone();
    at_second(&mut host, 20);
    host.restart();
    host.meet(Ok(&mut node));
    assert_eq!(
        (
            node.events.len(),
            &node.object["condition"]["lastTransitionTime"]
        ),
        (1, &became_ready)
    );

    host.set_user_data("iamra: perhaps");
    host.meet(Ok(&mut node));
    let condition = &node.object["condition"];
    assert_eq!(
        [&condition["status"], &condition["reason"]],
        ["False", "bad-value"]
    );
    assert!(
        condition["message"]
            .as_str()
            .unwrap()
            .ends_with("give true or false")
    );
    assert_ne!(condition["lastTransitionTime"], became_ready);
    assert_eq!(node.label("hybrid-agent/state"), Some("invalid"));
    assert_eq!(
        [&node.events[1]["type"], &node.events[1]["reason"]],
        ["Warning", "HybridAgentInvalid"]
    );
    assert_eq!(
        Report::read(&node.report().to_string()).unwrap().status,
        host.status()
    );
}

#[test]
fn labels_follow_the_user_data_and_the_os_and_no_other_is_touched() {
    let mut host = joined_with(&with_labels("a=1,b=1"));
    let mut node = reported_on(&mut host);
    node.edit(|metadata| metadata["labels"]["theirs"] = "1".into());
    host.os = os("vmware-k8s-1.33", "1.51.0");
    host.set_user_data(&with_labels("a=2,c=1"));
    assert_eq!(host.meet(Ok(&mut node)).verdict(), "configured");
    let labels = |node: &FakeNode| {
        ["a", "b", "c", "theirs", "os.bottlerocket.aws/version"]
            .map(|key| node.label(key).unwrap_or("-"))
            .join(" ")
    };
    assert_eq!(labels(&node), "2 - 1 1 1.51.0");

    // Once it has been taken off, the same key may be someone else's.
    node.edit(|metadata| metadata["labels"]["b"] = "by-hand".into());
    host.restart();
    host.meet(Ok(&mut node));
    assert_eq!(labels(&node), "2 by-hand 1 1 1.51.0");

    // Kubelet's flags still have it.
    node.register(json!({"a": "2", "b": "1", "c": "1"}));
    host.meet(Ok(&mut node));
    assert_eq!(labels(&node), "2 - 1 - 1.51.0");
    assert_eq!(node.report()["state"], "configured");
}

#[test]
fn a_dropped_label_that_a_node_may_not_touch_is_left_alone() {
    let reserved = "node-role.kubernetes.io/worker";
    let mut host = joined_with(&with_labels("a=1"));
    let mut node = reported_on(&mut host);
    node.edit(|metadata| metadata["labels"][reserved] = "yes".into());
    // Only release 0.1.0 took such user-data.
    let earlier = with_labels(&format!("a=1,{reserved}=yes"));
    host.disk
        .put(&format!("{OWN}/user-data.last-valid"), earlier, START);
    host.set_user_data(&with_labels("a=2"));
    host.meet(Ok(&mut node));
    assert_eq!(
        [node.label("a"), node.label(reserved)],
        [Some("2"), Some("yes")]
    );
}

#[test]
fn what_a_rival_undoes_is_put_back_once_a_minute() {
    let rivals: [fn(&mut serde_json::Value); 2] = [
        |metadata| metadata["labels"]["a"] = "theirs".into(),
        |metadata| metadata["annotations"][ANNOTATION] = "{}".into(),
    ];
    for rival in rivals {
        let mut host = joined_with(&with_labels("a=1"));
        let mut node = reported_on(&mut host);
        let writes = writes_until(200, &mut host, &mut node, |node| node.edit(rival));
        assert_eq!(
            Vec::from_iter(writes.iter().map(|at| at - writes[0])),
            [0, 60, 120, 180]
        );
    }
}

#[test]
fn a_failing_cluster_changes_no_state_and_is_told_once() {
    let mut host = joined();
    let mut node = reported_on(&mut host);
    for second in (10..1500).step_by(30) {
        at_second(&mut host, second);
        assert_eq!(host.meet(refused()).verdict(), "configured");
    }
    assert_eq!(
        host.console
            .iter()
            .filter(|line| line.contains("report-failed"))
            .count(),
        1
    );
    assert_eq!(writes_until(1750, &mut host, &mut node, |_| {}).len(), 1);
}

#[test]
fn after_an_outage_a_fleets_reports_are_spread_out() {
    let mut random = fastrand::Rng::with_seed(1);
    let back_at = |_| {
        let mut host = joined();
        let mut node = reported_on(&mut host);
        while node.patches == 1 {
            host.jitter = random.f64();
            let sleep = host
                .meet(if host.second < 1200 {
                    unreachable()
                } else {
                    Ok(&mut node)
                })
                .sleep;
            host.second += sleep.unwrap().as_secs() + 1;
        }
        (jiff::Timestamp::from_str(node.report()["at"].as_str().unwrap())
            .unwrap()
            .as_second()
            - START.as_second()
            - 1200)
            / 10
    };
    let slots = Vec::from_iter((0..60).map(back_at));
    let busiest = slots
        .iter()
        .map(|slot| slots.iter().filter(|other| *other == slot).count())
        .max();
    assert!(
        busiest < Some(12) && slots.iter().all(|slot| (0..25).contains(slot)),
        "{slots:?}"
    );
}

#[test]
fn reports_can_be_turned_off() {
    let node = reported_on(&mut joined_with("agent: {report: false}"));
    assert_eq!(node.patches, 0);
}

#[test]
fn short_sessions_keep_a_certificates_node_reporting() {
    let mut host = by_certificate(YEAR, false);
    host.network = Box::new(|call, now| is_session(call).then(|| Ok(session(now, 900))));
    let mut node = reported_on(&mut host);
    let writes = writes_until(2000, &mut host, &mut node, |_| {});
    assert_eq!(writes.len(), 7, "{writes:?}");
}

#[test]
fn junk_is_no_report() {
    let good = reported_on(&mut joined()).report();
    for (key, value) in [
        ("state", json!(null)),
        ("state", json!("fine")),
        ("format", json!(2)),
        ("at", json!(1)),
    ] {
        let mut junk = good.clone();
        junk[key] = value;
        assert!(Report::read(&junk.to_string()).is_err(), "{junk}");
    }
}
