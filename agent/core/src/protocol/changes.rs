//! What differs between two outlines.

use super::outline::Outline;
use super::{keys, wording};
use crate::bottlerocket::settings::{CLUSTER_NAME, NAME_SERVERS, NODE_IP, REGION, SEARCH_LIST};
use crate::cluster::DISCOVERED;
use crate::protocol::item::{Item, Risk};
use crate::protocol::wording::Difference;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// `None` for a change that no outline shows.
    pub item: Option<Item>,
    pub kind: Kind,
    pub risk: Risk,
    /// In the fleet file's words, with what it restarts and the flags that it needs.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Value,
    /// The file gave it once.
    Removal,
    /// It was set by hand.
    Drift,
}

/// `secret_differs` is asked about each item of which both have a secret part.
pub fn changes(
    old: &Outline,
    new: &Outline,
    secret_differs: &dyn Fn(&Item) -> bool,
) -> Vec<Change> {
    let given = old.given.keys().chain(new.given.keys());
    let items = BTreeSet::from_iter(
        given
            .chain(old.foreign.iter().flatten())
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
    let has_new_network = differences
        .iter()
        .any(|difference| matches!(difference.item, Item::Interface(_)));
    let moves_pair = old.enrollment().is_empty() != new.enrollment().is_empty();
    differences.retain(|difference| match difference.item {
        // An enrolled pair has a place of its own.
        Item::Role(key) if moves_pair && key.ends_with("Path") => false,
        Item::Role(_) | Item::Enroll(_) | Item::Certificate => !has_new_provider,
        Item::Setting(key) if keys::OF_PROVIDER.contains(&&**key) => !has_new_provider,
        _ => true,
    });
    let mut changes = Vec::new();
    for difference in &differences {
        let (item, is_gone) = (difference.item, difference.new.is_none());
        let is_among = |keys: &[&str]| matches!(item, Item::Setting(key) if keys.contains(&&**key));
        let is_fixed = match is_gone && is_among(&[NODE_IP, NAME_SERVERS, SEARCH_LIST]) {
            // Only DHCP can give these in the file's place.
            true => has_new_network,
            false => item.needs_new_machine(),
        };
        let risk = match (item, difference.hazard()) {
            _ if is_moving && is_among(&DISCOVERED) => Risk::NewMachine,
            _ if is_gone && old.unstored.contains(item) => Risk::Trial,
            _ if is_fixed => Risk::NewMachine,
            (Item::Setting(_) | Item::CaBundle(_), _) if is_gone && old.foreign.is_none() => {
                Risk::NewerAgent
            }
            (_, Some(_)) => Risk::Unguarded,
            (_, None) => Risk::Trial,
        };

        changes.extend(difference.lines(risk).into_iter().map(|text| Change {
            item: Some(item.clone()),
            kind: kind_of(difference),
            risk,
            text,
        }));
    }
    changes
}

fn kind_of(difference: &Difference) -> Kind {
    match (difference.new.is_none(), difference.is_first) {
        (false, _) => Kind::Value,
        (true, false) => Kind::Removal,
        (true, true) => Kind::Drift,
    }
}

fn difference<'a>(
    item: &'a Item,
    old: &'a Outline,
    new: &'a Outline,
    secret_differs: &dyn Fn(&Item) -> bool,
) -> Option<Difference<'a>> {
    let is_first = !old.given.contains_key(item);
    let wanted = match item {
        // Either side may not know it.
        Item::Variant => Some(old.get(item).and(new.get(item))?),
        _ => new.given.get(item).map(String::as_str),
    };
    // A label that only the settings have is not on the Node.
    let live = old
        .get(item)
        .filter(|_| !(is_first && wanted.is_some() && matches!(item, Item::Label(_))));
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
        is_unsaved: old.foreign.is_none() || old.unsaved.contains(item),
    })
}

impl Change {
    /// For a label that comes, changes or goes on the Node alone.
    pub fn of_label(key: &str, old: Option<&str>, new: Option<&str>) -> Self {
        Self {
            item: Some(Item::Label(key.into())),
            ..Self::of_node(wording::label(key, old, new))
        }
    }

    /// The same for a taint, as `key=value:Effect`.
    pub fn of_taint(taint: &str, is_added: bool) -> Self {
        let key = taint.split('=').next().unwrap_or_default();
        Self {
            item: Some(Item::Taint(key.into())),
            ..Self::of_node(wording::taint(taint, is_added, Vec::new()))
        }
    }

    pub fn of_node(text: String) -> Self {
        Self {
            item: None,
            kind: Kind::Value,
            risk: Risk::Trial,
            text,
        }
    }
}
