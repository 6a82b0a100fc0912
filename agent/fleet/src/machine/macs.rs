//! The MAC addresses of new VMs. A replacement keeps its node's, so that a DHCP reservation holds.

use super::mark::Owner;
use super::vm::Vm;
use crate::file::{Member, Placement, can_be_given};
use hybrid_core::secret::fingerprint;
use std::collections::BTreeSet;

/// Those that are taken.
pub struct Macs(BTreeSet<String>);

impl Macs {
    pub fn new(vms: &[Vm], members: &[Member]) -> Self {
        let placements = members.iter().filter_map(Member::placement);
        let given = placements.flat_map(|placement| placement.macs.iter().flatten());
        Self(
            vms.iter()
                .flat_map(|vm| &vm.macs)
                .chain(given)
                .cloned()
                .collect(),
        )
    }

    /// One for each card of the node's next VM. `earlier` is the VM that it has.
    pub fn choose(
        &mut self,
        owner: &Owner,
        node: &str,
        placement: &Placement,
        earlier: Option<&Vm>,
    ) -> Vec<String> {
        let of_card = |(card, given): (usize, &Option<String>)| {
            let kept = earlier
                .and_then(|vm| vm.macs.get(card))
                .filter(|mac| can_be_given(mac) && !placement.macs.contains(&Some((*mac).clone())));
            given.as_ref().or(kept).cloned().unwrap_or_else(|| {
                self.take_free(&format!("{} {} {node} {card}", owner.cluster, owner.fleet))
            })
        };
        placement.macs.iter().enumerate().map(of_card).collect()
    }

    /// The same seed gives the same address unless that is taken, so `plan` can show it.
    fn take_free(&mut self, seed: &str) -> String {
        let mut number = u32::from_str_radix(&fingerprint(seed)[..6], 16).unwrap_or_default();
        loop {
            let [_, high, middle, low] = number.to_be_bytes();
            let mac = format!("00:50:56:{:02x}:{middle:02x}:{low:02x}", high & 0x3f);
            if self.0.insert(mac.clone()) {
                return mac;
            }
            number += 1;
        }
    }
}
