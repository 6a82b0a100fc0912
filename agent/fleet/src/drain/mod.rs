//! Emptying a node so that nothing is lost.
//!
//! A driver looks at the node, asks for a [`Step`], carries it out, and looks again. It follows
//! [`check`] before it cordons a node, and then a [`Drain`].

mod obstacle;
mod seen;
mod terms;
#[cfg(test)]
mod tests;
mod volume;

pub use obstacle::Obstacle;
pub use seen::{Owner, Pod, Seen, Toleration, labels_of};
pub use terms::Terms;
pub use volume::{Labels, NAME_FIELD, Requirement, Volume};

use crate::cluster::cordon::DrainTaint;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub enum Step {
    /// Set the taints, then remove the pods, and tell [`Drain::answered`] of each.
    Act(Vec<DrainTaint>, Vec<(Pod, Removal)>),
    Wait(Vec<Obstacle>, Duration),
    Stop(Vec<Obstacle>),
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Removal {
    /// Through its disruption budget.
    Evict,
    /// Past any budget, but with its time to stop.
    Delete,
    /// At once, since no kubelet is there to stop it.
    Force,
}

/// Whether the node may be drained. It never asks the driver to act.
pub fn check(terms: &Terms, seen: &Seen, elapsed: Duration) -> Step {
    let mut refusals = terms.refusals(seen);
    if !terms.awaits_trial(seen) {
        refusals.extend(terms.pods_out_of_reach(seen));
    } else if refusals.is_empty() {
        // A trial may make the Node NotReady for a while.
        return wait(terms, vec![Obstacle::Trial], elapsed);
    }
    if refusals.is_empty() {
        Step::Done
    } else {
        Step::Stop(refusals)
    }
}

fn wait(terms: &Terms, obstacles: Vec<Obstacle>, elapsed: Duration) -> Step {
    let pause = (elapsed / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    match terms.timeout.saturating_sub(elapsed) {
        Duration::ZERO => Step::Stop(obstacles),
        left => Step::Wait(obstacles, pause.min(left)),
    }
}

/// The drain of one cordoned node.
pub struct Drain {
    terms: Terms,
    /// The UIDs of the pods at the first look.
    first_pods: Option<BTreeSet<String>>,
    /// The pods whose removal the cluster has accepted, by their UIDs.
    removed: BTreeMap<String, Owner>,
    /// The last refusal for each pod, by its UID.
    refused: BTreeMap<String, String>,
    /// Two actions in a row would never reach the time-out.
    has_just_acted: bool,
}

impl Drain {
    pub fn new(terms: Terms) -> Self {
        Self {
            terms,
            first_pods: None,
            removed: BTreeMap::new(),
            refused: BTreeMap::new(),
            has_just_acted: false,
        }
    }

    /// `elapsed` counts from the start of this drain.
    pub fn next(&mut self, seen: &Seen, elapsed: Duration) -> Step {
        let may_act = !std::mem::take(&mut self.has_just_acted);
        let seen = &self.without_returners(seen);
        let mut refusals = self.terms.refusals(seen);
        refusals.extend((!seen.is_cordoned).then_some(Obstacle::Uncordoned));
        if !refusals.is_empty() {
            return Step::Stop(refusals);
        }
        let mut obstacles = self.terms.pods_out_of_reach(seen);
        obstacles.extend(self.terms.awaits_trial(seen).then_some(Obstacle::Trial));
        if !obstacles.is_empty() {
            return wait(&self.terms, obstacles, elapsed);
        }
        let obstacles = self.obstacles(seen);
        if obstacles.is_empty() {
            return Step::Done;
        }
        match self.action(seen).filter(|_| may_act) {
            Some(action) => {
                self.has_just_acted = true;
                action
            }
            None => wait(&self.terms, obstacles, elapsed),
        }
    }

    /// In place of [`Self::next`], when the node could not be looked at.
    pub fn failed(&self, why: String, elapsed: Duration) -> Step {
        wait(&self.terms, vec![Obstacle::Unseen(why)], elapsed)
    }

    /// An error is the cluster's reason for refusing to remove the pod.
    pub fn answered(&mut self, pod: &Pod, answer: Result<(), String>) {
        match answer {
            Ok(()) => {
                self.refused.remove(&pod.uid);
                self.removed.insert(pod.uid.clone(), pod.owner.clone());
            }
            Err(why) => drop(self.refused.insert(pod.uid.clone(), why)),
        }
    }

    /// A pod that tolerates the cordon may be replaced on this same node for ever. So its
    /// replacement goes with the node, unless it holds a volume there.
    fn without_returners<'a>(&mut self, seen: &Seen<'a>) -> Seen<'a> {
        let uids = || seen.pods.iter().map(|pod| pod.uid.clone()).collect();
        let first_pods = self.first_pods.get_or_insert_with(uids);
        let has_returned = |pod: &Pod| {
            matches!(pod.owner, Owner::Controller(_))
                && !first_pods.contains(&pod.uid)
                && self.removed.values().any(|owner| *owner == pod.owner)
        };
        let mut rest = seen.clone();
        rest.pods
            .retain(|pod| !has_returned(pod) || seen.has_attached_volume(pod));
        rest
    }

    /// On a dead node, only a finalizer keeps a pod that has been removed.
    fn pods_to_move<'a>(&self, seen: &'a Seen) -> Vec<&'a Pod> {
        let is_gone = |pod: &Pod| self.terms.is_dead && self.removed.contains_key(&pod.uid);
        let pods = seen.pods.iter();
        pods.filter(|pod| pod.is_movable() && !is_gone(pod))
            .collect()
    }

    fn action(&self, seen: &Seen) -> Option<Step> {
        let is_dead = self.terms.is_dead;
        let (mut pods, mut removal) = (self.pods_to_move(seen), Removal::Evict);
        let mut taints = Vec::from_iter(is_dead.then_some(DrainTaint::OutOfService));
        if pods.is_empty() && self.terms.is_vm_to_go {
            pods = daemons(seen).collect();
            pods.retain(|pod| seen.has_attached_volume(pod));
            removal = Removal::Delete;
            taints.extend((!pods.is_empty()).then_some(DrainTaint::KeepOff));
        }
        if is_dead {
            removal = Removal::Force;
        } else {
            pods.retain(|pod| !pod.is_terminating);
        }
        let removals = Vec::from_iter(pods.into_iter().map(|pod| (pod.clone(), removal)));
        (is_dead || !removals.is_empty()).then_some(Step::Act(taints, removals))
    }

    fn obstacles(&self, seen: &Seen) -> Vec<Obstacle> {
        let refusal = |pod: &Pod| {
            let why = self.refused.get(&pod.uid).filter(|_| !pod.is_terminating)?;
            Some(Obstacle::Refused(pod.to_string(), why.clone()))
        };
        let mut found = BTreeSet::new();
        for pod in self.pods_to_move(seen) {
            found.insert(refusal(pod).unwrap_or_else(|| Obstacle::Stopping(pod.to_string())));
        }
        for name in &seen.attached {
            let volume = seen.volume(name);
            let daemon = daemons(seen).find(|pod| volume.is_some_and(|volume| pod.uses(volume)));
            if self.terms.is_vm_to_go || daemon.is_none() {
                let volume = volume.map_or(name.clone(), Volume::to_string);
                found.insert(Obstacle::Attached(volume));
                found.extend(daemon.and_then(refusal));
            }
        }
        found.into_iter().collect()
    }
}

fn daemons<'a>(seen: &'a Seen) -> impl Iterator<Item = &'a Pod> {
    seen.pods.iter().filter(|pod| pod.owner == Owner::DaemonSet)
}
