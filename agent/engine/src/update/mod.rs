//! Changes to a running node. The [`updater`] takes an offer, and the [`guard`] tries it and rolls it back if it fails.

pub mod awaited;
pub mod guard;
pub mod journal;
pub mod proposal;
pub mod updater;
