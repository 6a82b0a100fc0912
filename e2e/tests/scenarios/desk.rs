//! An operator's folder beside a stand-in cluster, whose Nodes a test writes itself.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::cloud::Node;
use jiff::Timestamp;

/// An operator's folder, and the stand-in cluster that its kubeconfig leads to.
pub struct Desk {
    pub folder: Folder,
    pub machine: Machine,
}

impl Desk {
    pub fn at(machine: Machine, ssm: &[&str], certified: &[&str]) -> Self {
        let folder = Folder::new();
        folder.write("fleet.yaml", machine.world().fleet_file(ssm, certified));
        folder.write("kubeconfig", machine.world().kubeconfig(ADMIN_TOKEN));
        Self { folder, machine }
    }

    pub fn new(ssm: &[&str], certified: &[&str]) -> Self {
        Self::at(Machine::default(), ssm, certified)
    }

    /// A hybrid Node whose report is a healthy one with these changes.
    pub fn add(&self, name: &str, labels: &[(&str, &str)], changes: Value) {
        let report =
            json!({"format": 1, "state": "configured", "version": "0.2.0", "at": Timestamp::now()});
        let labels = labels
            .iter()
            .chain(&[("eks.amazonaws.com/compute-type", "hybrid")]);
        self.machine.world().cloud.register_node(
            name,
            &Node {
                name: name.into(),
                provider_id: Some(format!("eks-hybrid:///us-west-2/lab/{name}")),
                address: Some("10.0.0.7".into()),
                labels: labels
                    .map(|(key, value)| (key.to_string(), value.to_string()))
                    .collect(),
                annotations: [(
                    "hybrid-agent/status".into(),
                    SettingsFile(report).with(changes).0.to_string(),
                )]
                .into(),
                ..Node::default()
            },
        );
    }

    pub fn status(&self, flags: &str) -> (i32, String) {
        self.folder.shell(&format!(
            "KUBECONFIG=kubeconfig hybridctl status fleet.yaml {flags}"
        ))
    }

    /// The exit code, and each row's name, Node and state.
    pub fn rows(&self, flags: &str) -> (i32, Vec<String>) {
        let (code, output) = self.status(&format!("--json {flags}"));
        let all: Value = output.parse().expect(&output);
        let row = |row: &Value| {
            ["name", "node_name", "state"]
                .map(|key| row[key].as_str().unwrap_or("-"))
                .join(" ")
        };
        (
            code,
            all["nodes"].as_array().unwrap().iter().map(row).collect(),
        )
    }
}
