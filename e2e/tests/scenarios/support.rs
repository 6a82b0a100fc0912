pub use hybrid_e2e::pki::{Identity, YEAR, valid_for};
pub use hybrid_e2e::settings_file::*;
pub use hybrid_e2e::sim::{ApiFault, Machine, Unit, World, control, render};
pub use hybrid_e2e::{base64, fixture};
pub use serde_json::{Value, json};
pub use std::time::Duration;

pub const OWN: &str = "/local/host-containers/hybrid-setup";
pub const CERTIFICATE: &str = "/var/lib/eks-hybrid/roles-anywhere/pki/node.crt";
pub const KEY: &str = "/var/lib/eks-hybrid/roles-anywhere/pki/node.key";
pub const PROVIDERS: [&str; 2] = ["ssm", "iam-ra"];

pub fn identity(machine: &Machine) -> Identity {
    machine.world().cloud.authority.issue("node-01")
}

pub fn settings_for(machine: &Machine, provider: &str) -> SettingsFile {
    match provider {
        "ssm" => SettingsFile::ssm(),
        _ => SettingsFile::roles_anywhere(&identity(machine)),
    }
}

pub fn booted(settings: SettingsFile) -> Machine {
    let machine = Machine::default();
    machine.boot(&settings.to_toml());
    machine
}

pub fn joined(provider: &str) -> Machine {
    let machine = Machine::default();
    machine.boot(&settings_for(&machine, provider).to_toml());
    assert_joins(&machine, provider);
    machine
}

/// One Node, born with its final identity, and no attempt under another name.
#[track_caller]
pub fn assert_joins(machine: &Machine, provider: &str) {
    let node = machine.joined();
    let world = machine.world();
    let name = match provider {
        "ssm" => world.instance_id().unwrap(),
        _ => "node-01".into(),
    };
    assert_eq!(node.name, name);
    assert_eq!(
        node.provider_id,
        Some(format!("eks-hybrid:///us-west-2/lab/{name}"))
    );
    assert_eq!(node.labels["eks.amazonaws.com/compute-type"], "hybrid");
    assert_eq!(
        node.labels["eks.amazonaws.com/hybrid-credential-provider"],
        provider
    );
    assert_eq!(
        node.labels["os.bottlerocket.aws/variant"],
        world.store.os.variant
    );
    assert!(node.labels.contains_key("os.bottlerocket.aws/version"));
    assert_eq!(world.hostname, name);
    assert_eq!(world.cloud.nodes.len(), 1);
    assert!(
        world.cloud.refused_names.is_empty(),
        "{:?}",
        world.cloud.refused_names
    );
}

/// A fresh agent finds nothing to commit or restart.
#[track_caller]
pub fn assert_at_rest(machine: &Machine) {
    let activity = || {
        let world = machine.world();
        let writes = world
            .requests
            .iter()
            .filter(|r| !r.starts_with("GET"))
            .count();
        (
            writes,
            world.kubelet_restarts,
            world.container_restarts.clone(),
        )
    };
    let before = activity();
    assert_eq!(machine.run_once(), 0, "{:#}", machine.status());
    assert_eq!(activity(), before);
}

pub fn has_warning(status: &Value, text: &str) -> bool {
    status["warnings"].to_string().contains(text)
}

/// Waits until the agent has made a whole pass that began after this call.
pub fn after_a_pass(machine: &Machine) {
    for _ in 0..2 {
        let seen = machine.world().requests.len();
        let config = machine.path(render::AWS_CONFIG);
        machine.until("a pass begins", |w| {
            // Again and again, since an agent that has just started watches nothing yet.
            drop(std::fs::File::options().append(true).open(&config).unwrap());
            w.requests[seen..].contains(&"GET /settings".into())
        });
    }
}
