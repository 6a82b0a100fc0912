//! What only one node of a fleet may have.

use std::collections::BTreeMap;

/// The first node with each thing, and whether that node is selected.
#[derive(Default)]
pub struct Owners<T>(BTreeMap<T, (String, bool)>);

impl<T: Ord> Owners<T> {
    /// Gives the other node that has it, unless the command is about neither.
    pub fn claim(&mut self, thing: T, node: &str, is_selected: bool) -> Option<&str> {
        let (owner, is_owner_selected) = self.0.entry(thing).or_insert((node.into(), is_selected));
        (owner != node && (is_selected || *is_owner_selected)).then_some(owner)
    }
}
