//! The node's address. Bottlerocket works `kubernetes.node-ip` out at the first boot and never
//! again, so it goes stale when DHCP gives the machine another.

use super::pass::Pass;
use hybrid_core::bottlerocket::interfaces::Primary;
use hybrid_core::bottlerocket::netdog;
use hybrid_core::bottlerocket::settings::NODE_IP;
use hybrid_core::finding::Code;
use std::net::IpAddr;
use std::time::Duration;

/// An address that is gone for less, as while a link comes back, is no reason to restart kubelet.
const PATIENCE: Duration = Duration::from_mins(1);

/// The address to commit in place of one that the machine has lost. Warns for as long as it is lost.
pub fn follow(pass: &mut Pass) -> Option<IpAddr> {
    let missing_before = pass.memory.missing_address.take();
    let node_ip: IpAddr = pass.known.text(NODE_IP)?.parse().ok()?;
    let (primary, addresses) = (Primary::read(pass.host)?, pass.host.addresses()?);
    let (on_primary, on_others): (Vec<_>, Vec<_>) = addresses
        .into_iter()
        .partition(|address| primary.has(address, pass.host));
    for (addresses, is_chosen) in [(&on_primary, false), (&on_others, true)] {
        if addresses.iter().any(|own| own.network.addr() == node_ip) {
            pass.store.record.chosen_address = is_chosen.then_some(node_ip);
            return None;
        }
    }

    let now = pass.now.elapsed;
    let earlier = missing_before.filter(|(address, _)| *address == node_ip);
    let (_, since) = *pass
        .memory
        .missing_address
        .insert(earlier.unwrap_or((node_ip, now)));
    if now < since + PATIENCE {
        pass.recheck_in(since + PATIENCE - now);
        return None;
    }
    let successors = Vec::from_iter(on_primary.iter().filter(|own| own.may_replace(node_ip)));
    let (successor, why) = match successors[..] {
        _ if is_operators(pass, node_ip) => (None, "the agent does not replace one that you chose"),
        [only] => (Some(only.network.addr()), "the new one is not stored yet"),
        [] => (None, "its primary interface has no other"),
        _ => (None, "its primary interface has several others"),
    };
    pass.report(Code::AddressLost.at(
        format!("settings.{NODE_IP}"),
        format!("{node_ip} is no longer an address of this machine, and {why}"),
        "give the machine that address again, or set this to one that it has; until then `kubectl logs` and `exec` fail",
    ));
    successor
}

fn is_operators(pass: &Pass, node_ip: IpAddr) -> bool {
    pass.spec.gives(NODE_IP)
        || pass.store.record.chosen_address == Some(node_ip)
        || netdog::static_addresses(pass.settings).contains(&node_ip)
}
