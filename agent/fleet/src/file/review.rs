//! Every node of a fleet, made and checked, alone and beside the others.

use super::merged::Merged;
use super::node::{Identity, Maker, Node, Purpose};
use super::owners::Owners;
use super::pool_file::{self, Common};
use super::secrets::{self, Secrets};
use super::sources::Sources;
use super::tally::Tally;
use super::{Fleet, Pool, Selection, Wanted, token_expiry};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::Target;
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::spec::Provider;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

/// What a review found besides the nodes.
#[derive(Default)]
pub struct Review {
    /// How many nodes were selected.
    pub nodes: usize,
    /// The shared settings of each pool that has a selected node.
    pub pools: BTreeMap<String, Settings>,
    /// The variables and files that were passed over.
    pub absent: BTreeSet<String>,
    /// How many nodes could not be checked to the end without those.
    pub partly_checked: usize,
}

pub(super) struct Reviewer<'a> {
    pub sources: &'a Sources<'a>,
    pub target: Target,
    pub secrets: Secrets,
    pub selection: &'a Selection,
    pub tally: Tally,
    /// Of each part of an identity.
    pub owners: Owners<(&'static str, String)>,
    pub review: Review,
    /// The nodes are to be compared with running ones.
    is_running: bool,
}

impl Fleet<'_> {
    /// Hands over each selected node as it is made. None may be used if there is an error.
    pub fn review(
        &self,
        target: Target,
        selection: &Selection,
        secrets: Secrets,
        findings: &mut Findings,
        mut each: impl FnMut(Node) -> ControlFlow<()>,
    ) -> Review {
        self.review_by(
            Reviewer::new(&self.sources, target, secrets, selection),
            findings,
            &mut each,
        )
    }

    /// What the file asks of each selected node once it runs. No activation is read.
    pub fn wanted(
        &self,
        target: Target,
        selection: &Selection,
        secrets: Secrets,
        findings: &mut Findings,
    ) -> Vec<Wanted> {
        let reviewer = Reviewer {
            is_running: true,
            ..Reviewer::new(&self.sources, target, secrets, selection)
        };
        let mut all = Vec::new();
        self.review_by(reviewer, findings, &mut |node| {
            all.extend(node.wanted.map(|wanted| *wanted));
            ControlFlow::Continue(())
        });
        all
    }

    fn review_by(
        &self,
        mut reviewer: Reviewer,
        findings: &mut Findings,
        each: &mut dyn FnMut(Node) -> ControlFlow<()>,
    ) -> Review {
        let selection = reviewer.selection;
        if findings.errors.is_empty() {
            selection.check(&self.pools, findings);
        }
        let is_past_a_limit = findings.errors.iter().any(|error| error.is(Code::Limit));
        let mut each = |node| {
            if findings.errors.is_empty() {
                each(node)
            } else {
                ControlFlow::Continue(())
            }
        };
        if !is_past_a_limit {
            let _ = self
                .pools
                .iter()
                .try_for_each(|pool| reviewer.pool(pool, &mut each));
        }
        reviewer.tally.report(findings);
        selection.check_count(reviewer.review.nodes, findings);
        reviewer.review
    }
}

impl<'a> Reviewer<'a> {
    pub fn new(
        sources: &'a Sources<'a>,
        target: Target,
        secrets: Secrets,
        selection: &'a Selection,
    ) -> Self {
        Self {
            sources,
            target,
            secrets,
            selection,
            tally: Tally::default(),
            owners: Owners::default(),
            review: Review::default(),
            is_running: false,
        }
    }

