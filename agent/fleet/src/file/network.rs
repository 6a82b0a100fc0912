//! `network`: static addresses from guestinfo alone.
//!
//! Bottlerocket reads `net.toml` before user-data. So the first boot comes up with no address, stores
//! the file by a bootstrap command, and reboots.

use hybrid_core::bottlerocket::model::Reader;
use hybrid_core::bottlerocket::netdog::{self, REBOOT_COMMAND, STORE_COMMAND, refuse};
use hybrid_core::bottlerocket::settings::{NAME_SERVERS, NODE_IP, SEARCH_LIST, Settings};
use hybrid_core::document::tree::{Element, Place};
use hybrid_core::finding::{Finding, Findings};
use hybrid_core::text::to_base64;
use ipnet::Ipv4Net;
use serde_json::Value;
use serde_json::json;
use std::collections::BTreeSet;
use std::net::Ipv4Addr;

const KEYS: [&str; 11] = [
    "addresses",
    "device",
    "dhcp",
    "gateway",
    "id",
    "interfaces",
    "ipPool",
    "kind",
    "mode",
    "primary",
    "routes",
];
const LISTS: [(&str, &str); 2] = [
    ("nameServers", NAME_SERVERS),
    ("searchDomains", SEARCH_LIST),
];
const ADDRESS: &str = "an IPv4 address, such as 10.20.0.1";
const MONITORING: &str =
    "{miimon-frequency-ms = 100, miimon-updelay-ms = 200, miimon-downdelay-ms = 200}";

#[derive(Default)]
pub struct Network {
    pub settings: Settings,
    /// The IP and MAC addresses, which no other node may have.
    pub addresses: Vec<String>,
}

enum Kind {
    Card,
    Bond(Vec<String>),
    Vlan { device: String, id: u16 },
}

struct Interface {
    name: String,
    kind: Kind,
    has_dhcp: bool,
    addresses: Vec<Ipv4Net>,
    gateway: Option<Ipv4Addr>,
    routes: Vec<(Ipv4Net, Ipv4Addr)>,
    is_primary: Option<bool>,
}

fn address(element: &Element) -> Result<Ipv4Addr, Finding> {
    element.parsed(ADDRESS, |text| text.parse().ok())
}

fn with_prefix(element: &Element) -> Result<Ipv4Net, Finding> {
    // The library would take 010 for ten, where other programs read eight.
    let strictly = |text: &str| {
        text.parse()
            .ok()
            .filter(|net: &Ipv4Net| net.to_string() == text)
    };
    element.parsed(
        "an IPv4 address and its prefix length, such as 10.20.0.0/24",
        strictly,
    )
}

/// Whether a machine can have this address in the subnet.
fn is_host_of(subnet: Ipv4Net, address: Ipv4Addr) -> bool {
    let is_edge =
        subnet.prefix_len() < 31 && [subnet.network(), subnet.broadcast()].contains(&address);
    subnet.contains(&address)
        && !is_edge
        && !address.is_multicast()
        && !address.is_unspecified()
        && !address.is_loopback()
}

pub fn read(
    network: &Element,
    node: &str,
    model: Reader,
    findings: &mut Findings,
) -> Option<Network> {
    network.allow_keys(&["interfaces", "nameServers", "searchDomains"], findings);
    let mut made = Network::default();
    for (name, key) in LISTS {
        if let Some(list) = network.get(name) {
            made.settings.set(key, model.read(key, list, findings));
        }
    }
    let Some(given) = network.get("interfaces") else {
        return Some(made);
    };
    let read = given.entries(findings).iter().map(|(name, given)| {
        let interface = Interface::read(name, given, node, findings);
        findings.keep(interface)
    });
    let mut interfaces = Vec::from_iter(read)
        .into_iter()
        .collect::<Option<Vec<_>>>()?;
    findings.keep(check_together(&interfaces, &given.place))?;
    let primary = findings.keep(choose_primary(&mut interfaces, &given.place))?;
    made.settings
        .set(NODE_IP, primary.map(|address| address.to_string()));
    for interface in &interfaces {
        made.addresses
            .extend(interface.addresses.iter().map(|net| net.addr().to_string()));
        made.addresses.extend(netdog::mac_address(&interface.name));
    }
    let file = format!("base64:{}", to_base64(net_toml(&interfaces)));
    let once = |commands| json!({"commands": commands, "essential": true, "mode": "once"});
    made.settings.set(
        STORE_COMMAND,
        once(json!([["apiclient", "network", "configure", file]])),
    );
    // Bottlerocket turns a command off only after it has run, and by then the reboot has begun.
    let turn_off = format!("settings.{REBOOT_COMMAND}.mode=off");
    made.settings.set(
        REBOOT_COMMAND,
        once(json!([
            ["apiclient", "set", turn_off],
            ["apiclient", "reboot"]
        ])),
    );
    Some(made)
}

