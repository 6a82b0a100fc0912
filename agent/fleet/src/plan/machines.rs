//! What the nodes that have a `machine` need done to their VMs.

use super::entry::{Action, Entry};
use super::holdings::{Holdings, Pair};
use super::survey::Survey;
use super::work::{Kind, Work};
use super::{File, departures};
use crate::cluster::names::{self, Index};
use crate::cluster::node::Node;
use crate::file::{Driver, Machine, Placement, Wanted, can_be_given};
use crate::machine::macs::Macs;
use crate::machine::mark::{Stage, interim_name};
use crate::machine::vm::{Power, Vm};
use crate::plan::joining::{may_be_of, runs_on};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::names::is_instance_id;

struct Planner<'a> {
    survey: &'a Survey,
    holdings: Holdings<'a>,
    index: Index<'a>,
    macs: Macs,
}

/// Gives each entry its [`Work`], and adds an entry for each VM whose node has left the file.
pub fn amend<'a>(
    entries: &mut Vec<Entry<'a>>,
    file: &'a File,
    survey: &Survey,
    findings: &mut Findings,
) {
    if file.members.iter().all(|member| member.machine.is_none()) {
        return;
    }
    let mut planner = Planner {
        survey,
        holdings: Holdings::new(&file.name, &file.cluster(), survey),
        index: Index::new(&file.members, &survey.nodes),
        macs: Macs::new(
            survey.machines.vms.as_deref().unwrap_or_default(),
            &file.members,
        ),
    };
    for entry in entries.iter_mut() {
        if let Some((wanted, machine)) = entry
            .wanted
            .and_then(|wanted| Some((wanted, wanted.member.machine.as_deref()?)))
        {
            findings.keep(planner.plan(entry, wanted, machine));
        }
    }
    departures::amend(entries, file, &planner.holdings);
}

/// Each name of `--replace` must be that of a selected node with a `machine`.
pub fn check_names(names: &[String], file: &File, findings: &mut Findings) {
    let is_known = |name: &&String| {
        file.wanted
            .iter()
            .any(|wanted| wanted.member.name == **name && wanted.member.machine.is_some())
    };
    for name in names.iter().filter(|name| !is_known(name)) {
        let cause = format!(
            "no selected node with a `machine` is called `{}`",
            hybrid_core::text::redacted(name)
        );
        findings.error(Code::BadName.at("--replace", cause, "give a name from the fleet file"));
    }
}

/// What the Node itself shows, for one whose agent reports no settings.
fn differences(wanted: &Wanted, node: &Node) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, old, new) in [
        ("os.variant", node.variant(), wanted.variant()),
        ("the address", node.address(), wanted.address()),
    ] {
        lines.extend(
            old.zip(new)
                .filter(|(old, new)| old != new)
                .map(|(old, new)| format!("{key}: {old} -> {new} (needs a new VM)")),
        );
    }
    if !wanted
        .member
        .node_name()
        .map_or(is_instance_id(node.name()), |name| name == node.name())
    {
        lines.push(format!(
            "the provider or the node's name: its Node is {} (needs a new VM)",
            node.name()
        ));
    }
    lines
}

fn changes_of_vm(vm: &Vm, machine: &Machine, placement: &Placement) -> Vec<String> {
    let networks = vm
        .mark
        .as_ref()
        .map_or(&placement.networks, |mark| &mark.networks);
    [
        machine.size.changes_since(vm.size()),
        placement.changes_since(&vm.server, networks),
    ]
    .concat()
}

