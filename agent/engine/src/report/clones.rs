//! Tells a clone from a machine that was only moved or restored.
//!
//! Both find a BIOS UUID other than the stored one, and put a random challenge in their report. Only
//! a clone has it echoed, by the machine with the stored UUID. No clocks are compared.

use crate::store::record::{Owner, Record};
use crate::timing::Now;
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::names::is_same_machine;
use hybrid_core::names::is_uuid;
use hybrid_core::protocol::report::Report;
use hybrid_core::secret::fingerprint;
use std::time::Duration;

/// Three of the original's reports.
const SILENCE: Duration = Duration::from_mins(15);
const UNTIL_ADOPTED: Duration = Duration::from_hours(1);
const BETWEEN_ECHOES: Duration = Duration::from_mins(1);
/// A clone that has given way writes nothing, so nothing shows when it is gone.
const CLONE_REMEMBERED: Duration = Duration::from_hours(24);
const MOST_ECHOES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Owner,
    /// The machine has another's identity, and no echo yet.
    InDoubt,
    Clone,
}

#[derive(Default)]
pub struct Clones {
    /// `None` if it cannot be read, and then nothing is checked.
    uuid: Option<String>,
    challenge: Option<String>,
    /// For how long the Node has been readable with no word from the stored machine.
    silence: Duration,
    /// Challenges that are yet to be echoed, with their machines.
    heard: Vec<(String, String)>,
    echoes: Vec<String>,
    /// The machine that was last sent an echo, and when.
    echoed: Option<(String, Duration)>,
    /// Another machine that takes itself for the owner, and when it last wrote.
    twin: Option<(String, Duration)>,
}

impl Clones {
    pub fn new(host: &dyn HostView) -> Self {
        let file = host.file(&HostPath::known("/sys/class/dmi/id/product_uuid"));
        let uuid = Some(file.text().trim().to_lowercase()).filter(|uuid| is_uuid(uuid));
        Self {
            uuid,
            ..Self::default()
        }
    }

    fn other_owner<'a>(&self, record: &'a Record) -> Option<&'a Owner> {
        let uuid = self.uuid.as_ref()?;
        record
            .owner
            .as_ref()
            .filter(|owner| !is_same_machine(&owner.machine, uuid))
    }

    /// Stores the UUID with a new identity.
    pub fn note_identity(&self, record: &mut Record) {
        let is_owner = self.other_owner(record).is_none();
        if let (Some(uuid), Some([node, _])) = (&self.uuid, &record.confirmed_identity)
            && record
                .owner
                .as_ref()
                .is_none_or(|owner| owner.node != *node)
        {
            record.owner = Some(Owner {
                machine: uuid.clone(),
                node: node.clone(),
                has_answered: false,
            });
        } else if let Some(owner) = record.owner.as_mut().filter(|_| is_owner) {
            owner.has_answered = false;
        }
    }

    pub fn standing(&self, record: &Record, node: &str) -> Standing {
        match self.other_owner(record).filter(|owner| owner.node == node) {
            None => Standing::Owner,
            Some(owner) if owner.has_answered => Standing::Clone,
            Some(_) => Standing::InDoubt,
        }
    }

    /// The UUID in a report, if it is another machine's.
    pub fn other_machine<'a>(&self, report: &'a Report) -> Option<&'a String> {
        let uuid = self.uuid.as_ref()?;
        report
            .machine
            .as_ref()
            .filter(|machine| !is_same_machine(machine, uuid))
    }

    /// Takes a report that is new on the Node. It `replaces_ours` if this process had written there before.
    pub fn hear(
        &mut self,
        report: &Report,
        replaces_ours: bool,
        standing: Standing,
        record: &mut Record,
        now: Now,
    ) {
        let Some(machine) = self.other_machine(report).cloned() else {
            return;
        };
        match (standing, &report.challenge, &mut record.owner) {
            (Standing::Owner, Some(challenge), _)
                if self.heard.len() < MOST_ECHOES && !self.echoes.contains(challenge) =>
            {
                self.heard.push((challenge.clone(), machine))
            }
            (Standing::Owner, None, _) if replaces_ours => self.twin = Some((machine, now.elapsed)),
            (Standing::InDoubt | Standing::Clone, _, Some(owner))
                if is_same_machine(&machine, &owner.machine) =>
            {
                self.silence = Duration::ZERO;
                owner.has_answered |= self
                    .challenge
                    .as_ref()
                    .is_some_and(|ours| report.echoes.contains(ours));
            }
            _ => {}
        }
    }

    /// Counts time in which the Node could be read, and so the stored machine could have been heard.
    pub fn count_silence(&mut self, time: Duration, standing: Standing, record: &mut Record) {
        let (Some(owner), Some(uuid)) = (&mut record.owner, &self.uuid) else {
            return;
        };
        self.silence += time;
        match standing {
            Standing::Owner => {}
            Standing::Clone if self.silence >= SILENCE => owner.has_answered = false,
            Standing::InDoubt if self.silence >= UNTIL_ADOPTED => owner.machine = uuid.clone(),
            Standing::Clone | Standing::InDoubt => return,
        }
        (self.silence, self.challenge) = (Duration::ZERO, None);
    }

    /// When the challenges that were heard may be echoed.
    pub fn echo_due(&self) -> Option<Duration> {
        let due = self
            .echoed
            .as_ref()
            .map_or(Duration::ZERO, |(_, at)| *at + BETWEEN_ECHOES);
        (!self.heard.is_empty()).then_some(due)
    }

    pub fn echo_if_due(&mut self, now: Now) {
        if self.echo_due().is_some_and(|due| due <= now.elapsed) {
            for (challenge, machine) in self.heard.drain(..) {
                self.echoes.insert(0, challenge);
                self.echoed = Some((machine, now.elapsed));
            }
            self.echoes.truncate(MOST_ECHOES);
        }
    }

    /// Adds the machine's UUID, and its challenge or its echoes.
    pub fn complete(&mut self, report: &mut Report, standing: Standing, now: Now) {
        report.machine = self.uuid.clone();
        if standing == Standing::Owner {
            report.echoes = self.echoes.clone();
        } else {
            let random = || {
                format!(
                    "{:.16}",
                    fingerprint(format!("{:?} {now:?}", report.machine))
                )
            };
            report.challenge = Some(self.challenge.get_or_insert_with(random).clone());
        }
    }

    pub fn warnings(&self, record: &Record, now: Now) -> Vec<Finding> {
        let within = |seen: &Option<(String, Duration)>, time| {
            seen.clone()
                .filter(|(_, at)| now.elapsed < *at + time)
                .map(|(machine, _)| format!("the machine {machine}"))
        };
        let changed = self.other_owner(record).filter(|owner| !owner.has_answered).map(|owner| {
            let cause = format!("its BIOS UUID is no longer {}, so it was moved, restored or cloned", owner.machine);
            Code::MachineChanged.at("this machine", cause, "if it is a clone, power it off; otherwise the agent takes the new UUID after an hour")
        });
        let clone = within(&self.echoed, CLONE_REMEMBERED).map(|place| {
            Code::CloneSeen.at(
                place,
                "it is a clone of this one, and was told to give way, but its pods may still run",
                "find the VM by that BIOS UUID, and power it off",
            )
        });
        let twin = within(&self.twin, SILENCE).map(|place| {
            let cause = "it runs as this Node too, and neither can tell which is right";
            let remedy = "power one off, or give it a name and a certificate of its own";
            Code::TwoMachines.at(place, cause, remedy)
        });
        [changed, clone, twin].into_iter().flatten().collect()
    }
}