/// Exports also spell a MAC address with no separator, or with dots. netdog would take that for a card's name.
pub fn respelt(name: &str) -> String {
    let is_dotted = name.split('.').all(|group| group.len() == 4);
    match hex::decode(if is_dotted {
        name.replace('.', "")
    } else {
        name.into()
    }) {
        Ok(octets) if octets.len() == 6 => {
            Vec::from_iter(octets.iter().map(|octet| format!("{octet:02x}"))).join(":")
        }
        _ => name.into(),
    }
}

/// A reboot waits for the bootstrap commands, so the operator's would run with no network. Only a
/// failure of ours ends them.
pub fn hold_back_later_commands(network: &mut Settings, given: &Settings) {
    let key = format!("{REBOOT_COMMAND}.commands");
    let has_later = ["bootstrap-commands", "bootstrap-containers"]
        .iter()
        .any(|table| !given.entries(table).is_empty());
    if let Some(Value::Array(mut commands)) = network.get(&key).filter(|_| has_later).cloned() {
        commands.push(json!(["apiclient", "raw", "--uri", "/wait-for-the-reboot"]));
        network.set(&key, commands);
    }
}

fn check_together(interfaces: &[Interface], place: &Place) -> Result<(), Finding> {
    if interfaces
        .iter()
        .filter(|interface| interface.gateway.is_some())
        .count()
        > 1
    {
        let cause = "two interfaces have a default gateway";
        let remedy = "keep one, and give the other `routes`";
        return Err(refuse(place, cause, remedy));
    }
    let mut addresses = BTreeSet::new();
    if let Some(net) = interfaces
        .iter()
        .flat_map(|interface| &interface.addresses)
        .find(|net| !addresses.insert(net.addr()))
    {
        let cause = format!("{} is given twice", net.addr());
        return Err(refuse(place, cause, "keep one"));
    }
    for Interface { name, kind, .. } in interfaces {
        let Kind::Vlan { device, .. } = kind else {
            continue;
        };
        // `check` holds the names of cards to those that the OS gives.
        let exists =
            device.starts_with('e') || interfaces.iter().any(|interface| interface.name == *device);
        if device == name || !exists {
            let cause = format!("{name} is a VLAN on {device}, which is no other interface");
            let remedy = "correct `device`, or list that interface too";
            return Err(refuse(place, cause, remedy));
        }
    }
    Ok(())
}

/// Marks the interface whose address is the node's, and gives that address if it is static.
fn choose_primary(
    interfaces: &mut [Interface],
    place: &Place,
) -> Result<Option<Ipv4Addr>, Finding> {
    let preferences: [fn(&Interface) -> bool; 4] = [
        |interface| interface.is_primary == Some(true),
        |interface| interface.gateway.is_some(),
        |interface| interface.has_dhcp,
        |interface| !interface.addresses.is_empty(),
    ];
    let at = preferences.iter().find_map(|prefers| {
        interfaces
            .iter()
            .position(|interface| interface.is_primary != Some(false) && prefers(interface))
    });
    let primary = at
        .map(|at| &mut interfaces[at])
        .filter(|interface| interface.has_dhcp || !interface.addresses.is_empty());
    let primary = primary.ok_or_else(|| {
        let remedy = "give it `addresses`, `ipPool` or `dhcp: true`";
        refuse(place, "the primary interface has no address", remedy)
    })?;
    primary.is_primary = Some(true);
    Ok(primary.addresses.first().map(Ipv4Net::addr))
}

