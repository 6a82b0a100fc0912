//! Changes that roll out to a whole fleet.

use crate::control_plane::{PLAN_USER, get};
use crate::programs::run as sh;
use crate::site::Site;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::sim::render::{KUBELET_CONFIG, PROXY_ENV};
use serde_json::{Value, json};

const CERTIFIED: [&str; 4] = ["db-01", "db-02", "db-03", "db-04"];

/// The shortest roll-out that has a canary, and a wave of both providers after it.
pub fn over_three_nodes() {
    let mut site = Site::start(&CERTIFIED[..2]);
    println!("A label and a kubelet option roll out to three nodes");
    site.estate.edit(
        json!({"defaults": {"labels": {"tier": "gold"}, "kubelet": {"config": {"maxPods": 30}}}}),
    );
    site.estate.run("plan --check").expect(3, "3 to update");
    let ran = site.estate.run("apply --yes --max-unavailable 2");
    let ran = ran.expect(0, "Done with 3 nodes: 3 applied.");
    assert_eq!(under_way(&ran), [1, 1, 2]);
    for (name, machine) in &site.machines {
        assert_eq!(site.node(name)["metadata"]["labels"]["tier"], "gold");
        assert!(
            machine
                .read(KUBELET_CONFIG)
                .unwrap()
                .contains("maxPods: 30")
        );
    }
    site.estate.assert_no_changes();
    site.assert_nothing_is_left_and_nothing_leaks();
}

pub fn run() {
    let mut site = Site::start(&CERTIFIED);
    println!("A new fleet plans as no change, with only the documented role");
    site.estate.put("planner", site.plane.kubeconfig(PLAN_USER));
    print!(
        "{}",
        site.estate
            .run("plan --check --kubeconfig planner")
            .expect(0, "No changes to 5 nodes.")
            .said
    );

    println!("A label, a taint, a kubelet option, a file, a certificate and the image roll out");
    sh("kubectl taint node db-01 theirs:NoSchedule");
    site.estate.edit(json!({"defaults": {
        "image": site.estate.image("2"),
        "labels": {"tier": "gold", "node-role.kubernetes.io/worker": ""},
        "taints": {"dedicated": "db:NoSchedule"},
        "kubelet": {"config": {"maxPods": 30}},
        "write_files": [{"path": "/etc/site", "content": SECRET_MARKER}],
    }}));
    CERTIFIED
        .iter()
        .for_each(|name| site.estate.issue(&site.plane.machine, name));
    let ran = site
        .estate
        .run("apply --yes --max-unavailable 2")
        .expect(0, "Done with 5 nodes: 5 applied.");
    print!("{}", ran.said);
    let counts = under_way(&ran);
    assert!(
        counts.starts_with(&[1, 1, 2]) && counts.iter().all(|count| *count <= 2),
        "{counts:?}"
    );
    for (name, machine) in &site.machines {
        let node = site.node(name);
        let labels = &node["metadata"]["labels"];
        assert_eq!(
            [&labels["tier"], &labels["node-role.kubernetes.io/worker"]],
            ["gold", ""]
        );
        assert!(has_taint(&node, "dedicated"));
        assert!(
            machine
                .read(KUBELET_CONFIG)
                .unwrap()
                .contains("maxPods: 30")
        );
        assert_eq!(machine.read("/etc/site").unwrap(), SECRET_MARKER);
        assert_eq!(
            machine.world().image_of("hybrid-setup"),
            Some(&*site.estate.image("2"))
        );
        let key = machine.read("/local/host-containers/hybrid-setup/pki/node.key");
        assert_eq!(
            key,
            (name != "web-01").then(|| site.estate.read(&format!("{name}.key")))
        );
    }
    assert_eq!(site.node("web-01")["status"]["capacity"]["pods"], "30");
    assert_eq!(
        site.estate.run("plan --check").said,
        "No changes to 5 nodes.\n"
    );

    println!("The proxy rolls out, and the label and the taint go again");
    let url = site.plane.machine.world().proxy_settings()["network"]["https-proxy"].take();
    site.estate.edit(json!({"defaults": {"proxy": {"url": url, "noProxy": ["sts.amazonaws.com"]}, "labels": null, "taints": null}}));
    let tunnels = site.plane.machine.world().network().tunnels;
    site.estate
        .run("apply --yes --allow-unguarded --max-unavailable 4")
        .expect(0, "5 applied.");
    assert!(site.plane.machine.world().network().tunnels > tunnels);
    for (name, machine) in &site.machines {
        let node = site.node(name);
        assert!(machine.read(PROXY_ENV).unwrap().contains("HTTPS_PROXY="));
        assert!(
            !has_taint(&node, "dedicated")
                && !node["metadata"]["labels"].to_string().contains("gold")
        );
        assert_eq!(
            node["metadata"]["labels"].get("node-role.kubernetes.io/worker"),
            None
        );
    }
    assert!(has_taint(&site.node("db-01"), "theirs"));
    assert_eq!(
        site.estate.run("plan --check").said,
        "No changes to 5 nodes.\n"
    );
    assert!(get("events").to_string().contains("HybridUpdateApplied"));
    crate::channel::run(&mut site);
    site.assert_nothing_is_left_and_nothing_leaks();
}

pub fn has_taint(node: &Value, key: &str) -> bool {
    node["spec"]["taints"]
        .as_array()
        .into_iter()
        .flatten()
        .any(|taint| taint["key"] == key)
}

/// At each offer, how many nodes were being changed.
fn under_way(ran: &Ran) -> Vec<usize> {
    let (mut count, mut counts) = (0, Vec::new());
    for line in ran.said.lines() {
        if line.contains(": offered") {
            count += 1;
            counts.push(count);
        } else if line.contains(": applied") {
            count -= 1;
        }
    }
    counts
}
