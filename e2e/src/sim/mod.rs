//! A Bottlerocket host in a temporary directory, with the built agent running on it.

mod agent;
mod api;
mod applier;
mod authenticator;
mod boot;
mod cluster;
mod commands;
mod containers;
pub mod control;
mod datastore;
mod datastore_files;
mod host_files;
mod kubelet;
mod kubelet_files;
mod kubelet_validation;
mod machine;
pub mod model;
pub mod netdog;
mod network;
mod registry;
pub mod render;
mod template;
mod world;
mod writes;

pub use api::{ApiFault, KillPoint, Victim};
pub use authenticator::default_profile;
pub use cluster::ClusterFault;
pub use containers::ImageFault;
pub use kubelet::command_line;
pub use machine::{Machine, assert_no_secret, disguises};
pub use network::{PROXY_PASSWORD, Proxy};
pub use registry::REGISTRY_LOGIN;
pub use world::{Unit, World, new_uuid};
