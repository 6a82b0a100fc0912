//! What `hybridctl` reads in the cluster, as plain values.

pub mod names;
pub mod node;
pub mod record;
