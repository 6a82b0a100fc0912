//! The mark by which alone a VM is ours. It is kept in vCenter, where the guest cannot write it.

use crate::file::Cluster;
use hybrid_core::protocol::format;
use hybrid_core::secret::fingerprint;
use serde::{Deserialize, Serialize};

/// Its key in a VM's extraConfig.
pub const KEY: &str = "hybrid-agent.mark";

/// Later releases must read these: add fields with defaults, and change nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    #[serde(flatten)]
    pub owner: Owner,
    pub site: Option<String>,
    pub pool: String,
    /// The name in the fleet file.
    pub node: String,
    /// The VM's instance UUID. A copy gets another, and so is not ours.
    pub uuid: String,
    /// The instance UUID of the VM whose place this one takes.
    pub replaces: Option<String>,
    pub stage: Stage,
    /// The Node that it replaces was Ready, so its own must get Ready.
    pub must_get_ready: bool,
    /// How many disks the template had, which is all that is known of them before the clone exists.
    pub disk_count: usize,
    /// The IDs of the disks that go with the VM.
    pub disks: Vec<String>,
    pub variant: Option<String>,
    pub networks: Vec<String>,
    /// Its Node's name, once it has joined.
    pub node_name: Option<String>,
}

/// How far a VM has got. Each is written before the step that it names, so that a later run knows what to finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Any VM that it replaces is untouched.
    #[default]
    Cloned,
    /// The VM that it replaces may be off.
    Swapping,
    /// It did not join, and the VM that it replaces is to come back.
    Abandoned,
    Joined,
}

/// A fleet, in one of its clusters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub fleet: String,
    /// As `REGION/NAME`.
    pub cluster: String,
    /// Two AWS accounts may each have a cluster of that name.
    pub endpoint: Option<String>,
}

impl Owner {
    pub fn new(fleet: &str, cluster: &Cluster) -> Self {
        Self {
            fleet: fleet.into(),
            cluster: format!("{}/{}", cluster.region, cluster.name),
            endpoint: cluster
                .endpoint
                .as_ref()
                .map(|url| url.trim_end_matches('/').to_lowercase()),
        }
    }

    /// It is the same in each run, so that one finds the clone which another had begun.
    pub fn uuid_for(&self, node: &str, replaces: Option<&str>) -> String {
        let digits = fingerprint(serde_json::json!([self, node, replaces]).to_string());
        [0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|field| &digits[field])
            .join("-")
    }

    /// The description of each activation that is made for a node of ours starts with this, and ends with its name.
    pub fn activation_prefix(&self) -> String {
        format!(
            "For one VM of the fleet {} in {}: ",
            self.fleet, self.cluster
        )
    }
}

/// vCenter refuses a second VM with the node's own name.
pub fn interim_name(node: &str) -> String {
    format!("{node}-next")
}

impl Mark {
    /// `None` if the text is no mark, or one of a later format.
    pub fn read(text: &str) -> Option<Self> {
        format::decode(text.as_bytes())
    }

    pub fn text(&self) -> String {
        format::line(self)
    }
}
