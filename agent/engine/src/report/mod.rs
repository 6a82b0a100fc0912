//! What the agent says of itself: on its Node, on the console, and in its status and metrics files.

pub(crate) mod clones;
pub(crate) mod console;
pub(crate) mod metrics;
pub(crate) mod node_patch;
pub mod recorded;
pub(crate) mod reporter;
mod throttle;
