//! The parts of a Node that `hybridctl` reads. A node writes its own times, and one that the library
//! cannot hold would spoil a whole list, so none is parsed here.

use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::report::{ANNOTATION, Report, SETTINGS_ANNOTATION};
use hybrid_core::text::split_off;
use serde::{Deserialize, Serialize, de::IgnoredAny};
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
    spec: SpecFields,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct SpecFields {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(default, rename_all = "camelCase")]
#[display("{key}={value}:{effect}")]
pub struct Taint {
    pub key: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time_added: Option<String>,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: &str) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
            effect: effect.into(),
            time_added: None,
        }
    }

    /// From the text that it displays.
    pub fn parse(text: &str) -> Option<Self> {
        let (key, rest) = text.split_once('=')?;
        let (value, effect) = rest.split_once(':')?;
        Some(Self::new(key, value, effect))
    }

    /// A Node has one value for each key and effect.
    pub fn replaces(&self, other: &Self) -> bool {
        (&self.key, &self.effect) == (&other.key, &other.effect)
    }

    pub fn evicts(&self) -> bool {
        self.effect == "NoExecute"
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Software {
    os_image: String,
    kubelet_version: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Entry>,
    addresses: Vec<Entry>,
    node_info: Software,
    volumes_attached: Vec<Entry>,
}

/// A condition with its status, an address, or a volume.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Entry {
    r#type: String,
    #[serde(alias = "status", alias = "address", alias = "name")]
    value: String,
    message: String,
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

    pub fn taints(&self) -> &[Taint] {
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

    /// Kubelet finds nothing wrong but that no plug-in gives pods a network.
    pub fn lacks_only_a_cni(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|entry| {
            entry.r#type == "Ready"
                && entry.value == "False"
                && entry
                    .message
                    .starts_with("container runtime network not ready")
        })
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    pub fn takes_pods(&self) -> bool {
        self.is_ready() && !self.is_cordoned()
    }

    pub fn is_cordoned_by_another_program(&self) -> bool {
        self.metadata
            .writers
            .iter()
            .any(|writer| writer.manager != MANAGER && writer.fields.spec.unschedulable.is_some())
    }

    pub fn attached_volumes(&self) -> impl Iterator<Item = &str> {
        let attached = self.status.volumes_attached.iter();
        attached.map(|volume| &*volume.value)
    }

    pub fn address(&self) -> Option<&str> {
        value_of(&self.status.addresses, "InternalIP")
    }

    pub fn os_version(&self) -> Option<&str> {
        // An agent that does not report does not keep the labels in step either.
        self.os()
            .map(|(version, _)| version)
            .or(self.label("os.bottlerocket.aws/version"))
    }

    pub fn variant(&self) -> Option<&str> {
        self.os()
            .and_then(|(_, variant)| variant)
            .or(self.label("os.bottlerocket.aws/variant"))
    }

    /// From `Bottlerocket OS 1.50.0 (vmware-k8s-1.33)`.
    fn os(&self) -> Option<(&str, Option<&str>)> {
        let (version, variant) = split_off(
            self.status
                .node_info
                .os_image
                .strip_prefix("Bottlerocket OS ")?,
            ' ',
        );
        Some((
            version,
            variant.map(|variant| variant.trim_matches(['(', ')'])),
        ))
    }

    pub fn kubelet_version(&self) -> Option<&str> {
        self.status.node_info.kubelet_version.as_deref()
    }

    /// The control plane has not heard from its kubelet for a while.
    pub fn is_out_of_touch(&self) -> bool {
        value_of(&self.status.conditions, "Ready") == Some("Unknown")
    }

    /// Its agent says that an update is under way.
    pub fn is_on_trial(&self) -> bool {
        self.report()
            .and_then(|report| report.update)
            .is_some_and(|update| update.result.is_none())
    }

    /// Its agent may reboot it at any moment.
    pub fn is_rebooting(&self) -> bool {
        self.report()
            .and_then(|report| report.update)
            .is_some_and(|update| update.reboots)
    }

    /// A watch may bring a state that the answer to a write has overtaken.
    pub fn is_older_than(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|node| node.version().parse::<u64>().ok());
        self.uid() == other.uid() && own.zip(others).is_some_and(|(own, others)| own < others)
    }
}
