//! What differs between two outlines.

use super::difference::{Difference, Way, way};
use super::outline::{CERTIFICATE, ENROLL, Outline, PROVIDER, ROLE, VARIANT};
use super::{keys, wording};
use crate::bottlerocket::settings::{CLUSTER_NAME, CONTROL_ENABLED, LABELS, REGION};
use crate::cluster::DISCOVERED;

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The outline's name for what changes.
    pub item: String,
    pub is_removal: bool,
    pub way: Way,
    /// In the fleet file's words, with what it restarts and what cannot be undone.
    pub text: String,
}

/// `secret_differs` is asked about each item of which both have a secret part.
pub fn changes(old: &Outline, new: &Outline, secret_differs: &dyn Fn(&str) -> bool) -> Vec<Change> {
    let mut differences = Vec::new();
    for (item, wanted) in &new.given {
        let is_first = !old.given.contains_key(item);
        // A label that was dropped stays in the settings, but not on the Node.
        let live = old
            .get(item)
            .filter(|_| !(is_first && item.starts_with(LABELS)));
        let [was_secret, is_secret] = [old, new].map(|its| its.seals().contains_key(item));
        let is_same =
            live.is_some_and(|live| live == wanted || keys::has_run_once(item, wanted, live));
        if !is_same || was_secret != is_secret || (is_secret && secret_differs(item)) {
            differences.push(Difference {
                item,
                old: live,
                new: Some(wanted),
                is_first,
                is_secret: is_secret || was_secret,
            });
        }
    }
    for (item, live) in old
        .given
        .iter()
        .filter(|(item, _)| !new.given.contains_key(*item))
    {
        let is_secret = old.seals().contains_key(item);
        differences.push(Difference {
            item,
            old: Some(live),
            new: None,
            is_first: false,
            is_secret,
        });
    }
    if let Some((live, wanted)) = old
        .get(VARIANT)
        .zip(new.get(VARIANT))
        .filter(|(old, new)| old != new)
    {
        differences.push(Difference {
            item: VARIANT,
            old: Some(live),
            new: Some(wanted),
            is_first: false,
            is_secret: false,
        });
    }
    let differs = |item: &str| differences.iter().any(|its| its.item == item);
    let is_moving = differs(CLUSTER_NAME) || differs(REGION);
    if differs(PROVIDER) {
        differences.retain(|its| {
            !(its.item.starts_with(ROLE) || [CERTIFICATE, CONTROL_ENABLED].contains(&its.item))
        });
    }
    if old.enrollment().is_empty() != new.enrollment().is_empty() {
        // An enrolled pair has a place of its own.
        differences.retain(|its| {
            !(its.item.starts_with(ROLE)
                && its.item.ends_with("Path")
                && !its.item.starts_with(ENROLL))
        });
    }
    let described = |difference: &Difference| {
        let way = if is_moving && DISCOVERED.contains(&difference.item) {
            Way::NewMachine
        } else {
            way(difference, old)
        };
        let change = move |text| Change {
            item: difference.item.into(),
            is_removal: difference.new.is_none(),
            way,
            text,
        };
        Vec::from_iter(wording::lines(difference, way).into_iter().map(change))
    };
    differences.iter().flat_map(described).collect()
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
            item: String::new(),
            is_removal: false,
            way: Way::Trial,
            text,
        }
    }
}
