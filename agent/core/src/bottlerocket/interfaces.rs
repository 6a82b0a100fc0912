//! The machine's addresses, and which of them Bottlerocket would give kubelet.

use super::host::{HostView, InterfaceAddress};
use super::path::HostPath;
use ipnet::IpNet;
use std::net::IpAddr;

/// Where netdog, Bottlerocket's network tool, names the primary interface. Older releases use the second.
const NETDOG_DIRECTORIES: [&str; 2] = ["/run/netdog", "/var/lib/netdog"];

/// The primary interface, as the machine's network configuration names it.
pub enum Primary {
    Name(String),
    Mac(String),
}

fn word(host: &dyn HostView, path: &HostPath) -> Option<String> {
    Some(host.file(path).text().trim().to_lowercase()).filter(|word| !word.is_empty())
}

impl Primary {
    pub fn read(host: &dyn HostView) -> Option<Self> {
        NETDOG_DIRECTORIES.into_iter().find_map(|directory| {
            let read = |name| word(host, &HostPath::known(directory).join(name));
            let by_name = read("primary_interface").map(Self::Name);
            by_name.or_else(|| read("primary_mac_address").map(Self::Mac))
        })
    }

    pub fn has(&self, address: &InterfaceAddress, host: &dyn HostView) -> bool {
        match self {
            Self::Name(name) => address.interface.eq_ignore_ascii_case(name),
            Self::Mac(mac) => {
                let interface = HostPath::known("/sys/class/net").join(&address.interface);
                word(host, &interface.join("address")).as_ref() == Some(mac)
            }
        }
    }
}

impl InterfaceAddress {
    /// `None` if the mask is not one of a network.
    pub fn new(interface: String, address: IpAddr, mask: IpAddr) -> Option<Self> {
        let network = IpNet::with_netmask(address, mask).ok()?;
        Some(Self { interface, network })
    }

    /// Whether DHCP may have given this in place of `old`. An IPv4 address with no network of its own
    /// is a floating one, such as kube-vip moves from node to node.
    pub fn may_replace(&self, old: IpAddr) -> bool {
        match (self.network.addr(), old) {
            (IpAddr::V4(new), IpAddr::V4(_)) => {
                !new.is_link_local() && self.network.prefix_len() < 32
            }
            (IpAddr::V6(new), IpAddr::V6(_)) => !new.is_unicast_link_local(),
            _ => false,
        }
    }
}
