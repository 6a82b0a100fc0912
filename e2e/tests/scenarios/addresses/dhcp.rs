//! A machine whose address has changed. The agent lists the real interfaces, so loopback plays the
//! primary one, and the address that is lost is one that no machine has.

use crate::support::*;

const LOST: &str = "192.0.2.7";

fn moved(defaults: Value) -> (Estate, Machine) {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &[], &["node-01"]);
    estate.edit(json!({"defaults": defaults}));
    machine.world().dhcp_lease = Some(LOST);
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");
    machine.world().dhcp_lease = Some("127.0.0.1");
    machine.reboot();
    machine.write("/run/netdog/primary_interface", "lo");
    after_a_pass(&machine);
    (estate, machine)
}

/// The agent waits for a minute, which is as long as one wait of a test's may take.
fn until_well_past_a_minute(machine: &Machine, what: &str, holds: impl Fn(&World) -> bool) {
    hybrid_e2e::poll(|| holds(&machine.world()).then_some(()));
    machine.until(what, holds);
}

#[test]
#[ignore = "waits a real minute"]
fn an_address_from_dhcp_is_followed_and_one_from_the_fleet_file_is_reported() {
    let (estate, leased) = moved(json!({}));
    let (_estate, fixed) = moved(json!({"settings": {"kubernetes": {"node-ip": LOST}}}));
    assert_eq!(leased.setting("kubernetes.node-ip"), LOST);

    until_well_past_a_minute(&leased, "kubelet has the new address", |world| {
        let kubelet = world.kubelet.as_ref();
        kubelet.is_some_and(|kubelet| kubelet.node.address.as_deref() == Some("127.0.0.1"))
    });
    leased.joined();
    assert_eq!(leased.status()["warnings"], json!([]));
    estate.assert_no_changes();

    until_well_past_a_minute(&fixed, "the report warns", |world| {
        let mut nodes = world.cloud.nodes.values();
        nodes.any(|node| has_warning(&node.report(), "address-lost"))
    });
    assert!(has_warning(&fixed.status(), "address-lost"));
    assert_eq!(fixed.setting("kubernetes.node-ip"), LOST);
}
