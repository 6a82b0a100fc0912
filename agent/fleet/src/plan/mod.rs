//! How the running nodes differ from a fleet file, and what would change them.

pub mod entry;
pub(crate) mod labels_and_taints;
pub mod text;

use crate::file::{Fleet, Member, Node, RenderMode, Secrets, Selection, Wanted};
use hybrid_core::{check::Target, finding::Findings};
use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// A fleet file, as far as running nodes are concerned.
pub struct File {
    /// Every node, selected or not.
    pub members: Vec<Member>,
    pub wanted: Vec<Wanted>,
    pub is_whole: bool,
}

impl File {
    fn by_name(&self) -> BTreeMap<&str, &Wanted> {
        let named = self
            .wanted
            .iter()
            .map(|wanted| (&*wanted.member.name, wanted));
        named.collect()
    }

    pub fn of(
        fleet: &Fleet,
        target: Target,
        selection: &Selection,
        secrets: Secrets,
        findings: &mut Findings,
    ) -> Self {
        let mut wanted = Vec::new();
        let keep = |node: Node| {
            wanted.extend(node.wanted);
            ControlFlow::Continue(())
        };
        let review = fleet.review(
            target,
            selection,
            secrets,
            RenderMode::Running,
            findings,
            keep,
        );
        Self {
            members: review.members,
            wanted,
            is_whole: selection.is_whole(),
        }
    }
}
