//! What differs between two outlines.

use super::outline::Outline;
use super::{keys, wording};
use crate::bottlerocket::settings::{CLUSTER_NAME, CONTROL_ENABLED, REGION};
use crate::cluster::DISCOVERED;
use crate::protocol::item::{Item, Risk};
use crate::protocol::wording::Difference;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// `None` for a change that no outline shows.
    pub item: Option<Item>,
    pub is_removal: bool,
    pub risk: Risk,
    /// In the fleet file's words, with what it restarts and what cannot be undone.
    pub text: String,
}

/// `secret_differs` is asked about each item of which both have a secret part.
pub fn changes(
    old: &Outline,
    new: &Outline,
    secret_differs: &dyn Fn(&Item) -> bool,
) -> Vec<Change> {
    let items = BTreeSet::from_iter(
        old.given
            .keys()
            .chain(new.given.keys())
            .chain([&Item::Variant]),
    );
    let mut differences = Vec::from_iter(
        items
            .into_iter()
            .filter_map(|item| difference(item, old, new, secret_differs)),
    );
    let differs = |item: Item| {
        differences
            .iter()
            .any(|difference| *difference.item == item)
    };
    let is_moving = [CLUSTER_NAME, REGION]
        .map(Item::of_setting)
        .into_iter()
        .any(differs);
    let has_new_provider = differs(Item::Provider);
    let moves_pair = old.enrollment().is_empty() != new.enrollment().is_empty();
    differences.retain(|difference| match difference.item {
        // An enrolled pair has a place of its own.
        Item::Role(key) if moves_pair && key.ends_with("Path") => false,
        Item::Role(_) | Item::Enroll(_) | Item::Certificate => !has_new_provider,
        Item::Setting(key) if key == CONTROL_ENABLED => !has_new_provider,
        _ => true,
    });
    let mut changes = Vec::new();
    for difference in &differences {
        let (item, is_removal) = (difference.item, difference.new.is_none());
        let is_of_cluster = matches!(item, Item::Setting(key) if DISCOVERED.contains(&&**key));
        let risk = match difference.hazard() {
            _ if is_moving && is_of_cluster => Risk::NewMachine,
            _ if is_removal && old.unstored.contains(item) => Risk::Trial,
            _ if item.needs_new_machine() || (is_removal && !item.can_be_removed()) => {
                Risk::NewMachine
            }
            Some(_) => Risk::Unguarded,
            None => Risk::Trial,
        };
        changes.extend(difference.lines(risk).into_iter().map(|text| Change {
            item: Some(item.clone()),
            is_removal,
            risk,
            text,
        }));
    }
    changes
}

fn difference<'a>(
    item: &'a Item,
    old: &'a Outline,
    new: &'a Outline,
    secret_differs: &dyn Fn(&Item) -> bool,
) -> Option<Difference<'a>> {
    let is_first = !old.given.contains_key(item);
    // A label that was dropped stays in the settings, but not on the Node.
    let live = old
        .get(item)
        .filter(|_| !(is_first && matches!(item, Item::Label(_))));
    let wanted = match item {
        // Either side may not know it.
        Item::Variant => Some(live.and(new.get(item))?),
        _ => new.given.get(item).map(String::as_str),
    };
    let [was_secret, is_secret] =
        [old, new].map(|outline| outline.secret_hashes.contains_key(item));
    let is_same = live.zip(wanted).is_some_and(|(live, wanted)| {
        live == wanted || keys::has_run_once(&item.to_string(), wanted, live)
    });
    let differs = !is_same || was_secret != is_secret || (is_secret && secret_differs(item));
    differs.then_some(Difference {
        item,
        old: live,
        new: wanted,
        is_first,
        is_secret: is_secret || was_secret,
    })
}

impl Change {
    /// For a label that comes, changes or goes.
    pub fn of_label(key: &str, old: Option<&str>, new: Option<&str>) -> Self {
        Self::of_node(wording::label(key, old, new))
    }

    /// For a taint, as `key=value:Effect`.
    pub fn of_taint(taint: &str, is_added: bool) -> Self {
        Self::of_node(wording::taint(taint, is_added))
    }

    pub fn of_node(text: String) -> Self {
        Self {
            item: None,
            is_removal: false,
            risk: Risk::Trial,
            text,
        }
    }
}
