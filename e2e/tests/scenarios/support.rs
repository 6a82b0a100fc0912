pub use hybrid_e2e::estate::{Estate, Ran};
pub use hybrid_e2e::http::Response;
pub use hybrid_e2e::pki::{Identity, YEAR, valid_for};
pub use hybrid_e2e::settings_file::*;
pub use hybrid_e2e::sim::{ApiFault, Machine, Proxy, Unit, World, control, render};
pub use hybrid_e2e::{base64, fixture};
pub use jiff::SignedDuration;
pub use serde_json::{Value, json};
pub use std::time::Duration;

pub const OWN: &str = "/local/host-containers/hybrid-setup";
pub const CERTIFICATE: &str = "/var/lib/eks-hybrid/roles-anywhere/pki/node.crt";
pub const KEY: &str = "/var/lib/eks-hybrid/roles-anywhere/pki/node.key";
pub const POD_IDENTITY: &str = "/var/eks-hybrid/.aws/credentials";
pub const NAME: &str = "hybrid-agent/name";
pub const PIN: &str = "node-restriction.kubernetes.io/hybrid-name";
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

pub fn hybridctl(directory: &std::path::Path) -> std::process::Command {
    let mut command = std::process::Command::new(hybrid_e2e::binaries::path("hybridctl"));
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .current_dir(directory);
    command
}

/// The exit code, and all output.
pub fn outcome(command: &mut std::process::Command) -> (i32, String) {
    let ran = Ran::of(command.output().unwrap());
    (ran.code, ran.said)
}

pub fn check_with(name: &str, content: impl AsRef<[u8]>, flags: &[&str]) -> (i32, String) {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), content).unwrap();
    outcome(
        hybridctl(directory.path())
            .args(["check", name])
            .args(flags),
    )
}

pub fn check(name: &str, content: impl AsRef<[u8]>) -> (i32, String) {
    check_with(name, content, &[])
}

/// A NodeConfig for the cluster `lab`, with `more` merged into its `spec`.
pub fn node_config(more: Value) -> String {
    let cluster = json!({
        "name": "lab",
        "region": "us-west-2",
        "apiServerEndpoint": "https://0123abcd.gr7.us-west-2.eks.example",
        "certificateAuthority": base64(fixture("cases/pki/cluster-ca.crt")),
        "cidr": "172.16.0.0/16",
    });
    let spec = SettingsFile(json!({"cluster": cluster})).with(more).0;
    json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}).to_string()
}

/// User-data in which a NodeConfig says everything.
pub fn node_config_for(machine: &Machine, provider: &str, more: Value) -> String {
    let (hybrid, files) = match provider {
        "ssm" => (
            json!({"ssm": {"activationId": ACTIVATION_ID, "activationCode": ACTIVATION_CODE}}),
            String::new(),
        ),
        _ => (
            json!({"iamRolesAnywhere": {"nodeName": "node-01", "trustAnchorArn": TRUST_ANCHOR, "profileArn": PROFILE, "roleArn": ROLE}}),
            native_user_data(&identity(machine)),
        ),
    };
    format!(
        "{}\n---\n{files}",
        node_config(SettingsFile(json!({"hybrid": hybrid})).with(more).0)
    )
}

pub fn calls(machine: &Machine, name: &str) -> usize {
    machine
        .world()
        .cloud
        .calls
        .iter()
        .filter(|call| *call == name)
        .count()
}

/// Waits until Pod Identity's file holds the newest session.
pub fn until_pods_have_the_newest(machine: &Machine) {
    machine.until("Pod Identity has the newest session", |world| {
        let found = world.session_in(&world.read(POD_IDENTITY).unwrap_or_default());
        found.is_some() && found == world.cloud.sessions.last()
    });
}

/// A machine that has reported on its Node in its own stand-in cluster. Its fleet name is `node-01`.
pub fn reporting(provider: &str) -> Machine {
    let machine = Machine::default();
    let cluster = machine.world().cluster_settings();
    let name = json!({"kubernetes": {"node-labels": {"hybrid-agent/name": "node-01"}}});
    machine.boot(
        &settings_for(&machine, provider)
            .with(cluster)
            .with(name)
            .to_toml(),
    );
    machine.joined();
    until_reported(&machine, "configured");
    machine
}

/// Gives the cluster's one Node.
#[track_caller]
pub fn until_reported(machine: &Machine, state: &str) -> hybrid_e2e::cloud::Node {
    machine.wait(&format!("the report says {state}"), || {
        machine
            .world()
            .cloud
            .nodes
            .values()
            .find(|node| node.report()["state"] == state)
            .cloned()
    })
}

