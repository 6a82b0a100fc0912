//! The steps that a driver carries out.

use super::job::{Flow, Halt, Job, Next};
use super::order::{Configuration, DriverCall, Order, VmCall};
use super::script::Side;
use crate::file::{Machine, Placement, Wanted};
use crate::machine::mark::{Mark, Stage, interim_name};
use crate::machine::vm::{Power, Vm};
use crate::plan::work::Kind;
use crate::rollout::ending::Ending;
use hybrid_core::secret::Secret;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

const TIME_TO_SHUT_DOWN: SignedDuration = SignedDuration::from_mins(2);
const BETWEEN_LOOKS: SignedDuration = SignedDuration::from_secs(1);
/// Asking the guest, powering off, and one to spare.
const MOST_ACTS: usize = 3;

fn fail<T>(why: String) -> Flow<T> {
    Err(Halt::Fail(why))
}

impl<'a> Job<'a> {
    fn spec(&self) -> Option<(&'a Wanted, &'a Machine, &'a Placement)> {
        let machine = self.wanted?.member.machine.as_deref()?;
        Some((self.wanted?, machine, machine.placement()?))
    }

    fn find(&self, side: Side) -> Flow<Option<Vm>> {
        match self.side(side) {
            known if known.address.is_none() => Ok(None),
            known if known.is_fresh => Ok(known.vm.clone()),
            _ => Err(Halt::Find(side)),
        }
    }

    /// As it is now. It is a failure if it is not ours.
    pub(super) fn vm(&self, side: Side) -> Flow<Option<(Vm, Mark)>> {
        let Some(vm) = self.find(side)? else {
            return Ok(None);
        };
        match self
            .owner
            .mark_of(&vm)
            .filter(|mark| mark.node == self.name)
            .cloned()
        {
            Some(mark) => Ok(Some((vm, mark))),
            None => fail(format!(
                "the VM {} {}, so it is left alone",
                vm.name,
                self.owner.why_not(&vm)
            )),
        }
    }

    /// The same, for one that must exist. `None` under the `command` driver.
    fn existing(&self, side: Side) -> Flow<Option<(Vm, Mark)>> {
        match self.vm(side)? {
            None if self.side(side).address.is_some() => {
                fail("vCenter no longer shows its VM; run this again".into())
            }
            found => Ok(found),
        }
    }

    /// For a step that looks again afterwards, and goes on until it sees its aim.
    fn act(&self, server: &str, call: VmCall) -> Flow {
        match self.progress.acts {
            MOST_ACTS.. => fail("vCenter reports a change as done, and does not show it; look at the VM's tasks there".into()),
            _ => Err(Halt::Act(Next::vsphere(server, call))),
        }
    }

    fn mark(&self, wanted: &Wanted, placement: &Placement, uuid: &str) -> Mark {
        Mark {
            owner: self.owner.clone(),
            site: self.work.site.clone(),
            pool: self.work.pool.clone(),
            node: self.name.clone(),
            uuid: uuid.into(),
            variant: wanted.variant().map(Into::into),
            networks: placement.networks.clone(),
            ..Mark::default()
        }
    }

    pub(super) fn adopt(&mut self) -> Flow {
        let Some(((wanted, _, placement), vm)) = self.spec().zip(self.find(Side::Old)?) else {
            return Ok(());
        };
        // Only the disks that the plan saw are taken.
        let disks = self
            .work
            .old
            .iter()
            .flat_map(Vm::own_disks)
            .map(|disk| disk.id.clone());
        let mark = Mark {
            stage: Stage::Joined,
            disks: disks.collect(),
            node_name: self.work.node_name.clone(),
            ..self.mark(wanted, placement, &vm.uuid)
        };
        match vm.mark.as_ref() == Some(&mark) {
            true => Ok(()),
            false => self.act(&vm.server.clone(), VmCall::Mark(vm, mark)),
        }
    }

