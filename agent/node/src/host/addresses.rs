//! The machine's addresses. A host container shares the host's network, so they are the agent's own.

use hybrid_core::bottlerocket::host::InterfaceAddress;
use nix::sys::socket::SockaddrStorage;
use std::net::IpAddr;

fn ip(address: SockaddrStorage) -> Option<IpAddr> {
    let v4 = address.as_sockaddr_in().map(|v4| v4.ip().into());
    v4.or(address.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

pub fn list() -> Option<Vec<InterfaceAddress>> {
    let addresses = nix::ifaddrs::getifaddrs().ok()?.filter_map(|entry| {
        InterfaceAddress::new(
            entry.interface_name,
            ip(entry.address?)?,
            ip(entry.netmask?)?,
        )
    });
    Some(addresses.collect())
}
