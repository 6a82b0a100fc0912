//! Where a node's cells went, so that a finding about one can name its line of the inventory.

use super::inventory::Inventory;
use hybrid_core::document::tree::Place;
use hybrid_core::finding::{Code, Finding};
use std::rc::Rc;

pub struct Cells {
    pub inventory: Rc<Inventory>,
    pub row: usize,
    /// Of the values in the fleet file that took a cell.
    pub places: Vec<Place>,
}

impl Cells {
    /// Whether the finding is about such a value, or about a table that holds one.
    pub fn bear_on(&self, finding: &Finding) -> bool {
        let keys = |place: &str| {
            Some(format!(
                "{}.",
                place
                    .split(", ")
                    .nth(1)?
                    .split(" (")
                    .next()?
                    .replace('[', ".[")
            ))
        };
        let found_at = keys(&finding.place);
        self.places
            .iter()
            .filter_map(|place| keys(&place.to_string()))
            .any(|filled| {
                // An address is judged together with its routers, which may be in another layer.
                (finding.is(Code::BadNetwork) && filled.contains(".network."))
                    || found_at.as_ref().is_some_and(|found| {
                        filled.starts_with(found) || found.starts_with(&filled)
                    })
            })
    }
}
