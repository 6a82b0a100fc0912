//! What one pass of the guard has seen.

use crate::timing::Now;
use hybrid_core::bottlerocket::{
    host::{HostView, Os},
    settings::Settings,
};

#[derive(Clone, Copy)]
pub struct View<'a> {
    /// The name of the agent's host container.
    pub agent: &'a str,
    pub os: &'a Os,
    pub live: &'a Settings,
    pub host: &'a dyn HostView,
    pub now: Now,
}
