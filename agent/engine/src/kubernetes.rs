//! The requests that the agent makes about its own Node, with the node's own identity.

use hybrid_core::aws_profile::Keys;
use hybrid_core::protocol::diagnosis::QUESTION_ANNOTATION;
use hybrid_core::protocol::offer::{NAMESPACE, offer_name};
use hybrid_core::protocol::report::{ANNOTATION, OFFER_ANNOTATION, SETTINGS_ANNOTATION, shortened};
use hybrid_core::secret::fingerprint;
use serde_json::Value;
use std::collections::BTreeMap;

/// A Node's status is large, and the agent reads none of it.
pub const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub server: String,
    /// The cluster's CA, as PEM.
    pub authority: String,
    pub cluster: String,
    pub region: String,
    pub node: String,
    pub keys: Keys,
}

impl Access {
    /// The same for any two that lead to the same Node.
    pub fn node_url(&self) -> String {
        format!("{}/api/v1/nodes/{}", self.server, self.node)
    }

    pub fn lease_url(&self) -> String {
        format!(
            "{}/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}",
            self.server, self.node
        )
    }

    pub fn offer_url(&self) -> String {
        format!(
            "{}/api/v1/namespaces/{NAMESPACE}/secrets/{}",
            self.server,
            offer_name(&self.node)
        )
    }
}

/// What the cluster knows of whether a node's kubelet works.
#[derive(Clone, Debug, PartialEq)]
pub struct Vitals {
    pub is_ready: bool,
    /// Only ever compared with an earlier one, since the clocks may differ.
    pub lease_renewed_at: Option<String>,
}

impl Vitals {
    pub fn read(node: &Value, lease: &Value) -> Self {
        let mut conditions = node["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        Self {
            is_ready: conditions
                .any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            lease_renewed_at: lease["spec"]["renewTime"].as_str().map(Into::into),
        }
    }
}

/// The part of a Node that the agent cares about.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeView {
    pub uid: String,
    version: u64,
    pub labels: BTreeMap<String, String>,
    pub report: Option<String>,
    pub offer: Option<String>,
    /// For a diagnosis.
    pub is_asked: bool,
    /// The fingerprint of the annotation that has the node's settings.
    pub outline: Option<String>,
}

impl NodeView {
    pub fn read_report(&self) -> Option<hybrid_core::protocol::report::Report> {
        hybrid_core::protocol::report::Report::read(self.report.as_deref()?).ok()
    }

    pub fn read(object: &Value) -> Option<Self> {
        let metadata = &object["metadata"];
        let labels = metadata["labels"].as_object().into_iter().flatten();
        let annotation = |name| metadata["annotations"][name].as_str();
        Some(Self {
            uid: metadata["uid"].as_str()?.into(),
            version: metadata["resourceVersion"].as_str()?.parse().unwrap_or(0),
            labels: labels
                .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into())))
                .collect(),
            report: annotation(ANNOTATION).map(Into::into),
            offer: annotation(OFFER_ANNOTATION).map(|hash| shortened(hash).into()),
            is_asked: annotation(QUESTION_ANNOTATION).is_some(),
            outline: annotation(SETTINGS_ANNOTATION).map(fingerprint),
        })
    }

    /// A watch is served from a cache, which may not have the agent's own write yet.
    pub fn is_older_than(&self, other: &Self) -> bool {
        self.uid == other.uid && self.version < other.version
    }
}

/// Waits until the Node differs from what the agent knows, or until the time is up.
#[derive(Clone, Debug, PartialEq)]
pub struct Watch {
    pub access: Access,
    pub seconds: u64,
    pub known: Option<NodeView>,
}

#[derive(Debug, PartialEq)]
pub enum WatchEvent {
    Unchanged,
    Changed,
    /// An error, or not one of Kubernetes's events at all.
    Failed,
}

impl Watch {
    /// From version 0, the first event is the Node as it is, and no history is needed.
    pub fn url(&self) -> String {
        let Access { server, node, .. } = &self.access;
        format!(
            "{server}/api/v1/nodes?watch=true&fieldSelector=metadata.name%3D{node}&resourceVersion=0&timeoutSeconds={}",
            self.seconds
        )
    }

    /// Takes one line of the answer. `seen` is the Node as of the lines so far.
    pub fn take(&self, line: &[u8], seen: &mut Option<NodeView>) -> WatchEvent {
        let event: Value = serde_json::from_slice(line).unwrap_or_default();
        match (event["type"].as_str(), NodeView::read(&event["object"])) {
            (Some("ADDED" | "MODIFIED"), Some(view)) => {
                let is_known = self.known.as_ref().is_some_and(|known| {
                    let version = known.version;
                    view.is_older_than(known)
                        || NodeView {
                            version,
                            ..view.clone()
                        } == *known
                });
                *seen = Some(view);
                if is_known {
                    WatchEvent::Unchanged
                } else {
                    WatchEvent::Changed
                }
            }
            (Some("DELETED"), _) => {
                *seen = None;
                WatchEvent::Changed
            }
            (Some("BOOKMARK"), _) => WatchEvent::Unchanged,
            _ => WatchEvent::Failed,
        }
    }
}

/// Sets the agent's condition, labels and annotation in one write.
#[derive(Clone, Debug, PartialEq)]
pub struct Patch {
    pub access: Access,
    pub body: Value,
    /// To be created once the patch has succeeded.
    pub event: Option<Value>,
    /// The same, for the result of an update.
    pub update_event: Option<Value>,
}

impl Patch {
    /// A plain merge patch would replace kubelet's conditions with ours.
    pub const CONTENT_TYPE: &str = "application/strategic-merge-patch+json";

    pub fn url(&self) -> String {
        self.access.node_url() + "/status"
    }

    pub fn event_url(&self) -> String {
        format!("{}/api/v1/namespaces/default/events", self.access.server)
    }
}
