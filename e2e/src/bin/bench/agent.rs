//! `hybrid-agent`, beside the least that any client could do.

use crate::samples::Samples;
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::{Machine, Unit, control::credentials_file};
use hybrid_e2e::{PATIENCE, base64, http};
use serde_json::json;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::{Duration, Instant};

const IDLE_MINUTES: u32 = 5;

/// Registered, with credentials in the control container, and the agent yet to start.
fn ready() -> Machine {
    let machine = Machine::default().holding(&[Unit::Agent]);
    let cluster = machine.world().cluster_settings();
    machine.boot(&SettingsFile::ssm().with(cluster).to_toml());
    machine.until("SSM is ready", |world| {
        !world.cloud.sessions.is_empty() && world.control.writes.is_done()
    });
    machine
}

fn joined() -> Machine {
    let machine = ready();
    machine.release(Unit::Agent);
    machine.joined();
    machine
}

/// The floor's process: it sends the requests in a file, and nothing else.
pub fn replay(socket: &str, requests: &str) {
    for line in std::fs::read_to_string(requests).unwrap().lines() {
        let [method, target, body] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let stream = UnixStream::connect(socket).unwrap();
        assert!(
            http::call(
                stream,
                method,
                target,
                &[("content-type", "application/json")],
                body
            )
            .unwrap()
            .0 < 300
        );
    }
}

pub fn rotation() {
    let machine = joined();
    let commits = machine.commits();
    let until_committed = |started: Instant| {
        let (_, at) = commits.recv_timeout(PATIENCE).unwrap();
        machine.until("the apply ends", |world| world.applier.is_idle());
        at - started
    };
    let agent = Samples::from_iter((0..300).map(|_| {
        // The lock keeps the API from answering before the clock starts.
        let mut world = machine.world();
        world.rotate_at_once();
        let written = Instant::now();
        drop(world);
        until_committed(written)
    }));
    machine.run_once();
    let floor = Samples::from_iter((0..300).map(|_| {
        let session = machine.world().cloud.open_session("floor");
        let body = json!({"aws": {"credentials": base64(credentials_file(&session))}}).to_string();
        let started = Instant::now();
        machine.call("PATCH", "/settings?tx=floor", &body);
        machine.call("POST", "/tx/commit_and_apply?tx=floor", "");
        until_committed(started)
    }));
    println!("| Rotation: the floor | {floor} | |");
    println!(
        "| Rotation: written to committed | {agent} | {} the floor |",
        agent.times(&floor)
    );
}

pub fn start() {
    let once = |_| {
        let machine = ready();
        let commits = machine.commits();
        let mut command = machine.world().agent_command();
        machine.world().requests.clear();
        let started = Instant::now();
        let mut agent = command.stderr(std::process::Stdio::null()).spawn().unwrap();
        let [identity, credentials] = [(); 2].map(|()| commits.recv_timeout(PATIENCE).unwrap().1);
        agent.kill().unwrap();
        agent.wait().unwrap();
        let world = machine.world();
        let applier = world.kubelet_restarted_at.unwrap() - identity;

        // The two reads that any agent needs, then the very same changes.
        let mut requests = String::from("GET /os \nGET /settings \n");
        for commit in &world.store.commits {
            let body = hybrid_e2e::sim::model::nest(commit);
            requests +=
                &format!("PATCH /settings?tx=floor {body}\nPOST /tx/commit_and_apply?tx=floor \n");
        }
        std::fs::write(world.path("/tmp/requests"), requests).unwrap();
        let mut floor = Command::new(std::env::current_exe().unwrap());
        floor
            .arg("floor")
            .args(["/run/api.sock", "/tmp/requests"].map(|path| world.path(path)));
        drop(world);
        let floor_started = Instant::now();
        assert!(floor.status().unwrap().success());
        [
            credentials - started - applier,
            applier,
            commits.iter().nth(1).unwrap().1 - floor_started,
        ]
    };
    let runs = Vec::from_iter((0..100).map(once));
    let [agent, applier, floor] =
        [0, 1, 2].map(|column| Samples::from_iter(runs.iter().map(|run| run[column])));
    println!("| Start: the floor | {floor} | |\n| Start: the applier's own delay | {applier} | |");
    println!(
        "| Start to identity and credentials, less that delay | {agent} | {} the floor |",
        agent.times(&floor)
    );
}

pub fn idle() {
    let machine = joined();
    (0..100).for_each(|_| drop(machine.rotate()));
    machine.joined();
    // Now, before the kernel takes back pages that have gone cold.
    let resident = machine.agent_figure("status", "VmRSS") as f64 / 1024.0;
    // Past the one examination that the agent makes of a new node.
    let uptime = machine.world().uptime();
    std::thread::sleep(Duration::from_secs(190).saturating_sub(uptime));
    let counts = || {
        [
            machine.agent_figure("status", "voluntary_ctxt_switches"),
            machine.agent_figure("io", "write_bytes"),
        ]
    };
    let before = counts();
    std::thread::sleep(Duration::from_mins(IDLE_MINUTES.into()));
    let [wake_ups, written] = [0, 1].map(|at| counts()[at] - before[at]);
    println!("| Resident memory, idle after 100 rotations | {resident:.2} MiB | | |");
    println!(
        "| Idle wake-ups a minute | {:.1} | | {written} bytes written |",
        wake_ups as f64 / f64::from(IDLE_MINUTES)
    );
}
