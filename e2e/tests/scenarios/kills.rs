//! A kill at any step, then a start, ends in the same state.

use crate::support::*;
use hybrid_e2e::sim::KillPoint;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::os::unix::process::CommandExt;
use std::process::Command;

const AT_ONCE: usize = 5;

/// Whether the join got as far as the kill.
fn join_with_kill(provider: &str, point: KillPoint) -> bool {
    let machine = Machine::default();
    machine.world().kill_point = Some(point);
    machine.boot(&settings_for(&machine, provider).to_toml());
    assert_joins(&machine, provider);
    let killed = machine.world().kill_point.take().is_none();
    machine.until("nothing is left pending", |world| {
        world.store.pending.is_empty()
    });
    assert_at_rest(&machine);
    assert_eq!(
        machine.commit_count(),
        if provider == "ssm" { 2 } else { 1 },
        "{point:?}"
    );
    assert_eq!(machine.world().kubelet_restarts, 1, "{point:?}");
    killed
}

fn kills_until_the_join_outruns_them(
    provider: &str,
    writes_only: bool,
    carried_out: bool,
) -> usize {
    let point = |request| KillPoint {
        request,
        writes_only,
        carried_out,
    };
    // A join mostly waits, so several are tried side by side.
    let batch = |first: usize| {
        std::thread::scope(|scope| {
            let start = |request| scope.spawn(move || join_with_kill(provider, point(request)));
            let joins = Vec::from_iter((first..first + AT_ONCE).map(start));
            Vec::from_iter(joins.into_iter().map(|join| join.join().unwrap()))
        })
    };
    (1..)
        .step_by(AT_ONCE)
        .flat_map(batch)
        .take_while(|was_killed| *was_killed)
        .count()
}

#[test]
fn before_and_after_each_write_to_the_api() {
    for carried_out in [false, true] {
        assert_eq!(
            kills_until_the_join_outruns_them("ssm", true, carried_out),
            4
        );
        assert_eq!(
            kills_until_the_join_outruns_them("iam-ra", true, carried_out),
            2
        );
    }
}

#[test]
fn at_each_request_under_ssm() {
    assert!(kills_until_the_join_outruns_them("ssm", false, true) >= 8);
}

#[test]
fn at_each_request_under_roles_anywhere() {
    assert!(kills_until_the_join_outruns_them("iam-ra", false, true) >= 6);
}

#[test]
fn between_the_two_renames_of_a_pair() {
    let machine = joined("iam-ra").holding(&[Unit::Agent]);
    let renewed = identity(&machine);
    machine.apply(&user_data_change(native_user_data(&renewed)));
    machine.write(CERTIFICATE, &renewed.certificate);
    assert!(!machine.world().kubelet_works());
    assert_eq!(machine.run_once(), 0);
    assert_eq!(machine.read(KEY), Some(renewed.key));
    assert!(machine.world().kubelet_works());
    assert_eq!(std::fs::read_dir(machine.path(PKI)).unwrap().count(), 2);
}

#[test]
#[ignore = "needs strace"]
fn a_sigterm_is_not_lost_while_its_handler_is_being_set() {
    let root = tempfile::tempdir().unwrap();
    let log = root.path().join("calls");
    let is_at_the_handler = |call: usize| {
        let mut strace = Command::new("strace");
        strace
            .arg("-o")
            .arg(&log)
            .args(["-e", "trace=rt_sigaction", "-e"]);
        strace.arg(format!("inject=rt_sigaction:signal=TERM:when={call}"));
        strace.arg(hybrid_e2e::binaries::path("hybrid-agent"));
        strace.arg("--host-root").arg(root.path());
        let mut child = strace.process_group(0).spawn().unwrap();
        let ended = hybrid_e2e::poll(|| child.try_wait().unwrap());
        let _ = killpg(Pid::from_raw(child.id() as i32), Signal::SIGKILL);
        child.wait().unwrap();
        assert!(ended.is_some(), "the signal at call {call} is lost");
        let calls = std::fs::read_to_string(&log).unwrap();
        calls.contains("rt_sigaction(SIGTERM, {sa_handler=0x")
    };
    assert!((1..20).any(is_at_the_handler));
}
