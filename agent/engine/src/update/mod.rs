//! Changes to a running node. The [`updater`] takes an offer, and the [`guard`] tries it and rolls it back if it fails.

pub(crate) mod awaited;
pub mod guard;
pub(crate) mod journal;
pub(crate) mod proposal;
pub(crate) mod updater;
