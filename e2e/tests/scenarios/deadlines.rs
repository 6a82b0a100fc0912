//! Steps that the agent must take before a real deadline. A busy machine may miss a near one, so
//! a step that was too late is tried again with a later one.

use crate::support::*;
use hybrid_e2e::cloud::Session;

/// `attempt` gets the seconds that it may take, and gives `None` if they were too few.
#[track_caller]
pub fn in_time<T>(attempt: impl FnMut(i64) -> Option<T>) -> T {
    let result = [4, 12, 36].into_iter().find_map(attempt);
    result.expect("the step missed even the latest deadline")
}

/// A machine whose pair, from user-data, has expired on the host.
pub fn past_its_certificates_end() -> Machine {
    in_time(|seconds| {
        let machine = Machine::default();
        let life = valid_for(seconds);
        let brief = machine.world().cloud.authority.issue_for("node-01", life);
        machine.boot(&SettingsFile::roles_anywhere(&brief).to_toml());
        machine.until_status("the certificate has expired", |status| {
            status["reason"].to_string().contains("certificate-expired")
        });
        (machine.read(KEY) == Some(brief.key)).then_some(machine)
    })
}

/// Has SSM rotate to a session that ends within seconds, and waits for the host to follow.
pub fn rotate_to_a_brief_session(machine: &Machine) -> Session {
    in_time(|seconds| {
        machine.world().cloud.session_life = SignedDuration::from_secs(seconds);
        let session = machine.begin_rotation();
        machine.wait("the session arrives or ends", || {
            (machine.host_has(&session) || session.expires_at < jiff::Timestamp::now())
                .then_some(())
        });
        machine.host_has(&session).then_some(session)
    })
}
