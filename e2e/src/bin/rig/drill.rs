//! Three years of a fleet. Each chore is a recipe of the manual, and the drill plays only the editor and the world outside.

mod bootstrap;
mod operator;
mod scene;

use crate::control_plane::{get, node_names};
use crate::govc::govc;
use crate::rollouts::has_taint;
use hybrid_e2e::sim::{ImageFault, Machine, assert_no_secret};
use operator::Operator;
use scene::Scene;
use serde_json::Value;
use std::sync::Arc;
use std::time::{Duration, Instant};

const FLEET: &str = "fleet.yaml";
const CSV: &str = "cmdb.csv";
const FOLDER: &str = "/DC0/vm/kubernetes";
const OLD: &str = "vmware-k8s-1.33";
const NEW: &str = "vmware-k8s-1.34";

struct Drill {
    scene: Scene,
    operator: Operator,
}

pub fn run() {
    let ((scene, operator), started) = (Scene::start(), Instant::now());
    let mut drill = Drill { scene, operator };
    let chores: [fn(&mut Drill); 15] = [
        Drill::create,
        Drill::upgrade_agent,
        Drill::revert,
        Drill::add_a_node,
        Drill::rotate_certificates,
        Drill::take_over,
        Drill::find_a_sick_node,
        Drill::patch_os,
        Drill::live_through_an_outage,
        Drill::upgrade_kubernetes,
        Drill::move_to_vault,
        Drill::lose_an_esxi_host,
        Drill::share_the_cluster,
        Drill::retire,
        Drill::follow_cluster_ca,
    ];
    for chore in chores {
        println!("\n== at {} s", started.elapsed().as_secs());
        chore(&mut drill);
        drill.until_well();
    }
    let said = drill.operator.follow("plan fleet.yaml --check", 0);
    assert!(!said.contains("warning") && !said.contains("\ni "));
    assert_eq!(
        govc(&format!("ls {FOLDER}")).lines().count(),
        node_names().len()
    );
    assert_no_secret(&get("nodes,events --all-namespaces").to_string());
    drill
        .scene
        .hypervisor
        .hosts()
        .iter()
        .for_each(|host| host.assert_sound());
    assert_eq!(
        drill.operator.untrue, [""; 0],
        "the page shows lines that no command printed"
    );
}

impl Drill {
    fn statuses(&self) -> Vec<Value> {
        let all: Value = self
            .operator
            .run("hybridctl status fleet.yaml --json")
            .out
            .parse()
            .unwrap();
        all["nodes"].as_array().unwrap().clone()
    }

