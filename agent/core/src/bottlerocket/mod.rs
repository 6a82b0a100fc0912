//! The host: its settings, its paths, and what can be seen of its files and processes.

pub mod container;
pub mod host;
pub mod interfaces;
pub mod journal;
pub mod kubelet;
pub mod model;
pub mod netdog;
pub mod objections;
pub mod path;
pub mod public;
pub mod registry;
pub mod settings;
pub mod variant;
