//! The order in which `apply` changes the nodes.

pub mod queue;
