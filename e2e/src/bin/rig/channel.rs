//! What the real API server lets a node, and a second operator, do about an update.

use crate::control_plane::{create, create_node, get};
use crate::programs::{attempt, run as sh};
use crate::site::Site;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::sim::Unit;
use serde_json::{Value, json};

const PIN: &str = "node-restriction.kubernetes.io/hybrid-name";

/// `kubectl`, with the identity that EKS gives this node.
fn as_node(node: &str, line: &str) -> Result<String, String> {
    attempt(&format!(
        "kubectl --as system:node:{node} --as-group system:nodes {line}"
    ))
}

pub fn run(site: &mut Site) {
    let web = site.node_name("web-01");
    println!(
        "Only the node itself can read its update, and a second operator is told who holds the lock"
    );
    site.estate
        .edit(json!({"defaults": {"settings": {"motd": "new"}}}));
    let db = site.machines["db-01"].clone();
    db.world().held.insert(Unit::Agent);
    db.world().agent.terminate();
    let apply = site
        .estate
        .command("apply --yes --node db-01")
        .spawn()
        .unwrap();
    let read = "get secret -n hybrid-system update-db-01 -o json";
    let secret: Value = db
        .wait("the offer is made", || as_node("db-01", read).ok())
        .parse()
        .unwrap();
    for (node, line) in [
        ("db-02", read),
        (&web, read),
        ("db-01", "get secrets -n hybrid-system"),
        ("db-01", "get secret -n hybrid-system record-db-01"),
        ("db-01", "delete secret -n hybrid-system update-db-01"),
        (
            "db-02",
            "annotate --overwrite node db-01 hybrid-agent/offer=0",
        ),
        (&web, &format!("label --overwrite node {web} {PIN}=db-01")),
    ] {
        assert!(
            as_node(node, line).unwrap_err().contains("Forbidden"),
            "{node}: {line}"
        );
    }
    site.estate.run("apply --yes").expect(
        1,
        &format!(
            "hybridctl-apply (process {}) is applying changes",
            apply.id()
        ),
    );
    let hash = site.node("db-01")["metadata"]["annotations"]["hybrid-agent/offer"].take();
    db.release(Unit::Agent);
    Ran::of(apply.wait_with_output().unwrap()).expect(0, "1 applied");
    db.settings_at_rest();

    println!("The same offer is refused a second time, and by another node");
    db.until("the agent has seen the offer go", |world| {
        let journal = world.read("/local/host-containers/hybrid-setup/update-journal.json");
        journal.unwrap().contains(r#""is_still_offered": false"#)
    });
    for (node, reason) in [
        ("db-01", "has been tried before"),
        ("db-02", "for another Node"),
    ] {
        let name = format!("update-{node}");
        create(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "namespace": "hybrid-system"}, "data": secret["data"]}),
        );
        sh(&format!(
            "kubectl -n hybrid-system create role {name} --verb get --resource secrets --resource-name {name}"
        ));
        sh(&format!(
            "kubectl -n hybrid-system create rolebinding {name} --role {name} --user system:node:{node}"
        ));
        sh(&format!(
            "kubectl annotate node {node} hybrid-agent/offer={hash}"
        ));
        let answer = db.wait("the node refuses", || {
            Some(site.report(node)["update"].take()).filter(|update| update["result"] == "refused")
        });
        assert!(answer["reason"].to_string().contains(reason), "{answer}");
        sh(&format!(
            "kubectl -n hybrid-system delete secret,role,rolebinding {name}"
        ));
    }
    assert_ne!(site.machines["db-02"].setting("motd"), "new");

    println!("A node that takes another's label gets nothing of that node's");
    let thief = "mi-0000000000000bad1";
    create_node(thief, json!({"hybrid-agent/name": "thief"}));
    for name in ["web-01", "db-02"] {
        as_node(
            thief,
            &format!("label --overwrite node {thief} hybrid-agent/name={name}"),
        )
        .unwrap();
        let ran = site
            .estate
            .run(&format!("apply --yes --json --node {name}"))
            .expect(0, "applied");
        assert_eq!(
            ran.column("node_name"),
            format!("{name} {}", site.node_name(name))
        );
    }
    assert_eq!(
        get(&format!("node {thief}"))["metadata"]["labels"].get(PIN),
        None
    );
    assert!(
        !get("secrets,rolebindings -n hybrid-system")
            .to_string()
            .contains(thief)
    );
}
