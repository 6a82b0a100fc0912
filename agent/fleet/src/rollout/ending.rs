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
