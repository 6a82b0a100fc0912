//! Which node is changed next.
//!
//! The first goes alone, and each that passes makes room for one more, so that waves double. No value
//! reaches a second node of a site before one has passed with it there.

use crate::file::Member;
use crate::plan::steps::NewValue;
use hybrid_core::protocol::item::Item;
use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::str::FromStr;

pub const TOO_MANY_DOWN: &str =
    "too many nodes of its pool are down to drain it; bring them back, or raise --max-unavailable";

/// How many nodes may be changed at once.
#[derive(Clone, Copy, Debug)]
pub enum Limit {
    InAll(NonZeroUsize),
    /// Rounded down, but at least one node.
    PercentOfEachPool(usize),
    InEachPool(usize),
}

impl FromStr for Limit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let limit = match text.strip_suffix('%') {
            Some(share) => share
                .parse()
                .ok()
                .filter(|share| (1..=100).contains(share))
                .map(Self::PercentOfEachPool),
            None => text.parse().ok().map(Self::InAll),
        };
        limit.ok_or("give a number of nodes, such as 3, or a share of each pool from 1% to 100%")
    }
}

/// Something that one node must pass with before another gets it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Novelty<'a> {
    Pool(&'a str),
    /// Each node may have its own value for it, as for a certificate.
    Item(Option<&'a str>, Option<Item>),
    Value(Option<&'a str>, NewValue),
}

pub struct Candidate<'a> {
    pool: &'a str,
    /// By their numbers.
    novelties: Vec<usize>,
    is_healthy: bool,
    evicts: bool,
}

pub struct Waves<'a> {
    limit: Limit,
    pool_sizes: BTreeMap<&'a str, usize>,
    numbers: BTreeMap<Novelty<'a>, usize>,
    /// By a novelty's number.
    has_passed: Vec<bool>,
    passes: usize,
    pub waiting: BTreeMap<usize, Candidate<'a>>,
    running: BTreeMap<usize, Candidate<'a>>,
}

impl<'a> Waves<'a> {
    pub fn new(limit: Limit, members: &'a [Member]) -> Self {
        Self {
            limit,
            pool_sizes: count(members.iter().map(|member| &*member.pool)),
            numbers: BTreeMap::new(),
            has_passed: Vec::new(),
            passes: 0,
            waiting: BTreeMap::new(),
            running: BTreeMap::new(),
        }
    }

    pub fn add(
        &mut self,
        id: usize,
        (site, pool): (Option<&'a str>, &'a str),
        values: &BTreeSet<NewValue>,
        is_healthy: bool,
        evicts: bool,
    ) {
        let of_values = values.iter().flat_map(|value| {
            [
                Novelty::Item(site, value.0.clone()),
                Novelty::Value(site, value.clone()),
            ]
        });
        let mut novelties = Vec::new();
        for novelty in of_values.chain([Novelty::Pool(pool)]) {
            let next = self.numbers.len();
            novelties.push(*self.numbers.entry(novelty).or_insert(next));
        }
        self.has_passed.resize(self.numbers.len(), false);
        self.waiting.insert(
            id,
            Candidate {
                pool,
                novelties,
                is_healthy,
                evicts,
            },
        );
    }

    fn untried(&self, candidate: &Candidate) -> impl Iterator<Item = usize> {
        candidate
            .novelties
            .iter()
            .copied()
            .filter(|number| !self.has_passed[*number])
    }

    fn room_in(&self, pool: &str) -> usize {
        match self.limit {
            Limit::InAll(count) => count.get(),
            Limit::InEachPool(count) => count,
            Limit::PercentOfEachPool(share) => {
                (self.pool_sizes.get(pool).unwrap_or(&0) * share / 100).max(1)
            }
        }
    }

    /// A node that may begin now, and whether it is a canary. `down` has the pool of each node that takes no pods.
    pub fn begin_next(&mut self, down: &BTreeMap<usize, &'a str>) -> Option<(usize, bool)> {
        if self.running.len() > self.passes {
            return None;
        }
        let on_trial = BTreeSet::from_iter(
            self.running
                .values()
                .flat_map(|candidate| self.untried(candidate)),
        );
        let healthy = self
            .waiting
            .values()
            .filter(|candidate| candidate.is_healthy);
        let for_the_healthy =
            BTreeSet::from_iter(healthy.flat_map(|candidate| self.untried(candidate)));
        let running = count(self.running.values().map(|candidate| candidate.pool));
        let also_down = count(
            down.iter()
                .filter(|(id, _)| !self.running.contains_key(id))
                .map(|(_, pool)| *pool),
        );
        let backlog = count(self.waiting.values().map(|candidate| candidate.pool));
        let may_begin = |(id, candidate): &(&usize, &Candidate)| {
            let of_pool =
                |counts: &BTreeMap<&str, usize>| counts.get(candidate.pool).copied().unwrap_or(0);
            let changing = if matches!(self.limit, Limit::InAll(_)) {
                self.running.len()
            } else {
                of_pool(&running)
            };
            let others_down = if candidate.evicts {
                of_pool(&also_down) - usize::from(down.contains_key(id))
            } else {
                0
            };
            changing + others_down < self.room_in(candidate.pool)
                && self.untried(candidate).all(|number| {
                    !on_trial.contains(&number)
                        && (candidate.is_healthy || !for_the_healthy.contains(&number))
                })
        };
        // Canaries hold others up, and the pool that needs the most waves sets the end.
        let urgency = |(id, candidate): &(&usize, &Candidate)| {
            let waves = backlog[candidate.pool].div_ceil(self.room_in(candidate.pool));
            (
                candidate.is_healthy,
                self.untried(candidate).next().is_some(),
                waves,
                std::cmp::Reverse(**id),
            )
        };
        let (&id, candidate) = self.waiting.iter().filter(may_begin).max_by_key(urgency)?;
        let is_canary = self.untried(candidate).next().is_some();
        self.running.extend(self.waiting.remove_entry(&id));
        Some((id, is_canary))
    }

    pub fn end(&mut self, id: usize, has_passed: bool) {
        if let Some(candidate) = self.running.remove(&id).filter(|_| has_passed) {
            self.passes += 1;
            candidate
                .novelties
                .iter()
                .for_each(|number| self.has_passed[*number] = true);
        }
    }
}

fn count<'a>(pools: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut counts = BTreeMap::new();
    pools.for_each(|pool| *counts.entry(pool).or_default() += 1);
    counts
}
