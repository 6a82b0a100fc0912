//! A trial proves what the node will need later, and takes a busy server for no failure.

use crate::support::*;
use hybrid_e2e::sim::ImageFault;

#[test]
fn a_login_that_breaks_only_when_kubelets_token_ends_is_rolled_back() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    let config = base64(
        "[default]\nrole_arn = arn:aws:iam::111122223333:role/a\nsource_profile = missing\n",
    );
    estate.edit(json!({"defaults": {"settings": {"aws": {"config": config}}}}));
    estate
        .run("apply --yes")
        .expect(1, "kubelet does not renew the Node's Lease")
        .expect(1, "1 rolled-back");
    machine.joined();
}

#[test]
fn a_host_container_that_crashes_is_rolled_back() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    machine
        .world()
        .images
        .insert("registry.example/tools:1".into(), ImageFault::Crashes);
    let tools = json!({"tools": {"source": "registry.example/tools:1", "enabled": true}});
    estate.edit(json!({"defaults": {"settings": {"host-containers": tools}}}));
    estate.run("apply --yes").expect(1, "1 rolled-back");
    assert!(!machine.path("/local/host-containers/tools").exists());
}

#[test]
fn one_file_that_cannot_be_written_excuses_no_other() {
    let files = |names: &[&str]| json!({"write_files": Vec::from_iter(names.iter().map(|name| json!({"path": format!("/opt/blocked/{name}"), "content": "a"})))});
    let machine = Machine::default();
    let mut estate = estate_of(&machine, "ssm");
    estate.edit(json!({"defaults": files(&["a"])}));
    std::fs::create_dir_all(machine.path("/opt/blocked/a")).unwrap();
    // Its name is that of the file in which a write is staged.
    std::fs::create_dir_all(machine.path(&format!(
        "/opt/blocked/.hybrid-agent-{:.16}",
        hybrid_e2e::sha256("b")
    )))
    .unwrap();
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "degraded");
    estate.edit(json!({"defaults": files(&["a", "b"])}));
    estate
        .run("apply --yes")
        .expect(1, "rolled-back: ")
        .expect(1, "/opt/blocked/b");
}

#[test]
fn restarts_of_containerd_and_busy_servers_fail_no_update() {
    let (mut estate, machine) = updatable("iam-ra", json!({"agent": {"update_timeout": "40s"}}));
    let endpoint = machine.world().network().registry.url();
    let settings = json!({"oci-defaults": {"capabilities": {"sys-admin": false}}});
    estate.edit(
        json!({"defaults": {"registryMirror": {"endpoint": endpoint}, "settings": settings}}),
    );
    let mut world = machine.world();
    world.api_fault = Some(ApiFault::Starved(8));
    world.network().registry_refusals = 2;
    world.cloud.operator_refusals = [
        "GET /api/v1/nodes",
        "PATCH",
        "PATCH",
        "POST /api/v1/namespaces/hybrid-system/secrets",
        "PUT /api/v1",
    ]
    .map(|start| (start, 429))
    .into();
    drop(world);
    let ran = estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    ran.expect(0, "sys-admin: + false (restarts kubelet and containerd)");
    let mut world = machine.world();
    assert_eq!(
        (world.network().registry_refusals, world.api_fault),
        (0, Some(ApiFault::Starved(0)))
    );
    let is_for_the_node = |line: &&String| !line.contains("/leases") && !line.contains("reviews");
    assert!(
        world
            .cloud
            .operator_requests
            .iter()
            .filter(is_for_the_node)
            .count()
            < 35
    );
}
