//! A vCenter, AWS and a cluster on a virtual clock, with the promises that every roll-out of VMs must keep.

use crate::machine::Machine;
use crate::operator::TARGET;
use crate::operator::fleet_of;
use fastrand::Rng;
use hybrid_core::check::Target;
use hybrid_core::finding::Findings;
use hybrid_core::protocol::report::{ANNOTATION, Report};
use hybrid_core::secret::Secret;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::record::Records;
use hybrid_fleet::drain::{Owner, Pod};
use hybrid_fleet::file::{Credential, Member};
use hybrid_fleet::machine::vm::{Disk, Power, Vm};
use hybrid_fleet::plan::File;
use hybrid_fleet::rollout::{
    Activation, Admission, Answer, Asker, Call, CredentialCall, DriverCall, Failure, Order, VmCall,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A VM from this template never joins. The others are named after their variants.
pub const BROKEN: &str = "broken";

pub enum Request {
    Call(Box<Node>, Call),
    Order(Order),
}

pub enum Event {
    /// It takes effect, for this run and job.
    Request(usize, Asker, Request),
    Answer(usize, Asker, Result<Answer, Failure>),
    Changed(Box<Node>),
    Deleted(String),
    /// These three happen to the VM with this ID.
    Register(String),
    Halt(String),
    Detach(String),
    Heartbeat,
}

pub struct Guest {
    pub vm: Vm,
    template: String,
    /// The number of its first boot's settings.
    guestinfo: Option<usize>,
    /// What it is since its first boot, and its Node while it has one.
    host: Option<Machine>,
    pub has_node: bool,
}

pub struct Site {
    pub rng: Rng,
    pub target: Target,
    pub guests: BTreeMap<String, Guest>,
    pub records: Records,
    /// Each with its node's name.
    pub activations: Vec<(String, Activation)>,
    pub instances: BTreeSet<String>,
    /// Of every hundred requests, how many fail for a while, how many more lose their answer, and how many fail for good.
    pub trouble: u8,
    pub most_down: usize,
    pub clones: usize,
    /// The fleet file that the run is of.
    pub text: String,
    /// Each with its activation.
    first_boots: Vec<(
        Member,
        hybrid_core::bottlerocket::settings::Settings,
        Option<String>,
    )>,
    events: BTreeMap<(Timestamp, usize), Event>,
    serial: usize,
}

fn disk(id: String, is_volume: bool) -> Disk {
    Disk {
        file: id.clone(),
        id,
        kib: 20 << 20,
        is_volume,
    }
}

fn failure(text: &str, is_lasting: bool) -> Failure {
    Failure {
        text: text.into(),
        is_lasting,
    }
}

impl Guest {
    fn node_name(&self) -> &str {
        &self.vm.mark.as_ref().unwrap().node
    }

    pub fn node(&self) -> Option<Node> {
        self.host
            .as_ref()
            .filter(|_| self.has_node)
            .map(Machine::node)
    }

    pub fn has_guestinfo(&self) -> bool {
        self.guestinfo.is_some()
    }
}

impl Site {
    pub fn new(seed: u64) -> Self {
        Self {
            rng: Rng::with_seed(seed),
            target: TARGET,
            guests: BTreeMap::new(),
            records: Records::new(),
            activations: Vec::new(),
            instances: BTreeSet::new(),
            trouble: 0,
            most_down: 0,
            clones: 0,
            text: String::new(),
            first_boots: Vec::new(),
            events: [((TARGET.now, 0), Event::Heartbeat)].into(),
            serial: 0,
        }
    }

    pub fn now(&self) -> Timestamp {
        self.target.now
    }

    pub fn after(&mut self, milliseconds: Range<i64>, event: Event) {
        self.serial += 1;
        let at = self.now() + SignedDuration::from_millis(self.rng.i64(milliseconds));
        self.events.insert((at, self.serial), event);
    }

    /// A task takes up to minutes, and goes on after its client is killed.
    pub fn ask(&mut self, run: usize, asker: Asker, request: Request) {
        let time = match &request {
            Request::Order(Order::Driver(DriverCall::Vsphere(_, call))) => match **call {
                VmCall::Clone(..) => 5_000..100_000,
                VmCall::Find(_) | VmCall::ReadTemplate(_) | VmCall::ShutDown(_) => 5..40,
                _ => 500..12_000,
            },
            _ => 5..40,
        };
        self.after(time, Event::Request(run, asker, request));
    }

    /// Moves on until there is something for `hybridctl`, or until that time.
    pub fn run_until(&mut self, end: Timestamp, file: &File) -> Option<Event> {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), event) = next.remove_entry();
            self.target.now = at;
            match event {
                Event::Request(run, asker, request) => {
                    let answer = self.answer(request, file);
                    self.after(5..40, Event::Answer(run, asker, answer));
                }
                Event::Heartbeat => {
                    self.report();
                    for node in Vec::from_iter(self.guests.values().filter_map(Guest::node)) {
                        self.after(41..42, Event::Changed(node.into()));
                    }
                    self.after(270_000..300_000, event);
                }
                Event::Register(id) => self.register(&id),
                Event::Halt(id) => self
                    .guests
                    .get_mut(&id)
                    .into_iter()
                    .for_each(|guest| guest.vm.power = Power::Off),
                Event::Detach(id) => self
                    .guests
                    .get_mut(&id)
                    .into_iter()
                    .for_each(|guest| guest.vm.disks.retain(|disk| !disk.is_volume)),
                event => return Some(event),
            }
            self.check();
        }
        self.target.now = end;
        None
    }

    fn check(&mut self) {
        let running = Vec::from_iter(
            self.guests
                .values()
                .filter(|guest| guest.vm.power == Power::On)
                .map(Guest::node_name),
        );
        assert_eq!(
            BTreeSet::from_iter(&running).len(),
            running.len(),
            "a node has two running VMs"
        );
        let serves = |guest: &&Guest| {
            guest.vm.power == Power::On && guest.node().is_some_and(|node| !node.is_cordoned())
        };
        let serving =
            BTreeSet::from_iter(self.guests.values().filter(serves).map(Guest::node_name));
        let known = BTreeSet::from_iter(
            self.guests
                .values()
                .filter(|guest| guest.host.is_some())
                .map(Guest::node_name),
        );
        self.most_down = self.most_down.max(known.difference(&serving).count());
    }

    /// Each agent that runs reports, as it does every few minutes.
    pub fn report(&mut self) {
        for guest in self.guests.values_mut() {
            if let Some(host) = &mut guest.host {
                host.report(self.target.now);
                let annotation = &mut host.object["metadata"]["annotations"][ANNOTATION];
                let mut report = Report::read(annotation.as_str().unwrap()).unwrap();
                report.machine = Some(guest.vm.bios_uuid.clone());
                *annotation = report.text().into();
            }
        }
    }

    fn register(&mut self, id: &str) {
        let Some(guest) = self.guests.get_mut(id).filter(|guest| {
            guest.vm.power == Power::On && guest.template != BROKEN && !guest.has_node
        }) else {
            return;
        };
        self.serial += 1;
        if guest.host.is_none() {
            let (member, settings, activation) = self.first_boots[guest.guestinfo.unwrap()].clone();
            let mut host = Machine::new(self.serial, member, settings, &self.target);
            if let Some(id) = activation {
                let Some((_, activation)) = self
                    .activations
                    .iter_mut()
                    .find(|(_, activation)| activation.id == id)
                else {
                    return;
                };
                activation.instances.push(host.node().name().into());
                self.instances.insert(host.node().name().into());
            }
            host.object["metadata"]["labels"][hybrid_fleet::file::NAME_LABEL] =
                host.member.name.clone().into();
            host.object["status"]["nodeInfo"] =
                json!({"osImage": format!("Bottlerocket OS 1.52.0 ({})", guest.template)});
            guest.host = Some(host);
        }
        let host = guest.host.as_mut().unwrap();
        host.object["metadata"]["uid"] = self.serial.to_string().into();
        host.object["metadata"]["labels"]
            .as_object_mut()
            .unwrap()
            .retain(|key, _| !key.contains("restriction"));
        host.object["spec"] = json!({});
        host.pods = vec![Pod {
            uid: self.serial.to_string(),
            owner: Owner::Controller("a".into()),
            ..Pod::default()
        }];
        guest
            .vm
            .disks
            .push(disk(format!("volume-{}", self.serial), true));
        guest.has_node = true;
        self.report();
        let node = self.guests[id].node().unwrap();
        assert_eq!(
            self.guests
                .values()
                .filter_map(Guest::node)
                .filter(|other| other.name() == node.name())
                .count(),
            1
        );
        self.after(41..42, Event::Changed(node.into()));
    }

    fn answer(&mut self, request: Request, file: &File) -> Result<Answer, Failure> {
        let luck = self.rng.u8(..100).checked_div(self.trouble);
        if luck == Some(0) || (luck == Some(2) && self.rng.u8(..4) == 0) {
            return Err(failure("a fault", luck == Some(2)));
        }
        let answer = match request {
            Request::Call(node, call) => self.in_cluster(&node, call),
            Request::Order(Order::Credential(call)) => Ok(self.in_aws(call, file)),
            Request::Order(Order::Driver(DriverCall::Vsphere(server, call))) => {
                self.in_vcenter(server, *call)
            }
            Request::Order(Order::Driver(DriverCall::Command(..))) => unreachable!(),
        };
        if luck == Some(1) {
            Err(failure("no answer", false))
        } else {
            answer
        }
    }

    fn in_cluster(&mut self, node: &Node, call: Call) -> Result<Answer, Failure> {
        self.serial += 1;
        let Some(guest) = self
            .guests
            .values_mut()
            .find(|guest| guest.node().is_some_and(|own| own.uid() == node.uid()))
        else {
            return if matches!(call, Call::DeleteNode) {
                Ok(Answer::Done)
            } else {
                Err(failure("no such Node", true))
            };
        };
        let (host, id) = (guest.host.as_mut().unwrap(), guest.vm.id.clone());
        match call {
            Call::Read => return Ok(Answer::Node(host.node().into())),
            Call::Patch(patch) => {
                host.patch(&patch.body(node)).ok_or(failure("409", false))?;
                host.object["metadata"]["resourceVersion"] = self.serial.to_string().into();
                let node = Box::new(host.node());
                self.after(41..42, Event::Changed(node.clone()));
                return Ok(Answer::Node(node));
            }
            Call::ListPods => return Ok(Answer::Pods(host.pods.clone())),
            Call::ListVolumes => return Ok(Answer::Volumes(Vec::new())),
            Call::ListAttachments => {
                return Ok(Answer::Attached(
                    guest
                        .vm
                        .disks
                        .iter()
                        .filter(|disk| disk.is_volume)
                        .map(|disk| disk.id.clone())
                        .collect(),
                ));
            }
            Call::Remove(..) if self.rng.bool() => {
                return Ok(Answer::Refused("its budget is used up".into()));
            }
            Call::Remove(..) => {
                host.pods.clear();
                self.after(1000..20_000, Event::Detach(id));
            }
            Call::DeleteNode => {
                assert!(
                    guest.vm.power == Power::Off && host.pods.is_empty(),
                    "a Node is deleted while it is in use"
                );
                guest.has_node = false;
                self.after(41..42, Event::Deleted(node.name().into()));
            }
            Call::PutRecord(record) => _ = self.records.insert(node.name().into(), *record),
            _ => {}
        }
        Ok(Answer::Done)
    }

    fn in_aws(&mut self, call: CredentialCall, file: &File) -> Answer {
        match call {
            CredentialCall::Admit(name, admission) => {
                let member = file
                    .members
                    .iter()
                    .find(|member| member.name == name)
                    .unwrap();
                let id = (admission != Admission::OfFile)
                    .then(|| format!("00000000-0000-4000-8000-{:012}", self.first_boots.len()));
                self.activations.extend(id.clone().map(|id| {
                    (
                        name,
                        Activation {
                            id,
                            instances: Vec::new(),
                        },
                    )
                }));
                let credential = id.clone().map_or(Credential::OfFile, |id| {
                    Credential::Activation(id, Secret::new("not-the-activation-code".into()))
                });
                let mut findings = Findings::default();
                let fleet = fleet_of(&self.text, &mut findings);
                let first_boot = fleet
                    .first_boot(member, TARGET, &credential, &mut findings)
                    .unwrap_or_else(|| panic!("{findings:?}"));
                self.first_boots
                    .push((member.clone(), first_boot.settings, id));
                return Answer::Guestinfo(Secret::new((self.first_boots.len() - 1).to_string()));
            }
            CredentialCall::ListActivations(name) => {
                return Answer::Activations(
                    self.activations
                        .iter()
                        .filter(|(node, _)| *node == name)
                        .map(|(_, one)| one.clone())
                        .collect(),
                );
            }
            CredentialCall::DeleteActivation(id) => self
                .activations
                .retain(|(_, activation)| activation.id != id),
            CredentialCall::Deregister(id) => {
                let is_in_use = |guest: &Guest| {
                    guest.vm.power == Power::On
                        && guest.node().is_some_and(|node| node.name() == id)
                };
                assert!(
                    !self.guests.values().any(is_in_use),
                    "a running node is deregistered"
                );
                self.instances.remove(&id);
            }
        }
        Answer::Done
    }

    fn in_vcenter(&mut self, server: String, call: VmCall) -> Result<Answer, Failure> {
        self.serial += 1;
        let serial = self.serial;
        let fresh = Vm {
            server,
            power: Power::Off,
            disks: [1, 2]
                .map(|at| disk(format!("{serial}-{at}"), false))
                .into(),
            ..Vm::default()
        };
        let id = match &call {
            VmCall::ReadTemplate(_) => return Ok(Answer::Vm(Some(fresh.into()))),
            VmCall::Find(uuid) => {
                return Ok(Answer::Vm(
                    self.guests
                        .values()
                        .find(|guest| guest.vm.uuid == *uuid)
                        .map(|guest| guest.vm.clone().into()),
                ));
            }
            VmCall::Clone(_, name, _) | VmCall::Rename(_, name)
                if self.guests.values().any(|guest| guest.vm.name == *name) =>
            {
                return Err(failure("DuplicateName", false));
            }
            VmCall::Clone(placement, name, mark) => {
                let vm = Vm {
                    id: serial.to_string(),
                    name: name.clone(),
                    uuid: mark.uuid.clone(),
                    bios_uuid: format!("42000000-0000-0000-0000-{serial:012}"),
                    mark: Some(mark.clone()),
                    ..fresh
                };
                self.guests.insert(
                    serial.to_string(),
                    Guest {
                        vm,
                        template: placement.template.clone(),
                        guestinfo: None,
                        host: None,
                        has_node: false,
                    },
                );
                self.clones += 1;
                return Ok(Answer::Done);
            }
            VmCall::Configure(vm, _)
            | VmCall::Mark(vm, _)
            | VmCall::PowerOn(vm)
            | VmCall::ShutDown(vm)
            | VmCall::PowerOff(vm)
            | VmCall::Reset(vm)
            | VmCall::Rename(vm, _)
            | VmCall::Destroy(vm) => vm.id.clone(),
        };
        let guest = self
            .guests
            .get_mut(&id)
            .ok_or(failure("ManagedObjectNotFound", false))?;
        let needs_off = matches!(
            call,
            VmCall::Configure(..) | VmCall::PowerOn(_) | VmCall::Destroy(_)
        );
        let stops = matches!(call, VmCall::ShutDown(_) | VmCall::PowerOff(_));
        if (needs_off && guest.vm.power != Power::Off) || (stops && guest.vm.power == Power::Off) {
            return Err(failure("InvalidPowerState", false));
        }
        assert!(
            !stops || !guest.has_node || guest.host.as_ref().unwrap().pods.is_empty(),
            "a VM is stopped undrained"
        );
        match call {
            VmCall::Configure(_, given) => {
                (guest.vm.cpus, guest.vm.macs, guest.vm.mark) =
                    (given.size.cpus.unwrap(), given.macs, Some(given.mark));
                guest.guestinfo = given.guestinfo.expose().parse().ok();
            }
            VmCall::Mark(_, mark) => {
                (guest.guestinfo, guest.vm.mark) = (
                    guest.guestinfo.filter(|_| mark.node_name.is_none()),
                    Some(mark),
                )
            }
            VmCall::PowerOn(_) => {
                guest.vm.power = Power::On;
                self.after(20_000..90_000, Event::Register(id));
            }
            // Some guests never do.
            VmCall::ShutDown(_) if self.rng.u8(..4) > 0 => {
                self.after(1000..60_000, Event::Halt(id))
            }
            VmCall::PowerOff(_) => guest.vm.power = Power::Off,
            VmCall::Rename(_, name) => guest.vm.name = name,
            VmCall::Destroy(_) => assert_eq!(
                self.guests.remove(&id).unwrap().vm.disks.len(),
                2,
                "a foreign disk is destroyed"
            ),
            _ => {}
        }
        Ok(Answer::Done)
    }
}