impl<'a> Planner<'a> {
    fn plan(
        &mut self,
        entry: &mut Entry,
        wanted: &Wanted,
        machine: &Machine,
    ) -> Result<(), Finding> {
        let (member, machines) = (&wanted.member, &self.survey.machines);
        let mut work = Work {
            site: member.site.clone(),
            pool: member.pool.clone(),
            is_named: machines.to_replace.contains(&member.name),
            ..Work::default()
        };
        match &machine.driver {
            Driver::Command(command) => {
                work.command = Some(command.clone());
                self.by_command(entry, wanted, machine, &mut work);
            }
            Driver::Vsphere(_) if machines.vms.is_none() => {
                entry
                    .notices
                    .push("its VM is not compared, since vCenter's login is not at hand".into());
                entry.is_partly_compared = true;
                return Ok(());
            }
            Driver::Vsphere(placement) => {
                let Pair { old, new } = self.holdings.pair(&member.name)?;
                (work.old, work.new) = (old.cloned(), new.cloned());
                work.node_name = old.and_then(|vm| vm.mark.as_ref()?.node_name.clone());
                if old.or(new).is_none() {
                    self.adopt(entry, wanted, &mut work)?;
                }
                self.in_vcenter(entry, wanted, machine, placement, &mut work)?;
                self.choose_macs(entry, placement, &mut work);
            }
        }
        let has_leftovers =
            machines.with_activations.contains(&member.name) && entry.obstacle.is_none();
        if work.kind != Kind::Keep || work.adopts || has_leftovers {
            entry.is_to_be_changed = true;
            work.node_name = work
                .node_name
                .take()
                .or(entry.node_name.clone().filter(|_| work.kind == Kind::Keep));
            entry.work = Some(work.into());
        }
        Ok(())
    }

    fn choose_macs(&mut self, entry: &mut Entry, placement: &Placement, work: &mut Work) {
        let lost = work
            .old
            .iter()
            .flat_map(|vm| &vm.macs)
            .find(|mac| !can_be_given(mac));
        if let Some(mac) = lost.filter(|_| work.adopts || work.kind.needs_flag()) {
            entry.notices.push(format!("vCenter chose its MAC address {mac}, so a new VM cannot keep that; move any DHCP reservation then"));
        }
        if work.kind != Kind::Keep {
            // A clone has the template's cards until its disks are noted.
            let is_configured =
                |vm: &&Vm| vm.mark.as_ref().is_some_and(|mark| !mark.disks.is_empty());
            let earlier = work
                .new
                .iter()
                .chain(&work.old)
                .find(|vm| work.adopts || is_configured(vm));
            work.macs = self
                .macs
                .choose(&self.holdings.owner, &entry.name, placement, earlier);
            entry.macs = work.macs.clone();
        }
    }

    /// Says whether the node needs a new VM, and why. `lines` are the differences that only its VM shows.
    fn rebuilds(
        entry: &mut Entry,
        wanted: &Wanted,
        node: &Node,
        mut lines: Vec<String>,
        work: &Work,
    ) -> bool {
        if entry.action != Action::Rebuild {
            lines.extend(differences(wanted, node));
        }
        lines.extend(work.is_named.then(|| "--replace asks for a new VM".into()));
        lines
            .iter()
            .for_each(|line| entry.add(Action::Rebuild, line));
        entry.action == Action::Rebuild
    }

