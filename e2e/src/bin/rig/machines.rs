//! `apply` makes, replaces and destroys VMs in vcsim, whose simulated hosts join the real API server.

mod guards;
mod kills;
mod lab;

pub use guards::run as run_guards;
pub use kills::run as run_kills;

use crate::control_plane::{get, pin_a_pod_to};
use crate::govc::{PLACE, govc, option, property};
use crate::hypervisor::BROKEN;
use crate::programs::{run as sh, work};
use crate::vault::{URL, Vault};
use crate::vcenter::SERVER;

use lab::{FOLDER, Lab, NEW, OLD};
use serde_json::{Value, json};

pub fn run() {
    let vault = Vault::start();
    let mut lab = Lab::start(&["web-01", "web-02"], &["db-01", "db-02"]);
    lab.plane
        .machine
        .world()
        .cloud
        .add_trust_anchor(&vault.issuer);
    lab.environment
        .push(("VAULT_TOKEN", vault.operators_token.clone()));
    lab.estate.put("vault-tls.pem", &vault.authority);
    let mut role = lab.estate.file.0["pools"]["db"]["hybrid"]["iamRolesAnywhere"].clone();
    role.as_object_mut()
        .unwrap()
        .retain(|key, _| !key.ends_with("File"));
    role["enroll"] = json!({"url": URL, "caFile": "vault-tls.pem"});
    let pool = json!({"ipStart": "10.20.0.11", "ipEnd": "10.20.0.19", "subnet": "10.20.0.0/24", "gateway": "10.20.0.1"});
    lab.estate.edit(json!({"pools": {
        "web": {"labels": {"node-role.kubernetes.io/web": "yes"}},
        "db": {"network": {"nameServers": ["10.20.0.2"], "interfaces": {"eth0": {"ipPool": pool}}}, "machine": {"vsphere": {"networks": ["VM Network"]}}},
        "edge": {"nodes": ["edge-01"], "hybrid": {"iamRolesAnywhere": role}},
    }}));
    create_all(&lab);
    replace_pools(&mut lab);
    go_back(&mut lab);
    by_command(&mut lab);
}

