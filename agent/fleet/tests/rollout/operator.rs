//! Runs the shipped roll-out against the simulated cluster, as `hybridctl apply` does against a real one.

use crate::cluster::{Cluster, Event};
use crate::machine::Machine;
use hybrid_core::check::Target;
use hybrid_core::finding::Findings;
use hybrid_fleet::cluster::stamp::Stamp;
use hybrid_fleet::drain;
use hybrid_fleet::file::{Fleet, Inputs, RenderMode, Secrets, Selection, Unread};
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::steps::Allowed;
use hybrid_fleet::plan::{entries::of_fleet, entry::Action, survey::Survey};
use hybrid_fleet::rollout::{Ending, Next, RollOut, Terms};
use jiff::{SignedDuration, Timestamp};
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

pub const TARGET: Target = Target {
    os_version: None,
    variant: None,
    allow_unknown: false,
    now: Timestamp::constant(1_800_000_000, 0),
};
const BETWEEN_RENEWALS: SignedDuration = SignedDuration::from_secs(2);

/// The folder of the example fleets.
pub struct Examples;

impl Inputs for Examples {
    #[expect(clippy::disallowed_methods, reason = "a test may read files")]
    fn file(&self, name: &str, _: usize) -> Result<Vec<u8>, Unread> {
        Ok(std::fs::read(format!(
            "{}/../../settings-examples/{name}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap())
    }

    fn decrypt(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, String> {
        unreachable!()
    }

    fn variable(&self, _: &str) -> Option<String> {
        None
    }
}

pub fn read(text: &str) -> File {
    let mut findings = Findings::default();
    let fleet = fleet_of(text, &mut findings);
    let file = File::of(
        &fleet,
        TARGET,
        &Selection::default(),
        Secrets::Required,
        |wanted| wanted,
        &mut findings,
    );
    assert_eq!(findings.errors, []);
    file
}

/// With every machine freshly made from this fleet file.
pub fn cluster_of(text: &str, seed: u64) -> Cluster {
    let (mut findings, mut machines) = (Findings::default(), Vec::new());
    let fleet = fleet_of(text, &mut findings);
    fleet.review(
        TARGET,
        &Selection::default(),
        Secrets::Required,
        RenderMode::Running,
        &mut findings,
        |node| {
            machines.push(Machine::new(
                machines.len(),
                node.wanted.unwrap().member,
                node.settings,
                &TARGET,
            ));
            ControlFlow::Continue(())
        },
    );
    assert_eq!(findings.errors, []);
    Cluster::new(machines, TARGET, seed)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Kill,
    Interrupt,
    LoseLock,
    /// The lock cannot be renewed for a minute.
    StallLock,
}

#[derive(Default)]
pub struct Run {
    /// The default is that of `apply`.
    pub limit: Option<&'static str>,
    pub allowed: Allowed,
    /// It strikes once this many requests have been made.
    pub mishap: Option<(usize, Mishap)>,
}

pub struct Ran {
    /// For each machine, with the reason. Empty after a kill.
    pub results: Vec<(Ending, String)>,
    /// With the renewals of the lock and of the watch.
    pub requests: usize,
    pub time: SignedDuration,
}

impl Ran {
    pub fn count(&self, ending: Ending) -> usize {
        self.results
            .iter()
            .filter(|(other, _)| *other == ending)
            .count()
    }
}

fn survey(cluster: &Cluster) -> Survey {
    Survey {
        nodes: cluster.machines.iter().map(Machine::node).collect(),
        records: cluster.records.clone(),
        history: Default::default(),
        now: cluster.now(),
        machines: Default::default(),
    }
}

/// For each machine, whether `plan` shows a difference.
pub fn differing(file: &File, cluster: &Cluster) -> Vec<bool> {
    of_fleet(file, &survey(cluster), &mut Findings::default())
        .iter()
        .map(|entry| entry.action != Action::None)
        .collect()
}

impl Run {
    pub fn apply(&self, file: &File, cluster: &mut Cluster) -> Ran {
        let (survey, started_at, run) = (survey(cluster), cluster.now(), cluster.rng.usize(..));
        let mut leftovers = BTreeMap::<_, Vec<_>>::new();
        cluster.parts.iter().for_each(|(at, part)| {
            leftovers
                .entry(survey.nodes[*at].name().into())
                .or_default()
                .push(*part)
        });
        // A new run may try again what has failed, but not what is still on trial.
        if cluster
            .machines
            .iter()
            .all(|machine| machine.is_dead || machine.trial.is_none())
        {
            cluster.tried.retain(|_, has_passed| *has_passed);
        }
        let entries = of_fleet(file, &survey, &mut Findings::default());
        let terms = terms(&self.allowed, self.limit.unwrap_or("10%"));
        let mut roll_out = RollOut::new(file, &entries, survey, &leftovers, terms);
        let calls = self.drive(&mut roll_out, cluster, run);
        let (now, time) = (cluster.now(), cluster.now().duration_since(started_at));
        let results = entries
            .iter()
            .filter(|_| calls.is_some())
            .map(|entry| roll_out.result_of(entry, now))
            .collect();
        Ran {
            results,
            requests: calls.unwrap_or_default()
                + (time.as_secs() / 2 + time.as_secs() / 25) as usize,
            time,
        }
    }

    /// Gives the number of requests, or `None` after a kill.
    fn drive(&self, roll_out: &mut RollOut, cluster: &mut Cluster, run: usize) -> Option<usize> {
        let (mut calls, mut mishap, started_at) = (0, self.mishap, cluster.now());
        let (mut renewed_at, mut renews_at, mut has_lock) = (started_at, started_at, true);
        loop {
            let now = cluster.now();
            assert!(
                now.duration_since(started_at).as_hours() < 12,
                "it does not end"
            );
            match mishap
                .take_if(|(after, _)| *after == calls)
                .map(|(_, mishap)| mishap)
            {
                Some(Mishap::Kill) => {
                    // The next run waits for the lock to lapse.
                    while cluster
                        .run_until(now + SignedDuration::from_secs(15))
                        .is_some()
                    {}
                    return None;
                }
                Some(Mishap::Interrupt) => roll_out.stop(now),
                Some(Mishap::LoseLock) => {
                    roll_out.lock_lost(now);
                    has_lock = false;
                }
                Some(Mishap::StallLock) => renews_at = now + SignedDuration::from_mins(1),
                None => {}
            }
            if renews_at <= now {
                roll_out.lock_renewed(now);
                (renewed_at, renews_at) = (now, now + BETWEEN_RENEWALS);
            }
            match roll_out.next(now) {
                Next::Call(id, node, call) => {
                    assert!(
                        has_lock && now.duration_since(renewed_at).as_secs() < 15,
                        "a request without the lock"
                    );
                    calls += 1;
                    cluster.after(5..40, Event::Request(run, id, (*node).clone().into(), call));
                }
                // A test that fails shows them.
                Next::Say(line) => println!("{now:.0} {line}"),
                Next::Wait(until) => match cluster.run_until(until.min(renews_at)) {
                    Some(Event::Answer(of, id, answer)) if of == run => {
                        roll_out.answered(id, answer, cluster.now())
                    }
                    Some(Event::Watched(node)) => roll_out.node_changed(*node, cluster.now()),
                    _ => {}
                },
                Next::Order(..) => unreachable!(),
                Next::Done => return Some(calls),
            }
        }
    }
}

pub fn fleet_of(text: &str, findings: &mut Findings) -> Fleet<'static> {
    Fleet::read(
        text.as_bytes(),
        "fleet.yaml",
        &Examples,
        Secrets::Required,
        findings,
    )
}

pub fn terms<'a>(allowed: &'a Allowed, limit: &str) -> Terms<'a> {
    let drain = drain::Terms {
        timeout: Duration::from_mins(5),
        ..drain::Terms::default()
    };
    Terms {
        allowed,
        limit: limit.parse().unwrap(),
        drain,
        stamp: Stamp::default(),
    }
}
