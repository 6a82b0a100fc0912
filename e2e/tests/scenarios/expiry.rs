//! Machines whose time has run out. What they hold is backdated, so no test races a real deadline.

use crate::support::*;

/// A machine that joined with a pair from user-data, and has been off until after that expired.
pub fn past_its_certificates_end() -> Machine {
    let machine = joined("iam-ra").holding(&[Unit::Agent]);
    machine.world().agent.terminate();
    let expired = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", valid_for(-60));
    let user_data = native_user_data(&expired);
    machine.apply(&user_data_change(&user_data));
    machine.write(&format!("{OWN}/user-data.last-valid"), user_data);
    machine.write(CERTIFICATE, &expired.certificate);
    machine.write(KEY, &expired.key);
    machine.release(Unit::Agent);
    machine
}

/// Ends the session that SSM last gave the host.
pub fn expire_credentials(machine: &Machine) {
    let mut world = machine.world();
    let session = world.cloud.sessions.last_mut().unwrap();
    session.expires_at = jiff::Timestamp::now() - SignedDuration::from_secs(1);
    let times = control::identity_config(session);
    drop(world);
    machine.write(
        &format!(
            "{}/runtimeconfig/identity_config.json",
            control::SSM_DIRECTORY
        ),
        times,
    );
}