fn create_all(lab: &Lab) {
    println!("One apply makes a joined fleet, and a second changes nothing");
    print!("{}", lab.run("plan --check").expect(3, "5 to create").said);
    print!(
        "{}",
        lab.run("apply --yes")
            .expect(0, "Done with 5 nodes: 5 applied.")
            .said
    );
    lab.assert_settled(&["db-01", "db-02", "edge-01", "web-01", "web-02"]);
    let writes = lab.writes();
    lab.run("apply --yes --allow-destroy")
        .expect(0, "5 unchanged");
    assert_eq!(lab.writes(), writes);
    let config = property(&format!("{FOLDER}/web-01"), "config");
    let hardware = &config["Hardware"];
    assert_eq!([&hardware["NumCPU"], &hardware["MemoryMB"]], [4, 16 << 10]);
    assert!(
        hardware["Device"]
            .to_string()
            .contains(&format!(r#""CapacityInKB":{}"#, 100 << 20))
    );
    assert_eq!(option(&config, "disk.enableUUID"), "TRUE");
    let status = lab.run("status").expect(0, "5 configured").out;
    print!("{status}");
    assert!(
        status.contains("POWER") && status.matches(" on ").count() == 5 && status.contains("DC0_")
    );
}

/// Each VM's ID and MAC addresses, and each static address.
fn identities(pool: &str) -> (Vec<String>, Vec<String>, Value) {
    let names = [1, 2].map(|number| format!("{FOLDER}/{pool}-0{number}"));
    let macs = names.iter().flat_map(|vm| {
        Vec::from_iter(
            govc(&format!("device.info -vm {vm} ethernet-*"))
                .lines()
                .filter(|line| line.contains("MAC Address"))
                .map(String::from),
        )
    });
    let nodes = get("nodes")["items"].take();
    let addresses = nodes
        .as_array()
        .unwrap()
        .iter()
        .map(|node| node["status"]["addresses"][0]["address"].clone());
    let mut addresses =
        Vec::from_iter(addresses.filter(|address| address.to_string().contains("10.20.")));
    addresses.sort_by_key(Value::to_string);
    (
        names
            .iter()
            .map(|vm| govc(&format!("ls -i {vm}")))
            .collect(),
        macs.collect(),
        addresses.into(),
    )
}

fn replace_pools(lab: &mut Lab) {
    println!(
        "A new template alone replaces nothing, and a new variant waits for its flag and for the budget"
    );
    lab.estate
        .edit(json!({"pools": {"db": {"machine": {"vsphere": {"template": NEW}}}}}));
    lab.run("plan --check").expect(0, "No changes");
    lab.estate
        .edit(json!({"pools": {"db": {"os": {"variant": NEW}}}}));
    let before = identities("db");
    lab.run("apply --yes")
        .expect(3, "only with --allow-destroy");
    pin_a_pod_to("db-01");
    lab.run("apply --yes --allow-destroy --timeout 2s")
        .expect(1, "default/postgres cannot be evicted");
    assert!(identities("db") == before && get("node db-01")["spec"]["unschedulable"].is_null());
    assert_eq!(lab.vms().len(), 5);
    sh("kubectl delete poddisruptionbudget keep");
    let to_ssm = json!({"iamRolesAnywhere": null, "ssm": {"role": "HybridNode"}});
    let changes = [
        ("db", json!({})),
        ("db", json!({"hybrid": to_ssm})),
        ("web", json!({"machine": {"cpus": 8}})),
    ];
    for (pool, change) in changes {
        lab.estate.edit(json!({"pools": {pool: change}}));
        let (ids, macs, addresses) = identities(pool);
        let said = lab
            .run("apply --yes --allow-destroy")
            .expect(0, "2 applied, 3 unchanged")
            .said;
        print!("{said}");
        let after = identities(pool);
        assert!(
            after.0.iter().all(|id| !ids.contains(id))
                && macs.len() == 2
                && addresses[1] == "10.20.0.12"
        );
        assert_eq!((after.1, after.2), (macs, addresses));
        lab.assert_settled(&["db-01", "db-02", "edge-01", "web-01", "web-02"]);
    }
    assert_eq!(
        get("nodes -l node-role.kubernetes.io/web")["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    lab.run("apply --yes --allow-destroy --replace edge-01")
        .expect(0, "1 applied, 4 unchanged");
}

fn go_back(lab: &mut Lab) {
    println!(
        "A template that cannot join, or that is of another variant, costs one node, which comes back"
    );
    let (file, before) = (lab.estate.file.clone(), identities("web"));
    for (template, timeout, cause) in [
        (
            BROKEN,
            "20s",
            "has not joined in 20 s: it has no Node; vCenter says",
        ),
        (OLD, "60s", "os.variant says"),
    ] {
        lab.estate.edit(json!({"pools": {"web": {"os": {"variant": NEW}, "machine": {"vsphere": {"template": template}}}}}));
        let ran = lab
            .run(&format!("apply --yes --allow-destroy --timeout {timeout}"))
            .expect(1, cause);
        print!(
            "{}",
            ran.expect(1, "the old VM is running again")
                .expect(1, "1 rolled-back, 1 not-started")
                .said
        );
        assert_eq!(identities("web"), before);
    }
    lab.estate.restore(file);
    lab.until_reported();
    lab.run("apply --yes").expect(0, "Done with");
    lab.assert_settled(&["db-01", "db-02", "edge-01", "web-01", "web-02"]);
}

fn by_command(lab: &mut Lab) {
    println!("The example of a command makes, remakes and destroys a VM");
    govc("folder.create /DC0/vm/lab");
    let script = hybrid_e2e::repository().join("settings-examples/vm.sh");
    let login = format!(
        "GOVC_URL=https://{SERVER}/sdk GOVC_TLS_CA_CERTS={} GOVC_FOLDER=/DC0/vm/lab {PLACE}",
        work("vcenter.pem").display()
    );
    let command = [
        &["env"][..],
        &Vec::from_iter(login.split(' ')),
        &[script.to_str().unwrap()],
    ]
    .concat();
    let pool = |nodes: &[&str], cpus| json!({"pools": {"lab": {"nodes": nodes, "machine": {"command": command, "cpus": cpus, "diskGiB": 50}}}});
    lab.estate.edit(json!({"name": "second", "defaults": {"machine": null}, "pools": {"web": null, "db": null, "edge": null, "lab": {"hybrid": {"ssm": {"role": "HybridNode"}}}}}));
    lab.estate.edit(pool(&["lab-01", "lab-02"], 2));
    lab.run("apply --yes").expect(0, "2 applied");
    lab.estate.edit(pool(&["lab-01"], 3));
    lab.run("apply --yes --allow-destroy")
        .expect(0, "with no way back")
        .expect(0, "2 applied");
    assert_eq!(govc("ls /DC0/vm/lab"), "/DC0/vm/lab/lab-01\n");
    assert_eq!(property("/DC0/vm/lab/lab-01", "config.hardware.numCPU"), 3);
    lab.run("plan --check").expect(0, "No changes to 1 node.");
}

pub fn run_updates() {
    println!("New VMs from an older template are brought to os.version by the same apply");
    let mut lab = Lab::start(&["web-01"], &["db-01"]);
    lab.estate
        .edit(json!({"defaults": {"os": {"version": "1.53.0"}}}));
    print!("{}", lab.run("apply --yes").expect(0, "2 applied").said);
    lab.assert_settled(&["db-01", "web-01"]);
    assert_eq!(
        lab.run("status --json").column("os_version"),
        "db-01 1.53.0, web-01 1.53.0"
    );

    println!("After a failed migration the VM is reset once, and comes back on its old OS");
    lab.estate
        .edit(json!({"defaults": {"os": {"version": hybrid_e2e::sim::FAILS_TO_MIGRATE}}}));
    let ran = lab
        .run("apply --yes --allow-drain")
        .expect(1, "could not migrate the settings");
    print!("{}", ran.expect(1, "1 rolled-back, 1 not-started").said);
    assert_eq!(
        lab.vcenter
            .front()
            .calls
            .iter()
            .filter(|method| *method == "ResetVM_Task")
            .count(),
        1
    );
    assert_eq!(
        lab.run("status --json").column("os_version"),
        "db-01 1.53.0, web-01 1.53.0"
    );
    assert!(!get("nodes").to_string().contains("unschedulable"));
}

/// The benchmark of `plan` beside a thousand VMs.
pub fn run_listing() {
    let mut lab = Lab::among(500, &["web-[0001-1000]"], &[]);
    lab.estate.edit(json!({"pools": {"db": null}}));
    let started = std::time::Instant::now();
    lab.run("plan").expect(0, "1000 to create");
    let calls = lab.vcenter.front().calls.len();
    println!(
        "| `plan`, 1,000 nodes and 1,000 VMs in vcsim, one run | {:.1} s | {calls} calls to vCenter |",
        started.elapsed().as_secs_f64()
    );
    assert!(calls <= 20);
}
