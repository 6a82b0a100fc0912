use crate::support::*;

/// A rotation that meets a broken API arrives once that is mended.
fn rotation_survives(fault: ApiFault, state: &str, reason: &str) {
    let machine = joined("ssm");
    machine.world().api_fault = Some(fault);
    let session = machine.world().fetch_credentials().unwrap();
    let status = machine.until_state(state, reason);
    assert_eq!(status["node_name"], machine.world().instance_id().unwrap());
    machine.world().api_fault = None;
    machine.until_host_has(&session);
    machine.until_state("configured", "");
    machine.until("nothing is left pending", |world| {
        world.store.pending.is_empty()
    });
}

#[test]
fn hanging() {
    rotation_survives(ApiFault::Hang, "waiting", "no answer in time");
}

/// The refusal echoes the credentials, and the machine looks for them in all output.
#[test]
fn refusing() {
    rotation_survives(ApiFault::RefusePatches, "degraded", "400");
}

#[test]
fn hanging_up() {
    rotation_survives(ApiFault::LoseReplies, "degraded", "api-unreachable");
}

#[test]
fn restarting_with_a_new_socket() {
    let machine = joined("ssm").holding(&[Unit::Api]);
    machine.world().api = None;
    let session = machine.world().fetch_credentials().unwrap();
    machine.until_state("waiting", "refused");
    machine.release(Unit::Api);
    machine.until_host_has(&session);
}

#[test]
fn sigterm_does_not_wait_for_a_hanging_call() {
    let machine = Machine::default();
    machine.world().api_fault = Some(ApiFault::Hang);
    machine.boot(&SettingsFile::ssm().to_toml());
    machine.until("a call hangs", |world| !world.requests.is_empty());
    machine.world().held.insert(Unit::Agent);
    assert!(machine.world().agent.terminate().unwrap().success());
    // A call that had run to its deadline would have been reported.
    assert_eq!(machine.console(), "");
}

#[test]
fn a_reply_without_end_is_given_up_at_its_limit() {
    rotation_survives(
        ApiFault::EndlessReply,
        "waiting",
        "past the limit of 16 MiB",
    );
}
