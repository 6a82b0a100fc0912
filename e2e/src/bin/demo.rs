//! `cargo demo`: the real `hybridctl` makes, changes, reverts and patches a fleet, whose simulated hosts run the real agent.

use hybrid_e2e::cloud::OPERATOR;
use hybrid_e2e::estate::Estate;
use hybrid_e2e::sim::Machine;
use hybrid_e2e::{gunzip, unbase64};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

/// In place of vSphere, it leaves what it is told in a file.
const DRIVER: &str = "#!/bin/sh\ncat > new && mv new \"$2.vm\"\n";
const NAMES: [&str; 3] = ["web-01", "db-01", "db-02"];

struct Demo {
    estate: Estate,
    /// In the order of the names. The first also holds the stand-ins for AWS and the cluster.
    machines: [Machine; 3],
}

fn main() {
    println!("Building the programs, to run them on simulated Bottlerocket hosts...");
    let (mut demo, started) = (Demo::new(), Instant::now());
    demo.show(
        "The fleet file has one node on SSM and two on Roles Anywhere. None has a VM yet.",
        "apply --yes",
    );
    demo.show("Each agent reports on its own Node.", "status");

    let before = demo.estate.file.clone();
    demo.estate.edit(json!({"pools": {"web": {"labels": {"tier": "gold"}, "kubelet": {"config": {"maxPods": 10}}}}}));
    demo.show("The operator gives the pool web a label and a kubelet option. Here a trial takes seconds, and not a minute.", "apply --yes");
    demo.estate.restore(before);
    demo.show(
        "That was a mistake, so the operator reverts the file.",
        "apply --yes",
    );

    demo.estate
        .edit(json!({"pools": {"web": {"os": {"version": "1.53.0"}}}}));
    demo.show(
        "The operator raises the pool's os.version.",
        "apply --yes --allow-drain",
    );
    demo.show("Every node is now as the file says.", "plan --check");
    println!("\nThat took {} s.", started.elapsed().as_secs());
}

impl Demo {
    fn new() -> Self {
        let site = Machine::default();
        let mut estate = Estate::new(&site, &NAMES[..1], &NAMES[1..]);
        estate.put("vm.sh", DRIVER);
        std::fs::set_permissions(estate.path("vm.sh"), PermissionsExt::from_mode(0o755)).unwrap();
        estate.put("aws.pem", &site.world().store.public_roots);
        estate.edit(json!({
            "name": "demo",
            "defaults": {"os": {"variant": "vmware-k8s-1.33", "version": "1.50.0"}, "machine": {"command": ["./vm.sh"]}},
            "pools": {"web": {"hybrid": {"ssm": {"role": "HybridNode", "activationId": null, "activationCode": null}}}},
        }));
        let (second, third) = (site.neighbour(), site.neighbour());
        Self {
            estate,
            machines: [site, second, third],
        }
    }

    fn show(&self, title: &str, line: &str) {
        let (command, flags) = line.split_once(' ').unwrap_or((line, ""));
        println!("\n{title}\n$ hybridctl {command} fleet.yaml {flags}");
        let aws = self.machines[0].world().network().aws.url();
        let mut program = self.estate.command(line);
        program.envs([
            ("AWS_ACCESS_KEY_ID", OPERATOR.0),
            ("AWS_SECRET_ACCESS_KEY", OPERATOR.1),
            ("AWS_ENDPOINT_URL", &aws),
            ("AWS_CA_BUNDLE", "aws.pem"),
            ("PATH", "/usr/bin:/bin"),
        ]);
        let mut child = program
            .stdout(std::io::stdout())
            .stderr(std::io::stdout())
            .spawn()
            .unwrap();
        // hybridctl has deadlines of its own.
        while child.try_wait().unwrap().is_none() {
            self.play_the_hypervisor();
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert!(child.wait().unwrap().success());
    }

    /// Boots each VM that the driver has made, and shows the cluster each Node that has registered.
    fn play_the_hypervisor(&self) {
        for (name, machine) in NAMES.iter().zip(&self.machines) {
            let path = self.estate.path(&format!("{name}.vm"));
            if let Ok(text) = std::fs::read_to_string(&path) {
                std::fs::remove_file(path).unwrap();
                let input: Value = text.parse().unwrap();
                machine.boot(&gunzip(
                    &unbase64(input["guestinfo"].as_str().unwrap()).unwrap(),
                ));
            }
            let registered = machine.world().cloud.nodes.clone();
            let mut cluster = self.machines[0].world();
            for (name, node) in registered {
                cluster.cloud.nodes.entry(name).or_insert(node);
            }
        }
    }
}
