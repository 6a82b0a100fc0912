//! The API server and the machines, as events on a virtual clock, with the promises that every roll-out must keep.

use crate::machine::{Machine, image};
use fastrand::Rng;
use hybrid_core::check::Target;
use hybrid_core::protocol::format;
use hybrid_core::protocol::offer::{BootStep, Offer};
use hybrid_core::protocol::report::{OFFER_ANNOTATION, Outcome, UpdateReport};
use hybrid_core::secret::fingerprint;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::record::Records;
use hybrid_fleet::rollout::{Answer, Asker, Call, Failure, OfferPart};
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// A node rolls back an update that has this image, or this message of the day.
pub const BAD: &str = "bad";
/// The default minute for which an agent must be well, and the starts of the guard and the agent before it.
const TRIAL_SECONDS: Range<i64> = 67..75;

pub enum Event {
    /// It reaches the API server, with the number of the run and of the request.
    Request(usize, Asker, Box<Node>, Call),
    Answer(usize, Asker, Result<Answer, Failure>),
    Watched(Box<Node>),
    LookAtOffer(usize),
    EndTrial(usize),
    Heartbeat(usize),
    Die(usize),
}

pub struct Cluster {
    pub rng: Rng,
    pub target: Target,
    pub machines: Vec<Machine>,
    pub records: Records,
    pub parts: BTreeSet<(usize, OfferPart)>,
    updates: BTreeMap<usize, Vec<u8>>,
    events: BTreeMap<(Timestamp, usize), Event>,
    serial: usize,
    /// Of every hundred requests, how many get a 429, and how many more are carried out and lose their answer.
    pub trouble: u8,
    /// How many nodes of each pool may be unavailable.
    pub limits: BTreeMap<String, usize>,
    pub most_at_once: usize,
    pub most_downloads_at_a_site: usize,
    /// By site and value, whether a node has passed with it. The others are on trial, or have failed in this run.
    pub tried: BTreeMap<(Option<String>, String), bool>,
    /// The machines on which an eviction is always refused.
    pub blocked: BTreeSet<usize>,
}

fn values(settings: &hybrid_core::bottlerocket::settings::Settings) -> BTreeSet<String> {
    [image(settings), settings.text("motd").unwrap_or("no motd")]
        .map(String::from)
        .into()
}

/// A version whose last number is 1 downloads well, and fails its trial.
fn os_value(step: Option<BootStep>) -> Option<String> {
    step.map(|step| {
        format!(
            "{step:?}{}",
            if matches!(step, BootStep::Switch(version) if version.2 == 1) {
                BAD
            } else {
                ""
            }
        )
    })
}

impl Cluster {
    pub fn new(machines: Vec<Machine>, target: Target, seed: u64) -> Self {
        let mut cluster = Self {
            rng: Rng::with_seed(seed),
            target,
            machines,
            records: Records::new(),
            parts: BTreeSet::new(),
            updates: BTreeMap::new(),
            events: BTreeMap::new(),
            serial: 0,
            trouble: 0,
            limits: BTreeMap::new(),
            most_at_once: 0,
            most_downloads_at_a_site: 0,
            tried: BTreeMap::new(),
            blocked: BTreeSet::new(),
        };
        (0..cluster.machines.len()).for_each(|at| cluster.after(0..270_000, Event::Heartbeat(at)));
        cluster
    }

    pub fn now(&self) -> Timestamp {
        self.target.now
    }

    pub fn after(&mut self, milliseconds: Range<i64>, event: Event) {
        self.serial += 1;
        let at = self.now() + SignedDuration::from_millis(self.rng.i64(milliseconds));
        self.events.insert((at, self.serial), event);
    }

