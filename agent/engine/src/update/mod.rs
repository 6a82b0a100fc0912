//! Changes to a running node. The [`updater`] takes an offer, and the [`guard`] tries it and rolls it back if it fails.

pub(crate) mod awaited;
mod effects;
pub mod guard;
pub(crate) mod journal;
pub(crate) mod node_state;
mod proposal;
mod refusals;
mod removal;
mod snapshot;
pub(crate) mod stock;
pub(crate) mod updater;
