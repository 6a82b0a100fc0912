//! Each node's result, from what the cluster last showed of it.

use super::ending::{self, Ending};
use super::{GONE, RollOut, trial};
use crate::plan::entry::{Action, Entry};
use hybrid_core::text::strip_controls;
use jiff::Timestamp;

impl RollOut<'_> {
    /// With its reason.
    pub fn result_of(&self, entry: &Entry, now: Timestamp) -> (Ending, String) {
        let id = self.survivors.get(&*entry.name).or(entry
            .node_name
            .as_ref()
            .and_then(|name| self.by_node_name.get(name)));
        let of_node = id.map_or((Ending::Unchanged, String::new()), |id| {
            self.result(*id, now)
        });
        let is_left = |ending| !matches!(ending, Ending::Applied | Ending::Unchanged);
        match (self.works.result(&entry.name), &entry.obstacle) {
            (Some((Ending::Applied, done)), _) if is_left(of_node.0) && entry.wanted.is_some() => (
                if of_node.0 == Ending::NotStarted {
                    Ending::Unfinished
                } else {
                    of_node.0
                },
                format!("{done}, but {}", of_node.1),
            ),
            (Some((Ending::Skipped, _)), _) if of_node.0.is_failure() => of_node,
            (Some(result), _) => result,
            (None, Some(why)) => (Ending::Skipped, why.clone()),
            // A difference that only its VM shows is not the Node's to mend.
            (None, None) if !is_left(of_node.0) && entry.action == Action::Rebuild => {
                (Ending::Skipped, "it needs a new VM".into())
            }
            (None, None) => of_node,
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
        self.judge(id, change, now)
    }

    /// By what still differs. `change` says how the node has been changed, if it has.
    fn judge(&self, id: usize, change: Option<String>, now: Timestamp) -> (Ending, String) {
        let (job, course) = (&self.jobs[id], &self.jobs[id].course);
        let Some(comparison) = self.compare(id, now).filter(|_| !self.gone.contains(&id)) else {
            return if job.wanted.is_some() {
                (Ending::Skipped, GONE.into())
            } else {
                (Ending::Unchanged, String::new())
            };
        };
        let is_ours = crate::cluster::owner::of(&job.node).is_none_or(|owner| owner == self.fleet);
        let Some((_, difference)) = comparison
            .lines()
            .pop()
            .or((!is_ours).then(|| (false, "it is another fleet's".into())))
        else {
            return change.map_or((Ending::Unchanged, String::new()), |reason| {
                (Ending::Applied, reason)
            });
        };
        let has_work = !is_ours
            || comparison
                .round(self.terms.allowed)
                .is_some_and(|round| !round.values.is_empty());
        let why = match comparison.what_is_left(self.terms.allowed) {
            _ if has_work && self.is_ending() && change.is_none() && !course.is_under_way => {
                return (Ending::NotStarted, ending::BEFORE_ITS_TURN.into());
            }
            _ if has_work && self.is_ending() => {
                return (
                    Ending::Unfinished,
                    "the roll-out stopped before all of its changes were made".into(),
                );
            }
            _ if self.waves.waiting.contains_key(&id) => super::waves::TOO_MANY_DOWN.into(),
            Some(why) => why,
            None => ending::still_differs(&difference),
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