    /// Moves on until there is something for `hybridctl`, or until that time.
    pub fn run_until(&mut self, end: Timestamp) -> Option<Event> {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 <= end) {
            let ((at, _), event) = next.remove_entry();
            self.target.now = at;
            match event {
                Event::Answer(..) | Event::Watched(_) => return Some(event),
                Event::Request(run, id, node, call) => {
                    let answer = self.answer(&node, call);
                    self.after(5..40, Event::Answer(run, id, answer));
                }
                Event::LookAtOffer(at) => self.look_at_offer(at),
                Event::EndTrial(at) => self.end_trial(at),
                Event::Heartbeat(at) => {
                    self.report(at);
                    self.after(270_000..300_000, event);
                }
                Event::Die(at) => self.kill(at),
            }
        }
        self.target.now = end;
        None
    }

    pub fn kill(&mut self, at: usize) {
        self.machines[at].is_dead = true;
        self.machines[at].object["status"]["conditions"][0]["status"] = "Unknown".into();
        self.changed(at);
    }

    fn changed(&mut self, at: usize) {
        self.serial += 1;
        self.machines[at].object["metadata"]["resourceVersion"] = self.serial.to_string().into();
        self.after(5..300, Event::Watched(self.machines[at].node().into()));
        let machine = &self.machines[at];
        let is_drained = machine.object["spec"]["unschedulable"] == true && machine.pods.is_empty();
        assert!(
            is_drained || !machine.boot_step.is_some_and(BootStep::reboots),
            "a node reboots undrained"
        );
        let downloads = self
            .machines
            .iter()
            .filter(|other| other.is_downloading() && other.member.site == machine.member.site);
        self.most_downloads_at_a_site = self.most_downloads_at_a_site.max(downloads.count());
        let pool = &self.machines[at].member.pool;
        let unavailable = Vec::from_iter(
            self.machines
                .iter()
                .filter(|machine| machine.is_unavailable()),
        );
        let of_pool = unavailable
            .iter()
            .filter(|machine| machine.member.pool == *pool)
            .count();
        assert!(
            self.limits.get(pool).is_none_or(|limit| of_pool <= *limit),
            "{of_pool} nodes of {pool} are unavailable"
        );
        self.most_at_once = self.most_at_once.max(unavailable.len());
    }

    fn report(&mut self, at: usize) {
        if !self.machines[at].is_dead {
            self.machines[at].report(self.target.now);
            self.changed(at);
        }
    }

    fn answer(&mut self, node: &Node, call: Call) -> Result<Answer, Failure> {
        let (at, luck) = (node.uid().parse().unwrap(), self.rng.u8(..100));
        let failure = |text: &str| Failure {
            text: text.into(),
            is_lasting: false,
        };
        if luck < self.trouble {
            return Err(failure("429"));
        }
        let answer = self.carry_out(at, node, call).ok_or(failure("409"))?;
        if luck < 2 * self.trouble {
            Err(failure("no answer"))
        } else {
            Ok(answer)
        }
    }

    fn carry_out(&mut self, at: usize, node: &Node, call: Call) -> Option<Answer> {
        match call {
            Call::Read => return Some(Answer::Node(self.machines[at].node().into())),
            Call::Patch(patch) => {
                self.machines[at].patch(&patch.body(node))?;
                self.changed(at);
                self.after(50..500, Event::LookAtOffer(at));
                return Some(Answer::Node(self.machines[at].node().into()));
            }
            Call::ListPods => return Some(Answer::Pods(self.machines[at].pods.clone())),
            Call::Remove(..) if self.blocked.contains(&at) || self.rng.bool() => {
                return Some(Answer::Refused("its budget is used up".into()));
            }
            Call::Remove(pod, _) => {
                assert_eq!(self.machines[at].object["spec"]["unschedulable"], true);
                self.machines[at].pods.retain(|other| *other != *pod);
            }
            Call::PutRecord(record) => _ = self.records.insert(node.name().into(), *record),
            Call::ListVolumes => return Some(Answer::Volumes(Vec::new())),
            Call::ListAttachments => return Some(Answer::Attached(Vec::new())),
            Call::DeleteNode => unreachable!(),
            Call::PutRole => _ = self.parts.insert((at, OfferPart::Role)),
            Call::PutBinding => _ = self.parts.insert((at, OfferPart::Binding)),
            Call::PutUpdate(bytes) => {
                self.parts.insert((at, OfferPart::Update));
                self.updates.insert(at, bytes.into_exposed());
            }
            Call::Delete(part) => _ = self.parts.remove(&(at, part)),
        }
        Some(Answer::Done)
    }

    fn look_at_offer(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        let hash = machine.object["metadata"]["annotations"][OFFER_ANNOTATION]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let may_read = OfferPart::ALL
            .iter()
            .all(|part| self.parts.contains(&(at, *part)));
        let is_new = machine.trial.is_none()
            && machine
                .update
                .as_ref()
                .is_none_or(|last| last.offer != hash);
        let Some(bytes) = self
            .updates
            .get(&at)
            .filter(|bytes| may_read && is_new && !machine.is_dead && fingerprint(bytes) == hash)
        else {
            return;
        };
        let update = format::decode::<Offer>(bytes).unwrap().update;
        machine.boot_step = update.boot;
        let after = machine.after(update);
        let mut seconds = TRIAL_SECONDS;
        for value in (&values(&after) - &values(&machine.live))
            .into_iter()
            .chain(os_value(machine.boot_step))
        {
            seconds = if value.ends_with(BAD) {
                305..330
            } else {
                seconds
            };
            let key = (machine.member.site.clone(), value);
            assert_ne!(
                self.tried.get(&key),
                Some(&false),
                "{key:?} reaches a second node untried"
            );
            self.tried.entry(key).or_insert(false);
        }
        (machine.update, machine.trial) = (
            Some(UpdateReport {
                reboots: machine.boot_step.is_some_and(BootStep::reboots),
                ..UpdateReport::new(&hash, None, "on trial")
            }),
            Some((hash, after)),
        );
        machine.trials += 1;
        self.report(at);
        self.after(
            seconds.start * 1000..seconds.end * 1000,
            Event::EndTrial(at),
        );
    }

    fn end_trial(&mut self, at: usize) {
        let machine = &mut self.machines[at];
        let Some((hash, after)) = machine.trial.take_if(|_| !machine.is_dead) else {
            return;
        };
        let mut outcome = Outcome::RolledBack;
        let step = machine.boot_step.take();
        let tried = Vec::from_iter(values(&after).into_iter().chain(os_value(step)));
        machine.os.staged = None;
        if !tried.iter().any(|value| value.ends_with(BAD)) {
            match step {
                Some(BootStep::Download(version)) => machine.os.staged = Some(version),
                Some(BootStep::Switch(version)) => machine.os.version = version,
                _ => {}
            }
            self.tried.extend(
                tried
                    .into_iter()
                    .map(|value| ((machine.member.site.clone(), value), true)),
            );
            (outcome, machine.live) = (Outcome::Applied, after);
            machine.show_settings(&self.target);
        }
        machine.update = Some(UpdateReport::new(
            &hash,
            Some(outcome),
            "the trial has ended",
        ));
        self.report(at);
        self.after(50..500, Event::LookAtOffer(at));
    }
}
