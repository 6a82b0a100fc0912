//! Certificates that a node gets for itself. Its keys are made on it, and never leave it.
//!
//! A one-use token buys a *login certificate*, which AWS does not trust and which outlasts the one
//! that it does. With that the node logs in to Vault and renews both, even after it was off for long.

mod conversation;
mod state;

pub use conversation::Enroller;
pub use state::{EnrollmentState, IssuedPair};