impl Interface {
    fn read(
        name: &str,
        given: &Element,
        node: &str,
        findings: &mut Findings,
    ) -> Result<Self, Finding> {
        for (key, element) in given
            .entries(findings)
            .iter()
            .filter(|(key, _)| !KEYS.contains(&&**key))
        {
            findings.error(
                netdog::lacks(key, element).unwrap_or_else(|| element.unknown_key(key, &KEYS)),
            );
        }
        let kind = Kind::read(given, findings)?;
        let name = &*respelt(name);
        netdog::check_name(name, matches!(kind, Kind::Card), &given.place)?;
        let mut interface = Self {
            name: name.into(),
            kind,
            has_dhcp: given.flag("dhcp", findings).unwrap_or(false),
            addresses: Vec::new(),
            gateway: None,
            routes: Vec::new(),
            is_primary: given.flag("primary", findings),
        };
        let pool = given.get("ipPool");
        // A node that has `addresses` takes only the gateway from its pool.
        let picks = pool.filter(|_| given.get("addresses").is_none());
        interface.addresses.extend(
            picks
                .map(|pool| from_pool(pool, node, findings))
                .transpose()?,
        );
        for item in given.items_of("addresses", findings) {
            let net = with_prefix(item)?;
            if !is_host_of(net, net.addr()) {
                let cause = format!("no machine can have the address {net}");
                return Err(refuse(&item.place, cause, "give one inside the subnet"));
            }
            interface.addresses.push(net);
        }
        if interface.has_dhcp
            && (!interface.addresses.is_empty()
                || given.get("routes").or(given.get("gateway")).is_some())
        {
            let cause = "this has DHCP, and static addresses or routes too";
            let remedy = "keep one kind: a later layer can turn DHCP off with `dhcp: false`, but cannot take static addresses away";
            return Err(refuse(&given.place, cause, remedy));
        }
        interface.read_routes(given, findings)?;
        Ok(interface)
    }

    fn read_routes(&mut self, given: &Element, findings: &mut Findings) -> Result<(), Finding> {
        let gateway = given.get("gateway").or(given.at(&["ipPool", "gateway"]));
        self.gateway = gateway.map(|gateway| self.neighbour(gateway)).transpose()?;
        for route in given.items_of("routes", findings) {
            route.allow_keys(&["to", "via"], findings);
            let (to, via) = (route.require("to")?, self.neighbour(route.require("via")?)?);
            if !["default", "0.0.0.0/0"].contains(&to.text()?) {
                self.routes.push((with_prefix(to)?.trunc(), via));
            } else if self.gateway.replace(via).is_some() {
                let cause = "this is a second default route";
                return Err(refuse(&to.place, cause, "keep it or `gateway`"));
            }
        }
        Ok(())
    }

    /// A router, which must be another machine on one of this interface's subnets.
    fn neighbour(&self, given: &Element) -> Result<Ipv4Addr, Finding> {
        let router = address(given)?;
        let cause = if self.addresses.iter().any(|own| own.addr() == router) {
            format!("the node's own address would be its router's, {router}")
        } else if !self.addresses.iter().any(|own| is_host_of(*own, router)) {
            format!("{router} is on none of this interface's subnets")
        } else {
            return Ok(router);
        };
        Err(refuse(
            &given.place,
            cause,
            "correct the router's address, or the node's",
        ))
    }
}

