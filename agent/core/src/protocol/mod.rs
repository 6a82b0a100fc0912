//! What a node and `hybridctl` tell each other. The two may be of different releases.
//!
//! A node sends a [`report`] and an [`outline`] of its settings. `hybridctl` finds the [`changes`] from
//! that to the fleet file's outline, and makes the node an [`offer`].

pub mod changes;
pub mod diagnosis;
pub mod format;
pub mod item;
pub mod keys;
pub mod offer;
pub mod outline;
pub mod outliner;
pub mod report;
pub mod status;
mod wording;
