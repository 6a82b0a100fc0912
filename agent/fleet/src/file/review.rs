//! Every node of a fleet, made and checked, alone and beside the others.

use super::node::{Identity, Maker, Node, RenderMode};
use super::owners::Owners;
use super::pool_file::{self, Common};
use super::secrets;
use super::sources::Secrets;
use super::sources::Sources;
use super::tally::Tally;
use super::uncompared::Uncompared;
use super::{Fleet, Pool, Selection, token_expiry};
use crate::file::{Member, Need};
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, Settings};
use hybrid_core::check::Target;
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::text::first_few;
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
    /// How many selected nodes say nothing of `agent.updates`.
    pub silent_on_updates: usize,
    /// Every node, selected or not, if they are running.
    pub members: Vec<Member>,
}

struct Reviewer<'a> {
    sources: &'a Sources<'a>,
    target: Target,
    secrets: Secrets,
    selection: &'a Selection,
    mode: RenderMode,
    tally: Tally,
    /// Of each part of an identity.
    owners: Owners<(&'static str, String)>,
    review: Review,
}

impl Fleet<'_> {
    /// Hands over each selected node as it is made. None may be used if there is an error.
    pub fn review(
        &self,
        target: Target,
        selection: &Selection,
        secrets: Secrets,
        mode: RenderMode,
        findings: &mut Findings,
        mut each: impl FnMut(Node) -> ControlFlow<()>,
    ) -> Review {
        let mut reviewer = Reviewer {
            sources: &self.sources,
            target,
            secrets,
            selection,
            mode,
            tally: Tally::default(),
            owners: Owners::default(),
            review: Review::default(),
        };
        selection.check(&self.pools, findings);
        let mut each = |node| match findings.errors.is_empty() {
            true => each(node),
            false => ControlFlow::Continue(()),
        };
        if !findings.errors.iter().any(|error| error.is(Code::Limit)) {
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

impl Reviewer<'_> {
    fn pool(
        &mut self,
        pool: &Pool,
        each: &mut dyn FnMut(Node) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let is_running = self.mode == RenderMode::Running;
        let mut common = Common {
            keys: None,
            is_ssm: true,
        };
        let (mut first_layer, mut knows_every_node) = (None, true);
        let mut is_wanted = pool.nodes.is_empty() && self.selection.is_whole();
        let needs: &[Need] = if is_running {
            &[Need::Cluster, Need::Machine]
        } else {
            &[Need::Machine]
        };
        for (member, mut merged, mut found) in pool.members(self.sources, self.selection, needs) {
            is_wanted |= member.is_selected;
            self.review.nodes += usize::from(member.is_selected);
            let node = merged
                .is_complete
                .then(|| self.node(pool, &member, &mut merged.layer, &mut found))
                .flatten();
            self.tally.add_of(&member, &merged, pool, found);
            first_layer.get_or_insert(merged.layer);
            knows_every_node &= node.is_some();
            if let Some(node) = node {
                let keys = common
                    .keys
                    .get_or_insert_with(|| node.settings.keys().map(Into::into).collect());
                keys.retain(|key| node.settings.get(key).is_some());
                common.is_ssm &= member.certificate.is_none();
                if member.is_selected {
                    each(node)?;
                }
            }
            self.review.members.extend(is_running.then_some(member));
        }
        if is_wanted && knows_every_node && !is_running && !self.tally.has_errors() {
            self.shared(pool, first_layer.as_ref(), common);
        }
        ControlFlow::Continue(())
    }

    fn node(
        &mut self,
        pool: &Pool,
        member: &Member,
        layer: &mut Element,
        found: &mut Findings,
    ) -> Option<Node> {
        let (name, is_selected) = (&*member.name, member.is_selected);
        let secrets = if is_selected {
            self.secrets
        } else {
            Secrets::Unread
        };
        if secrets != Secrets::Unread {
            token_expiry::drop_dead_token(layer, self.sources, secrets, self.target.now);
        }
        layer.take("machine");
        let has_role = take_role(layer, secrets);
        if self.mode == RenderMode::Running {
            secrets::pass_over_activation(layer);
            if secrets != Secrets::Unread {
                secrets::pass_over_absent_token(layer, self.sources, secrets);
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
        let mut maker = Maker::new(self.target, self.sources, found);
        let node = maker.node(member, layer.clone(), &mut identity, &absent, self.mode);
        let node = node.filter(|_| found.errors.is_empty());
        found.errors.retain(|error| !absent.explains(error));
        found.warnings.retain(|warning| {
            !(absent.explains(warning) || (has_role && warning.is(Code::NoProvider)))
        });
        if secrets == Secrets::IfAtHand
            && found.errors.is_empty()
            && (node.is_none() || Uncompared::of(&absent, name).is_none())
        {
            let cause = format!(
                "nothing can be compared without {}",
                first_few(&absent.names, 5).unwrap_or_default()
            );
            found.error(Code::UnresolvedSecret.at(
                &layer.place,
                cause,
                "export it, or give it in the file if it is no secret",
            ));
        }
        if is_selected {
            self.review.partly_checked += usize::from(node.is_none() || absent.is_partial);
            self.review.absent.extend(absent.names);
            self.review.silent_on_updates += usize::from(layer.at(&["agent", "updates"]).is_none());
        }
        self.claim(&identity, member, layer, found);
        node
    }

    fn claim(
        &mut self,
        identity: &Identity,
        member: &Member,
        layer: &Element,
        found: &mut Findings,
    ) {
        let (name, is_selected) = (&*member.name, member.is_selected);
        for (kind, value) in identity {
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
        let (at, mut maker) = (
            layer.clone(),
            Maker::new(self.target, self.sources, &mut found),
        );
        match pool_file::make(&mut maker, layer, of_a_node, &common) {
            Some(settings) => drop(self.review.pools.insert(pool.name.clone(), settings)),
            // `check` skips the pool's file if a secret is absent.
            None if self.secrets != Secrets::Required
                && !absent.names.is_empty()
                && of_a_node.is_some() => {}
            None => {
                // A pool is bound to draw warnings of what only its nodes have.
                found.warnings.clear();
                self.tally
                    .add(&pool.name, &at, None, &pool.layer.place, found);
            }
        }
    }
}

/// Says whether the layer has `hybrid.ssm.role`. `apply` then makes the activation, so `render` writes none.
fn take_role(layer: &mut Element, secrets: Secrets) -> bool {
    let has_role = layer
        .at_mut(&super::machine::SSM)
        .and_then(|ssm| ssm.take("role"))
        .is_some();
    if has_role && secrets != Secrets::Required {
        secrets::pass_over_activation(layer);
    } else if has_role {
        let control = Settings::of(CONTROL_ENABLED, true).to_nested();
        let control = Element::of_json(control.expose(), layer.place.clone());
        layer.merge(&layer.map([("settings", control)]));
    }
    has_role
}
