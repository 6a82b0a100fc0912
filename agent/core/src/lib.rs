//! What `hybrid-agent` and `hybridctl` must agree on, with no I/O and no clock.
//!
//! [`userdata`] turns bytes into a checked [`spec::Spec`], [`check`] says what would go wrong with it
//! on a node, and [`protocol`] is what the two programs tell each other.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![warn(clippy::too_many_lines)]

pub mod aws;
pub mod aws_profile;
pub mod bottlerocket;
pub mod check;
pub mod cluster;
pub mod document;
pub mod finding;
pub mod http;
pub mod identity;
pub mod names;
pub mod no_proxy;
pub mod pki;
pub mod protocol;
pub mod secret;
pub mod spec;
pub mod text;
pub mod tls;
pub mod userdata;
pub mod vault;
