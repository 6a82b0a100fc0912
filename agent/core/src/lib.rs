//! Every decision of `hybrid-agent` and `hybridctl`, with no I/O and no clock.
//!
//! [`userdata`] turns bytes into a checked [`spec::Spec`]. [`machine`] is the agent's loop: it
//! compares that with the host, and says what to do next.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod advice;
pub mod aws;
pub mod bottlerocket;
pub mod check;
pub mod cluster;

pub mod doctor;
pub mod document;
pub mod drain;
mod enrollment;
pub mod finding;
pub mod fleet;
mod health;
pub mod identity;
pub mod kubernetes;
pub mod machine;
pub mod metrics;
pub mod names;
pub mod network;
pub mod pki;

pub mod provider;
mod reconcile;
pub mod rehearsal;
pub mod report;
pub mod secret;
pub mod spec;
pub mod status;
pub mod stored;
pub mod text;
mod timing;
pub mod update;
pub mod userdata;
