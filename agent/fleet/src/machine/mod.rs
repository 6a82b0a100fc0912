//! The VMs of a fleet: what is known of each, whose it is, and when it may be destroyed.

pub mod macs;
pub mod mark;
pub mod vm;
