//! What the agent says of itself: on its Node, on the console, and in its status and metrics files.

pub mod clones;
pub mod console;
pub mod metrics;
pub mod node_patch;
pub mod recorded;
pub mod reporter;
