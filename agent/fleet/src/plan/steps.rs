//! What `apply` does next about a node's differences, as far as its flags allow.

pub use super::comparison::Older;

use super::comparison::Comparison;
use super::labels_and_taints::LabelsAndTaints;
use crate::cluster::node::Taint;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::protocol::changes::{Change, Kind};
use hybrid_core::protocol::item::{Item, Risk};
use hybrid_core::protocol::offer::Update;
use hybrid_core::protocol::outline::Outline;
use std::collections::BTreeSet;

#[derive(Default, clap::Args)]
pub struct Allowed {
    /// Also make the changes that a node may be unable to roll back, such as that of its proxy
    #[arg(long = "allow-unguarded")]
    pub unguarded: bool,
    /// Also set NoExecute taints, each after a drain of the pods that it would evict
    #[arg(long = "allow-drain", default_value_if("destroy", "true", "true"))]
    pub drain: bool,
    /// Also replace and destroy VMs, each after a drain; it implies --allow-drain
    #[arg(long = "allow-destroy")]
    pub destroy: bool,
    /// Let an older one of this kind replace what a node has
    #[arg(long = "allow-older", value_name = "KIND", value_delimiter = ',')]
    pub older: Vec<Older>,
    /// Also take away the settings that were made by hand
    #[arg(long)]
    pub prune: bool,
}

pub(crate) enum Step {
    /// With the secrets that it leaves for a later offer.
    Offer(Box<Update>, BTreeSet<Item>),
    /// Of the pods that these taints would evict.
    Drain(Vec<Taint>),
}

/// An item, and what it is to become. It has no `Debug`, since that may be a secret's digest.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NewValue(pub Option<Item>, pub String);

/// A step, and the labels and taints that follow it. The node is planned anew after each round.
pub(crate) struct Round {
    pub step: Option<Step>,
    pub labels_and_taints: LabelsAndTaints,
    /// With none, it only brings the node's record up to date.
    pub values: BTreeSet<NewValue>,
}

impl Comparison<'_> {
    /// Pruning is left out singly, and the other changes go ahead.
    fn offered(&self, allowed: &Allowed) -> Vec<&Change> {
        let may_prune = |change: &Change| {
            allowed.prune
                && (change.risk == Risk::Trial
                    || (change.risk == Risk::Unguarded && allowed.unguarded))
        };
        self.changes
            .iter()
            .filter(|change| change.kind != Kind::Drift || may_prune(change))
            .collect()
    }

    /// An offer is the node's whole state, so one that lacks a flag is not made at all.
    fn veto(&self, allowed: &Allowed) -> Option<String> {
        let older = self
            .older
            .iter()
            .find(|(kind, _)| !allowed.older.contains(kind));
        let older = older.map(|(flag, _)| format!("the file is older than what the node has; bring your folder up to date, or give {flag}"));
        let is_unguarded = !allowed.unguarded
            && self
                .offered(allowed)
                .iter()
                .any(|change| change.risk == Risk::Unguarded);
        let unguarded = is_unguarded.then(|| {
            "a change has no sure roll-back; check its values, and give --allow-unguarded".into()
        });
        self.obstacle.clone().or(older).or(unguarded)
    }

    /// `None` if nothing is left that may be done.
    pub fn round(&self, allowed: &Allowed) -> Option<Round> {
        if self.veto(allowed).is_some() {
            return None;
        }
        let (offered, mut all) = (self.offered(allowed), self.labels_and_taints.clone());
        let tried = offered
            .iter()
            .filter(|change| change.risk <= Risk::Unguarded);
        let mut values = BTreeSet::from_iter(tried.map(|change| self.new_value(change)));
        let mut step = None;
        if let Some(reported) = self.reported.as_ref().filter(|_| !values.is_empty()) {
            let (update, withheld) = self.update(reported, offered);
            all.prune(reported, &update.prunes);
            values.retain(|NewValue(item, _)| {
                item.as_ref().is_none_or(|item| !withheld.contains(item))
            });
            step = Some(Step::Offer(update.into(), withheld));
        }
        let mut labels_and_taints = all.without_evictions(self.node);
        let evicting = all.evicting(self.node);
        if step.is_none()
            && labels_and_taints.patch(self.node).is_none()
            && allowed.drain
            && !evicting.is_empty()
        {
            (step, labels_and_taints) = (Some(Step::Drain(evicting)), all);
        }
        values.extend(
            labels_and_taints
                .changes(self.node)
                .into_iter()
                .map(|change| NewValue(change.item, change.text)),
        );
        let is_due = !values.is_empty() || self.record != Some(&labels_and_taints.after());
        is_due.then_some(Round {
            step,
            labels_and_taints,
            values,
        })
    }

    fn new_value(&self, change: &Change) -> NewValue {
        let Outline {
            given,
            secret_hashes,
            ..
        } = &self.wanted.outline;
        let parts = [given, secret_hashes]
            .map(|values| change.item.as_ref().and_then(|item| values.get(item)));
        NewValue(change.item.clone(), format!("{parts:?}"))
    }

    /// An agent of release 0.3.0 takes nothing away, and logs what it commits. So if its image
    /// changes, removals and new secrets wait for the next round, unless the pull may need them.
    fn update(&self, reported: &Outline, mut offered: Vec<&Change>) -> (Update, BTreeSet<Item>) {
        if reported.foreign.is_some()
            || !offered
                .iter()
                .any(|change| change.item == Some(Item::Image))
        {
            return (self.wanted.update(reported, &offered), BTreeSet::new());
        }
        offered.retain(|change| change.kind == Kind::Value);
        let items = offered.iter().filter_map(|change| change.item.clone());
        let is_secret = |item: &Item| {
            item.is_setting()
                && item.hazard(false).is_none()
                && self.wanted.outline.secret_hashes.contains_key(item)
        };
        let (mut update, withheld) = (
            self.wanted.update(reported, &offered),
            BTreeSet::from_iter(items.filter(is_secret)),
        );
        let mut settings = Settings::from_nested(update.settings);
        settings.retain(|key| !withheld.contains(&Item::of_setting(key)));
        update.settings = settings.to_nested().into_exposed();
        (update, withheld)
    }

    /// Why the node would differ after every round. `None` if it would not.
    pub fn what_is_left(&self, allowed: &Allowed) -> Option<String> {
        let has = |risk| self.changes.iter().any(|change| change.risk == risk);
        let is_unpruned = |risk| {
            self.changes
                .iter()
                .any(|change| (change.kind, change.risk) == (Kind::Drift, risk))
        };
        let reasons = [
            (self.needs_job(), "its agent takes no updates"),
            (has(Risk::NewMachine), "it needs a new VM"),
            (
                has(Risk::NewerAgent),
                "its agent is too old to take a setting away, so change `image`",
            ),
            (
                !allowed.prune && (is_unpruned(Risk::Trial) || is_unpruned(Risk::Unguarded)),
                "settings were made by hand, so give --prune or list them as `unmanaged`",
            ),
            (
                allowed.prune && !allowed.unguarded && is_unpruned(Risk::Unguarded),
                "a setting is pruned only with --allow-unguarded",
            ),
            (
                !allowed.drain && !self.labels_and_taints.evicting(self.node).is_empty(),
                "a NoExecute taint needs --allow-drain",
            ),
        ];
        let reasons = Vec::from_iter(
            reasons
                .into_iter()
                .filter(|(holds, _)| *holds)
                .map(|(_, why)| why),
        );
        self.veto(allowed)
            .or((!reasons.is_empty()).then(|| reasons.join("; ")))
    }
}
