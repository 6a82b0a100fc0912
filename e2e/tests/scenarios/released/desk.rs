//! Today's `hybridctl` on what release 0.3.0 wrote: in the cluster, in a CA's folder and by `render`.
//! The engine's `released` tests have the node's side.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::cloud::Node;
use hybrid_e2e::{run, sha256, unbase64};
use serde_json::from_value;

fn sample(name: &str) -> Value {
    fixture(&format!("released/0.3.0/{name}")).parse().unwrap()
}

/// The operator's folder, and a cluster with the node's Node and record.
fn fleet_of_the_release(provider: &str) -> (Folder, Machine) {
    let (folder, cluster) = (
        Folder::of_fixtures("released/0.3.0", &[&format!("desks/{provider}")]),
        Machine::default(),
    );
    let object = sample(&format!("nodes/{provider}.json"))["node"].take();
    let metadata = &object["metadata"];
    let mut node = Node {
        name: from_value(metadata["name"].clone()).unwrap(),
        provider_id: from_value(object["spec"]["providerID"].clone()).unwrap(),
        labels: from_value(metadata["labels"].clone()).unwrap(),
        annotations: from_value(metadata["annotations"].clone()).unwrap(),
        taints: ["dedicated=db:NoSchedule".into()].into(),
        address: Some("127.0.0.1".into()),
        ..Node::default()
    };
    let mut report = node.report();
    report["at"] = json!(jiff::Timestamp::now());
    report["credentials_expire_at"].take();
    node.annotations
        .insert("hybrid-agent/status".into(), report.to_string());
    let mut world = cluster.world();
    world.cloud.register_node(&node.name, &node);
    world.cloud.nodes.values_mut().next().unwrap().uid =
        metadata["uid"].as_str().unwrap().parse().unwrap();
    world.cloud.objects = from_value(sample(&format!("desks/{provider}/objects.json"))).unwrap();
    folder.write("kubeconfig", world.kubeconfig(ADMIN_TOKEN));
    drop(world);
    (folder, cluster)
}

#[test]
fn a_report_an_outline_and_a_record_still_make_an_empty_plan() {
    for provider in PROVIDERS {
        let (folder, _cluster) = fleet_of_the_release(provider);
        let plan = || folder.shell("KUBECONFIG=kubeconfig hybridctl plan fleet.yaml --check");
        let (code, said) = plan();
        assert!(
            code == 0 && said.ends_with("No changes to 1 node.\n"),
            "{said}"
        );
        assert!(said.contains("made by hand are not looked for"), "{said}");
        let (code, status) = folder.shell("KUBECONFIG=kubeconfig hybridctl status fleet.yaml");
        assert!(
            code == 0 && status.contains("configured  0.3.0"),
            "{status}"
        );
        // Only the record can show that a file's content has changed.
        folder.edit(r#""content": "old""#, r#""content": "new""#);
        let (code, said) = plan();
        assert!(code == 3 && said.contains("/etc/site"), "{said}");
    }
}

#[test]
fn an_offer_says_what_that_of_the_release_did() {
    let (folder, cluster) = fleet_of_the_release("iam-ra");
    let mut apply = hybridctl(folder.0.path());
    apply.env("KUBECONFIG", "kubeconfig");
    apply.args(["apply", "changed.yaml", "--yes"]);
    let mut apply = apply.stdout(std::process::Stdio::null()).spawn().unwrap();
    let offer = hybrid_e2e::poll(|| {
        let world = cluster.world();
        let mut objects = world.cloud.objects.values();
        objects.find_map(|object| unbase64(object["data"]["update"].as_str()?))
    });
    apply.kill().unwrap();
    apply.wait().unwrap();
    let today: Value = serde_json::from_slice(&offer.unwrap()).unwrap();
    for (key, value) in sample("offer.json").as_object().unwrap() {
        match &**key {
            "nonce" | "expires_at" => assert!(today[key].is_string(), "{key}"),
            _ => assert!(today[key] == *value, "{key}"),
        }
    }
}

#[test]
fn a_ca_keeps_its_certificates_and_its_list() {
    let folder = Folder::of_fixtures("released/0.3.0", &["examples", "authority"]);
    let (code, said) = folder.run("pki issue fleet.yaml --ca ca --node db-01");
    assert!(code == 0 && said.contains("0 issued, 1 kept"), "{said}");
    let (code, said) = folder.run("pki revoke fleet.yaml db-01 --ca ca");
    assert!(code == 0, "{said}");
    assert!(said.contains("db-01: 2 certificates revoked"), "{said}");
    assert!(said.contains("lists 4 certificates"), "{said}");
}

#[test]
fn the_examples_render_to_the_same_bytes() {
    let folder = Folder::of_fixtures("released/0.3.0", &["examples"]);
    folder.renders();
    let listing = run(&folder.0.path().join("rendered"), "find . -type f");
    assert_eq!(listing.lines().count(), 11);
    for name in listing.lines() {
        let [today, released] =
            ["out", "rendered"].map(|top| folder.read(&format!("{top}/{name}")));
        assert!(today == released, "{name}");
    }

    assert_eq!(folder.run("render estate.yaml --out estate").0, 0);
    let digests = folder.read("estate.sha256");
    assert_eq!(digests.lines().count(), 604);
    for (digest, name) in digests.lines().map(|line| line.split_once("  ").unwrap()) {
        let today = folder.read(&format!("estate/{name}"));
        assert_eq!(sha256(today), digest, "{name}");
    }
}
