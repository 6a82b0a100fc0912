//! The cluster of one case: the Ready Nodes `db-01` to `db-03`. No controller or kubelet runs, so
//! a case writes each status itself.

use crate::control_plane::ready_node;
use crate::control_plane::{ControlPlane, RETIRE_USER, get};
use crate::programs::{pid, put, start, work};
use crate::users::hybridctl_command;
use hybrid_e2e::estate::Ran;
use hybrid_e2e::manual::{transcript, unseen};
use hybrid_e2e::settings_file::{ACTIVATION_CODE, ACTIVATION_ID, SettingsFile};
use hybrid_e2e::sim::Machine;
use hybrid_e2e::tls::Client;
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};
use std::cell::RefCell;
use std::fs;
use std::process::{Child, Command};

pub type Case = (&'static str, fn(&Stage));

pub const USER: &str = RETIRE_USER;
pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/namespaces/default/pods";
pub const LOCK: &str = "/apis/coordination.k8s.io/v1/namespaces/hybrid-system/leases/apply";
pub const RECEIPTS: &str = "/api/v1/namespaces/hybrid-system/configmaps";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const DB: [&str; 3] = ["db-01", "db-02", "db-03"];

pub struct Stage<'a> {
    pub machine: &'a Machine,
    pub client: Client,
    /// The paths of what the case has made.
    made: RefCell<Vec<String>>,
}

/// The metadata of a pod that has a controller of this kind.
pub fn owned_by(kind: &str, name: &str) -> Value {
    json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}]})
}

impl<'a> Stage<'a> {
    pub fn set(plane: &'a ControlPlane) -> Self {
        let stage = Self {
            machine: &plane.machine,
            client: plane.client(),
            made: RefCell::default(),
        };
        stage.machine.world().cloud.instances.clear();
        stage.write_fleet(json!({}));
        DB.iter()
            .for_each(|name| stage.node(name, json!({"kubernetes.io/hostname": name})));
        stage
    }

    pub fn write_fleet(&self, more: Value) {
        let fleet = self.machine.world().fleet_file(&["web-01"], &DB);
        let fleet = SettingsFile(fleet.parse().unwrap()).with(more);
        put("fleet.yaml", fleet.0.to_string());
    }

