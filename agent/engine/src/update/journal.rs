//! What the agent and its guard tell each other, in files. The two may be of different releases, so
//! add fields with defaults, and change nothing else.
//!
//! The journal has one writer at a time. It is the agent's until that gives the trial a [`Progress`],
//! and the guard's from then until the trial is taken out of it.

use crate::store::originals::SavedFile;
use crate::update::awaited::AwaitedApply;
use hybrid_core::bottlerocket::container::JOURNAL;
use hybrid_core::bottlerocket::host::{Generator, Version};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::Finding;
use hybrid_core::protocol::report::{Outcome, UpdateReport};
use hybrid_core::vault::Vault;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// An offer lasts for 15 minutes, in which no node is offered nearly so many.
const OFFERS_KEPT: usize = 100;

/// It has no `Debug`, since a trial holds the node's secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Journal {
    /// The hashes of the offers that have ended, the latest first.
    pub tried: Vec<String>,
    pub last: Option<UpdateReport>,
    /// The last offer has not been seen to leave the Node, so it is no replay to find it there.
    pub is_still_offered: bool,
    pub trial: Option<Trial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub download: Option<Download>,
    /// What the last download has put in the spare bank, with the ID of that boot. Bottlerocket forgets it at the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged: Option<(Version, String)>,
}

/// It needs no guard, since it changes nothing that runs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Download {
    pub offer: String,
    pub version: Version,
    /// The value that `updates.version-lock` gets back afterwards.
    pub earlier_lock: String,
}

/// The part of a trial that spans boots. The ID of the boot and the running version are the evidence of how far it has got.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Reboot {
    /// `None` if the OS stays the same.
    pub switch: Option<Switch>,
    /// The ID of the boot in which the trial began.
    pub first_boot: String,
    pub leg: Leg,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Switch {
    pub from: Version,
    pub to: Version,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Leg {
    Before,
    /// With the ID of the boot that is to end.
    Leaving(String),
    Trying,
    /// The same, for a roll-back.
    Returning(String),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub offer: String,
    pub timeout: Duration,
    pub was_ready: bool,
    /// The codes of what was wrong with the node already.
    pub earlier_errors: BTreeSet<String>,
    /// The same with their places, as [`fault`] spells them.
    #[serde(default)]
    pub earlier_faults: BTreeSet<String>,
    /// The settings that the guard commits, nested. The new agent commits those that its user-data maps to.
    pub after: Value,
    /// The snapshot: the old value of every setting that either may commit.
    pub before: Value,
    /// Those that had no value.
    pub created: BTreeSet<String>,
    /// What was at each path that only the new user-data writes.
    pub files: BTreeMap<String, Option<SavedFile>>,
    #[serde(default)]
    pub removal: Removal,
    /// The keys of the snapshot that were weak.
    #[serde(default)]
    pub weak: BTreeSet<String>,
    /// By their keys, the kernel's own values for the sysctls of the snapshot.
    #[serde(default)]
    pub sysctls: BTreeMap<String, String>,
    #[serde(default)]
    pub proofs: Proofs,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    pub progress: Option<Progress>,
    /// The guard's, which are told with the result.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub warnings: BTreeSet<String>,
}

/// What an update takes away, besides the defaults that it commits.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    /// The keys to unlink. A value that the update has for one only ends its effect.
    pub unset: BTreeSet<String>,
    pub regenerated: BTreeMap<String, Generator>,
}

/// What a trial must show of things that the node will need only later.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Proofs {
    /// Kubelet must log in anew, since its cached token would hide a broken login for 14 minutes.
    pub login: bool,
    pub vault: Option<Vault>,
    /// The host containers that must run.
    pub containers: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Counts the time for which the machine is off. `spent` holds if the clock is set back.
    pub deadline: Timestamp,
    pub spent: Duration,
    /// What keeps the trial from passing, and so the reason if it ends now.
    #[serde(rename = "lacking")]
    pub blocked_by: String,
    pub is_rolling_back: bool,
    /// How many steps of this direction are done.
    pub step: usize,
    pub awaited: Option<AwaitedApply>,
    #[serde(default)]
    pub has_taken_every_step: bool,
}

/// What the agent says of itself while a trial is open.
#[derive(Serialize, Deserialize)]
pub struct Heartbeat {
    /// The time of its user-data's file when it started. Bottlerocket rewrites that before each restart.
    pub started_on: Option<Timestamp>,
    /// Why it is not `configured`, by code.
    pub errors: BTreeMap<String, String>,
    /// The same by [`fault`]. An agent of release 0.3.0 does not say.
    pub faults: Option<BTreeMap<String, String>>,
    /// For how long it has had these codes, with none of its own work under way. `None` while some is.
    pub steady_for: Option<Duration>,
}

/// The same for two findings of one code at one place.
pub fn fault(finding: &Finding) -> String {
    format!("{}: {}", finding.code, finding.place)
}

pub fn path(agent: &str) -> HostPath {
    HostPath::of_container(agent).join(JOURNAL)
}

pub fn heartbeat_path(agent: &str) -> HostPath {
    HostPath::in_memory(agent, "pulse.json")
}

/// A guard that has started writes its trial's hash here.
pub fn ready_path(agent: &str) -> HostPath {
    HostPath::in_memory(agent, "guard-ready")
}

impl Journal {
    /// Records the result and erases the snapshot, which one write then does on disk.
    pub fn end(&mut self, offer: &str, outcome: Outcome, reason: &str) {
        self.tried.retain(|other| other != offer);
        self.tried.insert(0, offer.into());
        self.tried.truncate(OFFERS_KEPT);
        let warnings = self.trial.iter().flat_map(|trial| &trial.warnings);
        let reason = warnings.fold(reason.to_owned(), |all, next| format!("{all}; {next}"));
        self.last = Some(UpdateReport::new(offer, Some(outcome), &reason));
        if self
            .trial
            .as_ref()
            .is_some_and(|trial| trial.reboot.is_some())
        {
            self.staged = None;
        }
        (self.is_still_offered, self.trial, self.download) = (true, None, None);
    }

    pub fn progress_mut(&mut self) -> Option<&mut Progress> {
        self.trial.as_mut()?.progress.as_mut()
    }

    pub fn progress(&self) -> Option<&Progress> {
        self.trial.as_ref()?.progress.as_ref()
    }
}

impl Removal {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.unset
            .iter()
            .chain(self.regenerated.keys())
            .map(String::as_str)
    }
}

impl Trial {
    pub fn is_rolling_back(&self) -> bool {
        self.progress
            .as_ref()
            .is_some_and(|progress| progress.is_rolling_back)
    }

    pub fn switch(&self) -> Option<Switch> {
        self.reboot.as_ref()?.switch
    }

    /// For how long the new agent must be well.
    pub fn window(&self) -> Duration {
        self.timeout / 5
    }

    /// How long the guard may take to start.
    pub fn time_to_start_guard(&self) -> Duration {
        self.timeout.min(Duration::from_mins(3))
    }

    /// After this, an apply counts as lost.
    pub fn time_to_apply(&self) -> Duration {
        self.window().min(Duration::from_secs(10))
    }

    /// Nothing wakes either program when the other writes, so both look this often.
    pub fn poll(&self) -> Duration {
        (self.window() / 20).min(Duration::from_secs(1))
    }
}
