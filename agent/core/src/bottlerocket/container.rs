//! The names of the files in a host container's persistent directory.

/// Bottlerocket writes this one.
pub const USER_DATA: &str = "user-data";
/// The bytes of the last user-data that was valid.
pub const LAST_VALID: &str = "user-data.last-valid";
pub const STATE: &str = "state.json";
pub const STATUS: &str = "status.json";
/// Locked while an agent runs.
pub const LOCK: &str = "lock";

pub const RECORD: &str = "record.json";
pub const JOURNAL: &str = "update-journal.json";
pub const ENROLLMENT: &str = "enrollment.json";
/// What the host had logged when the agent took first-boot user-data out of its journal.
pub const FIRST_BOOT_LOG: &str = "first-boot.log";
pub const AUTHORITIES: &str = "cluster-ca.json";
pub const ORIGINALS: &str = "originals.json";

/// Whether the name is one of these, or that of a copy such as `state.json.damaged`.
pub fn is_reserved(name: &str) -> bool {
    let copied = [
        STATE,
        RECORD,
        JOURNAL,
        ENROLLMENT,
        AUTHORITIES,
        ORIGINALS,
        FIRST_BOOT_LOG,
    ];
    [USER_DATA, LAST_VALID, STATUS, LOCK].contains(&name)
        || copied.iter().any(|own| name.starts_with(own))
}
