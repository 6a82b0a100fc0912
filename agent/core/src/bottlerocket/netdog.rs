//! `net.toml`, as Bottlerocket's netdog reads it. A file that it refuses leaves a machine with no
//! network, and its own error rarely names the key.

use super::settings::{Settings, comparable};
use crate::document::toml;
use crate::document::tree::{Element, Place, Spelling, Value};
use crate::finding::{Code, Finding, Findings};
use crate::names::made_of;
use crate::text::{self, redacted};
use ipnet::IpNet;
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::str::FromStr;

/// The bootstrap commands by which a fleet's machine stores its file and reboots. Commands run in the
/// order of their names, so these run before any of the operator's.
pub const STORE_COMMAND: &str = "bootstrap-commands.00-network";
pub const REBOOT_COMMAND: &str = "bootstrap-commands.01-network-reboot";

const DHCP: [&str; 3] = ["primary", "dhcp4", "dhcp6"];
const STATIC: [&str; 3] = ["static4", "static6", "route"];
const BOND: [&str; 5] = ["kind", "mode", "interfaces", "monitoring", "min-links"];
const VLAN: [&str; 3] = ["kind", "device", "id"];

/// What a file that netdog takes gives the machine.
#[derive(Default)]
pub struct Addressing {
    pub primary: String,
    pub primary_has_dhcp: bool,
    pub has_dhcp: bool,
    pub addresses: Vec<IpAddr>,
    /// The names that must be those of the machine's own cards.
    pub cards: BTreeSet<String>,
}

/// The static addresses that bootstrap commands give the machine, or gave it at its first boot.
pub fn static_addresses(settings: &Settings) -> Vec<IpAddr> {
    let entries = settings.entries("bootstrap-commands").into_iter();
    let commands = entries.filter_map(|entry| settings.get(&format!("{entry}.commands")));
    let addresses_in = |word: String| {
        let file = text::from_strict_base64(word.strip_prefix("base64:")?)?;
        Some(read(text::decode_utf8(&file)?, "", &mut Findings::default())?.addresses)
    };
    let words = commands.flat_map(comparable);
    words.filter_map(addresses_in).flatten().collect()
}

pub fn refuse(place: &Place, cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
    Code::BadNetwork.at(place, cause, remedy)
}

/// For a key that other systems' network files have.
pub fn lacks(key: &str, element: &Element) -> Option<Finding> {
    let (what, remedy) = match &*key.to_lowercase() {
        "mtu" => ("an MTU", "remove it; only DHCP can set the MTU"),
        "dns" | "nameservers" | "name-servers" => (
            "DNS servers",
            "give them for the whole machine: network.nameServers in a fleet file, or settings.dns",
        ),
        _ => return None,
    };
    Some(refuse(
        &element.place,
        format!("Bottlerocket cannot give an interface {what}"),
        remedy,
    ))
}

/// In lower case and with colons, if the name is one.
pub fn mac_address(name: &str) -> Option<String> {
    let octets = || name.split([':', '-']);
    let is_one = octets().count() == 6
        && octets().all(|octet| octet.len() == 2 && hex::decode(octet).is_ok());
    is_one.then(|| name.to_lowercase().replace('-', ":"))
}

pub fn check_name(name: &str, may_be_mac: bool, place: &Place) -> Result<(), Finding> {
    match mac_address(name) {
        Some(_) if may_be_mac => Ok(()),
        Some(_) => Err(refuse(
            place,
            "a MAC address can name only a plain interface, in version 3 of net.toml, and no bond, member of a bond or VLAN",
            "give a name such as eth0",
        )),
        None if made_of(name, "-_", 1..=15) => Ok(()),
        None => Err(refuse(
            place,
            format!("`{}` cannot be an interface's name", redacted(name)),
            "use at most 15 letters, digits, `-` and `_`, with no dot",
        )),
    }
}

pub fn interface_name(element: &Element) -> Result<String, Finding> {
    check_name(element.text()?, false, &element.place)?;
    Ok(element.text()?.into())
}

pub fn check_bond_mode(mode: &Element) -> Result<(), Finding> {
    match mode.text()? {
        "active-backup" => Ok(()),
        other => Err(refuse(
            &mode.place,
            format!(
                "Bottlerocket has no bond of mode {}, and so no LACP",
                redacted(other)
            ),
            "use active-backup",
        )),
    }
}

/// The value, if TOML gives it the type that netdog wants.
fn typed<T: FromStr>(element: &Element, spelling: Spelling, what: &str) -> Result<T, Finding> {
    element.parsed(what, |text| {
        text.parse()
            .ok()
            .filter(|_| element.spelling() == Some(spelling))
    })
}

