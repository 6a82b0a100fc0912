//! Which Node a name retires. What a node says of itself never decides that.

use crate::cluster::Node;
use crate::cluster::names::Index;
use crate::output::inert;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::fleet::Member;
use hybrid_core::text::redacted;

fn described(nodes: &[&Node]) -> String {
    let one = |node: &&Node| match node.address() {
        Some(address) => format!("{} at {}", node.name(), inert(address)),
        None => node.name().into(),
    };
    Vec::from_iter(nodes.iter().map(one)).join(" and ")
}

pub fn node_named<'a>(
    name: &str,
    members: &[Member],
    index: &Index<'a>,
    nodes: &'a [Node],
) -> Result<&'a Node, Finding> {
    let refuse = |cause: String, remedy: &str| Err(Code::BadName.at(redacted(name), cause, remedy));
    let mut found = index.proven(name).to_vec();
    // A name in the file means that member, even if some other Node is called the same.
    if members.iter().all(|its| its.name != name) {
        found.retain(|node| node.name() != name);
        found.extend(
            nodes
                .iter()
                .filter(|node| node.name() == name && node.is_hybrid()),
        );
    }
    match (&found[..], index.claimed(name)) {
        ([node], _) => Ok(node),
        ([], []) => refuse(
            "the cluster has no hybrid Node by this name".into(),
            "see `hybridctl status`; to deregister a machine that has no Node, use `hybridctl node remove`",
        ),
        ([], claimants) => {
            let cause = format!(
                "only a label, which any node can give itself, ties this name to {}",
                described(claimants)
            );
            refuse(
                cause,
                "check the address, then give the Node's own name, or let `hybridctl apply` pin this one",
            )
        }
        _ => refuse(
            format!("{} have this name", described(&found)),
            "give the Node's own name",
        ),
    }
}
