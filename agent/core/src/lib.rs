//! Every decision of `hybrid-agent` and `hybridctl`, with no I/O and no clock.
//!
//! [`userdata`] turns bytes into a checked [`spec::Spec`]. [`plan`] compares that with the host
//! and says what to do next.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod advice;
pub mod aws;
pub mod bottlerocket;
pub mod check;
pub mod cluster;
mod compat;
pub mod doctor;
pub mod document;
pub mod finding;
pub mod fleet;
pub mod identity;
pub mod metrics;
pub mod names;
pub mod pki;
pub mod plan;
pub mod provider;
pub mod secret;
pub mod spec;
pub mod status;
pub mod stored;
pub mod text;
pub mod userdata;