    pub(super) fn read_template(&mut self) -> Flow {
        let Some((_, machine, placement)) = self.spec() else {
            return Ok(());
        };
        self.once(Next::vsphere(
            &placement.server,
            VmCall::ReadTemplate(placement.clone()),
        ))?;
        let name = &placement.template;
        let Some(template) = &self.template else {
            return fail(format!(
                "the datacenter {} has no template {name}; import it, or give its path in the datacenter's VM folder",
                placement.datacenter
            ));
        };
        let sizes = template
            .data_disk()
            .map(|disk| disk.kib)
            .zip(machine.size.disk_gib);
        if template.mark.is_some() || template.power != Power::Off || template.disks.is_empty() {
            fail(format!(
                "{name} is no template that has never been on; import Bottlerocket's OVA anew"
            ))
        } else if let Some((kib, gib)) = sizes.filter(|(kib, gib)| *kib > gib << 20) {
            fail(format!(
                "the data disk of {name} has {} GiB, and cannot shrink to {gib}; raise diskGiB",
                kib.div_ceil(1 << 20)
            ))
        } else {
            Ok(())
        }
    }

    pub(super) fn clone_template(&mut self) -> Flow {
        let Some((wanted, _, placement)) = self.spec() else {
            return Ok(());
        };
        let replaces = self
            .work
            .old
            .as_ref()
            .filter(|_| self.work.kind == Kind::Replace)
            .map(|vm| vm.uuid.clone());
        if self.vm(Side::New)?.is_some() {
            return Ok(());
        }
        let (_, uuid) = self.side(Side::New).address.clone().unwrap_or_default();
        // The clone that an earlier run left may have been in another vCenter.
        self.sides[Side::New as usize].address = Some((placement.server.clone(), uuid.clone()));
        let name = if replaces.is_some() {
            interim_name(&self.name)
        } else {
            self.name.clone()
        };
        self.tell(format!("cloning {} as {name}", placement.template));
        let disk_count = self
            .template
            .as_ref()
            .map_or(0, |template| template.disks.len());
        let mark = Mark {
            replaces,
            disk_count,
            must_get_ready: self.was_ready,
            ..self.mark(wanted, placement, &uuid)
        };
        self.act(
            &placement.server,
            VmCall::Clone(placement.clone(), name, mark),
        )
    }

    pub(super) fn configure(&mut self) -> Flow {
        let Some(((_, machine, placement), (vm, mark))) =
            self.spec().zip(self.existing(Side::New)?)
        else {
            return Ok(());
        };
        // A run that was killed may have asked for its start.
        if vm.power == Power::On {
            return Ok(());
        }
        let mark = Mark {
            disks: vm.own_disks().map(|disk| disk.id.clone()).collect(),
            networks: placement.networks.clone(),
            ..mark
        };
        let configuration = Configuration {
            placement: placement.clone(),
            size: machine.size,
            macs: self.work.macs.clone(),
            guestinfo: self.guestinfo.clone().unwrap_or_default(),
            mark,
        };
        self.once(Next::vsphere(
            &vm.server.clone(),
            VmCall::Configure(vm, configuration.into()),
        ))
    }

    pub(super) fn run(&mut self, verb: &str) -> Flow {
        let Some(command) = self.work.command.clone() else {
            return Ok(());
        };
        if let Some(why) = self.leave.veto.clone().filter(|_| verb == "destroy") {
            return fail(why);
        }
        let os = self.wanted.map(
            |wanted| json!({"variant": wanted.variant(), "version": wanted.member.os_version}),
        );
        let size = self
            .wanted
            .and_then(|wanted| Some(wanted.member.machine.as_ref()?.size));
        let mut input = json!({"name": self.name, "site": self.work.site, "pool": self.work.pool, "os": os.unwrap_or(json!({})), "machine": size.unwrap_or_default()});
        if let Some(guestinfo) = self.guestinfo.as_ref().filter(|_| verb == "create") {
            input["guestinfo"] = guestinfo.expose().as_str().into();
        }
        let words = [command, vec![verb.into(), self.name.clone()]].concat();
        self.tell(format!("running {}", words.join(" ")));
        self.once(Next::Order(Order::Driver(DriverCall::Command(
            words,
            Secret::new(input),
        ))))
    }

