//! Static addresses, from the fleet file to a machine that has no DHCP.

mod dhcp;

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::sim::netdog;

const POOL: &str = "eth0: {ipPool: {ipStart: 10.20.0.11, ipEnd: 10.20.0.250, subnet: 10.20.0.0/24, gateway: 10.20.0.1}}";
const STATIC: &str = "addresses: [192.0.2.10/24], gateway: 192.0.2.1";

fn with(interfaces: &str) -> Folder {
    Folder::with_pool(&format!(
        "network: {{nameServers: [10.20.0.2], interfaces: {{{interfaces}}}}}"
    ))
}

fn without_dhcp(version: &str) -> Machine {
    let machine = Machine::new("vmware-k8s-1.33", version);
    machine.world().dhcp_lease = None;
    machine
}

/// The `net.toml` that the real netdog was given, and what it said.
fn recording(name: &str) -> (String, String) {
    let text = fixture(&format!("recorded/netdog/{name}.txt"));
    let (file, result) = text
        .strip_prefix("--- net.toml\n")
        .unwrap()
        .split_once("--- rc=")
        .unwrap();
    (file.into(), result.into())
}

fn net_toml(folder: &Folder) -> String {
    folder.renders();
    let source = folder.settings("nodes/web-07")["bootstrap-commands"]["00-network"]["commands"][0]
        [3]
    .take();
    let encoded = source.as_str().unwrap().strip_prefix("base64:").unwrap();
    String::from_utf8(hybrid_e2e::unbase64(encoded).unwrap()).unwrap()
}

#[test]
fn a_machine_with_no_dhcp_reboots_once_and_joins() {
    let folder = with(POOL);
    assert_eq!(folder.renders(), "out: 1 node in 1 pool\n");
    let machine = folder.boot_on(
        without_dhcp("1.51.0"),
        &[&folder.read("out/nodes/web-07.toml")],
        "web-07",
    );
    assert_eq!(machine.joined().address.as_deref(), Some("10.20.0.17"));
    assert_eq!(machine.world().boots, 2);
    machine.reboot();
    machine.joined();
    assert_eq!(machine.world().boots, 3);
}

#[test]
fn check_refuses_the_settings_that_stop_such_a_boot() {
    let folder = with(POOL);
    folder.renders();
    let no_turning_off = (
        "/bootstrap-commands/01-network-reboot/commands/0",
        "reboots for ever",
        "reboot for ever",
    );
    for (pointer, stops, saying) in [
        ("/kubernetes/node-ip", "no address", "node-ip"),
        ("/network/hostname", "no address", "network.hostname"),
        no_turning_off,
    ] {
        let mut settings = folder.settings("nodes/web-07");
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        match settings.pointer_mut(parent).unwrap() {
            Value::Array(items) => drop(items.remove(0)),
            table => drop(table.as_object_mut().unwrap().remove(name)),
        }
        let (settings, machine) = (SettingsFile(settings).to_toml(), without_dhcp("1.51.0"));
        machine.world().read_user_data(&settings).unwrap();
        assert!(machine.world().power_on().unwrap_err().contains(stops));
        let (code, output) = check("settings.toml", settings);
        assert!(code == 78 && output.contains(saying), "{output}");
    }
    let old = without_dhcp("1.50.0");
    old.world()
        .read_user_data(&folder.read("out/nodes/web-07.toml"))
        .unwrap();
    assert!(old.world().power_on().is_err());
    let (code, output) = folder.run("render fleet.yaml --out out --os-version 1.50.0");
    assert!(code == 78 && output.contains("1.51.0"), "{output}");
}

