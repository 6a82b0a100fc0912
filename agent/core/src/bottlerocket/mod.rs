//! The host: its settings, its paths, and what can be seen of its files and processes.

pub(crate) mod container;
pub mod host;
pub mod kubelet;
pub(crate) mod kubelet_rules;
pub mod model;
pub mod path;
pub mod registry;
pub mod settings;
