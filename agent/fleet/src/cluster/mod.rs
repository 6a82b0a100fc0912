//! What `hybridctl` reads in the cluster, as plain values.

pub mod cordon;
pub mod names;
pub mod node;
pub mod owner;
pub mod patch;
pub mod record;
pub mod stamp;
