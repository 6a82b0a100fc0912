//! The agent's part in an update. It fetches an offer, checks and rehearses it, and starts a guard.
//! From then on the trial is the guard's, and the agent only tells it how the node is.

use super::Level;
use super::directory::{StoredFile, save};
use super::reporter::Sighting;
use crate::bottlerocket::container::USER_DATA;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::finding::{Code, Finding};
use crate::health::Health;
use crate::network::{Call, CallError, Response};
use crate::reconcile::Action;
use crate::rehearsal::Rehearsal;
use crate::report::{Outcome, UpdateReport};
use crate::secret::{Secret, fingerprint};
use crate::stored;
use crate::timing::{Now, backoff};
use crate::update::journal::{self, Journal, Progress, Pulse, Trial};
use crate::update::keys::{GUARD_SUFFIX, container_key, environment_file};
use crate::update::proposal::{self, Present};
use jiff::Timestamp;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const BETWEEN_TRIES: Duration = Duration::from_secs(2);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// The right to read an offer takes a moment to reach every API server. These tries span 12 s.
const MOST_EMPTY_FETCHES: u32 = 8;
/// Each repeat cuts short a pull of the guard's image.
const MOST_REPEATS: u32 = 3;

/// What the updater asks for in one pass.
#[derive(Default)]
pub struct Step {
    pub action: Option<Action>,
    pub call: Option<Call>,
    pub recheck: Option<Duration>,
    pub warning: Option<Finding>,
}

/// What has been done about the offer that is on the Node.
enum Stage {
    Fetching {
        failures: u32,
        empty: u32,
        due: Duration,
    },
    Fetched(Secret<Vec<u8>>),
    /// With the trial that is to follow, and the result once there is one.
    Rehearsing(Box<Trial>, Option<Result<(), Finding>>),
    Summoning(Summons),
}

struct Summons {
    since: Duration,
    /// The time of the guard's environment file before.
    rendered_at: Option<Timestamp>,
    is_source_synced: bool,
    is_enabled: bool,
    repeats: u32,
}

pub struct Updater {
    container: String,
    guard: String,
    file: StoredFile<Journal>,
    journal: Journal,
    /// The file may be the guard's now, so it is read again in each pass.
    is_handed_over: bool,
    work: Option<(String, Stage)>,
    /// After a write of the journal has failed, its next try.
    save_at: Duration,
    /// When the last action may be taken again.
    retry_at: Duration,
    last_action: Option<Action>,
    started_on: Option<Timestamp>,
    /// The codes of the agent's errors, and since when it has been at rest with them.
    steady: Option<(Vec<&'static str>, Duration)>,
    told: Option<UpdateReport>,
}

impl Step {
    fn wait(recheck: Duration) -> Self {
        Self {
            recheck: Some(recheck),
            ..Self::default()
        }
    }
}

impl Updater {
    pub fn new(container: &str, host: &dyn HostView) -> Self {
        let file: StoredFile<Journal> = StoredFile::open(journal::path(container), host);
        let mut journal = file.saved.clone();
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
            told: file.saved.last.clone(),
            file,
            journal,
            is_handed_over,
            work: None,
            save_at: Duration::ZERO,
            retry_at: Duration::ZERO,
            last_action: None,
            started_on: host
                .file(&HostPath::of_container(container).join(USER_DATA))
                .modified(),
            steady: None,
        }
    }

    /// Reads what the guard has written.
    pub fn look(&mut self, host: &dyn HostView) {
        if self.is_handed_over {
            self.file = StoredFile::open(journal::path(&self.container), host);
            self.journal = self.file.saved.clone();
            self.is_handed_over = self.journal.progress().is_some();
        }
    }

    pub fn is_on_trial(&self) -> bool {
        self.journal.trial.is_some()
    }

    pub fn is_rolling_back(&self) -> bool {
        self.journal
            .progress()
            .is_some_and(|its| its.is_rolling_back)
    }

