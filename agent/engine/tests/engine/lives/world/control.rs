//! The control container, and the SSM agent in it.

use super::{Event, World};
use crate::disk::rotation;
use crate::lives::{MINUTE, SECOND};
use hybrid_core::bottlerocket::path::CONTROL_SSM_DIR;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, CONTROL_USER_DATA};
use hybrid_core::identity::ssm::CONTROL_ROOT;

impl World {
    pub fn restart_control(&mut self) {
        let is_controls =
            |event: &Event| matches!(event, Event::StartControl | Event::Fetch | Event::Write(..));
        self.events.retain(|(_, event)| !is_controls(event));
        self.disk
            .files
            .retain(|path, _| !path.starts_with(CONTROL_ROOT));
        let user_data = self.live.decoded(CONTROL_USER_DATA).into_exposed();
        self.happen(Event::Write(
            "/local/host-containers/control/user-data".into(),
            user_data,
        ));
        if self.live.is_true(CONTROL_ENABLED) {
            self.soon(Event::StartControl);
        }
    }

    pub fn fetch(&mut self) {
        if !self.aws_answers() || !self.live.has(CONTROL_USER_DATA) {
            self.failed_fetches += 1;
            let wait = if self.instance.is_some() {
                SECOND << self.failed_fetches.min(11)
            } else {
                45 * SECOND
            };
            return self.after(wait.min(30 * MINUTE), Event::Fetch);
        }
        self.failed_fetches = 0;
        let serial = self.sessions.len();
        let id = self
            .instance
            .get_or_insert_with(|| format!("mi-{serial:017x}"))
            .clone();
        let mut files = Vec::from(rotation(
            &id,
            self.open_session(&id),
            self.true_time(self.now),
        ));
        let registration = format!("{CONTROL_SSM_DIR}/registration");
        if !self
            .disk
            .text(&registration)
            .contains(&format!("{id}\",\"Region\":\"us-west-2\"}}"))
        {
            files.insert(
                0,
                (
                    registration,
                    format!(r#"{{"ManagedInstanceID":"{id}","Region":"us-west-2"}}"#),
                ),
            );
        }
        let mut delay = 0;
        for (path, content) in files {
            for length in [0, self.rng.usize(..content.len()), content.len()] {
                delay += self.rng.u64(1..30);
                self.after(delay, Event::Write(path.clone(), content[..length].into()));
            }
        }
        self.after(30 * MINUTE, Event::Fetch);
    }
}
