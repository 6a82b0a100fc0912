//! Every decision of `hybrid-agent`, with no I/O and no clock.
//!
//! [`agent`] is its loop, and [`update::guard`] that of an update's guard. A driver runs either as a
//! [`program::Program`].

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![warn(clippy::too_many_lines)]

pub mod action;
pub mod agent;
pub mod calls;
pub mod doctor;
mod enrollment;
pub mod health;
pub mod kubernetes;
mod last_words;
pub mod os_update;
mod pacing;
pub mod program;
mod reconcile;
pub mod rehearsal;
pub mod report;
pub mod store;
pub mod timing;
pub mod transaction;
pub mod update;
