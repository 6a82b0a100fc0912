//! A fleet that takes updates, on the real API server. `web-01` joins by SSM and has the real kubelet.

use crate::control_plane::{APPLY_USER, ControlPlane, get, until_conditions};
use crate::users::grant_documented_roles;
use hybrid_e2e::cloud::Node;
use hybrid_e2e::estate::Estate;
use hybrid_e2e::sim::{Machine, assert_no_secret};
use hybrid_e2e::tls::Client;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub struct Site {
    pub plane: ControlPlane,
    pub estate: Estate,
    /// By their fleet names.
    pub machines: BTreeMap<String, Arc<Machine>>,
}

impl Site {
    /// `hybridctl` has only the rights that the docs list.
    pub fn start(certified: &[&str]) -> Self {
        Self::start_with(certified, |_, _| {})
    }

    /// `prepare` is called for each machine before its first boot.
    pub fn start_with(certified: &[&str], prepare: impl Fn(&mut Estate, &Machine)) -> Self {
        let plane = ControlPlane::start();
        grant_documented_roles(&plane.machine);
        let mut estate = Estate::new(&plane.machine, &["web-01"], certified);
        estate.edit(json!({"defaults": {"agent": {"update_timeout": "25s"}}}));
        estate.put("kubeconfig", plane.kubeconfig(APPLY_USER));
        let mut machines = BTreeMap::from([("web-01".to_owned(), plane.machine.clone())]);
        machines.extend(
            certified
                .iter()
                .map(|name| ((*name).into(), plane.machine.neighbour().into())),
        );
        for (name, machine) in &machines {
            prepare(&mut estate, machine);
            machine.boot(&estate.settings(name));
        }
        let site = Self {
            plane,
            estate,
            machines,
        };
        for (name, machine) in &site.machines {
            let node = machine.joined();
            if name != "web-01" {
                stand_in_for_kubelet(site.plane.client(), machine, &node);
            }
            until_conditions(machine, &node.name, &["Ready", "HybridAgentReady"]);
        }
        site
    }

    pub fn node_name(&self, name: &str) -> String {
        self.machines[name]
            .world()
            .instance_id()
            .unwrap_or(name.into())
    }

    pub fn node(&self, name: &str) -> Value {
        get(&format!("node {}", self.node_name(name)))
    }

    pub fn report(&self, name: &str) -> Value {
        self.node(name)["metadata"]["annotations"]["hybrid-agent/status"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    /// Each machine's settings, once no trial is open.
    pub fn settings(&self) -> Vec<BTreeMap<String, Value>> {
        self.machines
            .values()
            .map(|machine| machine.settings_at_rest())
            .collect()
    }

    pub fn assert_nothing_is_left_and_nothing_leaks(&self) {
        assert_no_secret(&get("nodes,events --all-namespaces").to_string());
        let left = get("secrets,roles,rolebindings -n hybrid-system -l hybrid-agent/purpose=offer");
        assert_eq!(left["items"], json!([]));
        assert!(!get("nodes").to_string().contains("hybrid-agent/offer"));
    }
}

/// Registers the Node of a kubelet that is only simulated, and renews its Lease for as long as that works.
pub fn stand_in_for_kubelet(client: Client, machine: &Arc<Machine>, node: &Node) {
    assert_eq!(register(&client, node), 201);
    let (name, weak) = (node.name.clone(), Arc::downgrade(machine));
    std::thread::spawn(move || renew_lease(&client, &name, &weak));
}

/// Gives the status of the answer.
pub fn register(client: &Client, node: &Node) -> u16 {
    let mut object = node.object(json!({"type": "Ready", "status": "True"}));
    object["metadata"] = json!({"name": node.name, "labels": node.labels});
    client.administer("POST", "/api/v1/nodes", &object).0
}

pub fn renew_lease(client: &Client, name: &str, machine: &Weak<Machine>) {
    while let Some(works) = machine
        .upgrade()
        .map(|machine| machine.world().kubelet_renews_its_lease())
    {
        let lease = json!({"metadata": {"name": name}, "spec": {"renewTime": format!("{:.6}", Timestamp::now())}});
        if works
            && client
                .administer("PATCH", &format!("{LEASES}/{name}"), &lease)
                .0
                == 404
        {
            client.administer("POST", LEASES, &lease);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}
