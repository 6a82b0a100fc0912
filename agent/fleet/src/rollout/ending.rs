//! What came of a roll-out for one node.

use derive_more::Display;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Ending {
    /// It was changed, and no longer differs.
    Applied,
    RolledBack,
    Refused,
    /// The node gave no result, the cluster refused a write, or a drain did not end.
    Failed,
    /// Its change had begun when `apply` ended.
    Unfinished,
    NotStarted,
    /// It still differs.
    Skipped,
    Unchanged,
}

impl Ending {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::RolledBack | Self::Refused | Self::Failed | Self::Unfinished
        )
    }
}

pub const BEFORE_ITS_TURN: &str = "the roll-out stopped before its turn";
pub const MAY_BE_DOWN: &str = "the node may be down until another apply has finished with its VM";

pub fn still_differs(difference: &str) -> String {
    format!("it still differs, so run this again: {difference}")
}
