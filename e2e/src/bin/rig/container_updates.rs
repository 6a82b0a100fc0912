//! Updates under containerd, with a real registry. The guard runs from the real image, as a second container.

use crate::container::{Host, ctr};
use crate::programs::{attempt, command, daemon, put, run as sh, start, work};
use hybrid_e2e::estate::Estate;
use hybrid_e2e::sim::{Machine, Unit};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

const REGISTRY: &str = "127.0.0.1:5000";
const AGENT: &str = "hybrid-setup";
const GUARD: &str = "hybrid-setup-update-guard";
/// In place of the unit's 45 s.
const RESTART_DELAY: Duration = Duration::from_secs(2);

fn image(tag: &str) -> String {
    format!("{REGISTRY}/hybrid-agent:{tag}")
}

fn start_registry() {
    put("registry.yaml", json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": work("registry")}}, "http": {"addr": REGISTRY}}).to_string());
    daemon(
        "registry",
        &mut command("docker-registry serve registry.yaml"),
    );
    hybrid_e2e::poll(|| std::net::TcpStream::connect(REGISTRY).ok()).expect("the registry starts");
    sh(&ctr("images import crashing.tar"));
    for (built, tag) in [
        ("hybrid-agent", "1"),
        ("hybrid-agent", "2"),
        ("crashing", "crashes"),
    ] {
        sh(&ctr(&format!(
            "images push --plain-http {} localhost/{built}:latest",
            image(tag)
        )));
    }
}

/// Plays systemd and host-ctr: each start pulls the image, and each apply of the entry ends the container.
fn supervise(host: &Host, name: &str, is_over: &AtomicBool) {
    let unit = || {
        let world = host.machine.world();
        (
            world.image_of(name).map(String::from),
            world.container_restarts.get(name).copied(),
        )
    };
    while !is_over.load(Ordering::Relaxed) {
        let applied = unit();
        let is_current = || {
            std::thread::sleep(Duration::from_millis(20));
            unit() == applied && !is_over.load(Ordering::Relaxed)
        };
        if let Some(image) = &applied.0
            && attempt(&ctr(&format!("images pull --plain-http {image}"))).is_ok()
        {
            let mut run = start(
                name,
                &mut command(&ctr(&format!(
                    "run --rm {} {image} {name}",
                    host.flags(name, true)
                ))),
            );
            while run.try_wait().unwrap().is_none() {
                if !is_current() {
                    let _ = attempt(&ctr(&format!("tasks kill {name}")));
                }
            }
        }
        let ended_at = Instant::now();
        while ended_at.elapsed() < RESTART_DELAY && is_current() {}
    }
}

/// Ends the supervisors even when a check fails.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn run() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    estate.edit(json!({"defaults": {"image": image("1"), "agent": {"update_timeout": "20s"}}}));
    let host = Host::boot(machine, &estate.settings("web-01"));
    start_registry();
    host.machine.release(Unit::Control);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let (host, is_over) = (&host, &is_over);
        let _ending = Ending(is_over);
        for name in [AGENT, GUARD] {
            scope.spawn(move || supervise(host, name, is_over));
        }
        try_images(&host.machine, &mut estate);
    });
}

fn try_images(machine: &Machine, estate: &mut Estate) {
    let running = || {
        let listed = sh(&ctr("containers ls"));
        Vec::from_iter(
            listed
                .lines()
                .skip(1)
                .map(|line| Vec::from_iter(line.split_whitespace().take(2)).join(" ")),
        )
    };
    let before = machine.settings_at_rest();
    machine.until("the node reports", |world| {
        world
            .cloud
            .nodes
            .values()
            .any(|node| node.report()["state"] == "configured")
    });
    for (what, tag) in [("cannot be pulled", "missing"), ("crashes", "crashes")] {
        println!("An image that {what} is rolled back by the guard");
        estate.edit(json!({"defaults": {"image": image(tag), "settings": {"motd": "new"}}}));
        estate.run("apply --yes").expect(
            1,
            "web-01 rolled-back: the trial did not pass in 20 s: the agent does not run",
        );
        assert_eq!(machine.settings_at_rest(), before);
        machine.wait("only the old agent runs", || {
            (running() == [format!("{AGENT} {}", image("1"))]).then_some(())
        });
    }
    assert!(
        std::fs::read_to_string(work("hybrid-setup.log"))
            .unwrap()
            .contains("crashing")
    );
    println!("A good image passes");
    estate.edit(json!({"defaults": {"image": image("2")}}));
    estate.run("apply --yes").expect(0, "1 applied");
    machine.wait("only the new agent runs", || {
        (running() == [format!("{AGENT} {}", image("2"))]).then_some(())
    });
    estate.assert_no_changes();
}
