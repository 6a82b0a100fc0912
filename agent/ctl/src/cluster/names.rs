//! Which Node a fleet name stands for. A node can give itself any `hybrid-agent/name`, so a name
//! that a certificate proves, or that an operator has pinned, outranks that label.

use hybrid_core::fleet::{Member, NAME_LABEL};
use k8s_openapi::api::core::v1::Node;
use std::collections::BTreeMap;

/// Kubernetes lets no node set this.
pub const PIN_LABEL: &str = "node-restriction.kubernetes.io/hybrid-name";

pub fn of(node: &Node) -> &str {
    node.metadata.name.as_deref().unwrap_or_default()
}

pub fn label<'a>(node: &'a Node, key: &str) -> Option<&'a str> {
    node.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn pin(node: &Node) -> Option<&str> {
    label(node, PIN_LABEL)
}

pub fn claim(node: &Node) -> Option<&str> {
    label(node, NAME_LABEL)
}

pub fn is_hybrid(node: &Node) -> bool {
    let provider_id = node
        .spec
        .as_ref()
        .and_then(|spec| spec.provider_id.as_ref());
    label(node, "eks.amazonaws.com/compute-type") == Some("hybrid")
        || provider_id.is_some_and(|id| id.starts_with("eks-hybrid://"))
}

pub fn is_ready(node: &Node) -> bool {
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|its| its.type_ == "Ready" && its.status == "True")
}

pub fn address(node: &Node) -> Option<&str> {
    let mut addresses = node.status.as_ref()?.addresses.iter().flatten();
    addresses
        .find(|its| its.type_ == "InternalIP")
        .map(|its| its.address.as_str())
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
                .filter_map(|its| Some((its.node_name.as_deref()?, &*its.name))),
        );
        let mut index = Self::default();
        for node in nodes {
            if let Some(name) = certified.get(of(node)).copied().or(pin(node)) {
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

    /// Those that have only their own word for it.
    pub fn claimed(&self, name: &str) -> &[&'a Node] {
        self.claimed.get(name).map_or(&[], Vec::as_slice)
    }

    /// The Nodes to show for a member. More than one is a doubled name.
    pub fn nodes_of(&self, member: &Member) -> &[&'a Node] {
        match self.proven(&member.name) {
            [] if member.node_name.is_none() => self.claimed(&member.name),
            proven => proven,
        }
    }
}
