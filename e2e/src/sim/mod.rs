//! A Bottlerocket host in a temporary directory, with the built agent running on it.

mod agent;
mod datastore;
mod host_files;
mod kubelet_files;
mod kubelet_validation;
mod machine;
pub mod model;
pub mod netdog;
mod paths;
mod pending;
pub mod render;
mod template;
mod world;
mod writes;

pub use crate::leaks::{assert_no_secret, disguises, find_secret};
pub use machine::Machine;
pub use world::api::{ApiFault, KillPoint, Victim};
pub use world::cluster::ClusterFault;
pub use world::containers::ImageFault;
pub use world::kubelet::command_line;
pub use world::network::{PROXY_PASSWORD, Proxy};
pub use world::registry::REGISTRY_LOGIN;
pub use world::repository::{FAILS_TO_MIGRATE, KUBELET_EXITS, LACKS_CONTROL};
pub use world::{Unit, World, control, new_uuid};
