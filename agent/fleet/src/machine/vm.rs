//! A VM, as vCenter lists it.

use super::mark::{Mark, Owner};
use crate::file::Size;
use hybrid_core::text::first_few;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default)]
pub struct Vm {
    /// Its vCenter.
    pub server: String,
    /// What that calls it in requests.
    pub id: String,
    pub name: String,
    /// The instance UUID.
    pub uuid: String,
    pub bios_uuid: String,
    pub is_template: bool,
    pub power: Power,
    /// The ESXi host's name.
    pub host: Option<String>,
    /// As VMware's tools in the guest report it.
    pub address: Option<String>,
    pub mark: Option<Mark>,
    pub cpus: u64,
    pub memory_mib: u64,
    /// In the order of their device keys.
    pub disks: Vec<Disk>,
    /// In the order of the cards.
    pub macs: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Power {
    On,
    Off,
    Suspended,
    /// vCenter has lost touch with its ESXi host.
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    /// It stays the same through snapshots and moves.
    pub id: String,
    pub file: String,
    pub kib: u64,
    /// It is a first-class disk, as the volumes of vSphere's CSI driver are.
    pub is_volume: bool,
}

impl Vm {
    fn is_own(&self, at: usize, disk: &Disk) -> bool {
        !disk.is_volume
            && self
                .mark
                .as_ref()
                .is_none_or(|mark| match mark.disks.is_empty() {
                    true => at < mark.disk_count,
                    false => mark.disks.contains(&disk.id),
                })
    }

    /// Those that we gave it. With no mark, all but the volumes.
    pub fn own_disks(&self) -> impl Iterator<Item = &Disk> {
        let disks = self.disks.iter().enumerate();
        disks
            .filter(|(at, disk)| self.is_own(*at, disk))
            .map(|(_, disk)| disk)
    }

    /// Bottlerocket has the OS on its first disk, and all data on its second.
    pub fn data_disk(&self) -> Option<&Disk> {
        self.own_disks().take(2).last()
    }

    pub fn size(&self) -> Size {
        let whole = |count: u64, unit: u64| count.is_multiple_of(unit).then_some(count / unit);
        Size {
            cpus: Some(self.cpus),
            memory_gib: whole(self.memory_mib, 1 << 10),
            disk_gib: self.data_disk().and_then(|disk| whole(disk.kib, 1 << 20)),
        }
    }

    /// Why it must not be destroyed, which would delete every disk. Its volumes do not count before its drain.
    pub fn foreign_disks(&self, is_drained: bool) -> Option<String> {
        let disks = self.disks.iter().enumerate();
        let foreign =
            disks.filter(|(at, disk)| !self.is_own(*at, disk) && (is_drained || !disk.is_volume));
        let files = first_few(foreign.map(|(_, disk)| &disk.file), 3)?;
        Some(format!(
            "the VM {} has a disk that hybridctl did not give it, and that would be deleted with it: {files}; detach that first",
            self.name
        ))
    }

    /// Why its node must stay. `is_said_dead` if the operator says that it is off.
    pub fn refusal(&self, is_drained: bool, is_said_dead: bool) -> Option<String> {
        match self.power {
            Power::On if is_said_dead => Some(format!(
                "vCenter says that {} is on; power it off, or leave out --dead",
                self.name
            )),
            Power::Unknown if !is_said_dead => Some(format!(
                "vCenter has lost touch with the host of {}; if that is off, give --dead",
                self.name
            )),
            _ => self.foreign_disks(is_drained),
        }
    }

    /// For a VM that does not join.
    pub fn description(&self) -> String {
        let host = self
            .host
            .as_ref()
            .map_or(String::new(), |host| format!(", at the host {host}"));
        let address = self
            .address
            .as_ref()
            .map_or("no address".into(), |address| {
                format!("the address {address}")
            });
        format!(
            "vCenter says that {} is {}{host}, with {address}",
            self.name, self.power
        )
    }
}

impl Owner {
    /// The VM's mark, if it is ours.
    pub fn mark_of<'a>(&self, vm: &'a Vm) -> Option<&'a Mark> {
        vm.mark.as_ref().filter(|Mark { owner, uuid, .. }| {
            let endpoints = owner.endpoint.as_ref().zip(self.endpoint.as_ref());
            (&owner.fleet, &owner.cluster, uuid) == (&self.fleet, &self.cluster, &vm.uuid)
                && !vm.is_template
                && endpoints.is_none_or(|(theirs, ours)| theirs == ours)
        })
    }

    /// Those of ours that are on, by their nodes' names.
    pub fn running_vms<'a>(&self, vms: impl Iterator<Item = &'a Vm>) -> BTreeMap<&'a str, &'a Vm> {
        vms.filter(|vm| vm.power == Power::On)
            .filter_map(|vm| Some((&*self.mark_of(vm)?.node, vm)))
            .collect()
    }

    /// Follows "the VM", for one that is not ours.
    pub fn why_not(&self, vm: &Vm) -> String {
        match &vm.mark {
            None => "has no mark of hybridctl's".into(),
            Some(mark) if mark.uuid != vm.uuid => "is a copy of a VM that hybridctl made".into(),
            Some(_) if vm.is_template => "is a template".into(),
            Some(Mark { owner, node, .. }) => format!(
                "is {node} of the fleet `{}`, in the cluster {}",
                owner.fleet, owner.cluster
            ),
        }
    }
}
