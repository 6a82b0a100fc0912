//! One difference between two outlines, and the way by which it can reach a running node.

use super::keys;
use super::outline::{
    CERTIFICATE, FILES, INTERFACES, INVALID, Outline, PROVIDER, ROLE, VARIANT, entry_of,
};
use crate::bottlerocket::settings::{LABELS, TAINTS};
use crate::cluster::DISCOVERED;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Way {
    /// The node tries it, and rolls it back if it fails.
    Trial,
    /// The same, but a wrong value may leave the node with no way back.
    Unguarded,
    NewMachine,
}

/// An item before and after. The same value twice means that its secret part differs.
pub struct Difference<'a> {
    pub item: &'a str,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
    /// Neither the fleet file nor user-data had it.
    pub is_first: bool,
    pub is_secret: bool,
}

pub fn way(&Difference { item, old, new, .. }: &Difference, before: &Outline) -> Way {
    let is_fixed = [PROVIDER, VARIANT].contains(&item)
        || item.starts_with(INTERFACES)
        || item.strip_prefix(ROLE) == Some("nodeName")
        || keys::needs_new_machine(item);
    let can_go = [CERTIFICATE, INVALID].contains(&item)
        || [FILES, ROLE, "agent.", "pki."]
            .iter()
            .any(|start| item.starts_with(start))
        || entry_of(LABELS, item).or(entry_of(TAINTS, item)).is_some()
        || DISCOVERED.contains(&item);
    if new.is_none() && before.unstored.contains(item) {
        Way::Trial
    } else if is_fixed || (new.is_none() && !can_go) {
        Way::NewMachine
    } else if keys::can_stop_pulls(item)
        || keys::waits_for_reboot(item)
        || costs_a_ca(item, old, new)
    {
        Way::Unguarded
    } else {
        Way::Trial
    }
}

/// A bundle that is replaced, removed or distrusted may be the registry's.
pub fn costs_a_ca(item: &str, old: Option<&str>, new: Option<&str>) -> bool {
    item.starts_with("pki.")
        && (old.is_some() || new.is_some_and(|new| new.starts_with("distrusted")))
}
