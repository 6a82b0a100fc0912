//! Which VMs and Nodes each fleet name has, by the marks in vCenter and the records in the cluster.

use super::survey::Survey;
use crate::cluster::node::Node;
use crate::cluster::record::Made;
use crate::file::Cluster;
use crate::machine::mark::{Mark, Owner, Stage, interim_name};
use crate::machine::vm::Vm;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::text::strip_controls;
use std::collections::BTreeMap;

pub struct Holdings<'a> {
    pub owner: Owner,
    /// By their nodes' names.
    pub ours: BTreeMap<&'a str, Vec<(&'a Vm, &'a Mark)>>,
    /// The VMs that a command has made, by their nodes' names.
    pub made: BTreeMap<&'a str, (&'a Node, &'a Made)>,
    /// Every VM, by its own name.
    named: BTreeMap<&'a str, Vec<&'a Vm>>,
    pub nodes: BTreeMap<&'a str, &'a Node>,
}

#[derive(Default)]
pub struct Pair<'a> {
    /// It has joined, and is done with.
    pub old: Option<&'a Vm>,
    /// It is on its way.
    pub new: Option<&'a Vm>,
}

impl<'a> Holdings<'a> {
    pub fn new(fleet: &str, cluster: &Cluster, survey: &'a Survey) -> Self {
        let owner = Owner::new(fleet, cluster);
        let nodes = BTreeMap::from_iter(survey.nodes.iter().map(|node| (node.name(), node)));
        let (mut ours, mut named) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for vm in survey.machines.vms.iter().flatten() {
            named.entry(&*vm.name).or_default().push(vm);
            if let Some(mark) = owner.mark_of(vm) {
                ours.entry(&*mark.node).or_default().push((vm, mark));
            }
        }
        let made = survey.records.values().filter_map(|record| {
            let made = record.machine.as_ref()?;
            Some((&*made.name, (*nodes.get(&*record.node_name)?, made)))
        });
        Self {
            made: made.collect(),
            owner,
            ours,
            named,
            nodes,
        }
    }

    pub fn node(&self, name: Option<&str>) -> Option<&'a Node> {
        self.nodes.get(name?).copied()
    }

    pub fn made(&self, name: &str) -> Option<(&'a Node, &'a Made)> {
        self.made.get(name).copied()
    }

    /// The VMs with this name that are not ours.
    pub fn strangers(&self, name: &str) -> impl Iterator<Item = &'a Vm> {
        let named = self.named.get(name).into_iter().flatten().copied();
        named.filter(|vm| self.owner.mark_of(vm).is_none())
    }

    pub fn stranger(&self, name: &str) -> Option<&'a Vm> {
        self.strangers(name).next()
    }

    pub fn conflict(&self, node: &str, vm: &Vm, remedy: &str) -> Finding {
        let cause = format!(
            "the VM {} in {} {}",
            vm.name,
            vm.server,
            self.owner.why_not(vm)
        );
        Code::ForeignVm.at(node, strip_controls(&cause), remedy)
    }

    /// It is an error if the marks do not say which of several VMs is the node's.
    pub fn pair(&self, node: &str) -> Result<Pair<'a>, Finding> {
        let replaces = |new: &Mark, old: &Mark| {
            new.replaces.as_ref() == Some(&old.uuid) && old.stage == Stage::Joined
        };
        let (old, new) = match *self.ours.get(node).map_or(&[][..], Vec::as_slice) {
            [] => (None, None),
            [(vm, mark)] if mark.stage == Stage::Joined && vm.name != interim_name(node) => {
                (Some(vm), None)
            }
            [(vm, _)] => (None, Some(vm)),
            [(old, earlier), (new, later)] if replaces(later, earlier) => (Some(old), Some(new)),
            [(new, later), (old, earlier)] if replaces(later, earlier) => (Some(old), Some(new)),
            ref all => {
                let names = strip_controls(
                    &Vec::from_iter(all.iter().map(|(vm, _)| &*vm.name)).join(" and "),
                );
                return Err(Code::ForeignVm.at(
                    node,
                    format!("the VMs {names} are all marked as this node's"),
                    "delete those that are not in use",
                ));
            }
        };
        Ok(Pair { old, new })
    }
}