    pub(super) fn reach(&mut self, stage: Stage) -> Flow {
        let found = if stage == Stage::Abandoned {
            self.vm(Side::New)?
        } else {
            self.existing(Side::New)?
        };
        let Some((vm, mark)) = found.filter(|(_, mark)| mark.stage != stage) else {
            return Ok(());
        };
        let node_name = self
            .side(Side::New)
            .node_name
            .clone()
            .filter(|_| stage == Stage::Joined);
        self.act(
            &vm.server.clone(),
            VmCall::Mark(
                vm,
                Mark {
                    stage,
                    node_name,
                    ..mark
                },
            ),
        )
    }

    pub(super) fn check_disks(&mut self, is_drained: bool) -> Flow {
        let refusal = self
            .vm(Side::Old)?
            .and_then(|(vm, _)| vm.refusal(is_drained, self.leave.drain.is_dead));
        refusal.map_or(Ok(()), fail)
    }

    /// The operator answers for a VM that vCenter cannot see.
    pub(super) fn is_off(&self, vm: &Vm) -> bool {
        vm.power == Power::Off || (vm.power == Power::Unknown && self.leave.drain.is_dead)
    }

    pub(super) fn power_off(&mut self, side: Side, since: Timestamp, now: Timestamp) -> Flow {
        if now < self.progress.resumes_at {
            return Err(Halt::Pause(Next::Wait(self.progress.resumes_at)));
        }
        let Some((vm, _)) = self.vm(side)?.filter(|(vm, _)| !self.is_off(vm)) else {
            return Ok(());
        };
        let (server, may_ask) = (
            vm.server.clone(),
            side == Side::Old && vm.power == Power::On && !self.progress.is_guest_deaf,
        );
        self.tell(format!("stopping {}", vm.name));
        if !may_ask || now > since + TIME_TO_SHUT_DOWN {
            self.act(&server, VmCall::PowerOff(vm))
        } else if self.progress.acts == 0 {
            self.act(&server, VmCall::ShutDown(vm))
        } else {
            self.progress.resumes_at = now + BETWEEN_LOOKS;
            Err(Halt::Pause(Next::Wait(self.progress.resumes_at)))
        }
    }

    pub(super) fn power_on(&mut self, side: Side) -> Flow {
        let is_left_dead = side == Side::Old && self.leave.drain.is_dead;
        let Some((vm, _)) = self
            .existing(side)?
            .filter(|(vm, _)| vm.power != Power::On && !is_left_dead)
        else {
            return Ok(());
        };
        let other = self.vm(if side == Side::Old {
            Side::New
        } else {
            Side::Old
        })?;
        if let Some((other, _)) =
            other.filter(|(other, _)| other.uuid != vm.uuid && !self.is_off(other))
        {
            return fail(format!(
                "{} is not started, since {} is {}",
                vm.name, other.name, other.power
            ));
        }
        self.tell(format!("starting {}", vm.name));
        self.act(&vm.server.clone(), VmCall::PowerOn(vm))
    }

    pub(super) fn destroy(&mut self, side: Side) -> Flow {
        let Some((vm, _)) = self.vm(side)? else {
            return Ok(());
        };
        if let Some(why) = &self.leave.veto {
            let (ending, before) = self
                .setback
                .take()
                .map_or((Ending::Skipped, String::new()), |(ending, first)| {
                    (ending, first + "; ")
                });
            self.setback = Some((
                ending,
                format!("{before}the VM {} is off, and is left: {why}", vm.name),
            ));
            return Ok(());
        } else if let Some(why) = vm.foreign_disks(true) {
            return fail(why);
        } else if !self.is_off(&vm) {
            return fail(format!(
                "the VM {} is not destroyed, since it is {}; find out who started it",
                vm.name, vm.power
            ));
        }
        self.tell(format!("destroying {}", vm.name));
        self.act(&vm.server.clone(), VmCall::Destroy(vm))
    }

    pub(super) fn rename(&mut self) -> Flow {
        let Some((vm, _)) = self
            .vm(Side::New)?
            .filter(|(vm, _)| vm.name == interim_name(&self.name))
        else {
            return Ok(());
        };
        match self.vm(Side::Old)? {
            Some(_) => Ok(()),
            None => self.act(&vm.server.clone(), VmCall::Rename(vm, self.name.clone())),
        }
    }
}
