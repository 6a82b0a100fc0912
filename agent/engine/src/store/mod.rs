//! The agent's persistent directory, as it is found at a start.

pub mod budget;
pub mod file;
pub mod record;
pub mod state;

use crate::enrollment::Holdings;
use file::StoredFile;
use hybrid_core::bottlerocket::container::{
    AUTHORITIES, ENROLLMENT, LAST_VALID, RECORD, STATE, USER_DATA,
};
use hybrid_core::bottlerocket::host::{HostView, Os, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::cluster::Authorities;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::userdata::{Adopted, Context, Sources};
use jiff::Timestamp;
use record::Record;
use state::Stored;

pub struct Directory {
    pub container: String,
    /// Read once: a change restarts the container, and the file is torn just before that.
    pub sources: Sources,
    pub state: StoredFile<Stored>,
    pub record: StoredFile<Record>,
    pub enrollment: StoredFile<Holdings>,
    pub authorities: StoredFile<Authorities>,
}

/// For the guard too, which reads the file and never writes it.
pub fn authorities(container: &str, host: &dyn HostView) -> StoredFile<Authorities> {
    StoredFile::open(HostPath::of_container(container).join(AUTHORITIES), host)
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
            authorities: authorities(container, host),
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

    pub fn holdings(&self) -> &Holdings {
        &self.enrollment.saved
    }

    /// Those that user-data has stopped asking for. They stay in the host's settings.
    pub fn dropped_labels(&self) -> impl Iterator<Item = &String> {
        self.record.saved.dropped_labels.keys()
    }

    pub fn authorities(&self) -> &Authorities {
        &self.authorities.saved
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
        self.state
            .read_failure()
            .or(self.record.read_failure())
            .or(self.enrollment.read_failure())
            .or(self.authorities.read_failure())
    }
}
