//! No Node is deleted while a volume is attached to it.

use super::stage::{Case, NODES, PODS, Stage, assert_as_documented, owned_by};
use crate::control_plane::get;
use serde_json::{Value, json};

pub const CASES: &[Case] = &[
    (
        "An attached volume keeps the Node until it is detached",
        attached_volume,
    ),
    (
        "A DaemonSet's pod with a volume is removed last",
        daemon_with_a_volume,
    ),
    (
        "A dead node waits for no budget, but for its volume",
        dead_node,
    ),
];

const ATTACHMENTS: &str = "/apis/storage.k8s.io/v1/volumeattachments";
const DRIVER: &str = "csi.vsphere.vmware.com";

/// Attaches the volume of the claim `data` to `db-01`, as vSphere's driver would. Gives the spec of a pod that uses it.
fn attach(stage: &Stage) -> Value {
    stage.create(
        "/api/v1/persistentvolumes",
        json!({"metadata": {"name": "pv-data"}, "spec": {
            "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": "default", "name": "data"},
            "csi": {"driver": DRIVER, "volumeHandle": "disk-1"},
        }}),
    );
    let spec = json!({"attacher": DRIVER, "nodeName": "db-01", "source": {"persistentVolumeName": "pv-data"}});
    stage.create(
        ATTACHMENTS,
        json!({"metadata": {"name": "csi-1"}, "spec": spec}),
    );
    stage.set_status(ATTACHMENTS, "csi-1", json!({"attached": true}));
    report_attached(stage, true);
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]})
}

fn report_attached(stage: &Stage, is_attached: bool) {
    let name = format!("kubernetes.io/csi/{DRIVER}^disk-1");
    let volumes = is_attached.then(|| json!([{"name": name, "devicePath": ""}]));
    stage.set_status(NODES, "db-01", json!({"volumesAttached": volumes}));
}

fn detach(stage: &Stage) {
    report_attached(stage, false);
    stage.delete(&format!("{ATTACHMENTS}/csi-1"));
}

fn taints() -> String {
    get("node db-01")["spec"]["taints"].to_string()
}

fn attached_volume(stage: &Stage) {
    let spec = attach(stage);
    let is_kept = || {
        let ran = stage
            .retire("db-01 --timeout 0s")
            .expect(1, "disk-1) is still attached");
        assert!(!ran.said.contains("delete"), "{}", ran.said);
        stage.assert_in_service("db-01");
    };
    is_kept();
    // Kubernetes does this before it asks the driver to detach.
    report_attached(stage, false);
    is_kept();
    detach(stage);
    report_attached(stage, true);
    is_kept();
    stage.retire("db-02").expect(0, "db-02 is retired");

    stage.pod("postgres", "db-01", json!({"spec": spec}));
    let retiring = stage.retiring("db-01", "is still attached");
    detach(stage);
    assert_as_documented("db-01 --yes", &retiring.end().expect(0, ""));
    assert!(!stage.has(NODES, "db-01"));
}

fn daemon_with_a_volume(stage: &Stage) {
    let spec = attach(stage);
    stage.pod(
        "logs",
        "db-01",
        json!({"metadata": owned_by("DaemonSet", "logs"), "spec": spec}),
    );
    stage.pod(
        "csi",
        "db-01",
        json!({"metadata": owned_by("DaemonSet", "csi")}),
    );
    stage.budget("keep-logs", "logs");
    stage.hold("db-01");
    let mut retiring = stage.retiring("db-01", "keep-postgres");
    assert!(stage.has(PODS, "logs"));
    stage.allow("keep-postgres", 1);
    retiring.until_it_says("removed default/logs");
    assert!(taints().contains("hybrid-agent/draining") && stage.has(NODES, "db-01"));
    detach(stage);
    retiring.end().expect(0, "db-01 is retired");
    assert!(stage.has(PODS, "csi") && !stage.has(PODS, "logs"));
}

fn dead_node(stage: &Stage) {
    let mut spec = attach(stage);
    spec["terminationGracePeriodSeconds"] = 30.into();
    stage.pod("postgres", "db-01", json!({"spec": spec}));
    stage.budget("keep-postgres", "postgres");
    stage.pod(
        "stuck",
        "db-01",
        json!({"metadata": {"finalizers": ["example.com/keep"]}}),
    );
    stage
        .retire("db-01 --dead")
        .expect(1, "is Ready, so its VM is not off");
    assert!(stage.has(PODS, "postgres"));

    stage.cut_off("db-01");
    let theirs = json!([{"key": "theirs", "effect": "NoSchedule"}]);
    stage.patch(
        &format!("{NODES}/db-01"),
        json!({"spec": {"taints": theirs}}),
    );
    stage
        .retire("db-01 --dead --timeout 0s")
        .expect(1, "is still attached");
    assert!(!stage.has(PODS, "postgres"));
    assert_eq!(taints(), theirs.to_string());

    let retiring = stage.retiring("db-01 --dead", "is still attached");
    assert!(taints().contains(r#""effect":"NoExecute","key":"node.kubernetes.io/out-of-service""#));
    detach(stage);
    retiring.end().expect(0, "db-01 is retired");
}