fn number(element: &Element) -> Result<u32, Finding> {
    typed(element, Spelling::Number, "a whole number, without quotes")
}

fn switch(element: &Element) -> Result<bool, Finding> {
    typed(element, Spelling::Boolean, "true or false, without quotes")
}

fn ip(element: &Element) -> Result<IpAddr, Finding> {
    typed(element, Spelling::Text, "an IP address")
}

fn net(element: &Element) -> Result<IpNet, Finding> {
    typed(
        element,
        Spelling::Text,
        "an address with its prefix length, such as \"10.20.0.7/24\"",
    )
}

struct File<'a> {
    version: u32,
    findings: &'a mut Findings,
    addressing: Addressing,
    /// Those that are configured, carry a VLAN or are in a bond.
    taken: BTreeSet<String>,
    primaries: usize,
}

/// `None` if netdog would refuse it.
pub fn read(text: &str, origin: &str, all: &mut Findings) -> Option<Addressing> {
    let mut findings = Findings::default();
    let read = read_file(text, origin, &mut findings);
    let addressing = findings.keep(read).filter(|_| findings.errors.is_empty());
    all.absorb(findings);
    addressing
}

fn read_file(text: &str, origin: &str, findings: &mut Findings) -> Result<Addressing, Finding> {
    let mut root = toml::parse(text, origin)?;
    let version = number(root.require("version")?)?;
    root.require("version")?
        .checked("1, 2 or 3", |_| (1..=3).contains(&version))?;
    root.take("version");
    let interfaces = root.entries(findings);
    let devices = interfaces
        .iter()
        .filter_map(|(_, interface)| interface.get("device")?.text().ok());
    let taken = interfaces
        .iter()
        .map(|(name, _)| &**name)
        .chain(devices)
        .map(Into::into)
        .collect();
    let mut file = File {
        version,
        findings,
        addressing: Addressing::default(),
        taken,
        primaries: 0,
    };
    for (name, interface) in interfaces {
        let read = file.interface(name, interface);
        file.findings.keep(read);
    }
    if file.primaries > 1 || interfaces.is_empty() {
        let cause = "this has no interface, or more than one that is primary";
        let remedy = "give exactly one primary interface";
        return Err(refuse(&root.place, cause, remedy));
    }
    let is_card = |name: &String| {
        mac_address(name).is_none()
            && root
                .get(name)
                .is_none_or(|interface| interface.get("kind").is_none())
    };
    Ok(Addressing {
        cards: file.taken.into_iter().filter(is_card).collect(),
        ..file.addressing
    })
}

