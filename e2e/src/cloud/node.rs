//! A Node, as the API server stores and patches it.

use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const ANNOTATIONS_LIMIT: usize = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub provider_id: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<String>,
    /// `None` if kubelet was given one that the machine does not have.
    pub address: Option<String>,
    pub uid: u64,
    pub version: u64,
    pub annotations: BTreeMap<String, String>,
    /// Those that are not kubelet's, by their types.
    pub conditions: BTreeMap<String, Value>,
    /// A patch has replaced kubelet's conditions.
    pub is_wiped: bool,
    pub is_cordoned: bool,
}

/// From `key=value:Effect`. The API leaves an empty value out.
fn taint(text: &str) -> Value {
    let (key, rest) = text.split_once('=').unwrap();
    match rest.split_once(':').unwrap() {
        ("", effect) => json!({"key": key, "effect": effect}),
        (value, effect) => json!({"key": key, "value": value, "effect": effect}),
    }
}

fn is_label_value(text: &str) -> bool {
    let is_inner = |c: char| "-_.".contains(c);
    text.len() <= 63
        && text.trim_matches(is_inner) == text
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || is_inner(c))
}

/// What the NodeRestriction admission plug-in keeps from a node.
fn is_restricted(key: &str) -> bool {
    let (domain, name) = key.split_once('/').unwrap_or_default();
    let is_under = |parent: &str| format!(".{domain}").ends_with(&format!(".{parent}"));
    let is_kubelets = is_under("node.kubernetes.io")
        || is_under("kubelet.kubernetes.io")
        || ["zone", "region", "hostname", "os", "arch", "instance-type"].contains(&name);
    is_under("node-restriction.kubernetes.io")
        || ((is_under("kubernetes.io") || is_under("k8s.io")) && !is_kubelets)
}

fn merge(texts: &mut BTreeMap<String, String>, given: &Value) -> Result<(), u16> {
    for (key, value) in given.as_object().into_iter().flatten() {
        match value {
            Value::Null => texts.remove(key),
            Value::String(text) => texts.insert(key.clone(), text.clone()),
            _ => return Err(422),
        };
    }
    Ok(())
}

impl Node {
    /// The agent's, or null.
    pub fn report(&self) -> Value {
        let text = self.annotations.get("hybrid-agent/status");
        text.and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    pub fn object(&self, readiness: Value) -> Value {
        let conditions = (!self.is_wiped)
            .then_some(&readiness)
            .into_iter()
            .chain(self.conditions.values());
        let addresses = self
            .address
            .iter()
            .map(|address| json!({"type": "InternalIP", "address": address}));
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": self.name, "uid": self.uid.to_string(), "resourceVersion": self.version.to_string(), "labels": self.labels, "annotations": self.annotations},
            "spec": {"providerID": self.provider_id, "unschedulable": self.is_cordoned, "taints": Vec::from_iter(self.taints.iter().map(|text| taint(text)))},
            "status": {"conditions": Vec::from_iter(conditions), "addresses": Vec::from_iter(addresses)},
        })
    }

    /// An error is the status of the refusal.
    pub fn patched(
        &self,
        patch: &Value,
        content_type: &str,
        is_status: bool,
        by_itself: bool,
    ) -> Result<Self, u16> {
        let is_strategic = content_type == "application/strategic-merge-patch+json";
        if !is_strategic && content_type != "application/merge-patch+json" {
            return Err(415);
        }
        let is_stale = |key: &str, own: u64| {
            patch["metadata"]
                .get(key)
                .is_some_and(|given| given.as_str() != Some(&own.to_string()))
        };
        if is_stale("resourceVersion", self.version) || is_stale("uid", self.uid) {
            return Err(409);
        }
        let mut new = Self {
            version: self.version + 1,
            ..self.clone()
        };
        merge(&mut new.labels, &patch["metadata"]["labels"])?;
        merge(&mut new.annotations, &patch["metadata"]["annotations"])?;
        let mut changed = self
            .labels
            .keys()
            .chain(new.labels.keys())
            .filter(|key| self.labels.get(*key) != new.labels.get(*key));
        if by_itself
            && (changed.any(|key| is_restricted(key))
                || (!is_status && patch["spec"].get("taints").is_some()))
        {
            return Err(403);
        }
        let size: usize = new
            .annotations
            .iter()
            .map(|(key, value)| key.len() + value.len())
            .sum();
        if size > ANNOTATIONS_LIMIT || !new.labels.values().all(|value| is_label_value(value)) {
            return Err(422);
        }
        if !is_status {
            if let Some(taints) = patch["spec"]["taints"].as_array() {
                let part =
                    |taint: &Value, name| taint[name].as_str().unwrap_or_default().to_owned();
                new.taints = taints
                    .iter()
                    .map(|taint| {
                        format!(
                            "{}={}:{}",
                            part(taint, "key"),
                            part(taint, "value"),
                            part(taint, "effect")
                        )
                    })
                    .collect();
            }
            new.is_cordoned = patch["spec"]["unschedulable"]
                .as_bool()
                .unwrap_or(self.is_cordoned);
        } else if let Some(conditions) = patch["status"]["conditions"].as_array() {
            if !is_strategic {
                (new.is_wiped, new.conditions) = (true, BTreeMap::new());
            }
            for given in conditions {
                let kept = new
                    .conditions
                    .entry(given["type"].as_str().ok_or(500_u16)?.into())
                    .or_default();
                given
                    .as_object()
                    .into_iter()
                    .flatten()
                    .for_each(|(key, value)| kept[key] = value.clone());
            }
        }
        Ok(new)
    }
}
