//! The requests that make up each step of a plan, in an order that is safe to stop in anywhere.

use super::call::{Call, OfferPart};
use super::eviction::Eviction;
use super::job::{Job, Task};
use super::terms::Terms;
use super::trial::{self, Trial};
use crate::cluster::{cordon, owner};
use crate::drain;
use crate::plan::steps::{Round, Step};
use hybrid_core::protocol::offer::{self, LIFE};
use hybrid_core::protocol::report::OFFER_ANNOTATION;
use hybrid_core::secret::fingerprint;
use jiff::{SignedDuration, Timestamp};

/// A trial goes by the time-out of its update, and the node's outline has that of the last one.
fn longest_trial(job: &Job) -> SignedDuration {
    let outlines = job.wanted.map(|wanted| wanted.outline.update_timeout());
    trial::longest(
        outlines
            .flatten()
            .max(
                job.node
                    .outline()
                    .and_then(|outline| outline.update_timeout()),
            )
            .unwrap_or_default(),
    )
}

/// Pins the Node, and sees to what a run that was killed has left. `parts` are those of an offer to it.
pub fn to_prepare(job: &Job, fleet: &str, parts: &[OfferPart], now: Timestamp) -> Vec<Task> {
    let node = &*job.node;
    let mut tasks = Vec::from_iter(
        job.wanted
            .and_then(|wanted| owner::pinning(fleet, &wanted.member, node))
            .map(Task::Pin),
    );
    if job.wanted.is_none() && !owner::is_kept_by(fleet, node) {
        return tasks;
    }
    let is_offered = node.annotation(OFFER_ANNOTATION).is_some();
    tasks.extend(is_offered.then_some(Task::Withdraw));
    tasks.extend(parts.iter().copied().map(Task::Erase));
    tasks.extend(cordon::lifting(node).map(|_| Task::Uncordon));
    if is_offered || node.is_on_trial() {
        // A node that has gone dark in its trial is not waited for anew by each run.
        let since = node
            .report()
            .filter(|_| !is_offered)
            .map_or(now, |report| report.at.min(now));
        tasks.push(Task::Settle(
            (!is_offered).then_some(now),
            since + longest_trial(job),
        ));
    }
    tasks
}

/// An error says why the round cannot begin.
pub fn of_round(
    round: Round,
    job: &Job,
    terms: &Terms,
    now: Timestamp,
) -> Result<Vec<Task>, &'static str> {
    let (before, after) = (
        round.labels_and_taints.before.clone(),
        round.labels_and_taints.after(),
    );
    // A trial changes what the node reports, and a later run must still know what to take off.
    let mut tasks = Vec::from_iter((!round.values.is_empty()).then_some(Task::Record(before)));
    let label = Task::Label(round.labels_and_taints.into());
    match round.step {
        Some(Step::Offer(update, withheld)) => {
            let offer = offer::Terms {
                node_uid: job.node.uid().into(),
                is_ready: job.node.is_ready(),
                allows_unguarded: terms.allowed.unguarded,
                expires_at: now + LIFE,
            };
            let bytes = update
                .offer(offer)
                .ok_or("this machine gives no random numbers")?;
            let announce = Task::Announce(fingerprint(bytes.expose()));
            let trial = Trial {
                offered_at: now,
                longest: longest_trial(job),
                withdrawn_at: None,
            };
            tasks.extend([Call::PutRole, Call::PutBinding, Call::PutUpdate(bytes)].map(Task::Call));
            tasks.extend([
                announce,
                Task::Await(trial, withheld),
                label,
                Task::Record(after),
                Task::Withdraw,
            ]);
            tasks.extend(OfferPart::ALL.map(Task::Erase));
        }
        Some(Step::Drain(taints)) => {
            let file_deletes_local_data = job
                .wanted
                .is_some_and(|wanted| wanted.member.deletes_local_data);
            let terms = drain::Terms {
                file_deletes_local_data,
                is_dead: false,
                ..terms.drain
            };
            let [check, drain] = [false, true]
                .map(|evicts| Eviction::of_taints(&job.node, taints.clone(), terms, evicts).into());
            tasks.extend([
                Task::Evict(check),
                Task::Cordon,
                Task::Evict(drain),
                label,
                Task::Record(after),
                Task::Uncordon,
            ]);
        }
        None => tasks.extend([label, Task::Record(after)]),
    }
    Ok(tasks)
}