    pub fn pool(
        &mut self,
        pool: &Pool,
        each: &mut dyn FnMut(Node) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut common = Common {
            keys: None,
            is_ssm: true,
        };
        let (mut first_layer, mut knows_every_node) = (None, true);
        let mut is_wanted = pool.nodes.is_empty() && self.selection.is_whole();
        for (name, own) in &pool.nodes {
            let mut found = Findings::default();
            let merged = pool.layer_of(Some((name, own)), &mut found);
            let is_selected = self.selection.includes(&merged, &pool.name, name);
            let Merged {
                mut layer,
                is_complete,
                site,
                ..
            } = merged;
            is_wanted |= is_selected;
            let node = is_complete
                .then(|| self.node(pool, name, &mut layer, is_selected, &mut found))
                .flatten();
            if is_selected {
                self.review.nodes += 1;
            } else {
                found.errors.retain(|error| error.is(Code::SameIdentity));
                found.warnings.clear();
            }
            self.tally.add(name, &layer, &pool.layer.place, found);
            first_layer.get_or_insert(layer);
            let Some(mut node) = node else {
                knows_every_node = false;
                continue;
            };
            let settings = &node.rendered.0;
            let keys = common
                .keys
                .get_or_insert_with(|| settings.keys().map(Into::into).collect());
            keys.retain(|key| settings.get(key).is_some());
            common.is_ssm &= node.provider == Provider::Ssm;
            if let Some(wanted) = &mut node.wanted {
                (wanted.pool, wanted.site) = (pool.name.clone(), site);
            }
            if is_selected {
                each(node)?;
            }
        }
        if is_wanted && knows_every_node && !self.is_running && !self.tally.has_errors() {
            self.shared(pool, first_layer.as_ref(), common);
        }
        ControlFlow::Continue(())
    }

    fn node(
        &mut self,
        pool: &Pool,
        name: &str,
        layer: &mut Element,
        is_selected: bool,
        found: &mut Findings,
    ) -> Option<Node> {
        let secrets = if is_selected {
            self.secrets
        } else {
            Secrets::Unread
        };
        if secrets != Secrets::Unread {
            token_expiry::drop_dead_token(layer, self.sources, self.target.now);
        }
        if self.is_running {
            secrets::pass_over_activation(layer);
            if secrets != Secrets::Unread {
                secrets::pass_over_absent_token(layer, self.sources);
            }
        }
        let absent = secrets::resolve(
            layer,
            self.sources,
            secrets,
            pool.shared.is_encrypted,
            found,
        );
        let mut identity = Identity::new();
        let node = Maker {
            target: self.target,
            sources: self.sources,
            findings: found,
        }
        .node(
            name,
            layer.clone(),
            &mut identity,
            &Purpose {
                absent: &absent,
                is_running: self.is_running && is_selected,
            },
        );
        let node = node.filter(|_| found.errors.is_empty());
        found.errors.retain(|error| !absent.explains(error));
        found.warnings.retain(|warning| !absent.explains(warning));
        if is_selected {
            self.review.partly_checked += usize::from(node.is_none() || absent.is_partial);
            self.review.absent.extend(absent.names);
        }
        for (kind, value) in &identity {
            if let Some(owner) = self.owners.claim((kind, value.clone()), name, is_selected) {
                let shown = if ["certificate", "token"].contains(kind) {
                    String::new()
                } else {
                    format!(", {value},")
                };
                let cause = format!("the {kind}{shown} is also that of {owner}");
                found.error(Code::SameIdentity.at(
                    &layer.place,
                    cause,
                    "give each node its own, with {node} or a column of the inventory",
                ));
            }
        }
        node
    }

    fn shared(&mut self, pool: &Pool, of_a_node: Option<&Element>, mut common: Common) {
        let mut found = Findings::default();
        let mut layer = pool.layer_of(None, &mut found).layer;
        if common.keys.is_none() {
            common.is_ssm = layer
                .get("hybrid")
                .is_some_and(|hybrid| hybrid.get("ssm").is_some());
        }
        pool_file::drop_secrets(&mut layer);
        let absent = secrets::resolve(
            &mut layer,
            self.sources,
            Secrets::IfPresent,
            true,
            &mut found,
        );
        let at = layer.clone();
        let mut maker = Maker {
            target: self.target,
            sources: self.sources,
            findings: &mut found,
        };
        match pool_file::make(&mut maker, layer, of_a_node, &common) {
            Some(settings) => drop(self.review.pools.insert(pool.name.clone(), settings)),
            // What is only checked may lack a value that it cannot be made without.
            None if self.secrets != Secrets::Required
                && !absent.names.is_empty()
                && of_a_node.is_some() => {}
            None => {
                // A pool is bound to draw warnings of what only its nodes have.
                found.warnings.clear();
                self.tally.add(&pool.name, &at, &pool.layer.place, found);
            }
        }
    }
}
