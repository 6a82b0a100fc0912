//! The labels and taints that `apply` itself puts on a Node, or takes off it.

use crate::cluster::node::{Node, Taint};
use crate::cluster::patch::Patch;
use crate::cluster::record::Record;
use crate::file::Wanted;
use hybrid_core::names::is_reserved_label;
use hybrid_core::protocol::changes::Change;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::outline::Outline;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone)]
pub struct LabelsAndTaints {
    /// What the fleet file gave the Node before. Any other label or taint is someone else's.
    pub before: Record,
    labels: BTreeMap<String, String>,
    taints: BTreeSet<String>,
}

fn live_taints(node: &Node) -> BTreeSet<String> {
    node.taints().iter().map(Taint::to_string).collect()
}

impl LabelsAndTaints {
    pub fn new(
        wanted: &Wanted,
        node: &Node,
        reported: Option<&Outline>,
        record: Option<&Record>,
    ) -> Self {
        let mut before = record.cloned().unwrap_or_default();
        let (mut labels, taints) = (
            wanted.reserved_labels.clone(),
            wanted.outline.taints(|_| true),
        );
        if before.node_uid != node.uid() {
            // Until the node says with which taints it registered, none is touched.
            (before.taints, before.assumes_taints) = (taints.clone(), true);
            (before.node_name, before.node_uid) = (node.name().into(), node.uid().into());
        }
        match reported {
            Some(reported) => {
                let live = live_taints(node);
                if std::mem::take(&mut before.assumes_taints) {
                    let registered = reported.taints(|item| {
                        !reported.is_foreign(item) && !reported.late_taints.contains(item)
                    });
                    before.taints = &(&before.taints & &live) | &registered;
                }
                // A run that was killed may have set one, and not recorded it.
                before
                    .taints
                    .extend(&reported.taints(|item| reported.given.contains_key(item)) & &live);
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
            // An agent that takes no updates would set its own labels back.
            None => before.labels.retain(|key| is_reserved_label(key)),
        }
        before.labels.extend(labels.keys().cloned());
        Self {
            before,
            labels,
            taints,
        }
    }

    /// A Node that has registered since these settings were made by hand has them too.
    pub fn prune(&mut self, reported: &Outline, items: &BTreeSet<Item>) {
        self.before
            .taints
            .extend(reported.taints(|item| items.contains(item)));
        for item in items {
            if let Item::Label(key) = item
                && !is_reserved_label(key)
            {
                self.before.labels.insert(key.clone());
            }
        }
    }

    /// The new taints that would evict pods.
    pub fn evicting(&self, node: &Node) -> Vec<Taint> {
        self.taints_to_add(node).filter(Taint::evicts).collect()
    }

    /// The same, less the [`Self::evicting`] taints. An earlier taint with the key of one stays meanwhile.
    pub fn without_evictions(&self, node: &Node) -> Self {
        let mut rest = self.clone();
        for taint in self.evicting(node) {
            rest.taints.remove(&taint.to_string());
            let has_its_key = |text: &&String| {
                Taint::parse(text)
                    .is_some_and(|earlier| earlier.key == taint.key && earlier != taint)
            };
            rest.taints
                .extend(self.before.taints.iter().filter(has_its_key).cloned());
        }
        rest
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

    /// One that the Node was given and has lost is left, since a CNI removes its start-up taint.
    fn taints_to_add(&self, node: &Node) -> impl Iterator<Item = Taint> {
        self.taints.iter().filter_map(|text| {
            let wanted = Taint::parse(text)?;
            let is_due = match node.taints().iter().find(|live| wanted.replaces(live)) {
                Some(live) => live.value != wanted.value,
                None => !self.before.taints.contains(text),
            };
            is_due.then_some(wanted)
        })
    }

    fn taints_to_remove(&self, node: &Node) -> BTreeSet<String> {
        &(&self.before.taints - &self.taints) & &live_taints(node)
    }

    pub fn changes(&self, node: &Node) -> Vec<Change> {
        let labels = self
            .label_changes(node)
            .map(|(key, value)| Change::of_label(key, node.label(key), value));
        let added = self
            .taints_to_add(node)
            .map(|taint| Change::of_taint(&taint.to_string(), true));
        let removed = self
            .taints_to_remove(node)
            .into_iter()
            .map(|taint| Change::of_taint(&taint, false));
        labels.chain(added).chain(removed).collect()
    }

    /// `None` if the Node needs none.
    pub fn patch(&self, node: &Node) -> Option<Patch> {
        let (added, removed) = (
            Vec::from_iter(self.taints_to_add(node)),
            self.taints_to_remove(node),
        );
        let stays = |live: &&Taint| {
            !removed.contains(&live.to_string()) && !added.iter().any(|new| new.replaces(live))
        };
        let taints = node.taints().iter().filter(stays).chain(&added).cloned();
        let patch = Patch {
            labels: self
                .label_changes(node)
                .map(|(key, value)| (key.into(), value.map(Into::into)))
                .collect(),
            taints: (!added.is_empty() || !removed.is_empty()).then(|| taints.collect()),
            ..Patch::default()
        };
        (!patch.labels.is_empty() || patch.taints.is_some()).then_some(patch)
    }
}
