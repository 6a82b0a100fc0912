//! `hybridctl node retire` on the real API server. No controller runs, so the rig writes each status.

use crate::control_plane::{USERS, create, create_node, get, node_names};
use crate::programs::{attempt, pid, put, run as sh, start, work};
use crate::users::{hybridctl, hybridctl_command};
use hybrid_e2e::sim::Machine;
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use std::{fs, process::Child};

fn set_status(object: &str, status: Value) {
    put("status.json", json!({"status": status}).to_string());
    sh(&format!(
        "kubectl patch {object} --subresource status --type merge --patch-file status.json"
    ));
}

/// With no grace period, an evicted pod goes at once though no kubelet stops it.
fn create_pod(name: &str, node: &str, grace: u8, owners: Value) {
    create(json!({
     "apiVersion": "v1", "kind": "Pod",
     "metadata": {"name": name, "labels": {"app": name}, "ownerReferences": owners},
     "spec": {"nodeName": node, "terminationGracePeriodSeconds": grace, "containers": [{"name": "a", "image": "a"}]},
    }));
    set_status(
        &format!("pod {name}"),
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
    );
}

/// Starts to retire `db-01`, and returns once a pod holds that up.
fn held_up(machine: &Machine) -> Child {
    put("retire.log", "");
    let arguments = "node retire fleet.yaml --yes db-01";
    let retiring = start(
        "retire",
        &mut hybridctl_command(machine, USERS[1], arguments),
    );
    machine.wait("the retirement waits", || {
        let said = fs::read_to_string(work("retire.log")).ok()?;
        said.contains("waiting:").then_some(())
    });
    retiring
}

pub fn run(machine: &Machine, instance: &str) {
    let retire = |arguments: &str| {
        hybridctl(
            machine,
            USERS[1],
            &format!("node retire fleet.yaml --yes {arguments}"),
        )
    };
    let exists = |node: &str| node_names().iter().any(|name| name == node);
    sh("kubectl create serviceaccount default");

    println!("A disruption budget stops a retirement, with its name");
    create_pod("postgres", "db-01", 0, json!([]));
    create_pod(
        "cni",
        "db-01",
        0,
        json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "cni", "uid": "1", "controller": true}]),
    );
    sh(
        "kubectl create poddisruptionbudget keep-postgres --selector app=postgres --min-available 1",
    );
    let allow = |count: u8| {
        set_status(
            "pdb keep-postgres",
            json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 1 + count}),
        )
    };
    allow(0);
    let (code, said) = retire("db-01 --timeout 1s");
    println!("{said}");
    assert!(code == 1 && said.contains("keep-postgres") && said.contains("is uncordoned"));
    assert!(get("node db-01")["spec"]["unschedulable"].is_null());
    sh("kubectl get pod postgres");

    println!("Ctrl-C or SIGTERM uncordons the Node");
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let mut retiring = held_up(machine);
        assert_eq!(get("node db-01")["spec"]["unschedulable"], true);
        kill(pid(&retiring), signal).unwrap();
        assert_eq!(retiring.wait().unwrap().code(), Some(1));
        assert!(get("node db-01")["spec"]["unschedulable"].is_null());
    }

    println!("It goes on once the budget allows, and chases no pod that came after the cordon");
    let mut retiring = held_up(machine);
    create_pod("late", "db-01", 0, json!([]));
    allow(1);
    assert!(retiring.wait().unwrap().success() && !exists("db-01"));
    assert_eq!(sh("kubectl get pods -o name"), "pod/cni\npod/late\n");

    println!("A pod that does not stop holds up a Ready Node, and not a dead one");
    create_pod("slow", "db-04", 30, json!([]));
    let (code, said) = retire("db-04 --timeout 1s");
    assert!(
        code == 1 && said.contains("default/slow has not stopped"),
        "{said}"
    );
    set_status(
        "node db-04",
        json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
    );
    assert!(retire("db-04").0 == 0 && !exists("db-04"));

    println!("An SSM node is listed by its fleet name, and retired by it once that is pinned");
    assert!(
        hybridctl(machine, USERS[0], "node list --region us-west-2")
            .1
            .contains(" web-01 ")
    );
    assert_eq!(retire("web-01").0, 78);
    sh(&format!(
        "kubectl label node {instance} node-restriction.kubernetes.io/hybrid-name=web-01"
    ));
    let (code, said) = retire("web-01");
    assert!(
        code == 0 && !exists(instance) && machine.world().cloud.instances.is_empty(),
        "{said}"
    );

    each_right_is_needed(machine, &retire);
}

fn each_right_is_needed(machine: &Machine, retire: &dyn Fn(&str) -> (i32, String)) {
    println!("Retiring needs each right of its documented role");
    let (user, rules) = (
        USERS[1],
        get(&format!("clusterrole {}", USERS[1]))["rules"].take(),
    );
    create_node("spare", json!({}));
    for (at, rule) in rules.as_array().unwrap().iter().enumerate() {
        for verb in rule["verbs"].as_array().unwrap() {
            let mut fewer = rules.clone();
            fewer[at]["verbs"] = rule["verbs"]
                .as_array()
                .unwrap()
                .iter()
                .map(|its| {
                    if its == verb {
                        json!("none")
                    } else {
                        its.clone()
                    }
                })
                .collect();
            put("rules.json", json!({"rules": fewer}).to_string());
            sh(&format!(
                "kubectl patch clusterrole {user} --type merge --patch-file rules.json"
            ));
            let resource = rule["resources"][0]
                .as_str()
                .unwrap()
                .replace('/', " --subresource ");
            machine.wait("the right is gone", || {
                attempt(&format!("kubectl auth can-i {verb} {resource} --as {user}")).err()
            });
            sh("kubectl delete pod one --ignore-not-found");
            create_pod("one", "spare", 0, json!([]));
            let (code, said) = retire("spare");
            assert!(
                code == 1 && said.contains("403") && said.contains(verb.as_str().unwrap()),
                "{verb} {resource}: {said}"
            );
        }
    }
}
