//! Changes to a running node: what differs, how it is offered, and what a trial of it needs.
//!
//! `hybridctl` compares the [`Outline`] that a fleet file asks for with the one that the node reports,
//! and offers the node an [`Update`]. The node's agent and its guard, in [`machine`](crate::machine),
//! try that and roll it back if it fails.

mod changes;
pub(crate) mod journal;
pub(crate) mod keys;
mod offer;
mod outline;
pub(crate) mod proposal;
mod wording;

pub use changes::{Change, Way, changes};
pub use offer::{Terms, Update};
pub use outline::Outline;
pub(crate) use outline::{Source, certificate_item};
