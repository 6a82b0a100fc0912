//! A year in a fleet's life. Each chore is a recipe of the manual, and the drill plays only vSphere, AWS and the editor.

use crate::control_plane::{ControlPlane, get};
use crate::operator::{Operator, PAGE};
use crate::programs::put;
use crate::vms::Vms;
use hybrid_e2e::cloud::ADMIN_TOKEN;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::sim::{ImageFault, assert_no_secret};
use hybrid_e2e::{base64, documented};
use jiff::SignedDuration;
use serde_json::Value;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

const FLEET: &str = "fleet.yaml";
const CSV: &str = "machines.csv";
const VARIANT: &str = "vmware-k8s-1.33";
const UPDATES: &str = "  agent: {updates: true, update_timeout: 50s}\n";

struct Drill {
    operator: Operator,
    vms: Vms,
    next_ca: Authority,
}

fn image(tag: &str) -> String {
    format!("registry.example/hybrid-agent:{tag}")
}

fn names(pool: &str, numbers: RangeInclusive<u8>) -> Vec<String> {
    numbers
        .map(|number| format!("{pool}-{number:02}"))
        .collect()
}

fn indented(marker: &str, by: &str) -> String {
    documented(PAGE, marker)
        .lines()
        .map(|line| format!("{by}{line}\n"))
        .collect()
}

pub fn run() {
    let (plane, next_ca, started) = (
        ControlPlane::start(),
        Authority::root("kubernetes"),
        Instant::now(),
    );
    let authorities =
        plane.machine.world().cloud.cluster_certificate.clone() + &next_ca.certificate;
    let mut drill = Drill {
        operator: Operator::default(),
        vms: Vms::new(plane, authorities),
        next_ca,
    };
    drill.vms.images = [(image("0.4.9"), ImageFault::Missing)].into();
    let chores: [fn(&mut Drill); 11] = [
        Drill::create,
        Drill::bring_forward,
        Drill::add_nodes,
        Drill::mark,
        Drill::rotate_certificates,
        Drill::upgrade,
        Drill::outage,
        Drill::rotate_cluster_ca,
        Drill::update_os,
        Drill::replace_pool,
        Drill::retire,
    ];
    for chore in chores {
        println!("\n== at {} s", started.elapsed().as_secs());
        chore(&mut drill);
    }
    drill.until_well();
    let said = drill.operator.follow("plan fleet.yaml --check", 0);
    assert!(!said.contains("warning"));
    assert_no_secret(&get("nodes,events --all-namespaces").to_string());
    assert_eq!(
        drill.operator.untrue, [""; 0],
        "the page shows lines that no command printed"
    );
}

