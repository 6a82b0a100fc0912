//! The benchmark of `hybridctl status`, on copies of a real kubelet's Node.

use crate::control_plane::{ControlPlane, get};
use crate::programs::{put, run as sh};
use hybrid_e2e::binaries;
use hybrid_e2e::samples::Samples;
use serde_json::json;
use std::time::Instant;

pub fn run() {
    let plane = ControlPlane::start();
    let mut node = get(&format!("node {}", plane.boot_reporting("web-0")));
    node["metadata"]["resourceVersion"].take();
    let (client, names) = (
        plane.client(),
        Vec::from_iter((0..1000).map(|number| format!("web-{number}"))),
    );
    for (number, name) in names.iter().enumerate().skip(1) {
        node["metadata"]["name"] = json!(format!("mi-{number:017x}"));
        node["metadata"]["labels"]["hybrid-agent/name"] = json!(name);
        assert_eq!(client.administer("POST", "/api/v1/nodes", &node).0, 201);
    }
    put(
        "fleet.yaml",
        plane
            .machine
            .world()
            .fleet_file(&Vec::from_iter(names.iter().map(String::as_str)), &[]),
    );
    let status = format!(
        "{} status fleet.yaml",
        binaries::path("hybridctl").display()
    );
    assert!(sh(&status).ends_with("1000 nodes: 1000 configured\n"));
    let time = |line: &str| {
        let started = Instant::now();
        sh(line);
        started.elapsed()
    };
    let [ours, kubectl] =
        Samples::columns((0..9).map(|_| [&status, "kubectl get nodes -o json"].map(time)));
    println!("| `kubectl get nodes -o json`, 1,000 Nodes | {kubectl} | |");
    println!(
        "| `status`, 1,000 Nodes | {ours} | {} kubectl |",
        ours.times(&kubectl)
    );
}
