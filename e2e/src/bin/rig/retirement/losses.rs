//! What refuses a drain before anything changes.

use super::stage::{Case, NODES, PODS, Stage, assert_as_documented};
use serde_json::{Value, json};

pub const CASES: &[Case] = &[
    (
        "A pod with no controller or an emptyDir goes only by consent",
        local_data,
    ),
    (
        "A local volume goes only by the flag, with its node named",
        local_volume,
    ),
    ("A NotReady node keeps its pods", not_ready),
];

fn scratch(medium: &str) -> Value {
    json!({"volumes": [{"name": "scratch", "emptyDir": {"medium": medium}}]})
}

fn local_data(stage: &Stage) {
    let safe = json!({"ownerReferences": null, "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}});
    stage.pod(
        "safe",
        "db-01",
        json!({"metadata": safe, "spec": scratch("")}),
    );
    stage.pod("in-memory", "db-01", json!({"spec": scratch("Memory")}));
    stage.pod("cache", "db-02", json!({"spec": scratch("")}));
    stage.pod(
        "debug",
        "db-02",
        json!({"metadata": {"ownerReferences": null}}),
    );
    let ran = stage.retire("--pool db").expect(1, "");
    assert_as_documented("--pool db --yes", &ran);
    assert!(!ran.said.contains("db-01") && stage.has(PODS, "safe") && stage.has(PODS, "cache"));
    assert_eq!(stage.cordoned(), "");
    stage.retire("db-01").expect(0, "evicted default/safe");
    stage
        .retire("db-02 --delete-local-data")
        .expect(0, "evicted default/debug");

    let id = stage.ssm_node();
    stage.pod("of-web", &id, json!({"spec": scratch("")}));
    stage.pod("of-db", "db-03", json!({"spec": scratch("")}));
    stage.write_fleet(json!({
        "defaults": {"drain": {"deleteLocalData": true}},
        "pools": {"db": {"drain": {"deleteLocalData": false}}},
    }));
    stage.retire("db-03").expect(1, "default/of-db would lose");
    stage.retire(&id).expect(0, "evicted default/of-web");
}

fn local_volume(stage: &Stage) {
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["db-02"]});
    stage.create("/api/v1/persistentvolumes", json!({"metadata": {"name": "ssd"}, "spec": {
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/mnt/ssd"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }}));
    let is_refused = |arguments| {
        stage
            .retire(arguments)
            .expect(1, "db-02: the PersistentVolume ssd would be lost");
    };
    is_refused("db-02");
    is_refused("--pool db --delete-local-data");
    stage.write_fleet(json!({"defaults": {"drain": {"deleteLocalData": true}}}));
    is_refused("db-02");
    stage.retire("db-01").expect(0, "db-01 is retired");
    stage
        .retire("db-02 --delete-local-data")
        .expect(0, "db-02 is retired");
}

fn not_ready(stage: &Stage) {
    stage.pod("postgres", "db-01", json!({}));
    ["db-01", "db-02"]
        .iter()
        .for_each(|node| stage.cut_off(node));
    stage
        .retire("db-01 --delete-local-data")
        .expect(1, "power its VM off and give --dead");
    assert!(stage.has(PODS, "postgres"));
    stage.assert_in_service("db-01");
    stage.retire("db-02").expect(0, "db-02 is retired");

    stage.pod(
        "slow",
        "db-03",
        json!({"spec": {"terminationGracePeriodSeconds": 30}}),
    );
    let mut retiring = stage.retiring("db-03", "default/slow has not stopped yet");
    stage.cut_off("db-03");
    retiring.until_it_says("may still be running default/slow");
    assert!(stage.has(NODES, "db-03"));
}
