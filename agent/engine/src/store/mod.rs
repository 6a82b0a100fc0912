//! What the agent keeps in its container's persistent store.

pub(crate) mod budget;
pub(crate) mod file;
pub(crate) mod originals;
pub(crate) mod record;
pub mod state;

use crate::action::Action;
use crate::enrollment::EnrollmentState;
use crate::timing::Now;
use file::StoredFile;
use hybrid_core::bottlerocket::container::{
    AUTHORITIES, ENROLLMENT, LAST_VALID, ORIGINALS, RECORD, STATE, USER_DATA,
};
use hybrid_core::bottlerocket::host::{HostView, Os, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{CONFIG, Settings};
use hybrid_core::cluster::Authorities;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use hybrid_core::userdata::{Adopted, Context, Sources};
use jiff::Timestamp;
use originals::Originals;
use record::Record;
use state::Stored;

#[derive(Clone, Copy)]
pub enum File {
    State,
    Record,
    Enrollment,
    Authorities,
    Originals,
    UserData,
}

/// When what the agent stores must be on disk, for an action.
#[derive(PartialEq)]
pub enum Saving {
    /// The action does not wait for a sync.
    Later,
    /// It is tried first, but a full disk must not stop credentials.
    Before,
    /// Without it the action could happen twice, or could not be undone.
    Required,
}

pub struct Store {
    pub container: String,
    /// Read once: a change restarts the container, and the file is torn just before that.
    pub sources: Sources,
    /// Valid user-data that has yet to be saved as the last valid copy.
    pub new_user_data: Option<Secret<Vec<u8>>>,
    pub state: StoredFile<Stored>,
    pub record: StoredFile<Record>,
    pub enrollment: StoredFile<EnrollmentState>,
    pub authorities: StoredFile<Authorities>,
    pub originals: StoredFile<Originals>,
}

/// For the guard too, which reads the file and never writes it.
pub fn authorities(container: &str, host: &dyn HostView) -> StoredFile<Authorities> {
    StoredFile::open(HostPath::of_container(container).join(AUTHORITIES), host)
}

impl Store {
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
            new_user_data: None,
            sources: Sources {
                current: user_data(USER_DATA).map(Option::unwrap_or_default),
                last_valid: user_data(LAST_VALID).ok().flatten(),
            },
            state: StoredFile::open(path(STATE), host),
            record: StoredFile::open(path(RECORD), host),
            enrollment: StoredFile::open(path(ENROLLMENT), host),
            authorities: authorities(container, host),
            originals: StoredFile::open(path(ORIGINALS), host),
        }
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

    pub fn context<'a>(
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

    pub fn path(&self, name: &str) -> HostPath {
        HostPath::of_container(&self.container).join(name)
    }

    /// Why one of the stored files could not be read, though it is there.
    pub fn read_failure(&self) -> Option<&Finding> {
        let failures = [
            self.state.read_failure(),
            self.record.read_failure(),
            self.enrollment.read_failure(),
            self.authorities.read_failure(),
            self.originals.read_failure(),
        ];
        failures.into_iter().flatten().next()
    }

    pub fn warnings(&self, now: Now) -> impl Iterator<Item = Finding> {
        let warnings = [
            self.state.warning(now),
            self.record.warning(now),
            self.enrollment.warning(now),
            self.authorities.warning(now),
            self.originals.warning(now),
        ];
        warnings.into_iter().flatten()
    }

    /// Whether `state.json` was lost, so that an append which shows in its file counts as done.
    pub fn has_lost_state(&self) -> bool {
        let last_valid = self.sources.last_valid.as_ref();
        let has_run_before =
            last_valid.is_some() && self.sources.current.as_ref().ok() == last_valid;
        self.state.is_new && (has_run_before || self.state.problem.is_some())
    }

    pub fn saving_before(&self, action: &Action) -> Saving {
        match action {
            Action::Append(..) | Action::RestartControl => Saving::Required,
            Action::Commit(changes)
                if changes.get(CONFIG).is_some() && self.record.removed_helper.is_some() =>
            {
                Saving::Required
            }
            Action::Commit(_) if self.state.awaited_render.is_some() => Saving::Before,
            _ => Saving::Later,
        }
    }

    /// The write that this file needs next, if any.
    pub fn next_save(&self, file: File) -> Option<Action> {
        match file {
            File::State => self.state.next_save(),
            File::Record => self.record.next_save(),
            File::Enrollment => self.enrollment.next_save(),
            File::Authorities => self.authorities.next_save(),
            File::Originals => self.originals.next_save(),
            // The record holds what the old copy asked for, so it must be on disk first.
            File::UserData if self.record.saved.user_data != self.record.user_data => None,
            File::UserData => Some(file::save(
                self.path(LAST_VALID),
                self.new_user_data.clone()?.into_exposed(),
            )),
        }
    }

    pub fn note_saved(&mut self, file: File) {
        match file {
            File::State => self.state.note_saved(),
            File::Record => self.record.note_saved(),
            File::Enrollment => self.enrollment.note_saved(),
            File::Authorities => self.authorities.note_saved(),
            File::Originals => self.originals.note_saved(),
            File::UserData => self.sources.last_valid = self.new_user_data.take(),
        }
    }
}
