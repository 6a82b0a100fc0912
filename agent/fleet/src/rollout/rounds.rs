//! What each node is to do next, and whose turn it is.

use super::{MOST_ROUNDS, RollOut, tasks};
use crate::cluster::stamp::Stamp;
use crate::plan::comparison::Comparison;
use crate::plan::steps::{Allowed, Round, Step};
use jiff::Timestamp;
use std::collections::BTreeMap;

impl<'a> RollOut<'a> {
    pub(super) fn end_round(&mut self, id: usize, now: Timestamp) {
        self.agenda.remove(&id);
        let was_preparing = self.preparing.remove(&id);
        self.waves.end(id, self.jobs[id].has_passed());
        self.downloads.end(id, self.jobs[id].has_passed());
        self.has_news = true;
        self.plan(id, now);
        let has_ended = !was_preparing && !self.is_waiting(id) && !self.agenda.contains_key(&id);
        if has_ended && self.jobs[id].course.change.is_some() && self.jobs[id].has_passed() {
            let (ending, reason) = self.result(id, now);
            self.jobs[id].tell(format!("{ending}: {reason}"));
        }
    }

    pub(super) fn compare(&self, id: usize, now: Timestamp) -> Option<Comparison<'_>> {
        let job = &self.jobs[id];
        Some(Comparison::new(
            job.wanted?,
            &job.node,
            job.record.as_ref(),
            &self.history,
            now,
        ))
    }

    /// With whether the node is healthy. A round that has changed nothing is not repeated.
    pub(super) fn next_round(&self, id: usize, now: Timestamp) -> Option<(Round, bool)> {
        let comparison = self
            .compare(id, now)
            .filter(|_| self.jobs[id].course.setback.is_none() && !self.gone.contains(&id))?;
        // A VM that has only just joined is likely to have no pods, and so to need no drain.
        let allowed = Allowed {
            drain: self.terms.allowed.drain || self.jobs[id].is_new,
            ..self.terms.allowed.clone()
        };
        let (round, earlier) = (
            comparison.round(&allowed)?,
            self.rounds.get(&id).map_or(&[][..], Vec::as_slice),
        );
        (earlier.len() < MOST_ROUNDS && !earlier.contains(&round.values))
            .then_some((round, comparison.is_healthy))
    }

    pub(super) fn is_waiting(&self, id: usize) -> bool {
        self.waves.waiting.contains_key(&id) || self.downloads.waiting.contains_key(&id)
    }

    pub(super) fn is_down(&self, id: usize) -> bool {
        self.gone.contains(&id) || !self.jobs[id].node.takes_pods()
    }

    /// Has the node wait for its next round, if it has one.
    pub(super) fn plan(&mut self, id: usize, now: Timestamp) {
        self.waves.waiting.remove(&id);
        self.downloads.waiting.remove(&id);
        match self
            .next_round(id, now)
            .zip(self.jobs[id].wanted)
            .filter(|_| !self.is_ending())
        {
            Some(((round, _), _)) if round.values.is_empty() => self.begin(id, round, now),
            Some(((round, is_healthy), wanted)) => {
                let (site, step) = (wanted.member.site.as_deref(), round.step.as_ref());
                let evicts = step.is_some_and(Step::drains) && !self.is_down(id);
                let (waves, pool) = match step.is_some_and(Step::is_download) {
                    true => (&mut self.downloads, site.unwrap_or_default()),
                    false => (&mut self.waves, &*wanted.member.pool),
                };
                waves.add(id, (site, pool), &round.values, is_healthy, evicts);
            }
            None => {}
        }
    }

    /// Says whether another node has begun.
    pub(super) fn begin_next(&mut self, now: Timestamp) -> bool {
        if self.is_ending() || self.is_making || !self.preparing.is_empty() || !self.has_news {
            return false;
        }
        let down = self
            .pools
            .iter()
            .filter(|(id, _)| self.is_down(**id))
            .map(|(id, pool)| (*id, *pool))
            .collect();
        let Some((id, is_canary)) = self
            .waves
            .begin_next(&down)
            .or_else(|| self.downloads.begin_next(&BTreeMap::new()))
        else {
            self.has_news = false;
            return false;
        };
        match self.next_round(id, now) {
            Some((round, _)) => {
                let doing = round
                    .step
                    .as_ref()
                    .map(|step| if step.drains() { "draining" } else { "offered" });
                self.jobs[id].lines.extend(doing.map(|doing| {
                    format!("{doing}{}", if is_canary { ", as a canary" } else { "" })
                }));
                self.begin(id, round, now);
            }
            None => [&mut self.waves, &mut self.downloads]
                .into_iter()
                .for_each(|waves| waves.end(id, false)),
        }
        true
    }

    pub(super) fn begin(&mut self, id: usize, round: Round, now: Timestamp) {
        self.rounds
            .entry(id)
            .or_default()
            .push(round.values.clone());
        let job = &mut self.jobs[id];
        job.stamp = Stamp {
            at: now,
            ..self.terms.stamp.clone()
        }
        .text();
        job.begin(tasks::of_round(round, job, &self.terms, now));
        self.agenda.insert(id, now);
    }
}