    fn by_command(&self, entry: &mut Entry, wanted: &Wanted, machine: &Machine, work: &mut Work) {
        let member = &wanted.member;
        let made = self.holdings.made(&member.name);
        let node = made
            .map(|(node, _)| node)
            .or(self.holdings.node(entry.node_name.as_deref()));
        let is_unproven = |node: &Node| {
            made.is_none()
                && names::pin(node).is_none()
                && self.survey.machines.with_activations.contains(&member.name)
        };
        let Some(node) = node.filter(|node| !is_unproven(node)) else {
            if node.is_some() || entry.action == Action::Create {
                work.kind = if work.is_named {
                    Kind::Remake
                } else {
                    Kind::Create
                };
                let command = member.command().unwrap_or_default().join(" ");
                let action = if work.is_named {
                    Action::Rebuild
                } else {
                    Action::Create
                };
                entry.restate(action, &format!("no Node: `{command}` makes its VM"));
            } else {
                entry.notices.push(
                    "no command is run for it, since it is not certain which Node is its".into(),
                );
            }
            return;
        };
        work.node_name = Some(node.name().into());
        let mut lines = made.map_or(Vec::new(), |(_, made)| {
            machine.size.changes_since(made.size)
        });
        lines.extend(
            made.filter(|(_, made)| made.is_going)
                .map(|_| "an earlier apply began to destroy its VM".into()),
        );
        if Self::rebuilds(entry, wanted, node, lines, work) {
            work.kind = Kind::Remake;
            entry.add(
                Action::Rebuild,
                "its VM is destroyed and then made anew, with no way back (needs --allow-destroy)",
            );
        } else if made.is_none_or(|(_, made)| {
            (Some(&made.command), &made.site, &made.pool)
                != (work.command.as_ref(), &member.site, &member.pool)
        }) {
            work.adopts = true;
            entry.add(
                Action::Update,
                "machine: its VM is taken to be as the file says, and to be this command's",
            );
        }
    }

    fn in_vcenter(
        &self,
        entry: &mut Entry,
        wanted: &Wanted,
        machine: &Machine,
        placement: &Placement,
        work: &mut Work,
    ) -> Result<(), Finding> {
        let name = &wanted.member.name;
        let stage = work
            .new
            .as_ref()
            .and_then(|vm| Some(vm.mark.as_ref()?.stage));
        match (work.old.clone(), work.new.clone()) {
            (None, None) if entry.action == Action::Create => {
                work.kind = Kind::Create;
                entry.restate(
                    Action::Create,
                    &format!("no Node: its VM is cloned from {}", placement.template),
                );
            }
            (None, None) => self.lost(entry, work),
            (None, Some(new)) if stage != Some(Stage::Joined) => self.unjoined(
                entry,
                wanted,
                &new,
                changes_of_vm(&new, machine, placement),
                work,
            ),
            (_, Some(new)) if stage != Some(Stage::Cloned) => {
                work.kind = Kind::Resume(stage.unwrap_or_default());
                work.leaves = changes_of_vm(&new, machine, placement).pop();
                entry.restate(Action::Rebuild, "an earlier apply began to replace its VM, which this one finishes or undoes (needs --allow-destroy)");
            }
            (old, _) => {
                old.iter().for_each(|old| {
                    self.joined(
                        entry,
                        wanted,
                        old,
                        changes_of_vm(old, machine, placement),
                        work,
                    )
                });
                if work.kind == Kind::Keep && work.new.is_some() {
                    work.kind = Kind::Resume(Stage::Cloned);
                    entry.add(Action::Rebuild, "the clone that an earlier apply has left is destroyed (needs --allow-destroy)");
                }
            }
        }
        match self
            .holdings
            .stranger(&interim_name(name))
            .filter(|_| work.kind == Kind::Replace)
        {
            Some(vm) => Err(self.holdings.conflict(
                name,
                vm,
                "rename that VM, since a replacement needs its name",
            )),
            None => Ok(()),
        }
    }

    fn adopt(&self, entry: &mut Entry, wanted: &Wanted, work: &mut Work) -> Result<(), Finding> {
        if let Some((vm, node)) = self.adopted(wanted)? {
            (work.adopts, work.node_name) = (true, Some(node.name().into()));
            work.old = Some(Vm {
                mark: None,
                ..vm.clone()
            });
            entry.add(
                Action::Update,
                "its VM is adopted, with each disk that is not a CSI volume",
            );
        }
        Ok(())
    }

