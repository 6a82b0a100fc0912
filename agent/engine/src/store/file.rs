//! A JSON file with a format version, which may be damaged or of a later release.

use crate::action::Action;
use crate::timing::Now;
use derive_more::Deref;
use derive_more::DerefMut;
use hybrid_core::bottlerocket::host::{FileData, HostView, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::format::{self, FORMAT};
use hybrid_core::secret::Secret;
use serde::{Serialize, de::DeserializeOwned};
use std::time::Duration;

/// How long a file that could not be opened is mentioned.
const WEEK: Duration = Duration::from_hours(7 * 24);

pub fn save(path: HostPath, bytes: Vec<u8>) -> Action {
    Action::Save(path, FileData::new(bytes, 0o600))
}

/// It dereferences to the working copy, which is ahead of the file until it is saved.
#[derive(Deref, DerefMut)]
pub struct StoredFile<T> {
    #[deref]
    #[deref_mut]
    working: T,
    path: HostPath,
    /// What the file holds now.
    pub saved: T,
    /// Nothing could be read, though a file may have been there.
    pub is_new: bool,
    pub problem: Option<Finding>,
    /// The read itself failed, so the content may be whole.
    is_unreadable: bool,
    /// Bytes that make no sense, and have yet to be copied aside.
    damaged: Option<Secret<Vec<u8>>>,
}

impl<T: Clone + Default + PartialEq + Serialize + DeserializeOwned> StoredFile<T> {
    pub fn open(path: HostPath, host: &dyn HostView) -> Self {
        let seen = host.file(&path);
        if let Some(format) = later_format(seen.bytes()) {
            // That release will want its file again, so this one keeps its own beside it.
            let beside = HostPath::known(&format!("{}.format-{FORMAT}", path.as_str()));
            let cause = format!(
                "a later release wrote this in format {format}, so this one leaves it alone and uses {beside}"
            );
            let problem = Code::StateUnreadable.at(
                &path,
                cause,
                "go back to the later release, or delete the file",
            );
            return Self {
                problem: Some(problem),
                ..Self::decode(&host.file(&beside), beside)
            };
        }
        Self::decode(&seen, path)
    }

    fn decode(seen: &Seen, path: HostPath) -> Self {
        let saved: Option<T> = format::decode(seen.bytes());
        let is_damaged = saved.is_none() && matches!(seen, Seen::File(..));
        let cause = match seen {
            Seen::Unreadable(why) => Some(format!(
                "it cannot be read ({why}), so the agent starts a new one within two minutes"
            )),
            _ => is_damaged.then(|| {
                format!("it is damaged, so the agent starts a new one, and keeps the old as {path}.damaged")
            }),
        };
        let remedy = "check the disk; the agent learns again what it needs, and repeats no append that shows in its file";
        let problem = cause.map(|cause| Code::StateUnreadable.at(&path, cause, remedy));
        Self {
            path,
            is_new: saved.is_none(),
            working: saved.clone().unwrap_or_default(),
            saved: saved.unwrap_or_default(),
            problem,
            is_unreadable: matches!(seen, Seen::Unreadable(why) if why != Seen::NOT_REGULAR),
            damaged: is_damaged.then(|| Secret::new(seen.bytes().into())),
        }
    }

    /// Drops any unsaved change. If the read fails, what the file last held stands.
    pub fn read_again(&mut self, path: HostPath, host: &dyn HostView) {
        let file = Self::open(path, host);
        if file.is_unreadable {
            self.working = self.saved.clone();
        } else {
            *self = file;
        }
    }

    pub fn is_saved(&self) -> bool {
        self.saved == self.working
    }

    pub fn read_failure(&self) -> Option<&Finding> {
        self.problem.as_ref().filter(|_| self.is_unreadable)
    }

    pub fn warning(&self, now: Now) -> Option<Finding> {
        self.problem.clone().filter(|_| now.elapsed < WEEK)
    }

    /// The next write that brings the file nearer to the working copy.
    pub fn next_save(&self) -> Option<Action> {
        if let Some(bytes) = &self.damaged {
            let aside = HostPath::known(&format!("{}.damaged", self.path.as_str()));
            return Some(save(aside, bytes.expose().clone()));
        }
        let replaces_damage = self.is_new && self.problem.is_some();
        (replaces_damage || !self.is_saved())
            .then(|| save(self.path.clone(), format::encode(&self.working)))
    }

    /// For when the write of [`Self::next_save`] has succeeded.
    pub fn note_saved(&mut self) {
        if self.damaged.take().is_none() {
            (self.saved, self.is_new) = (self.working.clone(), false);
        }
    }
}

fn later_format(bytes: &[u8]) -> Option<u64> {
    let file: serde_json::Value = serde_json::from_slice(bytes).ok()?;
    file["format"]
        .as_u64()
        .filter(|format| *format > FORMAT.into())
}
