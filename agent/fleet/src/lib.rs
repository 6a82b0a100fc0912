//! The decisions of `hybridctl` about a fleet, with no I/O and no clock.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![warn(clippy::too_many_lines)]

pub mod cluster;
pub mod drain;
pub mod file;
pub mod machine;
pub mod plan;
pub mod rollout;
pub mod status;
pub mod wording;
