//! A change to a Node.

use super::node::{Node, Taint};
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// `None` takes a label or an annotation off, and leaves the others as they are.
#[derive(Clone, Debug, Default)]
pub struct Patch {
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<&'static str, Option<String>>,
    pub taints: Option<Vec<Taint>>,
    pub unschedulable: Option<bool>,
    /// It is right only for the Node as that was read, so the cluster is to refuse it after any other write.
    pub is_conditional: bool,
}

impl Patch {
    pub fn annotation(key: &'static str, value: Option<String>) -> Self {
        Self {
            annotations: [(key, value)].into(),
            ..Self::default()
        }
    }

    /// As a merge patch. A Node that has since been made anew refuses it.
    pub fn body(&self, node: &Node) -> Value {
        let mut body = json!({"metadata": {"uid": node.uid(), "labels": self.labels, "annotations": self.annotations}});
        if let Some(taints) = &self.taints {
            body["spec"]["taints"] = json!(taints);
        }
        if let Some(unschedulable) = self.unschedulable {
            body["spec"]["unschedulable"] = unschedulable.into();
        }
        // The list of taints is replaced whole.
        if self.is_conditional || self.taints.is_some() {
            body["metadata"]["resourceVersion"] = node.version().into();
        }
        body
    }
}
