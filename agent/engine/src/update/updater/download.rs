//! Has the OS download one version to its spare bank. Only `updates.version-lock` can name that
//! version, so the setting is borrowed for as long as it takes.

use super::{BETWEEN_TRIES, OfferStage, SLOWEST_RETRY, Updater, UpdaterPlan};
use crate::action::Action;
use crate::calls::{Call, Response};
use crate::os_update::OsCall;
use crate::timing::{Now, Retry};
use crate::update::journal::Download;
use crate::update::node_state::NodeState;
use hybrid_core::bottlerocket::host::{HostView, Version, boot_id};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::http::CallError;
use hybrid_core::protocol::report::Outcome;
use std::time::Duration;

const LOCK: &str = "updates.version-lock";
const UNLOCKED: &str = "latest";
/// The updater reads the lock from this file, and not from the API.
const RENDERED: &str = "/etc/updog.toml";
const POLL: Duration = Duration::from_millis(250);
const TIME_TO_APPLY: Duration = Duration::from_secs(10);
const MOST_APPLIES: u32 = 6;
const MOST_TRIES: u32 = 3;
const TIME_TO_SET_LOCK: Duration = Duration::from_mins(10);

/// What this run of the agent has done about the download. A later run begins anew.
#[derive(Default)]
pub struct Downloading {
    since: Option<Duration>,
    is_lock_synced: bool,
    applies: Retry,
    tries: Retry,
    has_begun: bool,
    result: Option<Result<(), String>>,
}

impl Updater {
    pub(super) fn begin_download(
        &mut self,
        offer: &str,
        version: Version,
        node: &NodeState,
    ) -> OfferStage {
        let earlier_lock = node.seen.settings.text(LOCK).unwrap_or(UNLOCKED).into();
        self.journal.download = Some(Download {
            offer: offer.into(),
            version,
            earlier_lock,
        });
        (self.journal.staged, self.downloading) = (None, Downloading::default());
        OfferStage::Downloading
    }

    pub(super) fn download(
        &mut self,
        live: &Settings,
        host: &dyn HostView,
        now: Now,
    ) -> UpdaterPlan {
        // The earlier lock must be on disk before it is replaced.
        let Some(download) = self
            .journal
            .download
            .clone()
            .filter(|_| self.journal.saved.download.is_some())
        else {
            return UpdaterPlan::wait(POLL);
        };
        let ours = download.version.to_string();
        let Some(result) = self.downloading.result.clone() else {
            let since = *self.downloading.since.get_or_insert(now.elapsed);
            let setting = self.hold_lock(&ours, live, host, now);
            if setting.is_some()
                && !self.downloading.has_begun
                && now.elapsed > since + TIME_TO_SET_LOCK
            {
                self.downloading.result = Some(Err(format!(
                    "settings.{LOCK} does not stay as the agent sets it; stop whatever else sets it"
                )));
            }
            return setting.unwrap_or_else(|| self.call_for_download(download.version, now));
        };
        // A value that someone has set meanwhile is theirs.
        let is_borrowed = [&ours, &download.earlier_lock]
            .iter()
            .any(|value| live.text(LOCK) == Some(value));
        if let Some(plan) = is_borrowed
            .then(|| self.hold_lock(&download.earlier_lock, live, host, now))
            .flatten()
        {
            return plan;
        }
        match result {
            Ok(()) => {
                self.journal.end(
                    &download.offer,
                    Outcome::Applied,
                    &format!("{ours} is in the spare bank"),
                );
                self.journal.staged = Some((download.version, boot_id(host)));
            }
            Err(why) => self.journal.end(&download.offer, Outcome::Refused, &why),
        }
        self.work = None;
        UpdaterPlan::wait(Duration::ZERO)
    }

    fn call_for_download(&mut self, version: Version, now: Now) -> UpdaterPlan {
        self.downloading.has_begun = true;
        match self.downloading.tries {
            tries if tries.is_due(now) => UpdaterPlan {
                call: Some(Call::Os(OsCall::Download(version))),
                ..UpdaterPlan::default()
            },
            tries => UpdaterPlan::wait(tries.due - now.elapsed),
        }
    }

    /// `None` once the lock has this value, on disk and in the updater's file.
    fn hold_lock(
        &mut self,
        value: &str,
        live: &Settings,
        host: &dyn HostView,
        now: Now,
    ) -> Option<UpdaterPlan> {
        let own = &mut self.downloading;
        let is_rendered = host
            .file(&HostPath::known(RENDERED))
            .text()
            .contains(&format!("version_lock = \"{value}\""));
        let action = if live.text(LOCK) != Some(value) {
            own.is_lock_synced = false;
            return Some(self.paced(Action::Commit(Settings::of(LOCK, value)), now));
        } else if !own.is_lock_synced {
            own.applies = Retry::after(TIME_TO_APPLY, now);
            Some(Action::Sync(vec![LOCK.into()]))
        } else if is_rendered || own.applies.count > MOST_APPLIES {
            return None;
        } else {
            own.applies.is_due(now).then(|| {
                own.applies.back_off(TIME_TO_APPLY, TIME_TO_APPLY, now);
                Action::apply(LOCK)
            })
        };
        Some(UpdaterPlan {
            action,
            ..UpdaterPlan::wait(POLL)
        })
    }

    /// Takes note of an action that has been taken.
    pub(super) fn note_for_download(&mut self, action: &Action) {
        self.downloading.is_lock_synced |= matches!(action, Action::Sync(_));
    }

    pub(super) fn downloaded(&mut self, answer: Result<Response, CallError>, now: Now) {
        let result = match answer {
            Ok(Response::Os(result)) => result,
            Ok(_) => return,
            Err(error) => Err(error.finding().to_string()),
        };
        self.downloading
            .tries
            .back_off(BETWEEN_TRIES, SLOWEST_RETRY, now);
        if result.is_ok() || self.downloading.tries.count >= MOST_TRIES {
            self.downloading.result = Some(result);
        }
    }
}
