//! Each node's result, from what the cluster last showed of it.

use super::ending::Ending;
use super::{GONE, RollOut, trial};
use crate::plan::entry::Entry;
use hybrid_core::text::strip_controls;
use jiff::Timestamp;

impl RollOut<'_> {
    /// With its reason.
    pub fn result_of(&self, entry: &Entry, now: Timestamp) -> (Ending, String) {
        match (
            &entry.obstacle,
            entry
                .node_name
                .as_ref()
                .and_then(|name| self.by_node_name.get(name)),
        ) {
            (Some(why), _) => (Ending::Skipped, why.clone()),
            (None, Some(id)) => self.result(*id, now),
            (None, None) => (Ending::Unchanged, String::new()),
        }
    }

    pub(super) fn result(&self, id: usize, now: Timestamp) -> (Ending, String) {
        let (job, course) = (&self.jobs[id], &self.jobs[id].course);
        let answer = course
            .open_offer
            .as_ref()
            .map(|hash| trial::result(hash, &job.node));
        let change = match (&course.setback, answer) {
            (Some(setback), _) => return setback.clone(),
            (_, Some(None)) => {
                return (
                    Ending::Unfinished,
                    "it may be on trial, which ends by itself".into(),
                );
            }
            (_, Some(Some((Ending::Applied, reason)))) => Some(reason),
            (_, Some(Some(failure))) => return failure,
            (_, None) => course.change.clone(),
        };
        let Some(comparison) = self.compare(id, now).filter(|_| !self.gone.contains(&id)) else {
            return if job.wanted.is_some() {
                (Ending::Skipped, GONE.into())
            } else {
                (Ending::Unchanged, String::new())
            };
        };
        let is_adopted =
            crate::cluster::owner::of(&job.node).is_none_or(|owner| owner == self.fleet);
        let Some((_, difference)) = comparison
            .lines()
            .pop()
            .or((!is_adopted).then(|| (false, "it is another fleet's".into())))
        else {
            return change.map_or((Ending::Unchanged, String::new()), |reason| {
                (Ending::Applied, reason)
            });
        };
        let has_work = !is_adopted
            || comparison
                .round(self.terms.allowed)
                .is_some_and(|round| !round.values.is_empty());
        let why = match comparison.what_is_left(self.terms.allowed) {
            _ if has_work && self.is_ending() && change.is_none() && !course.is_under_way => {
                return (Ending::NotStarted, "the roll-out stopped before its turn".into());
            }
            _ if has_work && self.is_ending() => return (Ending::Unfinished, "the roll-out stopped before all of its changes were made".into()),
            _ if self.waves.waiting.contains_key(&id) => "too many nodes of its pool are down to drain it; bring them back, or raise --max-unavailable".into(),
            Some(why) => why,
            None => format!("it still differs, so run this again: {difference}"),
        };
        (
            Ending::Skipped,
            strip_controls(&why)
                + if change.is_some() {
                    "; its other changes are made"
                } else {
                    ""
                },
        )
    }
}
