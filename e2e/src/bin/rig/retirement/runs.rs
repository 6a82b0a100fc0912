//! A run as a whole: its lock, its cordons, and what follows when it is cut short.

use super::stage::{Case, LOCK, NODES, PODS, Retiring, Stage};
use crate::control_plane::{STATUS_USER, get};
use crate::programs::{command, run as sh};
use crate::users::hybridctl;
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use std::fs::File;
use std::net::TcpListener;
use std::process::Command;

pub const CASES: &[Case] = &[
    (
        "A whole pool is cordoned before its first eviction",
        cordons_all_first,
    ),
    (
        "A run that stopped half-way is finished by the next",
        half_way,
    ),
    (
        "So is one that was killed before it deregistered",
        killed_before_deregistering,
    ),
    ("It holds the lock, and waits for a trial", lock_and_trial),
    ("Ctrl-C, SIGTERM and a hang-up lift the cordons", signals),
    ("Under nohup, it outlives a hang-up", nohup),
    ("A later run lifts our cordon, and no other", whose_cordon),
    ("`node remove` refuses a Ready node", remove),
];

fn cordons_all_first(stage: &Stage) {
    stage.pod("web", "db-01", json!({}));
    stage.hold("db-01");
    let retiring = stage.retiring("--pool db", "evicted default/web");
    assert_eq!(stage.cordoned(), "db-01 db-02 db-03");
    stage.allow("keep-postgres", 1);
    retiring.end().expect(0, "db-03 is retired");
}

fn half_way(stage: &Stage) {
    let id = stage.ssm_node();
    stage.hold("db-02");
    let by_name = format!("{id} db-02");
    for (arguments, first) in [("--pool db", "db-01"), (&by_name, &id)] {
        let ran = stage.retire(&format!("{arguments} --timeout 0s"));
        ran.expect(1, &format!("{first} is retired"));
        assert_eq!(stage.cordoned(), "");
    }
    stage.allow("keep-postgres", 1);
    stage.retire("--pool db").expect(0, "db-01 is retired");
    let ran = stage
        .retire(&by_name)
        .expect(0, &format!("{id} is retired. Left to do: delete its VM."));
    assert_eq!(
        get("nodes,configmaps --namespace hybrid-system")["items"],
        json!([]),
        "{}",
        ran.said
    );
}

/// In place of the 15 s for which the next run would wait.
fn kill(stage: &Stage, retiring: Retiring) {
    retiring.signal(Signal::SIGKILL);
    retiring.end();
    stage.delete(LOCK);
}

fn killed_before_deregistering(stage: &Stage) {
    let (id, silent) = (stage.ssm_node(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}", silent.local_addr().unwrap());
    let retiring = Retiring::start(stage.command("web-01").env("AWS_ENDPOINT_URL", url));
    stage.machine.wait("the Node is deleted", || {
        (!stage.has(NODES, &id)).then_some(())
    });
    kill(stage, retiring);
    assert!(stage.is_registered(&id));
    stage.retire("web-01").expect(0, "web-01 is retired");
    assert!(!stage.is_registered(&id));
}

fn lock_and_trial(stage: &Stage) {
    let report = |result: Value| {
        let update = json!({"offer": "a", "result": result, "reason": "on trial"});
        let report = json!({"format": 1, "state": "configured", "version": "0.3.0", "at": jiff::Timestamp::now(), "update": update});
        let annotations = json!({"hybrid-agent/status": report.to_string()});
        stage.patch(
            &format!("{NODES}/db-01"),
            json!({"metadata": {"annotations": annotations}}),
        );
    };
    report(Value::Null);
    stage.pod("web", "db-01", json!({}));
    let retiring = stage.retiring("db-01", "an update is on trial");
    let holder = format!("(process {}) is applying changes", retiring.0.id());
    stage.retire("db-02 --timeout 0s").expect(1, &holder);
    assert!(stage.has(PODS, "web") && stage.has(NODES, "db-02"));
    report("rolled-back".into());
    retiring.end().expect(0, "db-01 is retired");
}

/// The command that retires `db-01` and `db-02`, as the argument of another.
fn under(stage: &Stage, program: &str) -> Command {
    let (inner, mut outer) = (stage.command("db-01 db-02"), command(program));
    outer.arg(inner.get_program()).args(inner.get_args());
    outer
}

fn signals(stage: &Stage) {
    stage.hold("db-01");
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        // Every write to a closed terminal fails. The rig itself may run under `nohup`.
        let full = || File::create("/dev/full").unwrap();
        let mut command = under(stage, "env --default-signal=HUP");
        let retiring = Retiring(command.stdout(full()).stderr(full()).spawn().unwrap());
        let is_cordoned = || stage.cordoned().contains("db-01").then_some(());
        stage.machine.wait("the Node is cordoned", is_cordoned);
        retiring.signal(signal);
        assert_eq!(retiring.end().code, 1, "{signal}");
        assert_eq!(stage.cordoned(), "");
        assert!(get("lease apply --namespace hybrid-system")["spec"]["holderIdentity"].is_null());
    }
}

fn nohup(stage: &Stage) {
    stage.hold("db-01");
    let mut retiring = Retiring::start(&mut under(stage, "nohup"));
    retiring.until_it_says("keep-postgres");
    retiring.signal(Signal::SIGHUP);
    stage.allow("keep-postgres", 1);
    retiring.end().expect(0, "db-02 is retired");
}

fn whose_cordon(stage: &Stage) {
    let id = stage.ssm_node();
    stage.hold("db-01");
    sh("kubectl cordon db-02");
    kill(
        stage,
        stage.retiring("db-01 db-02 db-03 web-01", "keep-postgres"),
    );
    assert_eq!(stage.cordoned(), format!("db-01 db-02 db-03 {id}"));
    sh("kubectl uncordon db-03");
    sh("kubectl cordon db-03");
    stage
        .retire("db-01 db-02 --timeout 0s")
        .expect(1, "db-02 stays cordoned");
    assert_eq!(stage.cordoned(), "db-02 db-03");
    ["db-01", &id]
        .iter()
        .for_each(|node| stage.assert_in_service(node));
}

fn remove(stage: &Stage) {
    let id = stage.ssm_node();
    let node = |arguments: &str| {
        hybridctl(
            stage.machine,
            STATUS_USER,
            &format!("node {arguments} --region us-west-2"),
        )
    };
    assert!(node("list").1.contains(" web-01 "));
    let (code, said) = node(&format!("remove {id} --yes"));
    assert!(
        code == 1 && said.contains("hybridctl node retire") && stage.is_registered(&id),
        "{said}"
    );
    stage.cut_off(&id);
    let (code, said) = node(&format!("remove {id} --yes"));
    assert!(code == 0 && !stage.is_registered(&id), "{said}");
}