impl Kind {
    fn read(given: &Element, findings: &mut Findings) -> Result<Self, Finding> {
        let kind = given
            .get("kind")
            .map(|kind| kind.checked("bond or vlan", |kind| kind == "bond" || kind == "vlan"))
            .transpose()?;
        for (key, owner) in [
            ("interfaces", "bond"),
            ("mode", "bond"),
            ("device", "vlan"),
            ("id", "vlan"),
        ] {
            if let Some(element) = given.get(key).filter(|_| kind.as_deref() != Some(owner)) {
                let cause = format!("only a {owner} has this");
                let remedy = format!("add `kind: {owner}`");
                return Err(refuse(&element.place, cause, remedy));
            }
        }
        Ok(match kind.as_deref() {
            Some("bond") => {
                given.get("mode").map(netdog::check_bond_mode).transpose()?;
                let members = given.require("interfaces")?.items(findings).iter();
                Self::Bond(
                    members
                        .map(netdog::interface_name)
                        .collect::<Result<_, _>>()?,
                )
            }
            Some(_) => Self::Vlan {
                device: netdog::interface_name(given.require("device")?)?,
                id: given
                    .require("id")?
                    .parsed("a VLAN's number, from 1 to 4094", |id| {
                        id.parse().ok().filter(|id| (1..=4094).contains(id))
                    })?,
            },
            None => Self::Card,
        })
    }
}

/// The number that ends the node's name picks its address, so no other node's ever moves.
fn from_pool(pool: &Element, node: &str, findings: &mut Findings) -> Result<Ipv4Net, Finding> {
    pool.allow_keys(&["ipStart", "ipEnd", "subnet", "gateway"], findings);
    let subnet = with_prefix(pool.require("subnet")?)?;
    let (start, end) = (
        address(pool.require("ipStart")?)?,
        address(pool.require("ipEnd")?)?,
    );
    if start > end || !is_host_of(subnet, start) || !is_host_of(subnet, end) {
        let cause = format!("{start} to {end} is no range of machines' addresses in {subnet}");
        return Err(refuse(
            &pool.place,
            cause,
            "correct ipStart, ipEnd or subnet",
        ));
    }
    let digits = &node[node.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
    let size = end.to_bits() - start.to_bits() + 1;
    let number = digits.parse().ok().filter(|number| (1..=size).contains(number)).ok_or_else(|| {
        let cause = format!("the number that ends a node's name picks its address, so it must be from 1 to {size}");
        refuse(&pool.place, cause, "rename the node, or move ipEnd")
    })?;
    Ok(Ipv4Net::new_assert(
        Ipv4Addr::from_bits(start.to_bits() + number - 1),
        subnet.prefix_len(),
    ))
}

/// Every name in it has been checked, so a JSON string is a TOML string.
fn net_toml(interfaces: &[Interface]) -> String {
    let mut lines = vec!["version = 3".to_owned()];
    for interface in interfaces {
        lines.push(format!("[{}]", json!(interface.name)));
        match &interface.kind {
            Kind::Card => {}
            Kind::Bond(members) => lines.push(format!("kind = \"bond\"\nmode = \"active-backup\"\ninterfaces = {}\nmonitoring = {MONITORING}", json!(members))),
            Kind::Vlan { device, id } => lines.push(format!("kind = \"vlan\"\ndevice = {}\nid = {id}", json!(device))),
        }
        if interface.is_primary == Some(true) {
            lines.push("primary = true".into());
        }
        lines.push(
            match Vec::from_iter(interface.addresses.iter().map(Ipv4Net::to_string)) {
                addresses if addresses.is_empty() => format!("dhcp4 = {}", interface.has_dhcp),
                addresses => format!("static4.addresses = {}", json!(addresses)),
            },
        );
        let default = interface.gateway.map(|via| ("default".into(), via));
        let others = interface
            .routes
            .iter()
            .map(|(to, via)| (to.to_string(), *via));
        let routes = Vec::from_iter(
            default
                .into_iter()
                .chain(others)
                .map(|(to, via)| format!("{{to = \"{to}\", via = \"{via}\"}}")),
        );
        if !routes.is_empty() {
            lines.push(format!("route = [{}]", routes.join(", ")));
        }
    }
    // A VLAN's card has to be brought up, even with no address of its own.
    let devices = BTreeSet::from_iter(interfaces.iter().filter_map(
        |interface| match &interface.kind {
            Kind::Vlan { device, .. } => Some(device),
            _ => None,
        },
    ));
    let unlisted = devices.into_iter().filter(|device| {
        interfaces
            .iter()
            .all(|interface| interface.name != **device)
    });
    lines.extend(unlisted.map(|device| format!("[{}]\ndhcp4 = false", json!(device))));
    lines.join("\n") + "\n"
}
