//! Bootstrap commands that set up the network, or reboot.

use crate::bottlerocket::host::Version;
use crate::bottlerocket::netdog::{self, Addressing};
use crate::bottlerocket::netdog::{REBOOT_COMMAND, STORE_COMMAND};
use crate::bottlerocket::settings::{HOSTNAME, NAME_SERVERS, NODE_IP, Settings, comparable, items};
use crate::bottlerocket::variant::Build;
use crate::finding::{Code, Findings};
use crate::text;

const HAS_NETWORK_CONFIGURE: Version = Version(1, 51, 0);

pub fn check(given: &Settings, build: Build, findings: &mut Findings) {
    // The place of a command whose file waits for a reboot.
    let mut stored_at = None;
    let has_static_network = given.has(&format!("{STORE_COMMAND}.commands"));
    for entry in given.entries("bootstrap-commands") {
        let mode = format!("{entry}.mode");
        let (place, mut is_on) = (
            format!("settings.{entry}"),
            given.text(&mode).is_some_and(|mode| mode != "off"),
        );
        if is_on && has_static_network && entry < REBOOT_COMMAND && entry != STORE_COMMAND {
            let cause = "commands run in the order of their names, so this one runs before the machine has its network";
            findings.warn(Code::BadNetwork.at(
                &place,
                cause,
                "give it a name that sorts after 01-network-reboot",
            ));
        }
        let commands = given.get(&format!("{entry}.commands")).filter(|_| is_on);
        for words in commands.into_iter().flat_map(items).map(comparable) {
            match Vec::from_iter(words.iter().skip(1).map(String::as_str))[..] {
                ["network", "configure", ref source @ ..] => {
                    network(source, &place, given, build, findings);
                    stored_at = Some(place.clone());
                }
                ["set", ref pairs @ ..] => {
                    let turns_off = |pair: &&str| {
                        pair.trim_start_matches("settings.").replace('"', "")
                            == format!("{mode}=off")
                    };
                    is_on &= !pairs.iter().any(turns_off);
                }
                ["reboot"] => {
                    stored_at = None;
                    if is_on {
                        let cause = "this reboots before it is turned off, so the machine may reboot for ever";
                        let remedy = format!(
                            "put [\"apiclient\", \"set\", \"settings.{mode}=off\"] before the reboot"
                        );
                        findings.error(Code::StopsBoot.at(&place, cause, remedy));
                    }
                }
                _ => {}
            }
        }
    }
    if let Some(place) = stored_at {
        let cause = "this network takes effect only at the next boot, and no later command reboots";
        findings.warn(Code::NoEffect.at(
            place,
            cause,
            "add a command that turns itself off and then runs `apiclient reboot`",
        ));
    }
}

fn network(source: &[&str], place: &str, given: &Settings, build: Build, findings: &mut Findings) {
    if let Some(version) = build
        .version
        .filter(|_| !build.is_at_least(HAS_NETWORK_CONFIGURE))
    {
        let cause = format!("Bottlerocket {version} cannot be given its network in user-data");
        findings.error(Code::SettingTooNew.at(
            place,
            cause,
            format!("use {HAS_NETWORK_CONFIGURE} or later"),
        ));
    }
    let Some(encoded) = source
        .first()
        .and_then(|source| source.strip_prefix("base64:"))
    else {
        return;
    };
    let bytes = text::from_strict_base64(encoded).unwrap_or_default();
    match text::decode_utf8(&bytes).filter(|text| !text.is_empty()) {
        Some(text) => {
            if let Some(addressing) = netdog::read(text, &format!("{place}, net.toml"), findings) {
                first_boot(&addressing, place, given, findings);
            }
        }
        None => findings.error(Code::BadEncoding.at(
            place,
            "this is not base64 of a net.toml in UTF-8",
            "encode it with `base64 -w0`",
        )),
    }
}

/// The first boot still has DHCP on eth0, and what it records then stays for good.
fn first_boot(addressing: &Addressing, place: &str, given: &Settings, findings: &mut Findings) {
    let mut require = |holds: bool, cause: &str, remedy: &str| {
        if !holds {
            findings.error(Code::BadNetwork.at(place, cause, remedy));
        }
    };
    for card in &addressing.cards {
        let number = card
            .strip_prefix("eth")
            .filter(|number| number.parse::<u8>().is_ok());
        let cause = format!(
            "Bottlerocket has no card `{}`, since it calls them eth0, eth1 and so on",
            text::redacted(card)
        );
        require(
            number.is_some(),
            &cause,
            "give eth0 for the first card, or its MAC address",
        );
    }
    let is_as_at_first = addressing.primary_has_dhcp
        && (addressing.primary == "eth0" || netdog::mac_address(&addressing.primary).is_some());
    require(
        is_as_at_first || given.has(NODE_IP),
        "the first boot runs before this network does, so it finds no address or records a wrong one",
        "set settings.kubernetes.node-ip to the primary interface's address",
    );
    require(
        is_as_at_first || given.has(HOSTNAME),
        "with no address the first boot finds no host name, and stops",
        "set settings.network.hostname",
    );
    let node_ip = given.text(NODE_IP).and_then(|text| text.parse().ok());
    require(
        addressing.has_dhcp
            || node_ip.is_none_or(|address| addressing.addresses.contains(&address)),
        "no interface has the address in settings.kubernetes.node-ip",
        "make the two agree",
    );
    require(
        addressing.has_dhcp
            || given
                .get(NAME_SERVERS)
                .into_iter()
                .flat_map(items)
                .next()
                .is_some(),
        "with no DHCP the machine has no DNS server, so it cannot pull the agent",
        "give network.nameServers in a fleet file, or settings.dns.name-servers",
    );
}
