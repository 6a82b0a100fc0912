//! Which Node a fleet name stands for. A node can give itself any `hybrid-agent/name`, so a name
//! that a certificate proves, or that an operator has pinned, outranks that label.

use super::node::Node;
use crate::file::{Member, NAME_LABEL, PIN_LABEL};
use std::collections::BTreeMap;

pub fn pin(node: &Node) -> Option<&str> {
    node.label(PIN_LABEL)
}

pub fn claim(node: &Node) -> Option<&str> {
    node.label(NAME_LABEL)
}

/// The Nodes under each fleet name, whether or not the file still has that name.
#[derive(Default)]
pub struct Index<'a> {
    proven: BTreeMap<&'a str, Vec<&'a Node>>,
    claimed: BTreeMap<&'a str, Vec<&'a Node>>,
}

impl<'a> Index<'a> {
    pub fn new(members: &'a [Member], nodes: &'a [Node]) -> Self {
        let certified = BTreeMap::from_iter(
            members
                .iter()
                .filter_map(|member| Some((member.node_name()?, &*member.name))),
        );
        let mut index = Self::default();
        for node in nodes.iter().filter(|node| node.is_hybrid()) {
            if let Some(name) = certified.get(node.name()).copied().or(pin(node)) {
                index.proven.entry(name).or_default().push(node);
            } else if let Some(name) = claim(node) {
                index.claimed.entry(name).or_default().push(node);
            }
        }
        index
    }

    pub fn proven(&self, name: &str) -> &[&'a Node] {
        self.proven.get(name).map_or(&[], Vec::as_slice)
    }

    /// Nodes that claim this name only by a label.
    pub fn claimed(&self, name: &str) -> &[&'a Node] {
        self.claimed.get(name).map_or(&[], Vec::as_slice)
    }

    /// The Nodes to show for a member. More than one is a doubled name.
    pub fn nodes_of(&self, member: &Member) -> &[&'a Node] {
        match self.proven(&member.name) {
            [] if member.certificate.is_none() => self.claimed(&member.name),
            proven => proven,
        }
    }
}

/// What to say of several Nodes with one fleet name.
pub fn doubled(nodes: &[&Node]) -> String {
    let each = Vec::from_iter(nodes.iter().map(|node| node.name())).join(" and ");
    format!("{each} have this name; retire the one that should not, by its Node's name")
}
