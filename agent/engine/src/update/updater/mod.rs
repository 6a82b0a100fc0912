//! The agent's part in an update. It fetches an offer, checks and rehearses it, and starts a guard.
//! From then on the trial is the guard's, and the agent only tells it how the node is.

mod download;
mod guard;
mod offer;

use super::journal::{self, Heartbeat, Journal, Leg, Trial};
use super::node_state::NodeState;
use crate::action::Action;
use crate::calls::Call;
use crate::health::Health;
use crate::program::Level;
use crate::rehearsal::Rehearsal;
use crate::report::reporter::SeenNode;
use crate::store::file::{StoredFile, save};
use crate::timing::{Now, Retry};
use crate::update::awaited::AwaitedApply;
use hybrid_core::bottlerocket::host::{HostView, Version, boot_id};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{Settings, container_key};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::format;
use hybrid_core::protocol::keys::GUARD_SUFFIX;
use hybrid_core::protocol::report::{Outcome, UpdateReport};
use hybrid_core::secret::Secret;
use jiff::Timestamp;
use std::time::Duration;

const BETWEEN_TRIES: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// What the updater asks for in one pass.
#[derive(Default)]
pub struct UpdaterPlan {
    pub action: Option<Action>,
    pub call: Option<Call>,
    pub recheck: Option<Duration>,
    pub warning: Option<Finding>,
}

/// What has been done about the offer that is on the Node.
enum OfferStage {
    /// With how often the cluster has had no update for it.
    Fetching(Retry, u32),
    Fetched(Secret<Vec<u8>>),
    Rehearsing(Box<Rehearsing>),
    StartingGuard(GuardStart),
    /// The rest is in the journal.
    Downloading,
}

struct Rehearsing {
    /// The one that is to follow.
    trial: Trial,
    rehearsal: Rehearsal,
    result: Option<Result<(), Finding>>,
    /// A server that is only busy is asked again.
    retry: Retry,
}

struct GuardStart {
    since: Duration,
    is_source_synced: bool,
    apply: AwaitedApply,
    /// That apply has been launched, and is given time to show.
    is_launched: bool,
    /// The Node has shown the offer and the report of a coming reboot at once.
    is_announced: bool,
}

pub struct Updater {
    container: String,
    guard: String,
    journal: StoredFile<Journal>,
    /// The file may be the guard's now, so it is read again in each pass.
    is_handed_over: bool,
    work: Option<(String, OfferStage)>,
    downloading: download::Downloading,
    /// After a write of the journal has failed, its next try.
    save_retry: Retry,
    /// When the last action may be taken again.
    retry: Retry,
    last_action: Option<Action>,
    started_on: Option<Timestamp>,
    /// The codes of the agent's errors, and since when it has been at rest with them.
    steady: Option<(Vec<Code>, Duration)>,
    told: Option<UpdateReport>,
}

impl UpdaterPlan {
    fn wait(recheck: Duration) -> Self {
        Self {
            recheck: Some(recheck),
            ..Self::default()
        }
    }
}

fn doing(trial: &Trial) -> String {
    match trial.reboot.as_ref().map(|reboot| &reboot.leg) {
        _ if trial.progress.is_none() => "starting its guard",
        _ if trial.is_rolling_back() => "rolling back",
        Some(Leg::Before | Leg::Leaving(_)) => "rebooting",
        _ => "on trial",
    }
    .into()
}

impl Updater {
    pub fn new(container: &str, host: &dyn HostView) -> Self {
        let mut journal: StoredFile<Journal> = StoredFile::open(journal::path(container), host);

        let is_handed_over = journal.progress().is_some();
        if let Some(trial) = journal.trial.take_if(|_| !is_handed_over) {
            // Its snapshot may be out of date, and nothing has been changed yet.
            journal.end(
                &trial.offer,
                Outcome::Refused,
                "the agent restarted before its guard had started; run `hybridctl apply` again",
            );
        }
        Self {
            container: container.into(),
            guard: format!("{container}{GUARD_SUFFIX}"),
            told: journal.saved.last.clone(),
            journal,
            is_handed_over,
            work: None,
            downloading: download::Downloading::default(),
            save_retry: Retry::default(),
            retry: Retry::default(),
            last_action: None,
            started_on: host.file(&HostPath::user_data_of(container)).modified(),
            steady: None,
        }
    }

    /// Reads what the guard has written.
    pub fn look(&mut self, host: &dyn HostView) {
        if self.is_handed_over {
            self.journal
                .read_again(journal::path(&self.container), host);

            self.is_handed_over = self.journal.progress().is_some();
        }
    }

    pub fn read_failure(&self) -> Option<&Finding> {
        self.journal.read_failure()
    }

    pub fn journal_warning(&self, now: Now) -> Option<Finding> {
        self.journal.warning(now)
    }

    pub fn trial(&self) -> Option<&Trial> {
        self.journal.trial.as_ref()
    }

    pub fn is_on_trial(&self) -> bool {
        self.journal.trial.is_some()
    }

    /// Whether some settings are not as they are to stay.
    pub fn is_busy(&self) -> bool {
        self.is_on_trial() || self.journal.download.is_some()
    }

    /// An operator may be waiting for a result, even from user-data that turns reports off.
    pub fn owes_a_report(&self) -> bool {
        self.is_busy() || self.journal.is_still_offered
    }

    /// The version that a download has put in the spare bank.
    pub fn staged(&self, host: &dyn HostView) -> Option<Version> {
        let (version, boot) = self.journal.staged.as_ref()?;
        (*boot == boot_id(host)).then_some(*version)
    }