impl Drill {
    /// Reports that failed in an outage come again within four minutes.
    #[track_caller]
    fn until(&self, what: &str, holds: impl Fn(&[Value]) -> bool) {
        let deadline = Instant::now() + Duration::from_mins(5);
        loop {
            let rows: Value = self
                .operator
                .run("hybridctl status fleet.yaml --json")
                .out
                .parse()
                .unwrap();
            if holds(rows["nodes"].as_array().unwrap()) {
                return;
            }
            assert!(
                Instant::now() < deadline,
                "{what}: {}",
                self.operator
                    .run("COLUMNS=400 hybridctl status fleet.yaml")
                    .said
            );
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    #[track_caller]
    fn until_well(&self) {
        self.until("all are well", |rows| {
            rows.iter()
                .all(|row| row["state"] == "configured" && row["ready"] == true)
        });
    }

    /// Every fourth machine is in Amsterdam.
    fn list(&self, names: &[String]) {
        let row = |name: &String| {
            let (pool, number) = name.split_once('-').unwrap();
            let site = if number.parse::<u8>().unwrap() % 4 == 0 {
                "ams"
            } else {
                "fra"
            };
            format!("{name},{pool},{site}\n")
        };
        put(
            CSV,
            self.operator.read(CSV) + &String::from_iter(names.iter().map(row)),
        );
    }

    /// What `aws eks describe-cluster` and `update-kubeconfig` would write.
    fn publish_cluster_ca(&self, pem: &str) {
        let mut world = self.vms.plane.machine.world();
        world.cloud.cluster_certificate = pem.into();
        put(".kube/config", world.kubeconfig(ADMIN_TOKEN));
        let example = std::fs::read_to_string(
            hybrid_e2e::repository().join("settings-examples/fleet/lab.json"),
        );
        let mut described: Value = example.unwrap().parse().unwrap();
        described["cluster"]["endpoint"] = world.cloud.cluster_url.as_str().into();
        described["cluster"]["certificateAuthority"]["data"] = base64(pem).into();
        put("lab.json", described.to_string());
    }

    /// Puts the newest activation's ID in place of the one in the fleet file.
    fn use_new_activation(&self) {
        let ids = Vec::from_iter(
            self.vms
                .plane
                .machine
                .world()
                .cloud
                .activations
                .iter()
                .rev()
                .map(|activation| activation.id.clone()),
        );
        self.operator.edit(FLEET, &ids[1], &ids[0]);
    }

    fn create(&mut self) {
        let first = self
            .vms
            .plane
            .machine
            .world()
            .cloud
            .cluster_certificate
            .clone();
        self.publish_cluster_ca(&first);
        put(FLEET, documented(PAGE, "pools:"));
        // Amsterdam's machines were made without updates.
        self.operator.edit(FLEET, "  agent: {updates: true}\n", "");
        self.operator
            .edit(FLEET, "  fra:\n", &format!("  fra:\n  {UPDATES}"));

        put(
            CSV,
            documented(PAGE, "name,role,site")
                .lines()
                .next()
                .unwrap()
                .to_owned()
                + "\n",
        );
        let all = [
            names("web", 1..=14),
            names("db", 1..=12),
            names("batch", 1..=4),
        ]
        .concat();
        self.list(&all);
        self.operator.follow("pki init", 0);
        let anchor = pem::parse(self.operator.read("ca/ca.crt")).unwrap();
        self.vms
            .plane
            .machine
            .world()
            .cloud
            .trust_anchors
            .push(anchor.into_contents());
        self.use_new_activation();
        self.operator.follow("hybridctl check", 0);
        self.vms.create(&all, VARIANT, "1.50.0");
        self.until("all have joined", |rows| {
            rows.iter()
                .all(|row| row["ready"] == true && row["state"] == "configured")
        });
    }

    fn bring_forward(&mut self) {
        self.operator.edit(FLEET, &format!("  {UPDATES}"), "");
        self.operator
            .edit(FLEET, "defaults:\n", &format!("defaults:\n{UPDATES}"));

        self.operator.follow("--site ams", 0);
        for (name, machine) in &self.vms.machines {
            let user_data = machine.read("/local/host-containers/hybrid-setup/user-data");
            if !user_data.unwrap().contains("updates") {
                // No pod runs here, so this is what the Job does.
                let update: Value = toml::from_str(
                    &self
                        .operator
                        .read(&format!("rendered/nodes/{name}.update.toml")),
                )
                .unwrap();
                machine.apply(&update["settings"]);
            }
        }
        self.until_well();
        self.operator.follow("status fleet.yaml --pool batch", 0);
    }

    fn add_nodes(&mut self) {
        let new = ["web-15".to_owned(), "db-13".into()];
        self.list(&new);
        self.operator.follow("--nodes 5", 0);
        self.use_new_activation();
        self.operator
            .follow("render fleet.yaml --out rendered --node web-15", 0);
        self.vms.create(&new, VARIANT, "1.50.0");
        self.until_well();
    }

    fn mark(&mut self) {
        self.operator.edit(
            FLEET,
            "  db:\n",
            &format!("  db:\n{}", indented("dedicated: ", "    ")),
        );
        self.operator.follow("labels: + tier=gold", 0);
        let node = get("node db-04");
        assert!(
            node["metadata"]["labels"]["tier"] == "gold"
                && node["spec"]["taints"].to_string().contains("dedicated")
        );
    }

    fn rotate_certificates(&mut self) {
        self.operator.follow("--expiring 400d", 0);
        for name in names("db", 1..=13) {
            let on_host =
                self.vms.machines[&name].read("/local/host-containers/hybrid-setup/pki/node.crt");
            assert_eq!(
                on_host.unwrap(),
                self.operator.read(&format!("pki/{name}.crt"))
            );
        }
    }

    fn upgrade(&mut self) {
        self.operator.edit(FLEET, &image("0.4.0"), &image("0.4.9"));
        self.operator.follow("rolled-back", 1);
        self.assert_all_run("0.4.0");
        self.operator.edit(FLEET, &image("0.4.9"), &image("0.4.1"));
        self.operator
            .follow("-> registry.example/hybrid-agent:0.4.1", 0);
        self.assert_all_run("0.4.1");
    }

    fn assert_all_run(&self, tag: &str) {
        for machine in self.vms.machines.values() {
            assert_eq!(machine.world().image_of("hybrid-setup"), Some(&*image(tag)));
        }
    }

    /// AWS is away until the credentials of the SSM nodes have run out, and their control containers have backed off.
    fn outage(&mut self) {
        let by_ssm = Vec::from_iter(
            self.vms
                .machines
                .values()
                .filter(|machine| machine.world().instance_id().is_some()),
        );
        for machine in &by_ssm {
            machine.settings_at_rest();
            machine.world().cloud.session_life = SignedDuration::from_secs(20);
            machine.rotate();
            machine.world().cloud.session_life = SignedDuration::from_hours(1);
        }
        for machine in self.vms.machines.values() {
            let mut world = machine.world();
            world.cloud.reachable = false;
            world.control.backing_off = true;
        }
        by_ssm
            .iter()
            .for_each(|machine| drop(machine.until_state("degraded", "credentials-expired")));
        self.vms
            .machines
            .values()
            .for_each(|machine| machine.world().cloud.reachable = true);
        by_ssm.iter().for_each(|machine| drop(machine.joined()));
        self.until_well();
        self.operator.follow("--unhealthy", 0);
    }

    /// A node asks EKS daily and at each start, so a restart stands for the day.
    fn until_all_trust(&self, pem: &str) {
        for machine in self.vms.machines.values() {
            machine.until_no_trial();
            machine.world().agent.terminate();
        }
        for machine in self.vms.machines.values() {
            machine.until("it has followed EKS", |world| {
                world.store.decoded("kubernetes.cluster-certificate") == Some(pem.into())
            });
        }
        self.until_well();
    }

    fn rotate_cluster_ca(&mut self) {
        let stale = self.operator.read("lab.json");
        self.publish_cluster_ca(&self.vms.authorities);
        self.until_all_trust(&self.vms.authorities);
        let serving = self.next_ca.issue_server(&["127.0.0.1"]);
        put("server.key", serving.key);
        put("server.crt", serving.certificate);
        self.publish_cluster_ca(&self.next_ca.certificate);
        hybrid_e2e::poll(|| crate::programs::attempt("kubectl get --raw /readyz").ok())
            .expect("the API server takes its new certificate");
        self.until_all_trust(&self.next_ca.certificate);
        put("lab.json", stale);
        self.operator.follow("has followed EKS", 0);
        self.publish_cluster_ca(&self.next_ca.certificate);
    }

    fn update_os(&mut self) {
        self.operator
            .edit(FLEET, "version: 1.50.0", "version: 1.52.0");
        self.operator
            .run("hybridctl apply fleet.yaml --yes --allow-drain --max-unavailable 8")
            .expect(0, "32 applied");
    }

    fn replace_pool(&mut self) {
        let new = names("jobs", 1..=4);
        put(
            FLEET,
            self.operator.read(FLEET) + &indented("vmware-k8s-1.34", "  "),
        );
        self.list(&new);
        self.operator.follow("--pool jobs", 0);
        self.vms.create(&new, "vmware-k8s-1.34", "1.52.0");
        self.until_well();
        self.operator.follow("--pool batch --yes", 0);
        self.forget(&names("batch", 1..=4));
        let fleet = self.operator.read(FLEET);
        let pool = &fleet[fleet.find("  batch:").unwrap()..fleet.find("  jobs:").unwrap()];
        self.operator.edit(FLEET, pool, "");
    }

    fn retire(&mut self) {
        self.operator.follow("web-15 db-13 --yes", 0);
        self.forget(&["web-15".into(), "db-13".into()]);
    }

    /// Deletes their VMs, and their rows.
    fn forget(&mut self, names: &[String]) {
        self.vms.machines.retain(|name, _| !names.contains(name));
        let rows = self.operator.read(CSV);
        put(
            CSV,
            String::from_iter(
                rows.split_inclusive('\n')
                    .filter(|row| !names.iter().any(|name| row.starts_with(name))),
            ),
        );
    }
}
