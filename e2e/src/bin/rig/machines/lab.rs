//! A vCenter, a cluster, and an operator with only the documented rights in that.

use crate::control_plane::{APPLY_USER, AWS_OF_OPERATOR, ControlPlane, node_names};
use crate::govc::{govc, option, property};
use crate::hypervisor::{BROKEN, Hypervisor};
use crate::programs::work;
use crate::users::grant_documented_roles;
use crate::vcenter::{PASSWORD, SERVER, Vcenter};
use hybrid_e2e::estate::{Estate, Ran};
use serde_json::json;
use std::collections::BTreeSet;
use std::process::Command;

pub const FOLDER: &str = "/DC0/vm/kubernetes/platform";
pub const OLD: &str = "vmware-k8s-1.33";
pub const NEW: &str = "vmware-k8s-1.34";

pub struct Lab {
    pub plane: ControlPlane,
    pub vcenter: Vcenter,
    pub hypervisor: std::sync::Arc<Hypervisor>,
    pub estate: Estate,
    pub environment: Vec<(&'static str, String)>,
}

impl Lab {
    pub fn start(ssm: &[&str], certified: &[&str]) -> Self {
        let lab = Self::among(1, ssm, certified);
        lab.vcenter.import(&[OLD, NEW, BROKEN]);
        lab.vcenter.front().page = Some(3);
        lab
    }

    pub fn among(others: usize, ssm: &[&str], certified: &[&str]) -> Self {
        let plane = ControlPlane::start();
        grant_documented_roles(&plane.machine);
        plane.machine.world().cloud.activations.clear();
        let hypervisor = std::sync::Arc::new(Hypervisor::new(plane.machine.clone()));
        let vcenter = Vcenter::start(hypervisor.clone(), others);
        let mut estate = Estate::new(&plane.machine, ssm, certified);
        estate.put("kubeconfig", plane.kubeconfig(APPLY_USER));
        let vsphere = json!({
            "server": SERVER, "caFile": work("vcenter.pem"), "datacenter": "DC0", "folder": "kubernetes/platform", "resourcePool": "DC0_C0/Resources",
            "datastore": "LocalDS_0", "networks": ["DC0_DVPG0"], "template": OLD,
        });
        estate.edit(json!({
            "name": "platform",
            "defaults": {"os": {"variant": OLD}, "machine": {"vsphere": vsphere, "cpus": 4, "memoryGiB": 16, "diskGiB": 100}},
            "pools": {"web": {"hybrid": {"ssm": {"role": "HybridNode", "activationId": null, "activationCode": null}}}},
        }));
        let environment = vec![
            ("GOVC_USERNAME", "user".into()),
            ("GOVC_PASSWORD", PASSWORD.into()),
            ("SSL_CERT_FILE", work("ca.crt").display().to_string()),
            ("PATH", std::env::var("PATH").unwrap()),
            ("HOME", work("").display().to_string()),
        ];
        Self {
            plane,
            hypervisor,
            vcenter,
            estate,
            environment,
        }
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.estate.command(line);
        command.envs(AWS_OF_OPERATOR).envs(self.environment.clone());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line).output().unwrap())
    }

    /// As the cluster's administrator.
    pub fn retire(&self, line: &str) -> Ran {
        let mut command = self.command(&format!("node retire {line} --yes"));
        Ran::of(
            command
                .env("KUBECONFIG", work(".kube/config"))
                .output()
                .unwrap(),
        )
    }

    /// How many tasks hybridctl has started.
    pub fn writes(&self) -> usize {
        self.vcenter
            .front()
            .calls
            .iter()
            .filter(|method| method.ends_with("_Task"))
            .count()
    }

    /// The names of those in the fleet's folder.
    pub fn vms(&self) -> Vec<String> {
        let mut names = Vec::from_iter(
            govc(&format!("ls {FOLDER}"))
                .lines()
                .map(|path| path.rsplit('/').next().unwrap().to_owned()),
        );
        names.sort();
        names
    }

    pub fn until_reported(&self) {
        hybrid_e2e::poll(|| {
            Some(self.run("status")).filter(|ran| ran.code == 0 && !ran.out.contains("unknown"))
        })
        .expect("every node reports");
    }

    /// Each of these has one VM, which runs and has no guestinfo, and one Node. Nothing else is left, in AWS either.
    #[track_caller]
    pub fn assert_settled(&self, names: &[&str]) {
        assert_eq!(self.vms(), names);
        for vm in names.iter().map(|name| format!("{FOLDER}/{name}")) {
            assert_eq!(property(&vm, "runtime.powerState"), "poweredOn");
            assert_eq!(option(&property(&vm, "config"), "guestinfo.userdata"), "");
        }
        let nodes = node_names();
        assert_eq!(nodes.len(), names.len(), "{nodes:?}");
        let world = self.plane.machine.world();
        assert!(world.cloud.activations.is_empty(), "an activation is left");
        assert_eq!(
            BTreeSet::from_iter(world.cloud.instances.keys()),
            nodes
                .iter()
                .filter(|name| name.starts_with("mi-"))
                .collect()
        );
        drop(world);
        self.hypervisor
            .hosts()
            .iter()
            .for_each(|host| host.assert_sound());
        self.run("plan --check").expect(0, "No changes");
    }
}
