//! Roll-outs of a new OS. The cluster checks that each node is drained for as long as it may reboot.

use crate::cluster::Cluster;
use crate::operator::read;
use crate::{
    add_pods, assert_each_mishap_is_made_good, assert_tidy, draining, fleet, plain, trials,
};
use hybrid_fleet::plan::File;
use hybrid_fleet::rollout::Ending;
use serde_json::json;

fn start(web: usize, version: &str) -> (File, Cluster) {
    let mut cluster = plain(web, 0);
    add_pods(&mut cluster);
    (
        read(&fleet(web, json!({"os": {"version": version}}), json!({}))),
        cluster,
    )
}

#[test]
fn downloads_are_spread_out_and_cost_no_capacity() {
    let (file, mut cluster) = start(60, "1.53.0");
    let ran = draining().apply(&file, &mut cluster);
    assert_eq!(
        (ran.count(Ending::Applied), trials(&cluster)),
        (62, vec![2; 62])
    );
    assert_eq!(
        (cluster.most_downloads_at_a_site, cluster.most_at_once),
        (4, 6)
    );
    assert_tidy(&cluster);
}

#[test]
fn a_bad_os_costs_one_node_a_reboot() {
    let (file, mut cluster) = start(30, "1.53.1");
    let ran = draining().apply(&file, &mut cluster);
    assert_eq!(
        (ran.count(Ending::RolledBack), ran.count(Ending::NotStarted)),
        (1, 31)
    );
    assert_eq!(
        cluster
            .machines
            .iter()
            .filter(|machine| machine.pods.is_empty())
            .count(),
        1
    );
    assert_tidy(&cluster);
}

#[test]
fn a_mishap_at_each_step_of_an_os_update_is_made_good_by_the_next_run() {
    let (file, _) = start(1, "1.53.0");
    assert_each_mishap_is_made_good(
        &file,
        || start(1, "1.53.0").1,
        |machine| machine.trials == 2,
    );
}

#[test]
fn a_cordon_of_someone_else_stays_and_an_old_agent_is_upgraded_first() {
    let (_, mut cluster) = start(1, "1.53.0");
    cluster.machines[2].object["spec"]["unschedulable"] = true.into();
    for machine in &mut cluster.machines {
        machine.old_image = Some("registry.example/agent:1".into());
        machine.show_settings(&cluster.target);
        machine.report(cluster.target.now);
    }
    let with = |tag| {
        read(&fleet(
            1,
            json!({"os": {"version": "1.53.0"}, "image": format!("registry.example/agent:{tag}")}),
            json!({}),
        ))
    };
    assert!(
        draining().apply(&with(1), &mut cluster).results[0]
            .1
            .contains("too old to update the OS")
    );
    assert_eq!(
        draining()
            .apply(&with(2), &mut cluster)
            .count(Ending::Applied),
        3
    );
    assert_eq!(
        Vec::from_iter(
            cluster
                .machines
                .iter()
                .map(|machine| machine.node().is_cordoned())
        ),
        [false, false, true]
    );
}
