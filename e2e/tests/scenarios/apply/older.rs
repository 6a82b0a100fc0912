//! A fleet file whose certificate ends sooner than the one that its node uses.

use crate::support::*;
use jiff::Timestamp;

const DAY: i64 = 24 * 3600;
const FLAG: &str = "--allow-older certificate";

/// The node's own certificate started an hour ago, and lasts for a year.
fn put_pair(estate: &Estate, machine: &Machine, started_ago: i64, ends_in: i64) {
    let [start, end] = [-started_ago, ends_in]
        .map(|seconds| Timestamp::now() + SignedDuration::from_secs(seconds));
    let pair = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", start..end);
    estate.put_pair("node-01", &pair);
}

fn has_the_files_pair(estate: &Estate, machine: &Machine) -> bool {
    machine.read(&format!("{OWN}/pki/node.key")) == Some(estate.read("node-01.key"))
}

#[test]
fn last_years_pair_needs_the_flag_and_without_it_the_node_gets_nothing() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    put_pair(&estate, &machine, 364 * DAY, 3600);
    estate.edit(json!({"defaults": {"labels": {"tier": "b"}, "taints": {"new": ":NoSchedule"}}}));
    estate
        .run("plan --check")
        .expect(3, &format!("was not issued later (needs {FLAG})"));
    let ran = estate
        .run("apply --yes --json")
        .expect(3, &format!("or give {FLAG}"));
    assert_eq!(ran.column("result"), "node-01 skipped");
    let node = node_of(&machine);
    assert!(node.report()["update"].is_null() && node.taints.is_empty());
    assert!(!has_the_files_pair(&estate, &machine));

    estate
        .run(&format!("apply --yes {FLAG}"))
        .expect(0, "1 applied");
    assert!(has_the_files_pair(&estate, &machine));
    estate.assert_no_changes();
}

#[test]
fn a_pair_that_was_issued_later_or_ends_later_needs_none() {
    let (estate, machine) = updatable("iam-ra", json!({}));
    put_pair(&estate, &machine, DAY, 2 * YEAR);
    assert!(
        !estate
            .run("plan --check")
            .expect(3, "certificate")
            .said
            .contains(FLAG)
    );
    put_pair(&estate, &machine, 60, 90 * DAY);
    estate.run("apply --yes").expect(0, "1 applied");
    assert!(has_the_files_pair(&estate, &machine));
}

#[test]
fn a_report_of_release_0_3_0_lacks_the_start_so_any_earlier_end_needs_the_flag() {
    let (estate, machine) = updatable("iam-ra", json!({}));
    let machine = machine.holding(&[Unit::Agent]);
    machine.world().agent.terminate();
    for node in machine.world().cloud.nodes.values_mut() {
        let mut report = node.report();
        report
            .as_object_mut()
            .unwrap()
            .remove("certificate_starts_at");
        node.annotations
            .insert("hybrid-agent/status".into(), report.to_string());
    }
    put_pair(&estate, &machine, 60, 90 * DAY);
    estate
        .run("apply --yes")
        .expect(3, &format!("too old to report (needs {FLAG})"));
    put_pair(&estate, &machine, 60, 2 * YEAR);
    assert!(
        !estate
            .run("plan --check")
            .expect(3, "certificate")
            .said
            .contains(FLAG)
    );
}
