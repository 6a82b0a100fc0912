//! A Bottlerocket host in a temporary directory, with the built agent running on it.

mod agent;
mod api;
mod applier;
mod authenticator;
mod boot;
mod cluster;
mod commands;
pub mod control;
mod datastore;
mod host_files;
mod kubelet;
mod kubelet_files;
mod kubelet_validation;
mod machine;
pub mod model;
pub mod netdog;
mod network;
pub mod render;
mod template;
mod world;
mod writes;

pub use api::{ApiFault, KillPoint};
pub use authenticator::default_profile;
pub use cluster::ClusterFault;
pub use kubelet::command_line;
pub use machine::{Machine, assert_no_secret, disguises};
pub use network::Proxy;
pub use world::{Unit, World, new_uuid};
