//! How the running nodes differ from a fleet file, and what would change them.

pub(crate) mod comparison;
pub(crate) mod departures;
pub mod entries;
pub mod entry;
pub(crate) mod holdings;
pub(crate) mod joining;
pub(crate) mod labels_and_taints;
pub mod machines;
pub(crate) mod os;
pub mod steps;
pub mod survey;
pub mod text;
pub(crate) mod work;

use crate::file::{Fleet, Member, Node, RenderMode, Secrets, Selection, Wanted};
use hybrid_core::{check::Target, finding::Findings};
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::ops::ControlFlow;

/// A fleet file, as far as running nodes are concerned.
pub struct File {
    /// The fleet's.
    pub name: String,
    /// Every node, selected or not.
    pub members: Vec<Member>,
    pub wanted: Vec<Wanted>,
    pub is_whole: bool,
    /// Their files, as the fleet file names them.
    pub inventories: Vec<String>,
}

impl File {
    pub fn cluster(&self) -> crate::file::Cluster {
        crate::file::cluster_of(&self.members)
    }

    fn by_name(&self) -> BTreeMap<&str, &Wanted> {
        let named = self
            .wanted
            .iter()
            .map(|wanted| (&*wanted.member.name, wanted));
        named.collect()
    }

    /// As one file for each of its clusters.
    pub fn by_cluster(mut self) -> Vec<Self> {
        let mut clusters = crate::file::by_cluster(std::mem::take(&mut self.members));
        // Parting a large fleet would hold it twice.
        if let [only] = &mut clusters[..] {
            self.members = std::mem::take(only);
            return vec![self];
        }
        let part = |members: Vec<Member>| {
            let names = BTreeSet::from_iter(members.iter().map(|member| &*member.name));
            let wanted = self
                .wanted
                .extract_if(.., |wanted| names.contains(&*wanted.member.name))
                .collect();
            Self {
                name: self.name.clone(),
                members,
                wanted,
                is_whole: self.is_whole,
                inventories: self.inventories.clone(),
            }
        };
        clusters.into_iter().map(part).collect()
    }

    /// `keep` is given each node as it is made, so that a large fleet is never held whole.
    pub fn of(
        fleet: &Fleet,
        target: Target,
        selection: &Selection,
        secrets: Secrets,
        keep: fn(Wanted) -> Wanted,
        findings: &mut Findings,
    ) -> Self {
        let mut wanted = Vec::new();
        let each = |node: Node| {
            wanted.extend(node.wanted.map(keep));
            ControlFlow::Continue(())
        };
        let review = fleet.review(
            target,
            selection,
            secrets,
            RenderMode::Running,
            findings,
            each,
        );
        Self {
            name: fleet.name.clone(),
            members: review.members,
            wanted,
            is_whole: selection.is_whole(),
            inventories: fleet.inventories.clone(),
        }
    }
}
