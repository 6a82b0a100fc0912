//! Kills and reboots at each step of an update. Each ends in the old state or the new, and a second `apply` finishes the job.

use crate::site::Site;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::sim::{KillPoint, Victim};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};

/// Each of these machines is hit at its own step, so that one roll-out tries them all.
const STEPS: usize = 12;

pub fn run() {
    let names = Vec::from_iter((0..=STEPS).map(|number| format!("db-{number:02}")));
    let mut site = Site::start(&Vec::from_iter(names.iter().map(String::as_str)));
    site.estate
        .edit(json!({"defaults": {"agent": {"update_timeout": "40s"}}}));
    let mut round = 0;
    let mut change = |site: &mut Site| {
        round += 1;
        let text = format!("round-{round}");
        site.estate.edit(json!({"defaults": {
            "image": site.estate.image(&text),
            "labels": {"round": text},
            "taints": {"round": format!("{text}:NoSchedule")},
            "settings": {"motd": text},
        }}));
        text
    };
    for (victim, carried_out) in [
        (Victim::Agent, true),
        (Victim::Guard, false),
        (Victim::Guard, true),
        (Victim::Machine, true),
    ] {
        println!(
            "The {victim:?} is killed at each write to Bottlerocket's API (carried out: {carried_out})"
        );
        let (before, text) = (site.settings(), change(&mut site));
        for (request, name) in names.iter().enumerate().skip(1) {
            let mut world = site.machines[name].world();
            (world.victim, world.kill_point) = (
                victim,
                Some(KillPoint {
                    request,
                    writes_only: true,
                    carried_out,
                }),
            );
        }
        // A node that fails ends the roll-out, so the others are hit in later ones.
        let mut runs = 0..=STEPS;
        while site
            .machines
            .values()
            .any(|machine| machine.world().kill_point.is_some())
        {
            assert!(runs.next().is_some(), "a machine is never hit");
            let ran = site.estate.run("apply --yes --max-unavailable 20");
            println!("  {}", ran.out.lines().last().unwrap());
            assert_old_or_new(&site, &before, &text);
        }
        finish(&site, &text);
    }
    for (node, moment) in [
        ("web-01", "offered"),
        ("db-01", "starting its guard"),
        ("db-02", "on trial"),
        ("db-03", "applied"),
    ] {
        println!("hybridctl is killed once it has said `{node}: {moment}`");
        let (before, text) = (site.settings(), change(&mut site));
        let mut apply = site
            .estate
            .command(&format!("apply --yes --node {node}"))
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(apply.stderr.take().unwrap())
            .lines()
            .map(Result::unwrap);
        // It may be too quick to be seen starting its guard.
        assert!(
            lines
                .any(|line| line.contains(moment)
                    || line.contains("on trial") && moment != "applied")
        );
        apply.kill().unwrap();
        apply.wait().unwrap();
        let second = site
            .estate
            .command(&format!("apply --yes --node {node}"))
            .spawn()
            .unwrap();
        Ran::of(second.wait_with_output().unwrap()).expect(0, "holds the lock");
        assert_old_or_new(&site, &before, &text);
        site.estate
            .run(&format!("plan --check --node {node}"))
            .expect(0, "No changes");
        assert!(
            site.node(node)["spec"]["taints"]
                .to_string()
                .contains(&text)
        );
    }
    println!("The machine with the real kubelet loses power in the midst of its trial");
    let (before, text) = (site.settings(), change(&mut site));
    let mut world = site.plane.machine.world();
    (world.victim, world.kill_point) = (
        Victim::Machine,
        Some(KillPoint {
            request: 8,
            writes_only: true,
            carried_out: true,
        }),
    );
    drop(world);
    site.estate.run("apply --yes --pool web");
    assert_old_or_new(&site, &before, &text);
    assert_eq!(site.plane.machine.world().boots, 2);
    finish(&site, &text);
}

fn assert_old_or_new(
    site: &Site,
    before: &[std::collections::BTreeMap<String, Value>],
    text: &str,
) {
    for (now, before) in site.settings().iter().zip(before) {
        let keys = [
            "host-containers.hybrid-setup.source",
            "kubernetes.node-labels.round",
            "kubernetes.node-taints.round",
            "motd",
        ];
        let is_new = keys.iter().all(|key| {
            now.get(*key)
                .is_some_and(|value| value.to_string().contains(text))
        });
        assert!(
            is_new || now == before,
            "{:?}",
            keys.map(|key| now.get(key))
        );
    }
}

fn finish(site: &Site, text: &str) {
    site.estate
        .run("apply --yes --max-unavailable 20")
        .expect(0, "Done with");
    site.estate.assert_no_changes();
    for (name, machine) in &site.machines {
        assert_eq!(machine.read("/etc/motd").unwrap().trim(), text);
        let taints = site.node(name)["spec"]["taints"].to_string();
        assert!(
            taints.contains(text) && taints.matches("round-").count() == 1,
            "{taints}"
        );
    }
    site.assert_nothing_is_left_and_nothing_leaks();
}
