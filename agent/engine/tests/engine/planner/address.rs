//! A machine whose address is no longer the one in its settings.

use super::*;

const OLD: &str = "10.0.0.7";
const LOST: &str = "configured +address-lost";

fn at_old_address(user_data: &str) -> FakeHost {
    let mut host = FakeHost::new(user_data);
    host.live.set(NODE_IP, OLD);
    lease(&mut host.disk, &["10.0.0.7/24"]);
    assert_eq!(host.settle().verdict(), "configured");
    host
}

/// The verdict and the node's address, a minute after the agent has seen the machine as it is.
fn a_minute_later(host: &mut FakeHost) -> (String, &str) {
    host.settle();
    host.second += 60;
    (host.settle().verdict(), host.live.text(NODE_IP).unwrap())
}

#[test]
fn a_new_address_is_taken_after_a_minute_and_not_before() {
    let mut host = at_old_address("");
    lease(&mut host.disk, &["10.0.0.8/24"]);
    let (start, passed) = (host.second, host.pass());
    assert_eq!(passed.verdict(), "configured");
    assert_eq!(passed.sleep, Some(Duration::from_secs(60)));
    let commits = host.seconds_when(start + 61, |passed| passed.commits(NODE_IP));
    assert_eq!(commits, [start + 60]);
    host.render();
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.live.text(NODE_IP), Some("10.0.0.8"));
}

#[test]
fn an_address_that_comes_back_starts_the_minute_anew() {
    let mut host = at_old_address("");
    for address in ["10.0.0.8/24", "10.0.0.7/24", "10.0.0.8/24"] {
        lease(&mut host.disk, &[address]);
        let end = host.second + 50;
        let commits = host.seconds_when(end, |passed| passed.commits(NODE_IP));
        assert_eq!(commits, [0; 0]);
    }
}

#[test]
fn only_the_primary_interfaces_one_address_of_the_same_kind_is_taken() {
    let useless = ["169.254.3.4/16", "10.0.0.99/32", "2001:db8::8/64"];
    for (more, verdict, address) in [
        (&["10.0.0.8/24"][..], "configured", "10.0.0.8"),
        (&[], LOST, OLD),
        (&["10.0.0.8/24", "10.0.0.9/24"], LOST, OLD),
    ] {
        let mut host = at_old_address("");
        lease(&mut host.disk, &[&useless, more].concat());
        host.disk.addresses.push(on("cilium_host", "10.85.0.1/25"));
        assert_eq!(a_minute_later(&mut host), (verdict.into(), address));
    }
}

#[test]
fn the_primary_interface_is_found_by_its_mac_and_on_an_older_os() {
    for (path, content) in [
        ("/run/netdog/primary_mac_address", "00:50:56:AA:00:01"),
        ("/var/lib/netdog/primary_interface", "eth1\n"),
    ] {
        let mut host = at_old_address("");
        host.disk.files.remove(PRIMARY_INTERFACE);
        host.disk.put(path, content, START);
        let mac = "00:50:56:aa:00:01\n";
        host.disk.put("/sys/class/net/eth1/address", mac, START);
        host.disk.addresses = vec![on("eth0", "10.0.0.8/24"), on("eth1", "10.1.0.8/24")];
        assert_eq!(a_minute_later(&mut host), ("configured".into(), "10.1.0.8"));
    }
}

#[test]
fn an_address_that_the_operator_chose_is_never_replaced() {
    let by_net_toml = || {
        let mut host = at_old_address("");
        let file = to_base64("version = 2\n[eth0.static4]\naddresses = ['10.0.0.7/24']\n");
        let command = json!([[
            "apiclient",
            "network",
            "configure",
            format!("base64:{file}")
        ]]);
        let entry = json!({"commands": command, "mode": "off", "essential": true});
        host.live.set("bootstrap-commands.00-network", entry);
        host
    };
    let on_a_second_card = || {
        let mut host = at_old_address("");
        host.disk.addresses = vec![on("eth0", "10.0.0.8/24"), on("eth1", "10.0.0.7/24")];
        host.settle();
        host.restart();
        host
    };
    for mut host in [
        at_old_address(&ssm_config("flags: [--node-ip=10.0.0.7]")),
        at_old_address("fleet: {settings: [kubernetes.node-ip]}"),
        by_net_toml(),
        on_a_second_card(),
    ] {
        lease(&mut host.disk, &["10.0.0.8/24"]);
        assert_eq!(a_minute_later(&mut host), (LOST.into(), OLD));
    }
}

#[test]
fn a_lost_address_is_in_the_status_and_the_report_and_wakes_the_agent_no_more_often() {
    let mut host = at_old_address("");
    let idle = host.pass().sleep;
    lease(&mut host.disk, &[]);
    assert_eq!(a_minute_later(&mut host), (LOST.into(), OLD));
    assert_eq!(host.pass().sleep, idle);
    assert!(host.status().warnings[0].starts_with("address-lost"));
    let report = reported_on(&mut host).report();
    assert!(report["warnings"][0].to_string().contains("10.0.0.7 is no"));
}
