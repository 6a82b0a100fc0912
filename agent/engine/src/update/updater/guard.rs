//! Starts the guard of a trial, hands the trial over, and keeps the guard running.

use super::{BETWEEN_TRIES, OfferStage, Updater, UpdaterPlan};
use crate::action::Action;
use crate::report::reporter::SeenNode;
use crate::timing::{Now, Retry};
use crate::update::journal::{self, Progress};
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::settings::{Settings, container_key};
use hybrid_core::finding::Code;
use hybrid_core::protocol::keys::environment_file;
use std::time::Duration;

/// Each repeat cuts short a pull of the guard's image.
const MOST_REPEATS: u32 = 3;

impl Updater {
    pub(super) fn keep_guard(&mut self, live: &Settings, now: Now) -> UpdaterPlan {
        let Some((trial, progress)) = self.journal.trial.as_ref().zip(self.journal.progress())
        else {
            return UpdaterPlan::default();
        };
        let is_overdue = now
            .wall
            .duration_since(progress.deadline)
            .try_into()
            .is_ok_and(|late: Duration| late > trial.timeout * 2);
        let mut step = UpdaterPlan::wait(if is_overdue {
            BETWEEN_TRIES
        } else {
            trial.poll()
        });
        step.warning = is_overdue.then(|| {
            let cause = "it has neither passed the last update nor rolled it back, and the node takes no other until it does";
            Code::UpdateUnfinished.at(format!("the host container {}", self.guard), cause, "make sure that the agent's earlier image can be pulled")
        });
        // A power cut may have lost the whole entry.
        let before = Settings::from_nested(trial.before.clone());
        let image = before.text(&container_key(&self.container, "source"));
        if let Some(commit) = image.and_then(|image| self.guard_entry(image, live)) {
            step.action = self.paced(commit, now).action;
        }
        step
    }

    /// The next commit that the guard's entry needs.
    fn guard_entry(&self, image: &str, live: &Settings) -> Option<Action> {
        let [source, enabled, superpowered] =
            ["source", "enabled", "superpowered"].map(|name| container_key(&self.guard, name));
        if live.text(&source) != Some(image) {
            // By itself, since a commit is not atomic on disk, and an entry with no source stops a boot.
            return Some(self.set_guard("source", image));
        }
        let mut entry = Settings::of(&enabled, true);
        entry.set(&superpowered, true);
        (!entry.differing_from(live).is_empty()).then_some(Action::Commit(entry))
    }

    /// Says why the trial must not begin, if so.
    ///
    /// `hybridctl` lifts a cordon only in a write that also withdraws the offer, and not while the Node
    /// shows a coming reboot. So once the Node has shown both, it stays drained.
    fn obstacle(
        &mut self,
        image: &str,
        is_guard_ready: bool,
        seen_node: Option<&SeenNode>,
        now: Now,
    ) -> Option<String> {
        let is_unsaved = self.journal.saved.trial.is_some() && !self.save_retry.is_due(now);
        let (Some(trial), Some((_, OfferStage::StartingGuard(start)))) =
            (&self.journal.trial, &mut self.work)
        else {
            return None;
        };
        let is_offered = seen_node.map(|node| node.offer.as_ref() == Some(&trial.offer));
        start.is_announced |= trial.reboot.is_none()
            || (is_offered == Some(true) && seen_node.is_some_and(|node| node.shows_reboot));
        let is_late = now.elapsed > start.since + trial.time_to_start_guard();
        Some(
            if !start.is_announced && (is_offered == Some(false) || (is_late && is_guard_ready)) {
                "the node may no longer be drained, so it has not rebooted; run `hybridctl apply` again".into()
            } else if is_late {
                format!(
                    "the guard did not start in {} s, so a roll-back could not be pulled either; make sure that the node can pull {image}",
                    trial.time_to_start_guard().as_secs()
                )
            } else if is_unsaved {
                "the trial cannot be handed to its guard; free some space on the node's disk".into()
            } else {
                return None;
            },
        )
    }

    pub(super) fn start_guard(
        &mut self,
        live: &Settings,
        host: &dyn HostView,
        seen_node: Option<&SeenNode>,
        now: Now,
    ) -> UpdaterPlan {
        let [source, enabled] = ["source", "enabled"].map(|name| container_key(&self.guard, name));
        let image = live
            .text(&container_key(&self.container, "source"))
            .unwrap_or_default();
        let commit = self.guard_entry(image, live);
        let ready_for = host.file(&journal::ready_path(&self.container));
        let is_guard_ready = self
            .trial()
            .is_some_and(|trial| trial.offer == ready_for.text());
        if let Some(reason) = self.obstacle(image, is_guard_ready, seen_node, now) {
            self.refuse(&reason);
            return UpdaterPlan::wait(Duration::ZERO);
        }
        let (Some(trial), Some((_, OfferStage::StartingGuard(start)))) =
            (&mut self.journal.trial, &mut self.work)
        else {
            return UpdaterPlan::default();
        };
        let (poll, time_to_apply) = (trial.poll(), trial.time_to_apply());
        let action = if live.text(&source) == Some(image)
            && !std::mem::replace(&mut start.is_source_synced, true)
        {
            Action::Sync(vec![source])
        } else if let Some(commit) = commit {
            commit
        } else if is_guard_ready {
            trial.progress = start
                .is_announced
                .then(|| first_progress(trial.timeout, now));
            return UpdaterPlan::wait(poll);
        } else {
            let is_still_off = host
                .file(&environment_file(&self.guard))
                .text()
                .contains("CTR_ENABLED=false");
            let is_lost =
                is_still_off || start.apply.is_unrendered(&enabled, &self.container, host);
            if !std::mem::replace(&mut start.is_launched, true) {
                self.retry = Retry::after(time_to_apply, now);
            }
            if !is_lost || start.apply.repeats >= MOST_REPEATS || !self.retry.is_due(now) {
                return UpdaterPlan::wait(poll);
            }
            (start.apply.repeats, start.is_launched) = (start.apply.repeats + 1, false);
            Action::Apply(vec![enabled])
        };
        UpdaterPlan {
            recheck: Some(poll),
            ..self.paced(action, now)
        }
    }
}

fn first_progress(timeout: Duration, now: Now) -> Progress {
    Progress {
        deadline: now.wall.checked_add(timeout).unwrap_or(now.wall),
        spent: Duration::ZERO,
        blocked_by: "the guard was not running".into(),
        is_rolling_back: false,
        step: 0,
        awaited: None,
        has_taken_every_step: false,
    }
}
