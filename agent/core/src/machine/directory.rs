//! The agent's persistent directory, as it is found at a start.

use crate::bottlerocket::container::{ENROLLMENT, LAST_VALID, RECORD, STATE, STATUS, USER_DATA};
use crate::bottlerocket::host::{FileData, HostView, Os, Seen};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::enrollment::{Enroller, Holdings};
use crate::finding::{Code, Finding};
use crate::health::{Recorded, expired_since};
use crate::reconcile::{Action, Record};
use crate::secret::Secret;
use crate::status::{Renewal, State, Status};
use crate::stored::{self, FORMAT, Stored};
use crate::userdata::{Adopted, Context, Sources};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

pub struct Directory {
    pub(super) container: String,
    /// Read once: a change restarts the container, and the file is torn just before that.
    pub(super) sources: Sources,
    pub(super) state: StoredFile<Stored>,
    pub(super) record: StoredFile<Record>,
    pub(super) enrollment: StoredFile<Holdings>,
}

impl Directory {
    pub fn read(container: &str, host: &dyn HostView) -> Self {
        let path = |name| HostPath::of_container(container).join(name);
        let user_data = |name| match host.file(&path(name)) {
            Seen::Missing => Ok(None),
            Seen::File(data, _) => Ok(Some(data.content)),
            Seen::Unreadable(why) => {
                let cause = format!("this cannot be read ({why})");
                Err(Code::Unreadable.at(path(name), cause, "set the container's user-data again"))
            }
        };
        Self {
            container: container.into(),
            sources: Sources {
                current: user_data(USER_DATA).map(Option::unwrap_or_default),
                last_valid: user_data(LAST_VALID).ok().flatten(),
            },
            state: StoredFile::open(path(STATE), host),
            record: StoredFile::open(path(RECORD), host),
            enrollment: StoredFile::open(path(ENROLLMENT), host),
        }
    }

    /// The settings against which user-data is read. A helper that the agent took out of them still
    /// says where its pair goes.
    pub fn settings_for_user_data(&self, live: &Settings) -> Settings {
        self.record.saved.with_removed_helper(live)
    }

    pub fn adopt(
        &self,
        settings: &Settings,
        os: Option<&Os>,
        host: &dyn HostView,
        now: Timestamp,
    ) -> Adopted {
        self.sources.adopt(self.context(settings, os, host, now))
    }

    /// What the node holds, if its user-data enrolls.
    pub(crate) fn enrollment(
        &self,
        settings: &Settings,
        host: &dyn HostView,
        now: Timestamp,
    ) -> Option<(Enroller, &Holdings)> {
        let (adopted, options) = self
            .sources
            .adopt_whole(self.context(settings, None, host, now));
        Some((
            Enroller::new(options.enroll?, adopted.spec?.role?.node_name),
            &self.enrollment.saved,
        ))
    }

    pub(super) fn context<'a>(
        &'a self,
        settings: &'a Settings,
        os: Option<&Os>,
        host: &'a dyn HostView,
        now: Timestamp,
    ) -> Context<'a> {
        Context {
            origin: "user-data",
            container: &self.container,
            settings,
            os_version: os.and_then(Os::version),
            host: Some(host),
            now,
            in_use: false,
        }
    }

    pub(super) fn path(&self, name: &str) -> HostPath {
        HostPath::of_container(&self.container).join(name)
    }

    pub(super) fn spare_status(&self) -> HostPath {
        spare_status(&self.container)
    }
}

/// The status goes here, in memory, while the disk cannot take it.
fn spare_status(container: &str) -> HostPath {
    HostPath::in_memory(container, STATUS)
}

fn recorded(container: &str, host: &dyn HostView) -> Option<Recorded> {
    let read = |path: HostPath| stored::decode(host.file(&path).bytes());
    read(spare_status(container)).or_else(|| read(HostPath::of_container(container).join(STATUS)))
}

/// `None` unless the last pass was of a node that enrolls.
pub fn recorded_renewal(container: &str, host: &dyn HostView) -> Option<Renewal> {
    recorded(container, host)?.renewal
}

/// What the last pass recorded, with its times judged against the clock.
pub fn recorded_status(container: &str, host: &dyn HostView, now: Timestamp) -> Status {
    let directory = HostPath::of_container(container);
    let mut status = recorded(container, host)
        .map(|its| its.status)
        .unwrap_or_else(|| {
            let mut status = Status::default();
            let cause = "the agent has recorded nothing here yet";
            let remedy = "check that its host container is enabled and its image can be pulled";
            status.report(
                State::Waiting,
                &Code::NoStatus.at(&directory, cause, remedy),
            );
            status
        });
    for finding in expired_since(&status, now) {
        status.report(State::Degraded, &finding);
    }
    status
}

pub(super) fn save(path: HostPath, bytes: Vec<u8>) -> Action {
    Action::Save(path, FileData::new(bytes, 0o600))
}

/// A JSON file with a format version.
pub(super) struct StoredFile<T> {
    path: HostPath,
    /// What the file holds now.
    pub saved: T,
    /// Nothing could be read, though a file may have been there.
    pub is_new: bool,
    pub problem: Option<Finding>,
    /// Bytes that could not be read, and have yet to be copied aside.
    pub damaged: Option<Secret<Vec<u8>>>,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> StoredFile<T> {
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
        let saved = stored::decode(seen.bytes());
        let is_damaged = saved.is_none() && *seen != Seen::Missing;
        let problem = is_damaged.then(|| {
            let cause = format!("it is damaged, so the agent starts a new one, and keeps the old as {path}.damaged");
            let remedy = "check the disk; the agent learns again what it needs, and repeats no append that shows in its file";
            Code::StateUnreadable.at(&path, cause, remedy)
        });
        Self {
            path,
            is_new: saved.is_none(),
            saved: saved.unwrap_or_default(),
            problem,
            damaged: is_damaged.then(|| Secret::new(seen.bytes().into())),
        }
    }

    /// The next write that brings the file nearer to holding `content`.
    pub fn next_save(&self, content: &T) -> Option<Action> {
        if let Some(bytes) = &self.damaged {
            let aside = HostPath::known(&format!("{}.damaged", self.path.as_str()));
            return Some(save(aside, bytes.expose().clone()));
        }
        let replaces_damage = self.is_new && self.problem.is_some();
        (replaces_damage || self.saved != *content)
            .then(|| save(self.path.clone(), stored::encode(content)))
    }

    /// For when the write of [`Self::next_save`] has succeeded.
    pub fn note_saved(&mut self, content: T) {
        if self.damaged.take().is_none() {
            (self.saved, self.is_new) = (content, false);
        }
    }
}

fn later_format(bytes: &[u8]) -> Option<u64> {
    let file: serde_json::Value = serde_json::from_slice(bytes).ok()?;
    file["format"]
        .as_u64()
        .filter(|format| *format > FORMAT.into())
}