#[test]
fn what_is_written_has_a_recorded_form() {
    let bond = "bond0: {kind: bond, interfaces: [eth0, eth1]}";
    for (name, primary, interfaces) in [
        ("by-name", "eth0", format!("eth0: {{{STATIC}}}")),
        (
            "by-mac",
            "00:50:56:00:00:01",
            format!("'00:50:56:00:00:01': {{{STATIC}}}"),
        ),
        (
            "link-local-placeholder",
            "eth0",
            "eth0: {addresses: [192.0.2.254/32]}".into(),
        ),
        (
            "bond-vlan",
            "vlan7",
            format!("{bond}, vlan7: {{kind: vlan, device: bond0, id: 7, {STATIC}}}"),
        ),
    ] {
        let mut recorded: Value = toml::from_str(&recording(name).0).unwrap();
        recorded[primary]["primary"] = true.into();
        assert_eq!(
            toml::from_str::<Value>(&net_toml(&with(&interfaces))).unwrap(),
            recorded
        );
    }
    let file = net_toml(&with(&format!(
        "eth1: {{dhcp: true}}, eth0: {{{STATIC}, routes: [{{to: 10.9.0.0/16, via: 192.0.2.2}}]}}, v9: {{kind: vlan, device: eth2, id: 9, dhcp: true}}"
    )));
    assert_eq!(
        netdog::read(&file).unwrap().address.as_deref(),
        Some("192.0.2.10")
    );
    let file: Value = toml::from_str(&file).unwrap();
    assert_eq!(
        file["eth0"]["route"][1],
        json!({"to": "10.9.0.0/16", "via": "192.0.2.2"})
    );
    assert_eq!(
        [&file["eth1"], &file["eth2"]],
        [&json!({"dhcp4": true}), &json!({"dhcp4": false})]
    );
}

#[test]
fn check_and_the_simulator_agree_with_every_recording() {
    let refusals = [
        ("bond-of-macs", "MAC address"),
        ("by-mac-v2", "version 3"),
        ("dns", "DNS servers"),
        ("lacp", "LACP"),
        ("mtu", "MTU"),
        ("static-v1", "version 1 of net.toml has no `static4`"),
    ];
    let folder = with(POOL);
    let ours = base64(net_toml(&folder));
    let files = std::fs::read_dir(hybrid_e2e::fixture_path("recorded/netdog")).unwrap();
    let names = Vec::from_iter(files.map(|file| {
        file.unwrap()
            .file_name()
            .to_str()
            .unwrap()
            .replace(".txt", "")
    }));
    assert_eq!(names.len(), 13);
    for name in &names {
        let (file, result) = recording(name);
        let address = if file.contains("2.254") {
            "192.0.2.254"
        } else {
            "192.0.2.10"
        };
        let settings = folder
            .read("out/nodes/web-07.toml")
            .replace(&ours, &base64(&file))
            .replace("10.20.0.17", address);
        let (code, output) = check("settings.toml", settings);
        match refusals.iter().find(|(refused, _)| refused == name) {
            Some((_, saying)) => {
                assert!(
                    result.starts_with('1') && netdog::read(&file).is_err(),
                    "{name}"
                );
                assert!(code == 78 && output.contains(saying), "{name}: {output}");
            }
            None => {
                assert!(
                    result.starts_with('0')
                        && result.contains(&format!("'{}'}}", netdog::read(&file).unwrap().name)),
                    "{name}"
                );
                assert_eq!(code, 0, "{name}: {output}");
            }
        }
    }
}

