//! Evictions, and the pods that need none.

use super::stage::{Case, NODES, PODS, Stage, assert_as_documented, owned_by};
use crate::programs::run as sh;
use serde_json::json;

pub const CASES: &[Case] = &[
    ("A time-out names the budget or the pod", time_out),
    ("A refused eviction is tried again", eviction_refused),
    (
        "Ended, static and DaemonSets' pods hold nothing up",
        ended_pod,
    ),
    (
        "A late pod is evicted, unless it replaces an evicted one",
        late_pods,
    ),
];

fn time_out(stage: &Stage) {
    stage.hold("db-02");
    let ran = stage.retire("db-02 --timeout 1s").expect(1, "");
    assert_as_documented("db-02 --yes --timeout 1s", &ran);
    stage.assert_in_service("db-02");
    stage.pod(
        "slow",
        "db-01",
        json!({"spec": {"terminationGracePeriodSeconds": 30}}),
    );
    stage
        .retire("db-01 --timeout 0s")
        .expect(1, "default/slow has not stopped");
}

fn eviction_refused(stage: &Stage) {
    let pods = "/api/v1/namespaces/leaving/pods";
    sh("kubectl create namespace leaving");
    sh("kubectl create serviceaccount default --namespace leaving");
    stage.pod_in(pods, "web", "db-01", json!({}));
    stage.hold("db-01");
    stage.budget("second", "postgres");
    sh("kubectl delete namespace leaving --wait=false");
    // One answer is a 403, and the other a 500.
    let mut retiring = stage.retiring("db-01", "leaving/web cannot be evicted");
    retiring.until_it_says("more than one PodDisruptionBudget");
    assert_eq!(stage.cordoned(), "db-01");
    stage.delete(&format!("{pods}/web"));
    stage.delete(&format!("{PODS}/postgres"));
    retiring.end().expect(0, "db-01 is retired");
}

fn ended_pod(stage: &Stage) {
    let scratch = json!({"volumes": [{"name": "scratch", "emptyDir": {}}]});
    let kept = json!({"ownerReferences": null, "finalizers": ["example.com/keep"]});
    let mirror =
        json!({"ownerReferences": null, "annotations": {"kubernetes.io/config.mirror": "a"}});
    for (name, metadata) in [
        ("succeeded", kept.clone()),
        ("failed", kept),
        ("static", mirror),
        ("cni", owned_by("DaemonSet", "cni")),
    ] {
        stage.pod(
            name,
            "db-01",
            json!({"metadata": metadata, "spec": scratch}),
        );
    }
    stage.set_status(PODS, "succeeded", json!({"phase": "Succeeded"}));
    stage.set_status(PODS, "failed", json!({"phase": "Failed"}));
    stage
        .retire("db-01 --timeout 1s")
        .expect(0, "db-01 is retired");
    assert!(!stage.has(NODES, "db-01") && stage.has(PODS, "cni") && stage.has(PODS, "static"));
}

fn late_pods(stage: &Stage) {
    let replica = json!({"metadata": owned_by("ReplicaSet", "operator")});
    stage.pod("operator-1", "db-01", replica.clone());
    stage.hold("db-01");
    let retiring = stage.retiring("db-01", "keep-postgres");
    stage.pod("operator-2", "db-01", replica);
    stage.pod("late", "db-01", json!({}));
    stage.allow("keep-postgres", 1);
    retiring.end().expect(0, "evicted default/late");
    assert!(stage.has(PODS, "operator-2"));
}