impl File<'_> {
    fn interface(&mut self, name: &str, interface: &Element) -> Result<(), Finding> {
        let kind = interface.get("kind").map(Element::text).transpose()?;
        let own: &[&str] = match kind {
            None => &[],
            Some("bond" | "Bond") => &BOND,
            Some("vlan" | "Vlan" | "VLAN") => &VLAN,
            Some(_) => return Err(interface.require("kind")?.expected("bond or vlan")),
        };
        self.keys(interface, own);
        check_name(name, kind.is_none() && self.version == 3, &interface.place)?;
        if own == BOND {
            self.bond(interface)?;
        } else if own == VLAN {
            interface_name(interface.require("device")?)?;
            let id = interface.require("id")?;
            id.checked("a VLAN's number, up to 4094", |_| {
                number(id).is_ok_and(|id| id <= 4094)
            })?;
        }
        let has_dhcp = self.dhcp(interface)?;
        self.static_addresses(interface)?;
        let is_primary = interface.get("primary").map(switch).transpose()? == Some(true);
        self.primaries += usize::from(is_primary);
        if is_primary || self.addressing.primary.is_empty() {
            (self.addressing.primary, self.addressing.primary_has_dhcp) = (name.into(), has_dhcp);
        }
        self.addressing.has_dhcp |= has_dhcp;
        Ok(())
    }

    fn keys(&mut self, interface: &Element, own: &[&str]) {
        let known = [&DHCP[..], &STATIC, own].concat();
        for (key, element) in interface.entries(self.findings) {
            let since = 1 + u32::from(!DHCP.contains(&&**key)) + u32::from(own.contains(&&**key));
            if !known.contains(&&**key) {
                self.findings
                    .error(lacks(key, element).unwrap_or_else(|| element.unknown_key(key, &known)));
            } else if self.version < since {
                let cause = format!("version {} of net.toml has no `{key}`", self.version);
                self.findings
                    .error(refuse(&element.place, cause, "set version = 3"));
            }
        }
    }

    fn dhcp(&mut self, interface: &Element) -> Result<bool, Finding> {
        let mut is_on = false;
        for (key, more) in [("dhcp4", &["route-metric"][..]), ("dhcp6", &[])] {
            let Some(given) = interface.get(key) else {
                continue;
            };
            if let Value::Map(_) = given.value {
                given.allow_keys(&[&["enabled", "optional"], more].concat(), self.findings);
                given.get("optional").map(switch).transpose()?;
                given.get("route-metric").map(number).transpose()?;
                is_on |= switch(given.require("enabled")?)?;
            } else {
                is_on |= switch(given)?;
            }
        }
        Ok(is_on)
    }

    fn static_addresses(&mut self, interface: &Element) -> Result<(), Finding> {
        let has = |keys: [&str; 2]| keys.iter().any(|key| interface.get(key).is_some());
        let (has_dhcp, has_static) = (has(["dhcp4", "dhcp6"]), has(["static4", "static6"]));
        if !has_dhcp && !has_static {
            let cause = "this has neither DHCP nor a static address";
            let remedy = "give one, or dhcp4 = false";
            return Err(refuse(&interface.place, cause, remedy));
        }
        for (key, is_ipv4) in [("static4", true), ("static6", false)] {
            let Some(table) = interface.get(key) else {
                continue;
            };
            table.allow_keys(&["addresses"], self.findings);
            for item in table.require("addresses")?.items(self.findings) {
                let address = net(item)?.addr();
                item.checked(
                    "IPv4 addresses under static4, and IPv6 under static6",
                    |_| address.is_ipv4() == is_ipv4,
                )?;
                self.addressing.addresses.push(address);
            }
        }
        let Some(routes) = interface.get("route") else {
            return Ok(());
        };
        if has_dhcp {
            let cause = "an interface with routes may have no dhcp4 or dhcp6 key, even a false one";
            let remedy = "remove that key, and give a static address";
            return Err(refuse(&routes.place, cause, remedy));
        }
        for route in routes.items(self.findings) {
            route.allow_keys(&["to", "via", "from", "route-metric"], self.findings);
            let to = route.require("to")?;
            if !to.text()?.eq_ignore_ascii_case("default") {
                net(to)?;
            }
            for address in ["via", "from"].iter().filter_map(|key| route.get(key)) {
                ip(address)?;
            }
            route.get("route-metric").map(number).transpose()?;
        }
        Ok(())
    }

    fn bond(&mut self, bond: &Element) -> Result<(), Finding> {
        check_bond_mode(bond.require("mode")?)?;
        let members = bond.require("interfaces")?.items(self.findings);
        for member in members {
            let name = interface_name(member)?;
            if !self.taken.insert(name.clone()) {
                let cause = format!(
                    "{name} is in this bond, so it cannot be configured by itself, carry a VLAN or be listed twice"
                );
                return Err(refuse(&member.place, cause, "configure only the bond"));
            }
        }
        let least = bond.get("min-links").map(number).transpose()?.unwrap_or(0);
        if members.len() < least.max(1) as usize {
            let cause = "this bond has too few interfaces";
            let remedy = "list at least one, and at least min-links";
            return Err(refuse(&bond.place, cause, remedy));
        }
        self.monitoring(bond.require("monitoring")?)
    }

    fn monitoring(&mut self, given: &Element) -> Result<(), Finding> {
        let by_arp @ [interval, validate, targets] =
            ["arpmon-interval-ms", "arpmon-validate", "arpmon-targets"];
        if given.get(interval).is_some() {
            given.allow_keys(&by_arp, self.findings);
            given
                .require(validate)?
                .checked("active, all, backup or none", |word| {
                    ["active", "all", "backup", "none"].contains(&word)
                })?;
            let targets = given.require(targets)?.items(self.findings);
            targets.iter().try_for_each(|target| ip(target).map(drop))?;
            if number(given.require(interval)?)? == 0 || !(1..=16).contains(&targets.len()) {
                let cause = "netdog refuses this monitoring";
                let remedy = "give an interval above 0, and 1 to 16 targets";
                return Err(refuse(&given.place, cause, remedy));
            }
            return Ok(());
        }
        let by_link = [
            "miimon-frequency-ms",
            "miimon-updelay-ms",
            "miimon-downdelay-ms",
        ];
        given.allow_keys(&by_link, self.findings);
        let [frequency, up, down] = by_link.map(|key| given.require(key).and_then(number));
        if !(1..=up?.min(down?)).contains(&frequency?) {
            let cause = "netdog refuses this monitoring";
            let remedy = "give a frequency above 0, and delays at least as long";
            return Err(refuse(&given.place, cause, remedy));
        }
        Ok(())
    }
}
