//! The host: its settings, its paths, and what can be seen of its files and processes.

pub(crate) mod container;
pub mod host;
pub(crate) mod interfaces;
pub mod journal;
pub mod kubelet;
pub mod model;
pub(crate) mod netdog;
pub(crate) mod objections;
pub mod path;
pub(crate) mod public;
pub mod registry;
pub mod settings;
pub mod transaction;
pub mod variant;