/// A fleet of the one node `node-01`, in the machine's cluster.
pub fn estate_of(machine: &Machine, provider: &str) -> Estate {
    match provider {
        "ssm" => Estate::new(machine, &["node-01"], &[]),
        _ => Estate::new(machine, &[], &["node-01"]),
    }
}

/// A fleet of the one node `node-01`, with `defaults` merged in, and its machine, which has reported.
pub fn updatable(provider: &str, defaults: Value) -> (Estate, Machine) {
    let machine = Machine::default();
    let mut estate = estate_of(&machine, provider);
    estate.edit(json!({"defaults": defaults}));
    machine.boot(&estate.settings("node-01"));
    machine.joined();
    until_reported(&machine, "configured");
    (estate, machine)
}

/// The stand-in cluster's one Node.
pub fn node_of(machine: &Machine) -> hybrid_e2e::cloud::Node {
    machine.world().cloud.nodes.values().next().unwrap().clone()
}

/// Each finding as `level:code`.
pub fn findings(settings: impl AsRef<[u8]>, flags: &[&str]) -> Vec<String> {
    let (code, output) = check_with("s.toml", settings, &[flags, &["--json"]].concat());
    let file = serde_json::from_str::<Value>(&output).unwrap()["files"][0].take();
    assert_eq!(code, if file["valid"] == true { 0 } else { 78 });
    let mut found = Vec::new();
    for level in ["error", "warning"] {
        for finding in file[format!("{level}s")].as_array().unwrap() {
            assert!(
                ["place", "cause", "remedy"]
                    .iter()
                    .all(|key| finding[key].as_str().unwrap() != "")
            );
            found.push(format!("{level}:{}", finding["code"].as_str().unwrap()));
        }
    }
    found
}

/// The agent's command prints what the page shows for it.
#[track_caller]
pub fn assert_as_documented(machine: &Machine, page: &str, command: &str) {
    let marker = format!("$ apiclient exec hybrid-setup hybrid-agent {command}");
    let (_, shown) = hybrid_e2e::manual::transcript(page, &marker).remove(0);
    let said = Ran::of(machine.exec(&[command])).out;
    assert_eq!(hybrid_e2e::manual::unseen(&shown, &said), [""; 0], "{said}");
}

pub fn until_on_trial(machine: &Machine) {
    machine.wait("the trial has begun", || {
        (node_of(machine).report()["update"]["reason"] == "on trial").then_some(())
    });
}

pub fn press_ctrl_c(child: &std::process::Child) {
    let id = nix::unistd::Pid::from_raw(child.id() as i32);
    nix::sys::signal::kill(id, nix::sys::signal::SIGINT).unwrap();
}

/// Leaves the node on trial with what the file says now.
pub fn interrupt_the_trial(estate: &Estate, machine: &Machine) {
    let apply = estate
        .command("apply --yes --allow-unguarded")
        .spawn()
        .unwrap();
    until_on_trial(machine);
    press_ctrl_c(&apply);
    Ran::of(apply.wait_with_output().unwrap()).expect(1, "1 unfinished");
}

/// Does what the Job of docs/recipes.md does.
pub fn run_the_job(estate: &Estate, machine: &Machine) {
    estate.settings("node-01");
    let update: Value = toml::from_str(&estate.read("rendered/nodes/node-01.update.toml")).unwrap();
    machine.apply(&update["settings"]);
    machine.wait("the node takes updates", || {
        node_of(machine).annotations.remove("hybrid-agent/settings")
    });
}

/// The text, and whatever its words hold in base64, with no line breaks in that.
pub fn unpacked(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let inner = words
        .filter(|word| word.len() > 80)
        .filter_map(|word| String::from_utf8(hybrid_e2e::unbase64(word)?).ok());
    inner.fold(text.into(), |all: String, inner| all + &unpacked(&inner))
}

/// As Windows saves it, with a byte order mark.
pub fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

pub fn doctors_check(machine: &Machine, name: &str) -> Value {
    let mut checks = machine.doctor().into_iter();
    checks.find(|check| check["name"] == name).expect(name)
}

pub fn boot_in_own_cluster(machine: &Machine, settings: SettingsFile) {
    let cluster = machine.world().cluster_settings();
    machine.boot(&settings.with(cluster).to_toml());
}

pub fn boot_by_node_config(machine: &Machine, provider: &str, host: Value, spec: Value) {
    let user_data = node_config_for(machine, provider, spec);
    let settings = SettingsFile::agent_only().with(host);
    machine.boot(&settings.with_user_data(user_data).to_toml());
}
