//! `hybrid-agent`, beside the least that any client could do.

use hybrid_e2e::samples::Samples;
use hybrid_e2e::settings_file::SettingsFile;
use hybrid_e2e::sim::{Machine, Unit, control::credentials_file};
use hybrid_e2e::{PATIENCE, base64, binaries};
use serde_json::json;
use std::process::Command;
use std::time::{Duration, Instant};

/// Three periods of the agent's safety-net timer, and as many of its reports as can fall in them.
const IDLE_MINUTES: u32 = 12;
const QUIET: Duration = Duration::from_millis(30);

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

fn request(line: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "{line} HTTP/1.1\r\ncontent-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

/// Real rotations are half an hour apart, so no sample may pay for the end of the one before.
fn come_to_rest(machine: &Machine) {
    machine.until("the apply ends", |world| world.applier.is_idle());
    let wake_ups = || machine.agent_figure("status", "voluntary_ctxt_switches");
    machine.wait("the agent sleeps", || {
        let before = wake_ups();
        std::thread::sleep(QUIET);
        (wake_ups() == before).then_some(())
    });
}

pub fn rotation() {
    // The floor has a machine of its own, whose agent would otherwise undo its changes.
    let (machine, bare) = (joined(), ready());
    let (commits, bare_commits) = (machine.commits(), bare.commits());
    let by_agent = || {
        come_to_rest(&machine);
        // The lock keeps the API from answering before the clock starts.
        let mut world = machine.world();
        world.rotate_at_once();
        let written = Instant::now();
        drop(world);
        commits.recv_timeout(PATIENCE).unwrap().1 - written
    };
    let by_bare_client = |reads_first: bool| {
        come_to_rest(&machine);
        let session = bare.world().cloud.open_session("floor");
        let body = json!({"aws": {"credentials": base64(credentials_file(&session))}}).to_string();
        let started = Instant::now();
        if reads_first {
            bare.call("GET", "/settings", "");
        }
        bare.call("PATCH", "/settings?tx=floor", &body);
        bare.call("POST", "/tx/commit_and_apply?tx=floor", "");
        bare_commits.recv_timeout(PATIENCE).unwrap().1 - started
    };
    // In turns, so that a slow spell of this computer falls on both.
    let round = |_| [by_agent(), by_bare_client(false), by_bare_client(true)];
    let [agent, floor, reading] = Samples::columns((0..300).map(round));
    println!("| Rotation: the floor | {floor} | |");
    println!(
        "| Rotation: the floor, after reading the settings | {reading} | {} the floor |",
        reading.times(&floor)
    );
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
        let mut floor = Command::new(binaries::path("floor"));
        floor.env_clear().arg(world.path("/run/api.sock"));
        floor.args(["GET /os", "GET /settings"].map(|line| request(line, "")));
        for commit in &world.store.commits {
            let body = hybrid_e2e::sim::model::nest(commit).to_string();
            floor.arg(request("PATCH /settings?tx=floor", &body));
            floor.arg(request("POST /tx/commit_and_apply?tx=floor", ""));
        }
        drop(world);
        let floor_started = Instant::now();
        assert!(floor.status().unwrap().success());
        [
            credentials - started - applier,
            identity - started,
            credentials - identity - applier,
            applier,
            commits.iter().nth(1).unwrap().1 - floor_started,
        ]
    };
    let [agent, before, after, applier, floor] = Samples::columns((0..100).map(once));
    println!("| Start: the floor | {floor} | |\n| Start: the applier's own delay | {applier} | |");
    println!(
        "| Start to identity and credentials, less that delay | {agent} | {} the floor |",
        agent.times(&floor)
    );
    println!("| Of that, start to the identity's commit | {before} | |");
    println!("| Of that, kubelet's restart to the credentials' commit | {after} | |");
}

pub fn idle() {
    let machine = joined();
    (0..100).for_each(|_| drop(machine.rotate()));
    machine.joined();
    // Now, before the kernel takes back pages that have gone cold.
    let resident = machine.agent_figure("status", "VmRSS") as f64 / 1024.0;
    // Past the first examination that the agent makes of a new node.
    let uptime = machine.world().uptime();
    std::thread::sleep(Duration::from_secs(190).saturating_sub(uptime));
    let counts = || {
        [
            machine.agent_figure("status", "voluntary_ctxt_switches"),
            machine
                .world()
                .cloud
                .cluster_requests
                .iter()
                .filter(|request| !request.starts_with("GET"))
                .count() as u64,
        ]
    };
    let before = counts();
    std::thread::sleep(Duration::from_mins(IDLE_MINUTES.into()));
    let [wake_ups, reports] = [0, 1].map(|at| counts()[at] - before[at]);
    println!("| Resident memory, idle after 100 rotations | {resident:.2} MiB | | |");
    println!(
        "| Idle wake-ups a minute | {:.1} | | |",
        wake_ups as f64 / f64::from(IDLE_MINUTES)
    );
    println!("| Idle writes to the cluster, in {IDLE_MINUTES} minutes | {reports} | | |");
}

/// Every call that `doctor` makes is taken, and never answered.
pub fn doctor() {
    let machine = joined();
    machine.world().cloud.reachable = false;
    machine.world().network().drops_packets = true;
    let times = Samples::from_iter((0..3).map(|_| {
        let started = Instant::now();
        assert!(!machine.exec(&["doctor"]).status.success());
        started.elapsed()
    }));
    println!("| `doctor`, with everything unreachable | {times} | |");
}
