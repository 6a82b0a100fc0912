//! `NO_PROXY` as Go reads it, and so as kubelet and kubectl do. Rust's HTTP libraries know no
//! ports there, and take `.corp.example` for `corp.example` too.

use ipnet::IpNet;
use std::net::IpAddr;
use url::Url;

/// Whether the way to `url` passes the proxy by. Commas separate the entries of the list.
pub fn exempts(list: &str, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let address = host.parse::<IpAddr>().ok();
    list.to_lowercase().split(',').map(str::trim).any(|entry| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        // The colons of a bare IPv6 address do not start a port.
        let split = entry
            .rsplit_once(':')
            .filter(|(name, _)| !name.contains(':') || name.ends_with(']'));
        let (name, has_port) = split.map_or((entry, true), |(name, port)| {
            (name, port.parse().ok() == url.port_or_known_default())
        });
        let name = name.trim_matches(['[', ']']);
        let has_host = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
            (None, None) => host == name || host.ends_with(&format!(".{name}")),
        };
        entry == "*" || (has_host && has_port && !name.is_empty())
    })
}
