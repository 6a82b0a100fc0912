//! The control container: its start script and the SSM agent inside it.

use super::World;
use crate::sim::writes::Writes;
use crate::{cloud::Session, fixture};
use jiff::Timestamp;
use serde_json::Value;
use std::fs;

pub const SSM_DIRECTORY: &str = "/local/host-containers/control/ssm";
pub const CONTROL_ROOT: &str =
    "/run/host-containerd/io.containerd.runtime.v2.task/default/control/rootfs";
const RECORDED_ID: &str = "mi-0123456789abcdef0";

#[derive(Default)]
pub struct Control {
    pub running: bool,
    /// A failed fetch is followed by a wait longer than any test.
    pub backing_off: bool,
    pub writes: Writes,
    agent_started: bool,
}

/// A recorded file, for this instance.
fn recorded(name: &str, instance_id: &str) -> String {
    fixture(&format!("recorded/ssm/{name}")).replace(RECORDED_ID, instance_id)
}

pub fn credentials_file(session: &Session) -> String {
    fixture("recorded/ssm/credentials.1")
        .replace("FAKEACCESSKEYID00001", &session.key_id)
        .replace("fake/secret+key/1", &session.secret)
        .replace("fake//session+token/1==", &session.token)
}

pub fn identity_config(session: &Session) -> String {
    recorded("identity_config.1.json", &session.name)
        .replace("2026-01-15T13:00:00Z", &session.expires_at.to_string())
        .replace(
            "2026-01-15T12:00:00.123456789Z",
            &Timestamp::now().to_string(),
        )
}

impl World {
    pub fn instance_id(&self) -> Option<String> {
        let text = self.read(&format!("{SSM_DIRECTORY}/registration"))?;
        let registration: Value = serde_json::from_str(&text).ok()?;
        Some(registration["ManagedInstanceID"].as_str()?.into())
    }

    pub(in crate::sim) fn tick_control(&mut self) {
        if !self.control.running {
            self.control.running = true;
            fs::create_dir_all(self.path(CONTROL_ROOT).join("root")).unwrap();
        } else if !self.control.writes.is_done() {
            self.control.writes.advance();
        } else if !self.control.agent_started {
            match self.instance_id() {
                Some(id) => self.start_ssm_agent(&id),
                None => _ = self.register(),
            }
        }
    }

    /// Its writable layer goes with it, credentials included.
    pub fn stop_control(&mut self) {
        self.control = Control::default();
        let _ = fs::remove_dir_all(self.path(CONTROL_ROOT));
    }

    fn queue_ssm_file(&mut self, name: &str, content: String) {
        let path = self.path(SSM_DIRECTORY).join(name);
        self.control.writes.push(path, 0o600, content);
    }

    fn register(&mut self) -> Option<()> {
        let user_data = self.read("/local/host-containers/control/user-data")?;
        let user_data: Value = serde_json::from_str(&user_data).ok()?;
        let field = |name: &str| user_data["ssm"][name].as_str();
        let region = field("region")?;
        let id = self
            .cloud
            .register_instance(field("activation-id")?, field("activation-code")?)?;
        for (name, id) in [
            ("Vault/Store/RegistrationKey", ""),
            ("Vault/Manifest", ""),
            ("Vault/Store/InstanceFingerprint", ""),
            ("Vault/Manifest", ""),
            ("Vault/Store/RegistrationKey", &id),
            ("Vault/Manifest", ""),
            ("registration", &id),
        ] {
            self.queue_ssm_file(name, recorded(name, id).replace("us-west-2", region));
        }
        Some(())
    }

    fn start_ssm_agent(&mut self, id: &str) {
        self.control.agent_started = true;
        let config = self.read(&format!(
            "{SSM_DIRECTORY}/runtimeconfig/identity_config.json"
        ));
        if !config.is_some_and(|config| config.contains(id)) {
            let blank = recorded("identity_config.before-credentials.json", id);
            self.queue_ssm_file("runtimeconfig/identity_config.json", blank);
        }
        self.fetch_credentials();
    }

    /// A rotation at the real one's speed, with no tick between its writes.
    pub fn rotate_at_once(&mut self) -> Session {
        let session = self.fetch_credentials().expect("SSM answers");
        self.control.writes.finish();
        session
    }

    /// What the SSM agent does at its start, and at half life.
    pub fn fetch_credentials(&mut self) -> Option<Session> {
        let id = self.instance_id()?;
        self.control.backing_off |=
            !(self.cloud.reachable && self.cloud.instances.contains_key(&id));
        if self.control.backing_off {
            return None;
        }
        let session = self.cloud.open_session(&id);
        let path = self.path(CONTROL_ROOT).join("root/.aws/credentials");
        if !path.exists() {
            self.control.writes.push(path.clone(), 0o600, "");
        }
        self.control
            .writes
            .push(path, 0o600, credentials_file(&session));
        self.queue_ssm_file(
            "runtimeconfig/identity_config.json",
            identity_config(&session),
        );
        Some(session)
    }
}
