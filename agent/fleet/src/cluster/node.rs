//! The parts of a Node that `hybridctl` reads. A node writes its own times, and one that the library
//! cannot hold would spoil a whole list, so none is parsed here.

use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::report::{ANNOTATION, Report, SETTINGS_ANNOTATION};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use std::collections::BTreeMap;

/// The name under which the API server notes which fields we wrote.
pub const MANAGER: &str = "hybridctl";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
    uid: String,
    #[serde(rename = "resourceVersion")]
    version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    #[serde(rename = "managedFields")]
    writers: Vec<Writer>,
}

/// Who last wrote which fields.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Writer {
    manager: String,
    #[serde(rename = "fieldsV1")]
    fields: Fields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
    taints: Vec<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Entry>,
    addresses: Vec<Entry>,
    node_info: BTreeMap<String, Value>,
    volumes_attached: Vec<Entry>,
}

/// A condition with its status, an address, or a volume.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    #[serde(alias = "status", alias = "address", alias = "name")]
    value: String,
}

fn value_of<'a>(entries: &'a [Entry], kind: &str) -> Option<&'a str> {
    entries
        .iter()
        .find(|entry| entry.r#type == kind)
        .map(|entry| &*entry.value)
}

impl Node {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    pub fn version(&self) -> &str {
        &self.metadata.version
    }

    pub fn taints(&self) -> &[Value] {
        &self.spec.taints
    }

    pub fn report(&self) -> Option<Report> {
        Report::read(self.annotation(ANNOTATION)?).ok()
    }

    /// `None` unless its agent takes updates.
    pub fn outline(&self) -> Option<Outline> {
        Outline::read(self.annotation(SETTINGS_ANNOTATION)?).filter(Outline::takes_updates)
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.metadata.labels
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata.labels.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(String::as_str)
    }

    /// The `REGION/CLUSTER/NAME` of a hybrid node's provider ID.
    pub fn hybrid_id(&self) -> Option<&str> {
        self.spec
            .provider_id
            .as_ref()?
            .strip_prefix(hybrid_core::identity::PROVIDER_ID_PREFIX)
    }

    pub fn is_hybrid(&self) -> bool {
        self.label("eks.amazonaws.com/compute-type") == Some("hybrid") || self.hybrid_id().is_some()
    }

    pub fn is_ready(&self) -> bool {
        value_of(&self.status.conditions, "Ready") == Some("True")
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub fn is_cordoned_by_another_program(&self) -> bool {
        self.metadata.writers.iter().any(|writer| {
            writer.manager != MANAGER && writer.fields.spec.contains_key("f:unschedulable")
        })
    }

    pub fn attached_volumes(&self) -> impl Iterator<Item = &str> {
        let attached = self.status.volumes_attached.iter();
        attached.map(|volume| &*volume.value)
    }

    pub fn address(&self) -> Option<&str> {
        value_of(&self.status.addresses, "InternalIP")
    }

    pub fn os_version(&self) -> Option<&str> {
        let image = self.status.node_info.get("osImage").and_then(Value::as_str);
        let image = image.and_then(|image| image.strip_prefix("Bottlerocket OS "));
        // An agent that does not report does not keep the label in step either.
        image
            .and_then(|rest| rest.split(' ').next())
            .or(self.label("os.bottlerocket.aws/version"))
    }
}
