//! What a roll-out makes of news about the Nodes.

use super::{Ending, GONE, RollOut};
use crate::cluster::{node::Node, owner};
use jiff::Timestamp;
use std::collections::BTreeSet;

impl<'a> RollOut<'a> {
    pub fn node_changed(&mut self, node: Node, now: Timestamp) {
        self.works.node_changed(&node, now);
        let Some(&id) = self
            .by_node_name
            .get(node.name())
            .filter(|id| !self.gone.contains(id))
        else {
            return;
        };
        let known = &self.jobs[id].node;
        if node.is_older_than(known) {
            return;
        }
        let is_taken = owner::of(&node)
            .is_some_and(|owner| owner != self.fleet && Some(owner) != owner::of(known));
        if node.uid() != known.uid() || is_taken {
            return self.lose(node.name(), now);
        }
        self.jobs[id].node = node.into();
        self.look_again(id, now);
    }

    pub fn node_deleted(&mut self, name: &str, now: Timestamp) {
        self.works.node_deleted(name, now);
        self.lose(name, now);
    }

    pub(super) fn lose(&mut self, name: &str, now: Timestamp) {
        let Some(&id) = self
            .by_node_name
            .get(name)
            .filter(|id| self.gone.insert(**id))
        else {
            return;
        };
        if self.agenda.contains_key(&id) {
            let job = &mut self.jobs[id];
            job.abandon(
                if job.course.is_under_way {
                    Ending::Failed
                } else {
                    Ending::Skipped
                },
                GONE,
            );
        }
        self.look_again(id, now);
    }

    /// After a gap in the watch, with every Node that there is.
    pub fn nodes_listed(&mut self, nodes: Vec<Node>, now: Timestamp) {
        let mut missing = BTreeSet::from_iter(
            self.by_node_name
                .keys()
                .chain(self.works.nodes.keys())
                .cloned(),
        );
        for node in nodes {
            missing.remove(node.name());
            self.node_changed(node, now);
        }
        missing.iter().for_each(|name| self.node_deleted(name, now));
    }

    pub(super) fn look_again(&mut self, id: usize, now: Timestamp) {
        if let Some(due) = self.agenda.get_mut(&id) {
            *due = now;
        } else if self.is_waiting(id) {
            self.plan(id, now);
            self.has_news = true;
        }
    }
}
