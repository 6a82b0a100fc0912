//! `machine` in a fleet file, and the `command` driver. The vSphere driver needs a rig.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::cloud::OPERATOR;
use std::os::unix::fs::PermissionsExt;

/// It keeps each VM as a file with what it was told.
const SCRIPT: &str = r#"#!/bin/bash
input=$(cat)
echo "$1 $2" >> calls
[ ! -e refuse ] || { echo "no room for $input" >&2; echo "the datastore is full" >&2; exit 7; }
case $1 in
create) [ -e vm ] || { echo "$input" > new; mv new vm; } ;;
destroy) rm -f vm ;;
esac
"#;

/// One node, `web-01`, whose VM is the simulated machine.
struct Site {
    estate: Estate,
    machine: Machine,
    /// What the machine was last made from.
    made: Option<String>,
}

impl Site {
    fn new() -> Self {
        let machine = Machine::default();
        machine.world().cloud.activations.clear();
        let mut estate = Estate::new(&machine, &["web-01"], &[]);
        estate.put("vm.sh", SCRIPT);
        std::fs::set_permissions(estate.path("vm.sh"), PermissionsExt::from_mode(0o755)).unwrap();
        estate.put("aws.pem", &machine.world().store.public_roots);
        estate.edit(json!({
            "name": "lab",
            "defaults": {"os": {"variant": "vmware-k8s-1.33"}, "machine": {"command": ["./vm.sh"], "cpus": 2}},
            "pools": {"db": null, "web": {"hybrid": {"ssm": {"role": "HybridNode", "activationId": null, "activationCode": null}}}},
        }));
        Self {
            estate,
            machine,
            made: None,
        }
    }

    /// Meanwhile it boots what the command makes.
    fn run(&mut self, line: &str) -> Ran {
        let (mut command, aws) = (
            self.estate.command(line),
            self.machine.world().network().aws.url(),
        );
        command.envs([
            ("AWS_ACCESS_KEY_ID", OPERATOR.0),
            ("AWS_SECRET_ACCESS_KEY", OPERATOR.1),
            ("AWS_ENDPOINT_URL", &aws),
        ]);
        let mut child = command
            .env("AWS_CA_BUNDLE", "aws.pem")
            .env("PATH", "/usr/bin:/bin")
            .spawn()
            .unwrap();
        self.machine.wait("hybridctl ends", || {
            let (status, vm) = (
                child.try_wait().unwrap(),
                std::fs::read_to_string(self.estate.path("vm")).ok(),
            );
            if vm != self.made {
                self.machine
                    .world()
                    .replace_disk("vmware-k8s-1.33", "1.50.0");
                for input in vm.iter().map(|text| text.parse::<Value>().unwrap()) {
                    self.machine.boot(&hybrid_e2e::gunzip(
                        &hybrid_e2e::unbase64(input["guestinfo"].as_str().unwrap()).unwrap(),
                    ));
                }
                self.made = vm;
            }
            status
        });
        Ran::of(child.wait_with_output().unwrap())
    }

    /// Its Nodes and registered machines, which must be the same, with no activation left.
    fn nodes(&self) -> Vec<String> {
        let cloud = &self.machine.world().cloud;
        assert!(cloud.activations.is_empty() && cloud.nodes.keys().eq(cloud.instances.keys()));
        cloud.nodes.keys().cloned().collect()
    }
}

#[test]
fn a_command_makes_remakes_and_destroys_a_vm() {
    let mut site = Site::new();
    site.run("check").expect(0, "valid");
    site.run("plan --check").expect(3, "`./vm.sh` makes its VM");
    site.run("apply --yes").expect(0, "1 applied");
    let mut input: Value = site.estate.read("vm").parse().unwrap();
    input["guestinfo"].take();
    let size = json!({"cpus": 2, "memoryGiB": null, "diskGiB": null});
    assert_eq!(
        input,
        json!({"name": "web-01", "site": null, "pool": "web", "os": {"variant": "vmware-k8s-1.33", "version": null}, "machine": size, "guestinfo": null})
    );
    let first = site.nodes();
    assert_eq!(
        node_of(&site.machine).labels["node-restriction.kubernetes.io/hybrid-name"],
        "web-01"
    );
    site.run("apply --yes --allow-destroy")
        .expect(0, "1 unchanged");

    site.estate
        .edit(json!({"defaults": {"machine": {"cpus": 4}}}));
    site.run("plan")
        .expect(0, "machine.cpus: 2 -> 4")
        .expect(0, "with no way back");
    site.run("apply --yes")
        .expect(3, "only with --allow-destroy");
    assert_eq!(site.estate.read("calls"), "create web-01\n");
    site.run("apply --yes --allow-destroy")
        .expect(0, "1 applied");
    assert!(site.nodes().len() == 1 && site.nodes() != first);
    site.estate.assert_no_changes();

    site.machine.world().cloud.operator_refusals = vec![("DELETE /api/v1/nodes", 403)];
    site.run("node retire web-01 --yes --allow-destroy")
        .expect(1, "is not retired, though its VM is destroyed");
    site.run("node retire web-01 --yes --allow-destroy")
        .expect(0, "Left to do: take it out of the fleet file.");
    assert_eq!(
        site.estate.read("calls"),
        "create web-01\ndestroy web-01\n".repeat(2) + "destroy web-01\n"
    );
    assert!(site.nodes().is_empty());
}