    pub fn report(&self) -> Option<UpdateReport> {
        let (offer, doing) = match (&self.journal.trial, &self.journal.download, &self.work) {
            (Some(trial), ..) => (&trial.offer, doing(trial)),
            (_, Some(download), _) => {
                (&download.offer, format!("downloading {}", download.version))
            }
            (.., Some((offer, OfferStage::Rehearsing(..)))) => {
                (offer, "rehearsing the new values".into())
            }
            _ => return self.journal.last.clone(),
        };
        Some(UpdateReport {
            reboots: self.trial().is_some_and(|trial| trial.reboot.is_some()),
            ..UpdateReport::new(offer, None, &doing)
        })
    }

    /// For the console, once for each result.
    pub fn news(&mut self) -> Option<(Level, String)> {
        let last = self
            .journal
            .last
            .clone()
            .filter(|last| self.told.as_ref() != Some(last))?;
        let (outcome, reason) = (last.result?, self.told.insert(last).reason.clone());
        let level = if outcome == Outcome::Applied {
            Level::Info
        } else {
            Level::Warning
        };
        Some((level, format!("hybrid-agent: update {outcome}: {reason}")))
    }

    /// The write by which the guard learns the verdict of this pass.
    pub fn heartbeat(&mut self, health: &Health, is_settling: bool, now: Now) -> Option<Action> {
        let codes = Vec::from_iter(health.reasons.iter().map(|reason| reason.code));
        self.steady
            .take_if(|(earlier, _)| is_settling || *earlier != codes);
        if !is_settling {
            self.steady.get_or_insert((codes, now.elapsed));
        }
        self.journal.progress()?;
        let heartbeat = Heartbeat {
            started_on: self.started_on,
            errors: health
                .reasons
                .iter()
                .map(|reason| (reason.code.name().into(), reason.to_string()))
                .collect(),
            faults: Some(
                health
                    .reasons
                    .iter()
                    .map(|reason| (journal::fault(reason), reason.to_string()))
                    .collect(),
            ),
            steady_for: self.steady.as_ref().map(|(_, since)| now.elapsed - *since),
        };
        Some(save(
            journal::heartbeat_path(&self.container),
            format::encode(&heartbeat),
        ))
    }

    /// `node` is `None` until the node has user-data that takes updates, and a verdict.
    pub fn step(
        &mut self,
        live: &Settings,
        host: &dyn HostView,
        node: Option<&NodeState>,
        seen_node: Option<SeenNode>,
        now: Now,
    ) -> UpdaterPlan {
        if self.is_handed_over {
            return self.keep_guard(live, now);
        }
        if let Some(seen_node) = seen_node.as_ref().filter(|_| !self.is_busy()) {
            let last = self.journal.last.as_ref().map(|last| &last.offer);
            self.journal.is_still_offered &= seen_node.offer.as_ref() == last;
            self.work
                .take_if(|(offer, _)| Some(&*offer) != seen_node.offer.as_ref());
        }
        let is_guard_on = live.is_true(&container_key(&self.guard, "enabled"));
        let mut step = match (node, seen_node) {
            (_, seen_node) if self.is_on_trial() => {
                self.start_guard(live, host, seen_node.as_ref(), now)
            }
            _ if self.is_busy() => self.download(live, host, now),
            // Also for a guard that was stopped before it could disable itself.
            _ if is_guard_on => self.paced(self.set_guard("enabled", false), now),
            (Some(node), Some(seen_node)) => self.take_offer(node, seen_node, now),
            _ => UpdaterPlan::default(),
        };
        // No guard is started, and none is dismissed, before the journal says why.
        match self.journal.next_save() {
            Some(write) if self.is_on_trial() || self.save_retry.is_due(now) => {
                step.action = Some(write)
            }
            Some(_) => step.recheck = step.recheck.or(Some(SLOWEST_RETRY)),
            None => {}
        }
        step
    }

    fn set_guard(&self, name: &str, value: impl Into<serde_json::Value>) -> Action {
        Action::Commit(Settings::of(&container_key(&self.guard, name), value))
    }

    /// The same action again has to wait.
    fn paced(&mut self, action: Action, now: Now) -> UpdaterPlan {
        let is_due = self.retry.is_due(now) || self.last_action.as_ref() != Some(&action);
        UpdaterPlan {
            action: is_due.then_some(action),
            ..UpdaterPlan::wait(BETWEEN_TRIES)
        }
    }

    fn refuse(&mut self, reason: &str) {
        if let Some(trial) = self.journal.trial.take() {
            self.journal.end(&trial.offer, Outcome::Refused, reason);
        } else if let (Some(download), None) =
            (self.journal.download.clone(), &self.journal.saved.download)
        {
            self.journal.end(&download.offer, Outcome::Refused, reason);
        }
        self.work = None;
    }

    /// The result of a [`UpdaterPlan`]'s action.
    pub fn finished(&mut self, action: Action, result: Result<(), Finding>, now: Now) {
        if !matches!(action, Action::Save(..)) {
            self.note_for_download(&action);
            (self.retry, self.last_action) = (Retry::after(BETWEEN_TRIES, now), Some(action));
            return;
        }
        // Even a write that failed may have reached the guard, so the file decides.
        self.is_handed_over = self.journal.progress().is_some();
        self.save_retry = result
            .as_ref()
            .map_or(Retry::after(SLOWEST_RETRY, now), |()| Retry::default());
        match result {
            Ok(()) => self.journal.note_saved(),
            Err(why) if !self.is_handed_over => self.refuse(&format!(
                "the snapshot of the old values cannot be kept: {why}"
            )),
            Err(_) => {}
        }
    }
}
