//! A drain as a step of a roll-out: before a VM goes, before a reboot, and before a NoExecute taint, which
//! would evict pods at once and past their disruption budgets.

use super::call::{Answer, Call};
use crate::cluster::cordon::DrainTaint;
use crate::cluster::node::{Node, Taint};
use crate::drain::{self, Drain, Labels, Obstacle, Pod, Removal, Seen, Step, Terms, Volume};
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use std::collections::BTreeSet;

pub struct Eviction {
    pub node_name: String,
    /// If there are any, only the pods that these would evict must leave.
    taints: Vec<Taint>,
    /// The labels of the other Nodes.
    staying: Vec<Labels>,
    terms: Terms,
    /// The operator has allowed no eviction, so the node must be empty already.
    pub spares_pods: bool,
    /// `None` while the node is only looked at, before its cordon.
    drain: Option<Drain>,
    started_at: Option<Timestamp>,
    volumes: Option<Vec<Volume>>,
    /// These two are from listings that have yet to be judged.
    attached: Option<Vec<String>>,
    pods: Option<Vec<Pod>>,
    to_taint: Vec<DrainTaint>,
    to_remove: Vec<(Pod, Removal)>,
    look_at: Timestamp,
}

pub enum Next {
    Call(Call),
    Wait(Timestamp, Option<String>),
    /// With the causes and their remedies.
    Stop(String),
    /// It has pods, which it is to spare.
    Occupied,
    Done,
}

fn listed<'a>(texts: impl Iterator<Item = &'a Obstacle>) -> String {
    strip_controls(&Vec::from_iter(texts.map(Obstacle::to_string)).join("; "))
}

impl Eviction {
    /// Unless it `evicts`, it is only the look that may refuse the drain.
    pub fn of_machine(node: &Node, staying: Vec<Labels>, terms: Terms, evicts: bool) -> Self {
        Self {
            node_name: node.name().into(),
            taints: Vec::new(),
            staying,
            spares_pods: false,
            terms,
            drain: evicts.then(|| Drain::new(terms)),
            started_at: None,
            volumes: None,
            attached: None,
            pods: None,
            to_taint: Vec::new(),
            to_remove: Vec::new(),
            look_at: Timestamp::MIN,
        }
    }

    pub fn of_taints(node: &Node, taints: Vec<Taint>, terms: Terms, evicts: bool) -> Self {
        Self {
            taints,
            ..Self::of_machine(node, Vec::new(), terms, evicts)
        }
    }

    /// What is not done if it stops.
    pub fn purpose(&self) -> &'static str {
        if self.taints.is_empty() {
            "it is not rebooted"
        } else {
            "its taint is not set"
        }
    }

    fn next_call(&mut self, node: &Node) -> Option<Call> {
        self.to_taint.retain(|taint| taint.patch(node).is_some());
        let taint = self
            .to_taint
            .first()
            .and_then(|taint| taint.patch(node))
            .map(Call::Patch);
        taint.or(self
            .to_remove
            .last()
            .map(|(pod, how)| Call::Remove(pod.clone().into(), *how)))
    }

    pub fn next(&mut self, node: &Node, now: Timestamp) -> Next {
        let elapsed = now
            .duration_since(*self.started_at.get_or_insert(now))
            .unsigned_abs();
        if let Some(call) = self.next_call(node) {
            return Next::Call(call);
        } else if now < self.look_at {
            return Next::Wait(self.look_at, None);
        } else if self.taints.is_empty() && self.volumes.is_none() {
            return Next::Call(Call::ListVolumes);
        } else if self.taints.is_empty() && self.attached.is_none() {
            return Next::Call(Call::ListAttachments);
        }
        let Some(mut pods) = self.pods.take() else {
            return Next::Call(Call::ListPods);
        };
        let mut attached = BTreeSet::from_iter(self.attached.take().into_iter().flatten());
        match self.taints.is_empty() {
            true => attached.extend(node.attached_volumes().map(Into::into)),
            // The other pods stay, and so may volumes.
            false => pods.retain(|pod| !self.taints.iter().all(|taint| pod.tolerates(taint))),
        }
        if self.spares_pods && pods.iter().any(Pod::is_movable) {
            return Next::Occupied;
        }
        let seen = Seen::of(
            node,
            pods,
            attached,
            self.volumes.as_deref().unwrap_or_default(),
            &self.staying,
        );
        let step = match &mut self.drain {
            Some(drain) => drain.next(&seen, elapsed),
            None => drain::check(&self.terms, &seen, elapsed),
        };
        match step {
            Step::Act(taints, pods) => {
                (self.to_taint, self.to_remove) = (taints, pods.into_iter().rev().collect());
                self.next(node, now)
            }
            Step::Wait(obstacles, pause) => {
                self.look_at = now + pause;
                Next::Wait(
                    self.look_at,
                    Some(format!("waiting: {}", listed(obstacles.iter()))),
                )
            }
            Step::Stop(obstacles) => {
                let remedies =
                    Vec::from_iter(BTreeSet::from_iter(obstacles.iter().map(Obstacle::remedy)))
                        .join("; ");
                Next::Stop(format!("{}; {remedies}", listed(obstacles.iter())))
            }
            Step::Done => Next::Done,
        }
    }

    /// Gives a line if a pod is gone.
    pub fn answered(&mut self, answer: Answer) -> Option<String> {
        match answer {
            Answer::Pods(pods) => self.pods = Some(pods),
            Answer::Volumes(volumes) => self.volumes = Some(volumes),
            Answer::Attached(names) => self.attached = Some(names),
            Answer::Refused(why) => return self.removed(Err(why)),
            Answer::Done => return self.removed(Ok(())),
            _ => {}
        }
        None
    }

    fn removed(&mut self, result: Result<(), String>) -> Option<String> {
        let ((pod, how), is_gone) = (self.to_remove.pop()?, result.is_ok());
        self.drain.as_mut()?.answered(&pod, result);
        is_gone.then(|| {
            strip_controls(&format!(
                "{} {pod}",
                if how == Removal::Evict {
                    "evicted"
                } else {
                    "removed"
                }
            ))
        })
    }
}