    fn send(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        self.client.administer(method, path, body)
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: Value) {
        let (status, said) = self.send("POST", collection, &object);
        assert_eq!(status, 201, "{said}");
        let name = object["metadata"]["name"].as_str().unwrap();
        self.made.borrow_mut().push(format!("{collection}/{name}"));
    }

    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) {
        let (status, said) = self.send("PATCH", path, &patch);
        assert_eq!(status, 200, "{said}");
    }

    #[track_caller]
    pub fn set_status(&self, collection: &str, name: &str, status: Value) {
        self.patch(
            &format!("{collection}/{name}/status"),
            json!({"status": status}),
        );
    }

    /// At once, whatever its finalizers.
    pub fn delete(&self, path: &str) {
        self.send("PATCH", path, &json!({"metadata": {"finalizers": null}}));
        self.send("DELETE", path, &json!({"gracePeriodSeconds": 0}));
    }

    pub fn has(&self, collection: &str, name: &str) -> bool {
        self.send("GET", &format!("{collection}/{name}"), &Value::Null)
            .0
            == 200
    }

    fn node(&self, name: &str, labels: Value) {
        self.create(NODES, ready_node(name, labels));
    }

    /// Adds the pinned SSM node `web-01`, and gives its ID.
    pub fn ssm_node(&self) -> String {
        let id = self
            .machine
            .world()
            .cloud
            .register_instance(ACTIVATION_ID, ACTIVATION_CODE)
            .unwrap();
        self.node(
            &id,
            json!({"node-restriction.kubernetes.io/hybrid-name": "web-01"}),
        );
        id
    }

    pub fn is_registered(&self, id: &str) -> bool {
        self.machine.world().cloud.instances.contains_key(id)
    }

    pub fn cut_off(&self, node: &str) {
        self.set_status(
            NODES,
            node,
            json!({"conditions": [{"type": "Ready", "status": "Unknown"}]}),
        );
    }

    /// A StatefulSet's running pod, with `more` merged in. With no grace period, it goes as soon as it is evicted.
    pub fn pod(&self, name: &str, node: &str, more: Value) {
        self.pod_in(PODS, name, node, more);
    }

    pub fn pod_in(&self, collection: &str, name: &str, node: &str, more: Value) {
        let pod = json!({
            "metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": [{"name": "a", "image": "a"}]},
        });
        let pod = SettingsFile(pod).with(json!({"metadata": owned_by("StatefulSet", name)}));
        self.create(collection, pod.with(more).0);
        self.set_status(
            collection,
            name,
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        );
    }

    /// It allows no eviction of that pod, until [`Self::allow`].
    pub fn budget(&self, name: &str, pod: &str) {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}});
        self.create(BUDGETS, json!({"metadata": {"name": name}, "spec": spec}));
        self.allow(name, 0);
    }

    pub fn allow(&self, budget: &str, count: u8) {
        self.set_status(BUDGETS, budget, json!({"observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 1 + count, "desiredHealthy": 1, "expectedPods": 1 + count}));
    }

    /// The pod `postgres`, which the budget `keep-postgres` holds on that node.
    pub fn hold(&self, node: &str) {
        self.pod("postgres", node, json!({}));
        self.budget("keep-postgres", "postgres");
    }

    /// The names of the Nodes that are cordoned.
    pub fn cordoned(&self) -> String {
        let nodes = get("nodes --field-selector spec.unschedulable=true")["items"].take();
        let names = nodes
            .as_array()
            .unwrap()
            .iter()
            .map(|node| node["metadata"]["name"].as_str().unwrap());
        Vec::from_iter(names).join(" ")
    }

    /// The Node is there, with no cordon, taint or annotation of a drain.
    #[track_caller]
    pub fn assert_in_service(&self, node: &str) {
        let node = get(&format!("node {node}"));
        let marks = format!("{} {}", node["spec"], node["metadata"]["annotations"]);
        assert!(
            !marks.contains("unschedulable") && !marks.contains("hybridctl"),
            "{marks}"
        );
    }

    pub fn command(&self, arguments: &str) -> Command {
        hybridctl_command(
            self.machine,
            USER,
            &format!("node retire fleet.yaml --yes {arguments}"),
        )
    }

    pub fn retire(&self, arguments: &str) -> Ran {
        Ran::of(self.command(arguments).output().unwrap())
    }

    /// Starts to retire, and returns once it has said this.
    #[track_caller]
    pub fn retiring(&self, arguments: &str, saying: &str) -> Retiring {
        let mut retiring = Retiring::start(&mut self.command(arguments));
        retiring.until_it_says(saying);
        retiring
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.made.take().iter().for_each(|path| self.delete(path));
        self.delete(LOCK);
        self.send("DELETE", RECEIPTS, &json!({}));
    }
}

/// A `hybridctl` that is still running.
pub struct Retiring(pub Child);

fn said() -> String {
    fs::read_to_string(work("retire.log")).unwrap()
}

impl Retiring {
    pub fn start(command: &mut Command) -> Self {
        put("retire.log", "");
        Self(start("retire", command))
    }

    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        hybrid_e2e::poll(|| {
            (said().contains(text) || self.0.try_wait().unwrap().is_some()).then_some(())
        });
        assert!(said().contains(text), "no `{text}` in:\n{}", said());
    }

    pub fn signal(&self, signal: Signal) {
        kill(pid(&self.0), signal).unwrap();
    }

    pub fn end(mut self) -> Ran {
        let status = hybrid_e2e::poll(|| self.0.try_wait().unwrap()).expect("hybridctl ends");
        hybrid_e2e::sim::assert_no_secret(&said());
        Ran {
            code: status.code().unwrap_or(-1),
            out: String::new(),
            said: said(),
        }
    }
}

impl Drop for Retiring {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The output has every line that the manual shows for these arguments.
#[track_caller]
pub fn assert_as_documented(arguments: &str, ran: &Ran) {
    let marker = format!("$ hybridctl node retire fleet.yaml {arguments}\n");
    let (_, shown) = transcript("status.md", &marker).remove(0);
    assert_eq!(unseen(&shown, &ran.said), [""; 0], "{}", ran.said);
}
