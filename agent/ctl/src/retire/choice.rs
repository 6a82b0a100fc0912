//! Which machine a name retires. What a node says of itself never decides that.

use super::receipt::Receipt;
use crate::Invalid;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::text::{redacted, strip_controls};
use hybrid_fleet::cluster::names::{self, Index};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::Member;
use std::collections::BTreeSet;

pub struct Chosen<'a> {
    /// As the operator gave it.
    pub name: &'a str,
    pub member: Option<&'a Member>,
    pub node: Option<&'a Node>,
    /// With no Node, it is an earlier run's. With neither, nothing is known of the machine.
    pub receipt: Option<Receipt>,
}

impl Chosen<'_> {
    pub fn node_name(&self) -> Option<&str> {
        self.receipt.as_ref().map(|receipt| &*receipt.node_name)
    }

    pub fn title(&self) -> String {
        match self.node_name().filter(|node_name| *node_name != self.name) {
            Some(node_name) => format!("{} ({})", self.name, strip_controls(node_name)),
            None => self.name.into(),
        }
    }
}

pub struct Directory<'a> {
    members: &'a [Member],
    nodes: &'a [Node],
    receipts: Vec<Receipt>,
    index: Index<'a>,
    /// The names that have a VM of ours.
    with_vms: BTreeSet<String>,
}

fn described(nodes: &[&Node]) -> String {
    let one = |node: &&Node| match node.address() {
        Some(address) => format!("{} at {}", node.name(), strip_controls(address)),
        None => node.name().into(),
    };
    Vec::from_iter(nodes.iter().map(one)).join(" and ")
}

impl<'a> Directory<'a> {
    pub fn new(
        members: &'a [Member],
        nodes: &'a [Node],
        receipts: Vec<Receipt>,
        with_vms: BTreeSet<String>,
    ) -> Self {
        Self {
            with_vms,
            members,
            nodes,
            receipts,
            index: Index::new(members, nodes),
        }
    }

    /// Every name must be good before any node is touched.
    pub fn choose(&self, given: &'a [String]) -> anyhow::Result<Vec<Chosen<'a>>> {
        let (mut all, mut findings) = (Vec::<Chosen>::new(), Findings::default());
        for name in given {
            let Some(chosen) = findings.keep(self.find(name)) else {
                continue;
            };
            let is_same = |other: &Chosen| {
                other.node_name().unwrap_or(other.name) == chosen.node_name().unwrap_or(name)
            };
            if !all.iter().any(is_same) {
                all.push(chosen);
            }
        }
        Invalid::unless_sound(findings).map(|()| all)
    }

    /// Whether the name is of this cluster at all.
    pub fn knows(&self, name: &str) -> bool {
        self.member(name).is_some()
            || self.with_vms.contains(name)
            || self.node(name).is_some()
            || !self.index.proven(name).is_empty()
            || self
                .receipts
                .iter()
                .any(|receipt| receipt.name == name || receipt.node_name == name)
    }

    fn member(&self, name: &str) -> Option<&'a Member> {
        self.members.iter().find(|member| member.name == name)
    }

    fn node(&self, name: &str) -> Option<&'a Node> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    fn find(&self, name: &'a str) -> Result<Chosen<'a>, Finding> {
        let refuse =
            |cause: &str, remedy: &str| Err(Code::BadName.at(redacted(name), cause, remedy));
        let (member, namesake) = (self.member(name), self.node(name));
        if member.is_some_and(|member| !member.is_selected) {
            let cause = "--site, --pool or --node leaves this node out";
            return refuse(cause, "leave out the flag, or the name");
        }
        let mut found = self.index.proven(name).to_vec();
        // A name in the file means that member, even if some other Node is called the same.
        if member.is_none() {
            found.retain(|node| node.name() != name);
            found.extend(namesake.filter(|node| node.is_hybrid()));
        }
        if found.is_empty()
            && let Some(chosen) = self.left_by_an_earlier_run(name)
        {
            return Ok(chosen);
        }
        match (&found[..], self.index.claimed(name)) {
            ([node], _) => Ok(self.with_node(name, node)),
            ([], [])
                if (member.is_some() || self.with_vms.contains(name)) && namesake.is_none() =>
            {
                Ok(Chosen {
                    name,
                    member,
                    node: None,
                    receipt: None,
                })
            }
            ([], []) => refuse(
                "the cluster has no hybrid Node by this name",
                "see `hybridctl status`; to deregister a machine that has no Node, use `hybridctl node remove`",
            ),
            ([], claimants) => refuse(
                &format!(
                    "only a label, which any node can give itself, ties this name to {}",
                    described(claimants)
                ),
                "check the address, then give the Node's own name, or let `hybridctl apply` pin this one",
            ),
            _ => refuse(
                &format!("{} have this name", described(&found)),
                "give the Node's own name",
            ),
        }
    }

    fn with_node(&self, name: &'a str, node: &'a Node) -> Chosen<'a> {
        let is_proved = |member: &&Member| {
            let mut proven = self.index.proven(&member.name).iter();
            proven.any(|other| other.name() == node.name())
        };
        let member = self.members.iter().find(is_proved);
        let fleet_name = member.map(|member| &*member.name).or(names::pin(node));
        Chosen {
            name,
            member,
            node: Some(node),
            receipt: Some(Receipt {
                name: fleet_name.unwrap_or(name).into(),
                node_name: node.name().into(),
                enrolls: node
                    .report()
                    .is_some_and(|report| report.status.renewal.is_some()),
                is_deregistered: false,
            }),
        }
    }

    /// Its kubelet may have registered again since, with no pin.
    fn left_by_an_earlier_run(&self, name: &'a str) -> Option<Chosen<'a>> {
        let is_named = |receipt: &&Receipt| receipt.name == name || receipt.node_name == name;
        let receipts = self.receipts.iter().filter(is_named);
        let receipt = receipts.min_by_key(|receipt| receipt.is_deregistered)?;
        let node = self.node(&receipt.node_name);
        // A new machine may have been given the name, or the machine a new name.
        let mut claimants = self.index.claimed(name).iter();
        let is_doubtful = claimants.any(|claimant| claimant.name() != receipt.node_name)
            || node.is_some_and(|node| !node.is_hybrid() || names::pin(node).is_some());
        (!is_doubtful).then(|| Chosen {
            name,
            member: self.member(&receipt.name),
            node,
            receipt: Some(receipt.clone()),
        })
    }
}
