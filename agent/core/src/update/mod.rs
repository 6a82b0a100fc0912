//! Changes to a running node: what differs, how it is offered, and what a trial of it needs.
//!
//! `hybridctl` compares the [`Outline`] that a fleet file asks for with the one that the node reports,
//! and offers the node an [`Update`]. The node's agent and its guard, in [`machine`](crate::machine),
//! try that and roll it back if it fails.

mod changes;
mod difference;
pub mod journal;
pub mod keys;
mod offer;
mod outline;
mod outliner;
pub mod proposal;
mod wording;

pub use changes::{Change, changes};
pub use difference::Way;
pub use offer::{Terms, Update};
pub use outline::Outline;
pub use outliner::{Source, certificate_item};