    /// Reports that failed in an outage come again within four minutes.
    #[track_caller]
    fn until_well(&self) {
        let deadline = Instant::now() + Duration::from_mins(5);
        while !self
            .statuses()
            .iter()
            .all(|row| row["state"] == "configured" && row["ready"] == true)
        {
            assert!(Instant::now() < deadline, "{:#?}", self.statuses());
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    #[track_caller]
    fn assert_all_report(&self, key: &str, value: &str) {
        self.statuses()
            .iter()
            .for_each(|row| assert_eq!(row[key], value, "{row}"));
    }

    fn host(&self, name: &str) -> Arc<Machine> {
        self.scene.hypervisor.host(&format!("{FOLDER}/{name}"))
    }

    fn add_row(&self, row: &str) {
        self.operator
            .write(CSV, self.operator.read(CSV) + row + "\n");
    }

    fn create(&mut self) {
        let operator = &mut self.operator;
        operator.write("lab.json", self.scene.description("1.33"));
        operator.write(CSV, operator.block("Name,Role,Site", ""));
        operator.write(FLEET, operator.block("name: platform", ""));
        operator.edit(FLEET, "updates: true", "updates: true, update_timeout: 40s");
        operator.follow("pki init", 0);
        self.scene.add_trust_anchor(&operator.read("ca/ca.crt"));
        operator.follow("hybridctl check", 0);
        self.assert_all_report("agent_version", "0.3.0");
    }

    fn upgrade_agent(&mut self) {
        self.operator.edit(FLEET, ":0.3.0", ":0.40");
        self.operator.follow("rolled-back", 1);
        self.operator.edit(FLEET, ":0.40", ":0.4.0");
        self.operator
            .follow("-> registry.example/hybrid-agent:0.4.0", 0);
        self.assert_all_report("agent_version", env!("CARGO_PKG_VERSION"));
    }

    fn revert(&mut self) {
        let before = self.host("db-02").settings_at_rest();
        self.operator.edit(
            FLEET,
            "  db:\n",
            &format!("  db:\n{}", self.operator.block("maxPods: 10}", "    ")),
        );
        self.operator.follow("maxPods: + 10", 0);
        assert!(has_taint(&get("node db-02"), "dedicated"));
        self.operator.follow("git revert", 0);
        assert!(!has_taint(&get("node db-02"), "dedicated"));
        assert_eq!(self.host("db-02").settings_at_rest(), before);
    }

    fn add_a_node(&mut self) {
        self.add_row("DB-03,db,fra");
        self.operator.follow("db-03: issued", 0);
    }

    fn rotate_certificates(&mut self) {
        self.operator.follow("--expiring 400d", 0);
        let on_host = self
            .host("db-01")
            .read("/local/host-containers/hybrid-setup/pki/node.crt");
        assert_eq!(on_host.unwrap(), self.operator.read("pki/db-01.crt"));
    }

    fn take_over(&mut self) {
        let host =
            bootstrap::make_node(&self.scene.plane.machine, &self.scene.hypervisor, "web-03");
        let id = host.world().instance_id().unwrap();
        self.add_row("WEB-03,web,ams");
        let steps = self
            .operator
            .block("envsubst", "")
            .replace("mi-0123456789abcdef0", &id);
        std::thread::scope(|scope| {
            scope.spawn(|| bootstrap::carry_out_job(&host));
            print!("{}", self.operator.run(&steps).expect(0, "").said);
        });
        self.until_well();
        self.operator.follow("--adopt", 0);
        assert_eq!(
            host.setting("bootstrap-containers.eks-hybrid-setup.mode"),
            Value::Null
        );
    }

    fn find_a_sick_node(&mut self) {
        let host = self.host("web-02");
        let image = host
            .setting("host-containers.control.source")
            .as_str()
            .unwrap()
            .to_owned();
        self.operator
            .names
            .push(("mirror.example", image.split_once('/').unwrap().0.into()));
        host.world()
            .images
            .insert(image.clone(), ImageFault::Missing);
        self.operator.follow("hybridctl doctor", 1);
        host.world().images.remove(&image);
        self.operator
            .run("hybridctl doctor fleet.yaml web-02")
            .expect(0, "No check fails");
    }

    fn live_through_an_outage(&mut self) {
        self.scene.outage();
        self.until_well();
        self.operator.follow("--unhealthy", 0);
    }

    fn patch_os(&mut self) {
        self.operator
            .edit(FLEET, "version: 1.52.0", "version: 1.53.0");
        self.operator.follow("spare bank", 0);
        self.assert_all_report("os_version", "1.53.0");
    }

    fn upgrade_kubernetes(&mut self) {
        self.operator
            .write("lab.json", self.scene.description("1.34"));
        self.operator.edit(FLEET, OLD, NEW);
        self.operator.follow("db-01-next", 0);
        self.assert_all_report("variant", NEW);
        self.assert_all_report("os_version", "1.53.0");
    }

    fn move_to_vault(&mut self) {
        self.scene
            .add_trust_anchor(&self.operator.read("anchor.pem"));
        self.operator.edit(
            FLEET,
            "    hybrid: {ssm: {role: HybridNode}}\n",
            &self.operator.block("enroll:", "    "),
        );
        self.operator.follow("pki verify", 0);
        assert!(node_names().iter().all(|name| !name.starts_with("mi-")));
        assert!(self.scene.plane.machine.world().cloud.instances.is_empty());
    }

    fn lose_an_esxi_host(&mut self) {
        for path in ["db-02", "web-01"].map(|name| format!("{FOLDER}/{name}")) {
            self.scene.hypervisor.kill(&path);
            govc(&format!("vm.unregister {path}"));
        }
        self.operator.follow("--dead", 0);
    }

    fn share_the_cluster(&mut self) {
        let fleet = self.operator.read(FLEET);
        let defaults = &fleet[fleet.find("defaults:").unwrap()..fleet.find("  site:").unwrap()];
        self.operator.write(
            "data.yaml",
            self.operator.block("name: data", "") + defaults,
        );
        self.operator.follow("apply data.yaml", 0);
    }

    fn retire(&mut self) {
        self.operator.edit(CSV, "DB-03,db,fra\n", "");
        self.operator.follow("pki revoke", 0);
    }

    fn follow_cluster_ca(&mut self) {
        self.scene.rotate_cluster_ca();
        self.until_well();
        self.operator.follow("has followed EKS", 0);
        self.operator
            .write("lab.json", self.scene.description("1.34"));
    }
}
