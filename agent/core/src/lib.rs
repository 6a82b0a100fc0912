//! Every decision of `hybrid-agent` and `hybridctl`, with no I/O and no clock.
//!
//! [`userdata`] turns bytes into a checked [`spec::Spec`]. [`plan`] compares that with the host
//! and says what to do next.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

pub mod activation;
pub mod advice;
pub mod aws;
pub mod aws_files;
pub mod check;
pub mod cluster;
pub mod doctor;
pub mod finding;
pub mod fleet;
pub mod helper;
pub mod host;
pub mod identity;
pub mod kubelet;
pub mod layers;
pub mod metrics;
pub mod model;
pub mod names;
pub mod path;
pub mod pki;
pub mod plan;
pub mod registry;
pub mod roles_anywhere;
pub mod secret;
pub mod secrets_in;
pub mod settings;
pub mod spec;
pub mod ssm;
pub mod status;
pub mod stored;
pub mod text;
pub mod toml;
pub mod tree;
pub mod userdata;
pub mod yaml;
