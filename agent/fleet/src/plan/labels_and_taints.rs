//! The labels and taints that `apply` itself puts on a Node, or takes off it.

use crate::cluster::node::Node;
use crate::cluster::record::Record;
use crate::file::Wanted;
use hybrid_core::names::is_reserved_label;
use hybrid_core::protocol::changes::Change;
use hybrid_core::protocol::outline::{Outline, spelt_taint};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub struct LabelsAndTaints {
    /// What the fleet file gave the Node before. Any other label or taint is someone else's.
    pub before: Record,
    labels: BTreeMap<String, String>,
    taints: BTreeSet<String>,
}

impl LabelsAndTaints {
    pub fn new(
        wanted: &Wanted,
        node: &Node,
        reported: Option<&Outline>,
        record: Option<&Record>,
    ) -> Self {
        let mut before = record.cloned().unwrap_or_default();
        let (mut labels, taints) = (wanted.reserved_labels.clone(), wanted.outline.taints());
        if before.node_uid != node.uid() {
            // Kubelet registered the Node with its own taints. If those are unknown, none is touched.
            before.taints = reported.map_or(taints.clone(), Outline::taints);
            before.assumes_taints = reported.is_none();
            (before.node_name, before.node_uid) = (node.name().into(), node.uid().into());
        }
        if let Some(reported) = reported.filter(|_| before.assumes_taints) {
            let live = BTreeSet::from_iter(node.taints().iter().map(spelt_taint));
            before.taints = &(&before.taints & &live) | &reported.taints();
            before.assumes_taints = false;
        }
        // An agent that takes no updates would set its own labels back.
        match reported {
            Some(reported) => {
                labels.extend(
                    wanted
                        .outline
                        .labels()
                        .into_iter()
                        .map(|(key, value)| (key.into(), value.into())),
                );
                // What a node says must not rid it of a label that it cannot remove itself.
                let own = reported
                    .labels()
                    .into_keys()
                    .filter(|key| !is_reserved_label(key));
                before.labels.extend(own.map(Into::into));
            }
            None => before.labels.retain(|key| is_reserved_label(key)),
        }
        before.labels.extend(labels.keys().cloned());
        Self {
            before,
            labels,
            taints,
        }
    }

    /// The record once the Node has them.
    pub fn after(&self) -> Record {
        Record {
            taints: self.taints.clone(),
            labels: self.labels.keys().cloned().collect(),
            ..self.before.clone()
        }
    }

    fn label_changes<'a>(
        &'a self,
        node: &'a Node,
    ) -> impl Iterator<Item = (&'a str, Option<&'a str>)> {
        let wanted = self
            .before
            .labels
            .iter()
            .map(|key| (&**key, self.labels.get(key).map(String::as_str)));
        wanted.filter(|(key, value)| node.label(key) != *value)
    }

    /// Only where the file has changed, so a start-up taint that a CNI has removed stays removed.
    fn taint_changes(&self, node: &Node) -> Vec<(&str, bool)> {
        let live = BTreeSet::from_iter(node.taints().iter().map(spelt_taint));
        let changed = self.taints.symmetric_difference(&self.before.taints);
        let changes = changed.map(|taint| (&**taint, self.taints.contains(taint)));
        changes
            .filter(|(taint, is_added)| live.contains(*taint) != *is_added)
            .collect()
    }

    pub fn changes(&self, node: &Node) -> Vec<Change> {
        let labels = self
            .label_changes(node)
            .map(|(key, value)| Change::of_label(key, node.label(key), value));
        let taints = self
            .taint_changes(node)
            .into_iter()
            .map(|(taint, is_added)| Change::of_taint(taint, is_added));
        labels.chain(taints).collect()
    }

    /// `None` if the Node needs none.
    pub fn patch(&self, node: &Node) -> Option<Value> {
        let (labels, changes) = (
            BTreeMap::from_iter(self.label_changes(node)),
            self.taint_changes(node),
        );
        let mut patch = json!({"metadata": {"labels": labels}});
        if changes.is_empty() {
            return (!labels.is_empty()).then_some(patch);
        }
        let mut taints = node.taints().to_vec();
        taints.retain(|taint| !changes.contains(&(&spelt_taint(taint), false)));
        for added in changes
            .iter()
            .filter(|(_, is_added)| *is_added)
            .filter_map(|(text, _)| parsed(text))
        {
            // A Node has one value for each key and effect.
            taints.retain(|taint| {
                (&taint["key"], &taint["effect"]) != (&added["key"], &added["effect"])
            });
            taints.push(added);
        }
        // The list is replaced whole, so it must be the one that was read.
        patch["metadata"]["resourceVersion"] = node.version().into();
        patch["spec"] = json!({"taints": taints});
        Some(patch)
    }
}

fn parsed(taint: &str) -> Option<Value> {
    let (key, rest) = taint.split_once('=')?;
    let (value, effect) = rest.split_once(':')?;
    Some(json!({"key": key, "value": value, "effect": effect}))
}
