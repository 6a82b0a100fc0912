//! The requests that make up each step of a plan, in an order that is safe to stop in anywhere.

use super::call::OfferPart;
use super::eviction::Eviction;
use super::job::{Job, Task};
use super::terms::Terms;
use super::trial::{self, Trial};
use crate::cluster::node::Taint;
use crate::cluster::{cordon, owner};
use crate::drain;
use crate::plan::steps::{Round, Step};
use hybrid_core::protocol::offer::BootStep;
use hybrid_core::protocol::report::OFFER_ANNOTATION;
use jiff::{SignedDuration, Timestamp};

/// A trial goes by the time-out of its update, and the node's outline has that of the last one.
fn timeout_of(job: &Job) -> SignedDuration {
    let of_file = job
        .wanted
        .and_then(|wanted| wanted.outline.update_timeout());
    let of_node = job
        .node
        .outline()
        .and_then(|outline| outline.update_timeout());
    // The node's own word for it is not trusted beyond the most that a file may give.
    of_file
        .max(of_node)
        .unwrap_or_default()
        .clamp(SignedDuration::ZERO, SignedDuration::from_mins(20))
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
        let step = node.is_rebooting().then_some(BootStep::Reboot);
        let end = since + trial::longest(timeout_of(job), step);
        tasks.extend([
            Task::Settle((!is_offered).then_some(now), end),
            Task::Uncordon,
        ]);
    }
    tasks
}

pub fn of_round(round: Round, job: &Job, terms: &Terms, now: Timestamp) -> Vec<Task> {
    let boot_step = round.step.as_ref().and_then(Step::boot_step);
    let (mut tasks, mut bookkeeping) = (Vec::new(), Vec::new());
    if matches!(boot_step, None | Some(BootStep::Reboot)) {
        let (before, after) = (
            round.labels_and_taints.before.clone(),
            round.labels_and_taints.after(),
        );
        // A trial changes what the node reports, and a later run must still know what to take off.
        tasks.extend((!round.values.is_empty()).then_some(Task::Record(before)));
        bookkeeping = vec![
            Task::Label(round.labels_and_taints.into()),
            Task::Record(after),
        ];
    }
    let drains = round.step.as_ref().is_some_and(Step::drains);
    match round.step {
        Some(Step::Offer(update, withheld)) => {
            tasks.extend(
                drains
                    .then(|| to_drain(job, Vec::new(), terms))
                    .into_iter()
                    .flatten(),
            );
            let trial = Trial::new(&job.node, timeout_of(job), boot_step, now);
            tasks.extend([
                Task::Offer(update, terms.allowed.unguarded),
                Task::Await(trial, withheld),
            ]);
            tasks.extend(
                bookkeeping
                    .into_iter()
                    .chain([Task::Withdraw])
                    .chain(OfferPart::ALL.map(Task::Erase)),
            );
        }
        Some(Step::Drain(taints)) => {
            tasks.extend(to_drain(job, taints, terms).into_iter().chain(bookkeeping))
        }
        None => tasks.extend(bookkeeping),
    }
    tasks.extend(drains.then_some(Task::Uncordon));
    tasks
}

/// Of the pods that these taints would evict, or with no taints of all that can move.
fn to_drain(job: &Job, taints: Vec<Taint>, terms: &Terms) -> [Task; 3] {
    let file_deletes_local_data = job
        .wanted
        .is_some_and(|wanted| wanted.member.deletes_local_data);
    let drain = drain::Terms {
        file_deletes_local_data,
        is_dead: false,
        ..terms.drain
    };
    let [check, drain] = [false, true].map(|evicts| {
        let mut eviction = Eviction::of_taints(&job.node, taints.clone(), drain, evicts);
        eviction.spares_pods = !terms.allowed.drain;
        Task::Evict(eviction.into())
    });
    [check, Task::Cordon, drain]
}
