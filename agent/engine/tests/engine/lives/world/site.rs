//! What changes around a node that nobody touches: its cluster's CA, and its address.

use super::World;
use crate::disk::lease;
use crate::lives::MINUTE;
use crate::lives::intent::{LAB_CAS, PROD_CA};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::protocol::status::Status;
use hybrid_core::text::to_base64;

#[derive(Default)]
pub struct Site {
    /// Positions in [`LAB_CAS`]. EKS publishes the signer, and the newest if that is another.
    signer: usize,
    newest: usize,
    /// The newest that the node has both taken and had a chance to store.
    learnt: usize,
    leases: u8,
    /// Since when the machine has lacked the address in its settings.
    address_lost_at: Option<u64>,
    /// How many rotations ran to their end, and how many addresses the agent took.
    pub followed: [usize; 2],
}

impl Site {
    pub fn address(&self) -> String {
        format!("10.0.0.{}", 10 + self.leases)
    }

    /// As base64.
    pub fn bundle(&self, cluster: &str) -> String {
        match cluster {
            "lab" => to_base64(LAB_CAS[self.signer..=self.newest].concat()),
            _ => to_base64(&*PROD_CA),
        }
    }

    pub fn is_trusted(&self, cluster: &str, pem: &str) -> bool {
        match cluster {
            "lab" => pem.contains(&LAB_CAS[self.signer]),
            _ => pem.contains(&*PROD_CA),
        }
    }
}

impl World {
    /// Lives are too short for the daily lookup, so a restart often stands in for it.
    pub fn publish_ca(&mut self) {
        self.site.newest = (self.site.signer + 1).min(LAB_CAS.len() - 1);
        if self.rng.u8(..4) > 0 {
            self.restart_agent();
        }
    }

    /// EKS leaves weeks between the steps, so it drops a CA only once the node has the next.
    pub fn advance_rotation(&mut self) {
        let trusted = self.live.decoded(CLUSTER_CERTIFICATE);
        if trusted.expose().contains(&LAB_CAS[self.site.newest]) && !self.has_unsaved_state {
            self.site.learnt = self.site.newest;
        }
        if self.site.signer < self.site.learnt && self.rng.bool() {
            self.tell("EKS drops the old CA");
            self.site.signer = self.site.learnt;
            self.site.followed[0] += 1;
        }
    }

    pub fn new_lease(&mut self) {
        self.site.leases += 1;
        self.site.address_lost_at.get_or_insert(self.now);
        if self.rng.bool() {
            self.reboot();
        }
        self.bring_up_network();
    }

    pub fn bring_up_network(&mut self) {
        lease(&mut self.disk, &[&format!("{}/24", self.site.address())]);
    }

    /// For each commit of the agent's or its guard's, before it happens.
    pub fn note_site_commit(&mut self, changes: &Settings) {
        let cluster = changes.text(CLUSTER_NAME).or(self.live.text(CLUSTER_NAME));
        if changes.has(CLUSTER_CERTIFICATE) && cluster == Some("lab") {
            let pem = changes.decoded(CLUSTER_CERTIFICATE);
            let keeps = pem.expose().contains(&LAB_CAS[self.site.learnt]);
            assert!(keeps, "a CA that the node had learnt is taken away");
        }
        if let Some(address) = changes.text(NODE_IP) {
            assert!(!self.intent.gives_address, "a given address is replaced");
            assert_eq!(address, self.site.address());
            assert!(self.now >= self.site.address_lost_at.take().unwrap() + MINUTE);
            self.site.followed[1] += 1;
        }
    }

    pub fn look_up_if_behind(&mut self) {
        if self.live.text(CLUSTER_CERTIFICATE) != Some(&self.site.bundle(self.intent.cluster)) {
            self.restart_agent();
        }
    }

    pub fn assert_site_is_followed(&self, status: &Status) {
        let bundle = self.site.bundle(self.intent.cluster);
        assert_eq!(self.live.text(CLUSTER_CERTIFICATE), Some(&*bundle));
        let is_lost = self.intent.gives_address && self.site.leases > 0;
        let has_address = self.live.text(NODE_IP) == Some(&self.site.address());
        let warns = status.warnings.concat().contains("address-lost");
        assert_eq!((has_address, warns), (!is_lost, is_lost), "{status:?}");
    }
}
