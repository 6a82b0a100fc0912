//! The drain before a NoExecute taint, which would evict pods at once and past their disruption budgets.

use super::call::{Answer, Call};
use crate::cluster::node::{Node, Taint};
use crate::drain::{self, Drain, Obstacle, Pod, Seen, Step, Terms};
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use std::collections::BTreeSet;

pub struct Eviction {
    taints: Vec<Taint>,
    terms: Terms,
    /// `None` while the node is only looked at, before its cordon.
    drain: Option<Drain>,
    started_at: Option<Timestamp>,
    /// From a listing that has yet to be judged.
    pods: Option<Vec<Pod>>,
    to_evict: Vec<Pod>,
    look_at: Timestamp,
}

pub enum Next {
    Call(Call),
    Wait(Timestamp, Option<String>),
    Stop(String),
    Done,
}

fn listed<'a>(texts: impl Iterator<Item = &'a Obstacle>) -> String {
    strip_controls(&Vec::from_iter(texts.map(Obstacle::to_string)).join("; "))
}

impl Eviction {
    /// The look that may refuse the drain, and the drain itself.
    pub fn new(taints: Vec<Taint>, terms: Terms) -> [Self; 2] {
        [None, Some(Drain::new(terms))].map(|drain| Self {
            taints: taints.clone(),
            terms,
            drain,
            started_at: None,
            pods: None,
            to_evict: Vec::new(),
            look_at: Timestamp::MIN,
        })
    }

    pub fn next(&mut self, node: &Node, now: Timestamp) -> Next {
        let elapsed = now
            .duration_since(*self.started_at.get_or_insert(now))
            .unsigned_abs();
        if let Some(pod) = self.to_evict.last() {
            return Next::Call(Call::Evict(pod.clone()));
        }
        let Some(mut pods) = self.pods.take() else {
            return if now < self.look_at {
                Next::Wait(self.look_at, None)
            } else {
                Next::Call(Call::ListPods)
            };
        };
        // The other pods stay, and so may volumes.
        pods.retain(|pod| !self.taints.iter().all(|taint| pod.tolerates(taint)));
        let seen = Seen {
            is_ready: node.is_ready(),
            is_cordoned: node.is_cordoned(),
            is_on_trial: node.is_on_trial(),
            pods,
            ..Seen::default()
        };
        let step = match &mut self.drain {
            Some(drain) => drain.next(&seen, elapsed),
            None => drain::check(&self.terms, &seen, elapsed),
        };
        match step {
            Step::Act(_, pods) => {
                self.to_evict = pods.into_iter().rev().map(|(pod, _)| pod).collect();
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
                Next::Stop(format!(
                    "its taint is not set, since {}; {remedies}",
                    listed(obstacles.iter())
                ))
            }
            Step::Done => Next::Done,
        }
    }

    pub fn answered(&mut self, answer: Answer) {
        let result = match answer {
            Answer::Pods(pods) => return self.pods = Some(pods),
            Answer::Refused(why) => Err(why),
            Answer::Done | Answer::Node(_) => Ok(()),
        };
        if let Some((drain, pod)) = self.drain.as_mut().zip(self.to_evict.pop()) {
            drain.answered(&pod, result);
        }
    }
}
