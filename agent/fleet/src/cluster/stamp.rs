//! Who last sent a node a change, when, and from which commit. It is an annotation, so that `status` can read it.

use super::node::Node;
use hybrid_core::protocol::format;
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::fmt;

pub const ANNOTATION: &str = "hybrid-agent/last-apply";

/// Later releases must read these: add fields with defaults, and change nothing else.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stamp {
    pub by: String,
    pub at: Timestamp,
    /// `None` for a fleet file outside git.
    pub commit: Option<Commit>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub committed_at: Timestamp,
    /// The folder had changes that were not committed.
    pub is_dirty: bool,
}

impl Stamp {
    /// A node can write the annotation too, so nothing in it is taken on trust.
    pub fn of(node: &Node) -> Option<Self> {
        let mut stamp: Self = format::decode(node.annotation(ANNOTATION)?.as_bytes())?;
        stamp.by = strip_controls(hybrid_core::protocol::report::shortened(&stamp.by));
        stamp.commit.take_if(|commit| {
            ![40, 64].contains(&commit.id.len())
                || !commit.id.bytes().all(|byte| byte.is_ascii_hexdigit())
        });
        Some(stamp)
    }

    pub fn text(&self) -> String {
        format::line(self)
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} by {}", self.at, self.by)?;
        match &self.commit {
            Some(Commit {
                id, is_dirty: true, ..
            }) => write!(out, ", from commit {id:.12} with further changes"),
            Some(Commit { id, .. }) => write!(out, ", from commit {id:.12}"),
            None => Ok(()),
        }
    }
}