    /// An operator may be waiting for a result, even from user-data that turns reports off.
    pub fn owes_a_report(&self) -> bool {
        self.is_on_trial() || self.journal.is_still_offered
    }

    pub fn report(&self) -> Option<UpdateReport> {
        let (offer, doing) = match (&self.journal.trial, &self.work) {
            (Some(trial), _) if self.is_rolling_back() => (&trial.offer, "rolling back"),
            (Some(trial), _) if trial.progress.is_some() => (&trial.offer, "on trial"),
            (Some(trial), _) => (&trial.offer, "starting its guard"),
            (None, Some((offer, Stage::Rehearsing(..)))) => (offer, "rehearsing the new values"),
            _ => return self.journal.last.clone(),
        };
        Some(UpdateReport::new(offer, None, doing))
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
    pub fn pulse(&mut self, health: &Health, is_settling: bool, now: Now) -> Option<Action> {
        let codes = Vec::from_iter(health.reasons.iter().map(|its| its.code));
        self.steady
            .take_if(|(earlier, _)| is_settling || *earlier != codes);
        if !is_settling {
            self.steady.get_or_insert((codes, now.elapsed));
        }
        self.journal.progress()?;
        let pulse = Pulse {
            started_on: self.started_on,
            errors: health
                .reasons
                .iter()
                .map(|its| (its.code.into(), its.to_string()))
                .collect(),
            steady_for: self.steady.as_ref().map(|(_, since)| now.elapsed - *since),
        };
        Some(save(
            journal::pulse_path(&self.container),
            stored::encode(&pulse),
        ))
    }

    /// `present` is `None` until the node has user-data that takes updates, and a verdict.
    pub fn step(
        &mut self,
        live: &Settings,
        host: &dyn HostView,
        present: Option<&Present>,
        sighting: Option<Sighting>,
        now: Now,
    ) -> Step {
        if self.is_handed_over {
            return self.keep_guard(live, now);
        }
        if let Some(sighting) = sighting.as_ref().filter(|_| !self.is_on_trial()) {
            let last = self.journal.last.as_ref().map(|last| &last.offer);
            self.journal.is_still_offered &= sighting.offer.as_ref() == last;
            self.work
                .take_if(|(offer, _)| Some(&*offer) != sighting.offer.as_ref());
        }
        let is_guard_on = live.is_true(&container_key(&self.guard, "enabled"));
        let mut step = match (self.is_on_trial(), present.zip(sighting)) {
            (true, _) => self.summon(live, host, now),
            // Also for a guard that was stopped before it could disable itself.
            (false, _) if is_guard_on => self.paced(self.set_guard("enabled", false), now),
            (false, Some((present, sighting))) => self.take_offer(present, sighting, now),
            (false, None) => Step::default(),
        };
        // No guard is started, and none is dismissed, before the journal says why.
        match self.file.next_save(&self.journal) {
            Some(write) if self.is_on_trial() || self.save_at <= now.elapsed => {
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
    fn paced(&mut self, action: Action, now: Now) -> Step {
        let is_due = self.retry_at <= now.elapsed || self.last_action.as_ref() != Some(&action);
        Step {
            action: is_due.then_some(action),
            ..Step::wait(BETWEEN_TRIES)
        }
    }

    fn keep_guard(&mut self, live: &Settings, now: Now) -> Step {
        let Some((trial, progress)) = self.journal.trial.as_ref().zip(self.journal.progress())
        else {
            return Step::default();
        };
        let is_overdue = now
            .wall
            .duration_since(progress.deadline)
            .try_into()
            .is_ok_and(|late: Duration| late > trial.timeout * 2);
        let mut step = Step::wait(if is_overdue {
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
        if let Some(commit) = image.and_then(|image| self.start_guard(image, live)) {
            step.action = self.paced(commit, now).action;
        }
        step
    }

    /// The next commit that the guard's entry needs.
    fn start_guard(&self, image: &str, live: &Settings) -> Option<Action> {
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

    fn take_offer(&mut self, present: &Present, sighting: Sighting, now: Now) -> Step {
        let Some(offer) = sighting
            .offer
            .clone()
            .filter(|_| !self.journal.is_still_offered)
        else {
            return Step::default();
        };
        let (_, stage) = self.work.take().unwrap_or((
            String::new(),
            Stage::Fetching {
                failures: 0,
                empty: 0,
                due: Duration::ZERO,
            },
        ));
        match self.advance(&offer, stage, present, sighting, now) {
            Ok((stage, step)) => {
                self.work = Some((offer, stage));
                step
            }
            Err((outcome, reason)) => {
                self.journal.end(&offer, outcome, &reason);
                Step::default()
            }
        }
    }

    /// An error is the end of the offer.
    fn advance(
        &mut self,
        offer: &str,
        stage: Stage,
        present: &Present,
        sighting: Sighting,
        now: Now,
    ) -> Result<(Stage, Step), (Outcome, String)> {
        let refused = |reason: &str| (Outcome::Refused, reason.to_owned());
        let call = |call| Step {
            call: Some(call),
            ..Step::default()
        };
        let (live, host) = (present.seen.settings, present.seen.host);
        let trial = match stage {
            _ if self.journal.tried.iter().any(|tried| tried == offer) => {
                return Err(refused(
                    "this offer has been tried before; run `hybridctl apply` to make a new one",
                ));
            }
            Stage::Fetching {
                empty: MOST_EMPTY_FETCHES..,
                ..
            } => {
                return Err(refused(
                    "the node can read no update with the offer's hash; run `hybridctl apply` again",
                ));
            }
            Stage::Fetching { due, .. } if due > now.elapsed => {
                return Ok((stage, Step::wait(due - now.elapsed)));
            }
            Stage::Fetching { .. } => {
                return Ok((stage, call(Call::FetchOffer(sighting.access.into()))));
            }
            Stage::Fetched(bytes) => {
                let proposal = proposal::consider(offer, bytes.expose(), &sighting.uid, present)
                    .map_err(|why| refused(&why))?;
                let proposal = proposal.ok_or((Outcome::Applied, "nothing differs".into()))?;
                if let Some(settings) = proposal.to_rehearse {
                    let image = live
                        .text(&container_key(&self.container, "source"))
                        .unwrap_or_default();
                    let rehearsal = Rehearsal::new(
                        live,
                        settings,
                        image,
                        present.spec.provider,
                        sighting.access,
                        host,
                    );
                    return Ok((
                        Stage::Rehearsing(proposal.trial.into(), None),
                        call(Call::Rehearse(rehearsal.into())),
                    ));
                }
                proposal.trial
            }
            Stage::Rehearsing(trial, Some(Ok(()))) => *trial,
            Stage::Rehearsing(_, Some(Err(why))) => {
                return Err(refused(&format!(
                    "the rehearsal of the new values failed, so nothing was changed: {}: {}; {}",
                    why.place, why.cause, why.remedy
                )));
            }
            Stage::Rehearsing(_, None) | Stage::Summoning(_) => {
                return Ok((stage, Step::default()));
            }
        };
        self.journal.trial = Some(trial);
        let rendered_at = host.file(&environment_file(&self.guard)).modified();
        Ok((
            Stage::Summoning(Summons {
                since: now.elapsed,
                rendered_at,
                is_source_synced: false,
                is_enabled: false,
                repeats: 0,
            }),
            Step::default(),
        ))
    }

    fn summon(&mut self, live: &Settings, host: &dyn HostView, now: Now) -> Step {
        let [source, enabled] = ["source", "enabled"].map(|name| container_key(&self.guard, name));
        let image = live
            .text(&container_key(&self.container, "source"))
            .unwrap_or_default();
        let commit = self.start_guard(image, live);
        let (Some(trial), Some((_, Stage::Summoning(summons)))) =
            (&mut self.journal.trial, &mut self.work)
        else {
            return Step::default();
        };
        let (poll, time_to_apply) = (trial.poll(), trial.time_to_apply());
        let action = if now.elapsed > summons.since + trial.time_to_summon() {
            let reason = format!(
                "the guard did not start in {} s, so a roll-back could not be pulled either; make sure that the node can pull {image}",
                trial.time_to_summon().as_secs()
            );
            self.refuse(&reason);
            return Step::wait(Duration::ZERO);
        } else if self.file.saved.trial.is_some() && self.save_at > now.elapsed {
            self.refuse(
                "the trial cannot be handed to its guard; free some space on the node's disk",
            );
            return Step::wait(Duration::ZERO);
        } else if live.text(&source) == Some(image)
            && !std::mem::replace(&mut summons.is_source_synced, true)
        {
            Action::Sync(vec![source])
        } else if let Some(commit) = commit {
            commit
        } else if host.file(&journal::ready_path(&self.container)).text() == trial.offer {
            trial.progress = Some(Progress {
                deadline: now.wall.checked_add(trial.timeout).unwrap_or(now.wall),
                spent: Duration::ZERO,
                lacking: "the guard was not running".into(),
                is_rolling_back: false,
                step: 0,
                awaited: None,
            });
            return Step::wait(poll);
        } else {
            let file = host.file(&environment_file(&self.guard));
            let is_applied = file.modified() != summons.rendered_at
                && !file.text().contains("CTR_ENABLED=false");
            let was_enabled = std::mem::replace(&mut summons.is_enabled, true);
            if !was_enabled {
                self.retry_at = now.elapsed + time_to_apply;
            }
            if is_applied || summons.repeats >= MOST_REPEATS || now.elapsed < self.retry_at {
                return Step::wait(poll);
            }
            (summons.repeats, summons.is_enabled) = (summons.repeats + 1, false);
            Action::Apply(vec![enabled])
        };
        Step {
            recheck: Some(poll),
            ..self.paced(action, now)
        }
    }

    fn refuse(&mut self, reason: &str) {
        if let Some(trial) = self.journal.trial.take() {
            self.journal.end(&trial.offer, Outcome::Refused, reason);
        }
        self.work = None;
    }

    /// The result of a [`Step`]'s action.
    pub fn finished(&mut self, action: Action, result: Result<(), Finding>, now: Now) {
        if !matches!(action, Action::Save(..)) {
            (self.retry_at, self.last_action) = (now.elapsed + BETWEEN_TRIES, Some(action));
            return;
        }
        // Even a write that failed may have reached the guard, so the file decides.
        self.is_handed_over = self.journal.progress().is_some();
        self.save_at = result
            .as_ref()
            .map_or(now.elapsed + SLOWEST_RETRY, |()| Duration::ZERO);
        match result {
            Ok(()) => self.file.note_saved(self.journal.clone()),
            Err(why) if !self.is_handed_over => self.refuse(&format!(
                "the snapshot of the old values cannot be kept: {why}"
            )),
            Err(_) => {}
        }
    }

    pub fn answered(&mut self, result: Result<Response, CallError>, is_rehearsal: bool, now: Now) {
        match (&mut self.work, result) {
            (Some((_, Stage::Rehearsing(_, verdict))), result) if is_rehearsal => {
                *verdict = Some(result.map(drop).map_err(Into::into));
            }
            _ if is_rehearsal => {}
            (Some((offer, stage @ Stage::Fetching { .. })), Ok(Response::Offer(Some(bytes))))
                if fingerprint(bytes.expose()) == *offer =>
            {
                *stage = Stage::Fetched(bytes);
            }
            (
                Some((
                    _,
                    Stage::Fetching {
                        failures,
                        empty,
                        due,
                    },
                )),
                result,
            ) => {
                *due = now.elapsed + backoff(FIRST_RETRY, SLOWEST_RETRY, *failures, now.jitter);
                *failures = failures.saturating_add(1);
                *empty += u32::from(result.is_ok());
            }
            _ => {}
        }
    }
}