    /// The VM with the node's name, and its Node. It is an error if that VM cannot become ours.
    fn adopted(&self, wanted: &Wanted) -> Result<Option<(&'a Vm, &'a Node)>, Finding> {
        let name = &wanted.member.name;
        let Some(stranger) = self.holdings.stranger(name) else {
            return Ok(None);
        };
        let nodes = self
            .index
            .proven(name)
            .iter()
            .chain(self.index.claimed(name));
        let mut pairs =
            nodes.flat_map(|node| self.holdings.strangers(name).map(move |vm| (vm, *node)));
        match pairs.find(|(vm, node)| runs_on(node, vm) == Some(true) && !vm.is_template) {
            Some(pair) if self.survey.machines.adopts => Ok(Some(pair)),
            Some((vm, _)) => Err(self.holdings.conflict(name, vm, "it is this node's VM, so give --adopt")),
            None => Err(self.holdings.conflict(name, stranger, "rename that VM or the node; --adopt takes only a VM whose BIOS UUID the node's Node reports")),
        }
    }

    fn joined(
        &self,
        entry: &mut Entry,
        wanted: &Wanted,
        vm: &Vm,
        lines: Vec<String>,
        work: &mut Work,
    ) {
        match self.holdings.node(work.node_name.as_deref()) {
            Some(node) if Self::rebuilds(entry, wanted, node, lines, work) => {
                work.kind = Kind::Replace;
                entry.add(Action::Rebuild, "its VM is replaced, and the old one kept until the new one is well (needs --allow-destroy)");
            }
            Some(_) => entry.notices.extend(
                (vm.power != Power::On)
                    .then(|| format!("vCenter says that its VM is {}", vm.power)),
            ),
            None => Self::remake(entry, vm, "its VM has no Node", work),
        }
    }

    /// For a Node whose VM is not in vCenter. If it is Ready, that VM runs somewhere else.
    fn lost(&self, entry: &mut Entry, work: &mut Work) {
        let node = self.holdings.node(entry.node_name.as_deref());
        if let Some(node) = node.filter(|node| work.is_named && !node.is_ready()) {
            (work.kind, work.node_name) = (Kind::Remake, Some(node.name().into()));
            entry.restate(
                Action::Rebuild,
                "its VM is gone, so it gets a new one (needs --allow-destroy)",
            );
        } else {
            let text = "vCenter has no VM for its Node; if that is gone for good, give --replace with its name, and --dead";
            entry.add(Action::Rebuild, text);
            entry.obstacle = Some(text.into());
        }
    }

    /// A VM with no Node may be running pods that nobody can drain.
    fn remake(entry: &mut Entry, vm: &Vm, why: &str, work: &mut Work) {
        if vm.power == Power::Off || work.is_named {
            work.kind = Kind::Remake;
            entry.restate(
                Action::Rebuild,
                &format!("{why}: it is destroyed and then made anew (needs --allow-destroy)"),
            );
        } else {
            let text = format!(
                "{why}, and it is not off: read its console, or give --replace with its name"
            );
            entry.restate(Action::Rebuild, &text);
            entry.obstacle = Some(text);
        }
    }

    /// For a first VM, which an earlier run has made.
    fn unjoined(
        &self,
        entry: &mut Entry,
        wanted: &Wanted,
        vm: &Vm,
        changes: Vec<String>,
        work: &mut Work,
    ) {
        let mark = vm.mark.clone().unwrap_or_default();
        let is_outdated = mark.variant.as_deref() != wanted.variant()
            || (!mark.disks.is_empty() && !changes.is_empty());
        if !is_outdated && !work.is_named {
            work.kind = Kind::Create;
            return entry.restate(
                Action::Create,
                "its VM was made by an earlier apply, and has yet to join",
            );
        }
        let node = self
            .survey
            .nodes
            .iter()
            .find(|node| may_be_of(node, &wanted.member, Some(vm)));
        (work.old, work.new, work.node_name) =
            (Some(vm.clone()), None, node.map(|node| node.name().into()));
        Self::remake(
            entry,
            vm,
            if is_outdated {
                "its VM has not joined, and is not as the file says"
            } else {
                "its VM has not joined"
            },
            work,
        );
    }
}
