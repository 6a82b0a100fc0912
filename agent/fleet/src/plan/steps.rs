//! What `apply` does next about a node's differences, as far as its flags allow.

pub use super::comparison::Older;

use super::comparison::Comparison;
use super::labels_and_taints::LabelsAndTaints;
use crate::cluster::node::Taint;
use hybrid_core::bottlerocket::model;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::protocol::changes::{Change, Kind};
use hybrid_core::protocol::item::{Item, Risk};
use hybrid_core::protocol::offer::{BootStep, Update};
use hybrid_core::protocol::outline::Outline;
use std::collections::BTreeSet;

#[derive(Clone, Default, clap::Args)]
pub struct Allowed {
    /// Also make the changes that a node may be unable to roll back, such as that of its proxy
    #[arg(long = "allow-unguarded")]
    pub unguarded: bool,
    /// Also make the changes that need a drain: a new OS, a reboot for a boot setting, a NoExecute taint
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

impl Step {
    pub fn boot_step(&self) -> Option<BootStep> {
        match self {
            Self::Offer(update, _) => update.boot,
            Self::Drain(_) => None,
        }
    }

    pub fn drains(&self) -> bool {
        matches!(self, Self::Drain(_)) || self.boot_step().is_some_and(BootStep::reboots)
    }

    pub fn is_download(&self) -> bool {
        matches!(self.boot_step(), Some(BootStep::Download(_)))
    }
}

pub(super) fn needs_reboot(change: &Change) -> bool {
    change.risk <= Risk::Unguarded && change.item.as_ref().is_some_and(Item::needs_reboot)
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
        // Settings come first, since they may name the update repository, or bring an agent that can use it.
        match self.round_of_settings(allowed) {
            Some(round) if !round.values.is_empty() && !self.has_setting_for_newer_os() => {
                Some(round)
            }
            other => self.round_of_os(allowed).or(other),
        }
    }

    fn has_setting_for_newer_os(&self) -> bool {
        let values = self
            .changes
            .iter()
            .filter(|change| change.kind == Kind::Value);
        let mut keys = values.flat_map(|change| change.item.iter().flat_map(Item::keys));
        self.os
            .as_ref()
            .is_some_and(|os| keys.any(|key| model::is_newer_than(&key, os.from)))
    }

    fn round_of_os(&self, allowed: &Allowed) -> Option<Round> {
        let step = self.os.as_ref().filter(|_| allowed.drain)?.step.ok()?;
        let update = Update {
            boot: Some(step),
            ..Update::default()
        };
        Some(Round {
            step: Some(Step::Offer(update.into(), BTreeSet::new())),
            labels_and_taints: self.labels_and_taints.clone(),
            values: [NewValue(
                Some(Item::Variant),
                format!("{step:?} of {:?}", self.node.variant()),
            )]
            .into(),
        })
    }

    fn round_of_settings(&self, allowed: &Allowed) -> Option<Round> {
        let (offered, mut all) = (self.offered(allowed), self.labels_and_taints.clone());
        let tried = offered
            .iter()
            .filter(|change| change.risk <= Risk::Unguarded);
        let mut values = BTreeSet::from_iter(tried.map(|change| self.new_value(change)));
        let mut step = None;
        if let Some(reported) = self.reported.as_ref().filter(|_| !values.is_empty()) {
            let can_reboot = self.node.report().is_some_and(|report| report.os.is_some());
            let reboots = allowed.drain && can_reboot && offered.iter().copied().any(needs_reboot);
            let (mut update, withheld) =
                self.update(reported, offered, allowed.drain && !can_reboot);
            update.boot = reboots.then_some(BootStep::Reboot);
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
    /// So do boot settings if it `defers_reboot`, since that agent cannot try them.
    fn update(
        &self,
        reported: &Outline,
        mut offered: Vec<&Change>,
        defers_reboot: bool,
    ) -> (Update, BTreeSet<Item>) {
        if reported.foreign.is_some()
            || !offered
                .iter()
                .any(|change| change.item == Some(Item::Image))
        {
            return (self.wanted.update(reported, &offered), BTreeSet::new());
        }
        offered.retain(|change| change.kind == Kind::Value);
        let items = offered.iter().filter_map(|change| change.item.clone());
        let waits = |item: &Item| {
            let is_secret =
                item.is_setting() && self.wanted.outline.secret_hashes.contains_key(item);
            (is_secret && item.hazard(false).is_none()) || (defers_reboot && item.needs_reboot())
        };
        let (mut update, withheld) = (
            self.wanted.update(reported, &offered),
            BTreeSet::from_iter(items.filter(waits)),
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
        let os = self.os.as_ref().map(|os| os.step);
        let reasons = [
            (
                os.is_some_and(|step| step.is_ok()) && !allowed.drain,
                "a new OS needs --allow-drain",
            ),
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
                .map(|(_, why)| why)
                .chain(os.and_then(Result::err)),
        );
        self.veto(allowed)
            .or((!reasons.is_empty()).then(|| reasons.join("; ")))
    }
}
