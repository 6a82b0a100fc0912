//! Which node is changed next.
//!
//! Healthy nodes go one of each pool first, and then several at once, until one fails. Nodes that are
//! unhealthy already have a lane of their own, so that they wait for no other and hold none up.

use std::collections::{BTreeSet, VecDeque};

pub struct Candidate<'a> {
    pub id: usize,
    pub pool: &'a str,
    pub is_healthy: bool,
    /// It is in a trial already, and so unavailable whatever is done now.
    pub is_busy: bool,
    /// Only a node with a known change tells anything about that change.
    pub has_changes: bool,
}

#[derive(Default)]
struct Lane {
    /// Each with whether it goes alone.
    waiting: VecDeque<(usize, bool)>,
    running: Vec<(usize, bool)>,
}

pub struct Queue {
    healthy: Lane,
    unhealthy: Lane,
    at_once: usize,
}

impl Queue {
    pub fn new(mut candidates: Vec<Candidate>, at_once: usize) -> Self {
        candidates.sort_by_key(|candidate| (!candidate.is_busy, !candidate.has_changes));
        let (mut healthy, mut unhealthy, mut pools) =
            (Lane::default(), Lane::default(), BTreeSet::new());
        for candidate in candidates {
            let is_canary =
                pools.insert((candidate.is_healthy, candidate.pool)) || candidate.is_busy;
            let lane = if candidate.is_healthy {
                &mut healthy
            } else {
                &mut unhealthy
            };
            lane.waiting.push_back((candidate.id, is_canary));
        }
        for lane in [&mut healthy, &mut unhealthy] {
            lane.waiting
                .make_contiguous()
                .sort_by_key(|(_, is_canary)| !is_canary);
        }
        Self {
            healthy,
            unhealthy,
            at_once,
        }
    }

    /// A node that may begin now, and whether it is a canary.
    pub fn begin_next(&mut self) -> Option<(usize, bool)> {
        [&mut self.healthy, &mut self.unhealthy]
            .into_iter()
            .find_map(|lane| {
                let is_exclusive = lane
                    .running
                    .iter()
                    .chain(lane.waiting.front())
                    .any(|(_, is_canary)| *is_canary);
                let limit = if is_exclusive { 1 } else { self.at_once };
                let next = lane.waiting.pop_front_if(|_| lane.running.len() < limit)?;
                lane.running.push(next);
                Some(next)
            })
    }

    pub fn succeeded(&mut self, id: usize) {
        for lane in [&mut self.healthy, &mut self.unhealthy] {
            lane.running.retain(|(other, _)| *other != id);
        }
    }

    /// `was_tried` says that the update itself did harm, and not that the node could not take it.
    pub fn failed(&mut self, id: usize, was_tried: bool) {
        let was_healthy = self.healthy.running.iter().any(|(other, _)| *other == id);
        if was_healthy {
            self.healthy.waiting.clear();
        }
        if was_healthy || was_tried {
            self.unhealthy.waiting.clear();
        }
        self.succeeded(id);
    }

    pub fn is_done(&self) -> bool {
        [&self.healthy, &self.unhealthy]
            .iter()
            .all(|lane| lane.waiting.is_empty() && lane.running.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pool's letter for each node. A capital is unhealthy.
    fn queue(pools: &'static str, at_once: usize) -> Queue {
        let candidate = |id: usize| Candidate {
            id,
            pool: &pools[id..=id],
            is_healthy: pools.as_bytes()[id].is_ascii_lowercase(),
            is_busy: false,
            has_changes: true,
        };
        Queue::new((0..pools.len()).map(candidate).collect(), at_once)
    }

    fn begun(queue: &mut Queue) -> Vec<usize> {
        std::iter::from_fn(|| queue.begin_next())
            .map(|(id, _)| id)
            .collect()
    }

    #[test]
    fn one_of_each_pool_goes_alone_and_then_the_limit_holds() {
        let mut queue = queue("aaabbb", 3);
        for (ended, next) in [
            (None, &[0][..]),
            (Some(0), &[3]),
            (Some(3), &[1, 2, 4]),
            (Some(2), &[5]),
        ] {
            ended.into_iter().for_each(|id| queue.succeeded(id));
            assert_eq!(begun(&mut queue), next);
        }
    }

    #[test]
    fn a_failure_begins_no_other_and_lets_the_running_end() {
        let mut queue = queue("aaaaAA", 2);
        assert_eq!(begun(&mut queue), [0, 4]);
        queue.succeeded(0);
        assert_eq!(begun(&mut queue), [1, 2]);
        queue.failed(1, false);
        queue.succeeded(4);
        assert_eq!((begun(&mut queue), queue.is_done()), (vec![], false));
        queue.succeeded(2);
        assert!(queue.is_done());
    }

    #[test]
    fn an_unhealthy_node_holds_up_no_healthy_one() {
        let mut queue = queue("AAAaa", 1);
        assert_eq!(begun(&mut queue), [3, 0]);
        queue.failed(0, false);
        assert_eq!(begun(&mut queue), [1]);
        queue.failed(1, true);
        queue.succeeded(3);
        assert_eq!(begun(&mut queue), [4]);
    }

    #[test]
    fn a_node_in_a_trial_goes_first_and_one_with_no_known_change_last() {
        let candidate = |id| Candidate {
            id,
            pool: "a",
            is_healthy: true,
            is_busy: id == 2,
            has_changes: id == 1,
        };
        let mut queue = Queue::new((0..3).map(candidate).collect(), 2);
        assert_eq!(begun(&mut queue), [2]);
        queue.succeeded(2);
        assert_eq!(begun(&mut queue), [1, 0]);
    }
}
