//! `hybridctl doctor` names the cause of each fault, on a node with the real kubelet.

use crate::control_plane::DOCTOR_USER;
use crate::site::Site;
use hybrid_e2e::settings_file::user_data_change;
use jiff::SignedDuration;
use serde_json::{Value, json};

#[track_caller]
fn assert_cause(site: &Site, name: &str, saying: &str) {
    let ran = site
        .estate
        .run("doctor web-01 --json --kubeconfig doctor")
        .expect(1, name);
    let answer: Value = ran.out.parse().unwrap();
    let first = answer["nodes"][0]["checks"]
        .as_array()
        .unwrap()
        .iter()
        .find(|check| check["result"] == "fail")
        .unwrap();
    println!("  {}: {}", first["name"], first["detail"]);
    assert!(first["name"] == name && first["detail"].to_string().contains(saying));
}

pub fn run() {
    let site = Site::start(&[]);
    let machine = &site.machines["web-01"];
    site.estate
        .put("doctor", site.plane.kubeconfig(DOCTOR_USER));
    println!("With only the documented role, doctor finds nothing wrong with a healthy node");
    site.estate
        .run("doctor web-01 --kubeconfig doctor")
        .expect(0, "No check fails.");

    println!("A wrong clock");
    machine.world().cloud.clock_offset = SignedDuration::from_mins(10);
    assert_cause(&site, "clock", "10 min behind");
    site.estate
        .run("status --node web-01")
        .expect(0, "check-failed: doctor: clock");
    machine.world().cloud.clock_offset = SignedDuration::ZERO;

    println!("An unreachable registry");
    let image = machine.setting("host-containers.control.source");
    let set_image = |image: &Value| {
        machine.apply(&json!({"host-containers": {"admin": {"enabled": true, "source": image}}}))
    };
    set_image(&json!("127.0.0.2:1/admin:1"));
    assert_cause(&site, "registry", "127.0.0.2:1: it cannot be reached");
    set_image(&image);

    println!("A stale address");
    let set_address = |address| {
        machine.apply(&json!({"kubernetes": {"node-ip": address}}));
        machine.joined();
    };
    set_address("10.80.0.99");
    assert_cause(&site, "node-ip", "no longer an address");
    set_address("10.80.0.7");

    println!("A kubelet that exits");
    let option = json!({"spec": {"kubelet": {"config": {"kubeReserved": {"memory": "100Ti"}}}}});
    let user_data = machine
        .read("/local/host-containers/hybrid-setup/user-data")
        .unwrap();
    machine.apply(&user_data_change(format!("{user_data}---\n{option}")));
    let words = "invalid Node Allocatable configuration";
    machine.wait("the report has its last words", || {
        site.report("web-01")["reason"]
            .to_string()
            .contains(words)
            .then_some(())
    });
    assert_cause(&site, "kubelet", words);
    site.assert_nothing_is_left_and_nothing_leaks();
}