#[test]
fn a_network_that_cannot_work_is_refused_by_name() {
    let bond = |more: &str| format!("bond0: {{kind: bond, {STATIC}, {more}}}");
    for (interfaces, saying) in [
        (format!("eth0: {{{STATIC}, mtu: 9000}}"), "MTU"),
        (
            format!("eth0: {{{STATIC}, dns: [192.0.2.53]}}"),
            "network.nameServers",
        ),
        (bond("interfaces: [eth0, eth1], mode: 802.3ad"), "LACP"),
        (bond("interfaces: ['00:50:56:00:00:01']"), "MAC address"),
        (bond("interfaces: []"), "too few"),
        (
            bond("interfaces: [eth0]") + ", eth0: {dhcp: true}",
            "eth0 is in this bond",
        ),
        (
            format!("eth0.7: {{kind: vlan, device: eth0, id: 7, {STATIC}}}"),
            "with no dot",
        ),
        (
            format!("v: {{kind: vlan, device: eth0, id: 4095, {STATIC}}}"),
            "1 to 4094",
        ),
        (format!("eth0: {{{STATIC}, dhcp: true}}"), "keep one kind"),
        (
            format!("eth0: {{{STATIC}}}, eth1: {{addresses: [10.0.0.2/8], gateway: 10.0.0.1}}"),
            "two interfaces have a default gateway",
        ),
        ("eth0: {addresses: [192.0.2.10]}".into(), "prefix length"),
        (
            "eth0: {addresses: [192.0.2.255/24]}".into(),
            "no machine can have",
        ),
        (
            "eth0: {addresses: [192.0.2.10/24], gateway: 192.0.3.1}".into(),
            "none of this interface's subnets",
        ),
        (
            format!("v: {{kind: vlan, device: bond1, id: 7, {STATIC}}}"),
            "no other interface",
        ),
        (
            format!("e7: {{kind: vlan, device: e7, id: 7, {STATIC}}}"),
            "no other interface",
        ),
        (
            format!("eth0: {{{STATIC}}}, eth1: {{addresses: [192.0.2.10/24]}}"),
            "given twice",
        ),
        (
            format!("eth0: {{{STATIC}, routes: [{{to: default, via: 192.0.2.2}}]}}"),
            "second default route",
        ),
        ("eth0: {}".into(), "has no address"),
        (POOL.replace("0.250", "0.16"), "from 1 to 6"),
        (POOL.replace("0.250", "1.250"), "no range"),
        (POOL.replace("0.1}", "0.17}"), "its router's"),
    ] {
        with(&interfaces).refuses(saying);
    }
    for name in ["web", "web-00"] {
        let folder = with(POOL);
        folder.edit("web-07", name);
        folder.refuses("the number that ends a node's name");
    }
    let folder = with(POOL);
    folder.edit("web-07", "web-07, db-7");
    folder.refuses("the address, 10.20.0.17, is also");
    folder.edit("nameServers: [10.20.0.2], ", "");
    folder.refuses("no DNS server");
}

#[test]
fn the_nodes_address_is_the_one_that_was_meant() {
    for (interfaces, address) in [
        (
            POOL.replace("{ipPool", "{addresses: [10.20.0.251/24], ipPool"),
            "10.20.0.251",
        ),
        (
            format!("eth0: {{{STATIC}, primary: false}}, eth1: {{addresses: [10.0.0.2/8]}}"),
            "10.0.0.2",
        ),
    ] {
        let folder = with(&interfaces);
        let file = net_toml(&folder);
        assert!(
            file.contains("default") && !file.contains("10.20.0.17"),
            "{file}"
        );
        assert_eq!(
            folder.settings("nodes/web-07")["kubernetes"]["node-ip"],
            address
        );
    }
    let folder = with(&format!("'{{mac}}': {{{STATIC}}}"));
    folder.edit("nodes: [web-07]", "inventory: {file: nodes.csv}");
    folder.write("nodes.csv", "name,mac\nweb-07,00:50:56:00:00:01\n");
    assert_eq!(
        netdog::read(&net_toml(&folder)).unwrap().name,
        "00:50:56:00:00:01"
    );
}

#[test]
fn the_operators_own_commands_wait_for_the_network() {
    let own = "settings: {bootstrap-commands: {own: {commands: [[apiclient, set, settings.motd=a]], mode: once}}}";
    let folder = Folder::with_pool(&format!(
        "{own}, network: {{nameServers: [10.20.0.2], interfaces: {{eth0: {{addresses: [10.20.0.7/24]}}}}}}"
    ));
    folder.renders();
    let machine = without_dhcp("1.52.0");
    machine.boot(&folder.read("out/nodes/web-07.toml"));
    assert_eq!(
        machine.world().bootstrap_runs,
        [("00-network".into(), false), ("own".into(), true)]
    );
    folder.edit("{own:", "{00-a:");
    assert!(
        folder
            .renders()
            .contains("runs before the machine has its network")
    );
}

#[test]
fn a_card_has_the_name_that_bottlerocket_gives_it_or_its_mac_address() {
    let address = "addresses: [10.20.0.7/24]";
    for interfaces in [
        format!("bond0: {{kind: bond, interfaces: [eth0, ens224], {address}}}"),
        format!("v: {{kind: vlan, device: ens224, id: 7, {address}}}"),
    ] {
        with(&interfaces).refuses("has no card `ens224`");
    }
    let folder = with(&format!("0050.569A.010B: {{{address}}}"));
    assert!(net_toml(&folder).contains("00:50:56:9a:01:0b"));
}
