//! `apply` shares its lock with `node retire`.

pub use crate::cluster::lock::Lock;
