//! One fleet file for two clusters.

use crate::support::*;

#[test]
fn each_command_goes_to_each_nodes_own_cluster() {
    let (mut estate, first) = updatable("iam-ra", json!({}));
    let second = Machine::default();
    let other = Estate::new(&second, &["web-01"], &[]);
    second.boot(&other.settings("web-01"));
    until_reported(&second, "configured");
    let [own, others] = ["cluster", "image"].map(|key| other.file.0["defaults"][key].clone());
    estate.put("second", other.read("kubeconfig").replace("lab", "second"));
    estate.edit(json!({"pools": {"web": {"nodes": ["web-01"], "cluster": own, "image": others}}}));
    let run = |estate: &Estate, line: &str| {
        Ran::of(
            estate
                .command(line)
                .env("KUBECONFIG", "kubeconfig:second")
                .output()
                .unwrap(),
        )
    };
    run(&estate, "status").expect(78, "give each cluster its `cluster.context`");

    estate.edit(json!({"pools": {"web": {"cluster": {"context": "second"}}}}));
    run(&estate, "status").expect(0, "2 nodes: 2 configured");
    run(&estate, "plan --check").expect(0, "No changes to 2 nodes.");
    estate.edit(json!({"defaults": {"labels": {"node-role.kubernetes.io/a": "b"}}}));
    run(&estate, "apply --yes").expect(0, "Done with 2 nodes: 2 applied.");
    assert!([&first, &second].iter().all(|machine| {
        node_of(machine)
            .labels
            .contains_key("node-role.kubernetes.io/a")
    }));
    assert!(!unpacked(&estate.settings("web-01")).contains("context"));

    run(&estate, "status --context lab").expect(78, "cluster-mismatch");
    run(&estate, "status --context second --pool web").expect(0, "configured");
    estate.edit(json!({"defaults": {"cluster": {"context": "second"}}}));
    run(&estate, "apply --yes").expect(78, "cluster-mismatch");

    estate.edit(json!({"defaults": {"cluster": {"context": "lab"}}}));
    run(&estate, "node retire node-01 --yes").expect(0, "node-01 is retired");
    assert_eq!(
        [&first, &second].map(|machine| machine.world().cloud.nodes.len()),
        [0, 1]
    );
}
