//! The benchmark of an offer's way to its agent, and of `hybridctl plan` on copies of a real kubelet's Node.

use crate::control_plane::get;
use crate::programs::run as sh;
use crate::site::Site;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::samples::Samples;
use hybrid_e2e::settings_file::ACTIVATION_CODE;
use hybrid_e2e::{base64, unbase64};
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const SECRETS: &str = "/api/v1/namespaces/hybrid-system/secrets";

pub fn run() {
    let mut site = Site::start(&[]);
    site.estate.edit(
        json!({"defaults": {"write_files": [{"path": "/etc/site", "content": SECRET_MARKER}]}}),
    );
    let [offers] = Samples::columns((0..9).map(|round| [time_to_reach(&mut site, round)]));
    println!(
        "| From the start of `apply` until the agent has read and checked the offer | {offers} | |"
    );

    grow(&mut site, 2..=1000);
    let time = |work: &dyn Fn()| {
        let started = Instant::now();
        work();
        started.elapsed()
    };
    let render = || {
        drop(
            Ran::of(
                site.estate
                    .command("render --out all")
                    .env("CODE", ACTIVATION_CODE)
                    .output()
                    .unwrap(),
            )
            .expect(0, "1000 nodes"),
        )
    };
    let [ours, both] = Samples::columns((0..9).map(|_| {
        let plan =
            time(&|| assert_eq!(site.estate.run("plan").said, "No changes to 1000 nodes.\n"));
        [
            plan,
            time(&|| drop(sh("kubectl get nodes -o json"))) + time(&render),
        ]
    }));
    println!("| `kubectl get nodes -o json` and `render`, 1,000 nodes | {both} | |");
    println!(
        "| `plan`, 1,000 nodes | {ours} | {} those two |",
        ours.times(&both)
    );

    grow(&mut site, 1001..=10_000);
    let plan = site.estate.command("plan");
    let mut timed = std::process::Command::new("/usr/bin/time");
    timed
        .args(["-f", "%e %M"])
        .arg(plan.get_program())
        .args(plan.get_args());
    timed
        .env("KUBECONFIG", "kubeconfig")
        .current_dir(site.estate.path(""));
    let ran = Ran::of(timed.output().unwrap()).expect(0, "No changes to 10000 nodes.");
    let (seconds, peak) = ran.said.lines().next().unwrap().split_once(' ').unwrap();
    println!(
        "| `plan`, 10,000 nodes, one run | {seconds} s | {} MiB |",
        peak.parse::<u64>().unwrap().div_ceil(1024)
    );
}

/// Adds copies of `web-01` and of its record, with these numbers, to the cluster and to the file.
fn grow(site: &mut Site, numbers: std::ops::RangeInclusive<usize>) {
    let (client, web) = (site.plane.client(), site.node_name("web-01"));
    let (mut node, mut record) = (
        site.node("web-01"),
        get(&format!("secret -n hybrid-system record-{web}")),
    );
    node["metadata"]["resourceVersion"].take();
    let content =
        String::from_utf8(unbase64(record["data"]["record"].as_str().unwrap()).unwrap()).unwrap();
    let create =
        |path: &str, object: &Value| assert_eq!(client.administer("POST", path, object).0, 201);

    let last = *numbers.end();
    for number in numbers {
        let (id, name) = (format!("mi-{number:017x}"), format!("web-{number:02}"));
        let copy = node.to_string().replace("web-01", &name).replace(&web, &id);
        create("/api/v1/nodes", &copy.parse().unwrap());
        record["metadata"] =
            json!({"name": format!("record-{id}"), "labels": record["metadata"]["labels"]});
        record["data"]["record"] = base64(content.replace(&web, &id)).into();
        create(SECRETS, &record);
    }
    let names = Vec::from_iter((1..=last).map(|number| format!("web-{number:02}")));
    site.estate
        .edit(json!({"pools": {"web": {"nodes": names}}}));
}

/// The agent's first commit starts its guard.
fn time_to_reach(site: &mut Site, round: usize) -> Duration {
    site.estate
        .edit(json!({"defaults": {"settings": {"motd": round.to_string()}}}));
    site.settings();
    let (commits, started) = (site.plane.machine.commits(), Instant::now());
    site.estate.run("apply --yes").expect(0, "1 applied");
    let (keys, at) = commits.recv().unwrap();
    assert!(keys[0].contains("guard"), "{keys:?}");
    at - started
}
