//! What the SSM agent leaves in the control container. It rewrites every file in place, so any
//! read may be torn.

use crate::aws_profile::{Issued, Keys};
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::path::{CONTROL_SSM_DIR, HostPath};
use crate::names;
use jiff::Timestamp;
use serde::Deserialize;

/// What findings call it.
pub const CONTROL: &str = "the control container";
pub const CONTROL_ROOT: &str =
    "/run/host-containerd/io.containerd.runtime.v2.task/default/control/rootfs";

/// The SSM agent records the machine's hardware before it registers, and writes that file again
/// only when the hardware no longer matches. SSM then refuses the instance for good.
pub fn fingerprint_changed_at(host: &dyn HostView) -> Option<Timestamp> {
    let modified = |name| {
        host.file(&HostPath::known(CONTROL_SSM_DIR).join(name))
            .modified()
    };
    let registered_at = modified("registration")?;
    modified("Vault/Store/InstanceFingerprint").filter(|at| *at > registered_at)
}

#[derive(Clone, Debug, Deserialize)]
pub struct Registration {
    #[serde(rename = "ManagedInstanceID")]
    pub instance_id: String,
    #[serde(rename = "Region")]
    pub region: String,
}

impl Registration {
    pub fn read(host: &dyn HostView) -> Option<Self> {
        let file = host.watched_file(&HostPath::known(CONTROL_SSM_DIR).join("registration"));
        let found: Self = serde_json::from_slice(file.bytes()).ok()?;
        (names::is_instance_id(&found.instance_id) && names::is_region(&found.region))
            .then_some(found)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct IdentityConfig {
    instance_id: String,
    credentials_expires_at: Timestamp,
    credentials_retrieved_at: Timestamp,
}

fn credentials_path() -> HostPath {
    HostPath::known(CONTROL_ROOT).join("root/.aws/credentials")
}

pub fn credentials_written_at(host: &dyn HostView) -> Option<Timestamp> {
    host.file(&credentials_path()).modified()
}

/// The control container's credentials, if they are whole and belong to `instance_id`.
pub fn credentials(host: &dyn HostView, instance_id: &str) -> Option<Issued> {
    // The times are written after the keys and read before them, so a race can only understate.
    let config_path = HostPath::known(CONTROL_SSM_DIR).join("runtimeconfig/identity_config.json");
    let config: IdentityConfig =
        serde_json::from_slice(host.watched_file(&config_path).bytes()).ok()?;
    // Until its first fetch the SSM agent records the year 1.
    let fetched = config.credentials_expires_at > Timestamp::UNIX_EPOCH;

    let path = credentials_path();
    let file = host.file(&path);
    // A cut-off token still parses.
    let whole = file.text().ends_with('\n') && file.bytes() == host.file(&path).bytes();
    if !(whole && fetched && config.instance_id == instance_id) {
        return None;
    }
    Some(Issued {
        keys: Keys::read(file.text())?,
        retrieved_at: config.credentials_retrieved_at,
        expires_at: config.credentials_expires_at,
    })
}