#[test]
fn a_command_that_fails_is_quoted_without_the_guestinfo_and_the_next_apply_tidies_up() {
    let mut site = Site::new();
    site.estate.put("refuse", "");
    let ran = site.run("apply --yes").expect(
        1,
        "exit status: 7: (a line with guestinfo) | the datastore is full",
    );
    assert!(!ran.said.contains("H4sI"));
    std::fs::remove_file(site.estate.path("refuse")).unwrap();
    site.machine.world().cloud.has_cni = false;
    site.run("apply --yes")
        .expect(0, "its VM is made, and has joined");
    assert_eq!(site.nodes().len(), 1);
}

#[test]
fn a_spent_activation_is_found_before_any_vm_is_made() {
    let mut site = Site::new();
    let (id, code) = (
        hybrid_e2e::settings_file::ACTIVATION_ID,
        hybrid_e2e::settings_file::ACTIVATION_CODE,
    );
    let spent = hybrid_e2e::cloud::ssm::Activation {
        registrations: 1000,
        ..hybrid_e2e::cloud::ssm::Activation::new(id, code)
    };
    site.machine.world().cloud.activations.push(spent);
    site.estate.edit(json!({"pools": {"web": {"hybrid": {"ssm": {"role": null, "activationId": id, "activationCode": code}}}}}));
    site.run("apply --yes")
        .expect(1, "is used-up, so a new VM could not join");
    site.run("apply --yes --timeout 5000000d")
        .expect(2, "at most 100 years");
    site.run("apply --yes --replace web-1")
        .expect(78, "no selected node with a `machine` is called `web-1`");
    assert!(!site.estate.path("calls").exists());
}

#[test]
fn the_guides_file_is_valid_and_each_mistake_in_it_is_named() {
    let folder = Folder::new();
    let good = hybrid_e2e::documented("vsphere.md", "machine:")
        .replace("lab.json", "fleet/lab.json")
        .replace("vc.pem", "fleet/corp-root.pem");
    folder.write("fleet.yaml", &good);
    assert_eq!(
        folder.run("check fleet.yaml").1,
        "fleet.yaml: valid\n  a fleet of 20 nodes\n"
    );
    assert!(folder.renders().contains("no-activation"));
    folder.write(
        "old.yaml",
        good.replace("cpus: 4", "cpus: 2")
            .replace("[servers]", "[lan]"),
    );
    let plan = folder.run("plan fleet.yaml --against old.yaml").1;
    assert!(
        plan.contains("machine.cpus: 2 -> 4")
            && plan.contains("lan -> servers")
            && plan.contains("20 to rebuild"),
        "{plan}"
    );
    for (from, to, saying) in [
        ("name: platform", "", "add `name` at the top"),
        ("cpus: 4", "cpus: 0", "a whole number from 1"),
        ("memoryGiB: 16", "memoryGiB: 16Gi", "with no unit"),
        ("memoryGiB", "memoryGB", "did you mean `memoryGiB`"),
        ("cpus: 4", "command: [a]", "exactly one of"),
        (
            "cpus: 4",
            "command: [a, {fromEnv: PATH}]",
            "counts as a secret",
        ),
        ("server: vc", "server: http://vc", "only HTTPS"),
        (
            "server: vc",
            "server: admin:s3cr3tmarker@vc",
            "no login in it",
        ),
        ("[servers]", "[]", "1 to 10 networks"),
        ("datastore: ssd-1", "", "`datastore` is missing"),
        ("corp-root.pem", "lab.json", "caFile"),
        (
            "{role: HybridNode}",
            "{role: HybridNode, activationId: a}",
            "a role, and other keys",
        ),
        (
            "    nodes:",
            "    network: {interfaces: {eth1: {dhcp: true}}}\n    nodes:",
            "no card for eth1",
        ),
        (
            "    nodes:",
            "    network: {interfaces: {'00:50:56:80:00:01': {dhcp: true}}}\n    nodes:",
            "lets nobody choose",
        ),
    ] {
        folder.write("fleet.yaml", good.replace(from, to));
        let (code, said) = folder.run("check fleet.yaml");
        assert!(
            code == 78 && said.contains(saying) && !said.contains("s3cr3t"),
            "{to}: {said}"
        );
    }
    folder.write(
        "fleet.yaml",
        good.replace(
            "server: vc.fra.example",
            "server: https://VC.fra.example/sdk\n      password: {fromEnv: ABSENT}",
        ),
    );
    assert_eq!(folder.run("check fleet.yaml").0, 0);
}
