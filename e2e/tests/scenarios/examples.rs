//! The files in `settings-examples/`.

use crate::folder::Folder;
use crate::support::*;

fn example(name: &str) -> String {
    std::fs::read_to_string(
        hybrid_e2e::repository()
            .join("settings-examples")
            .join(name),
    )
    .unwrap()
}

/// Boots an example, and holds each base64 value to the readable file beside it.
fn boots(name: &str, provider: &str, readable: &[(&str, &str)]) {
    let (machine, settings) = (Machine::default(), example(&format!("{name}.toml")));
    let (code, output) = check("settings.toml", &settings);
    assert!(code == 0 && !output.contains("warning"), "{output}");
    machine.boot(&settings);
    assert_joins(&machine, provider);
    assert_eq!(machine.status()["warnings"], json!([]));
    for (key, suffix) in readable {
        assert_eq!(
            machine.setting(key),
            base64(example(&format!("{name}.{suffix}"))),
            "{key}"
        );
    }
}

const USER_DATA: (&str, &str) = ("host-containers.hybrid-setup.user-data", "user-data.yaml");

#[test]
fn ssm() {
    boots(
        "ssm",
        "ssm",
        &[
            USER_DATA,
            ("host-containers.control.user-data", "control.json"),
        ],
    );
}

#[test]
fn roles_anywhere() {
    boots(
        "iam-roles-anywhere",
        "iam-ra",
        &[USER_DATA, ("aws.config", "aws-config.ini")],
    );
}

#[test]
fn node_configs() {
    boots("nodeconfig-ssm", "ssm", &[USER_DATA]);
    boots("nodeconfig-iam-roles-anywhere", "iam-ra", &[USER_DATA]);
}

#[test]
fn the_estate_is_short_and_a_node_of_each_pool_joins() {
    let folder = Folder::new();
    assert!(example("estate.yaml").lines().count() < 100);
    let rendered = folder.run("render estate.yaml --out out");
    assert_eq!(rendered, (0, "out: 300 nodes in 3 pools\n".into()));
    for (name, pool, site, address, taints) in [
        ("web-004", "web", "fra", "10.20.0.12", 0),
        ("batch-001", "batch", "ams", "127.0.0.1", 1),
        ("db-01", "db", "lon", "127.0.0.1", 1),
    ] {
        let machine = Machine::new("vmware-k8s-1.33", "1.52.0");
        machine.world().dhcp_lease.take_if(|_| site == "fra");
        let sources = [format!("pools/{pool}"), format!("nodes/{name}")];
        let [shared, own] = sources.map(|name| folder.read(&format!("out/{name}.toml")));
        let node = folder.boot_on(machine, &[&shared, &own], name).joined();
        assert_eq!(node.labels["topology.kubernetes.io/zone"], site);
        assert_eq!(node.labels["tier"], pool);
        assert_eq!(
            (node.address.as_deref(), node.taints.len()),
            (Some(address), taints)
        );
    }
}
