//! What is left to do of one pass, and what has come of it so far.

use crate::action::Action;
use crate::program::Next;
use crate::reconcile::Plan;
use crate::store::File;
use hybrid_core::bottlerocket::host::Seen;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::Finding;

/// The work that follows from a pass, in order.
pub enum Task {
    Act(Action),
    Save(File),
    /// Its failure is only a warning.
    ScrubJournal(Action),
    /// One of the updater's, whose failure is no fault of the node.
    Update(Action),
    /// Goes straight to another pass if the actions changed anything.
    Conclude,
    Metrics,
    Publish,
    SaveStatus,
    SaveSpareStatus,
    RemoveSpareStatus,
    /// Tells the guard of a trial how the node is.
    Heartbeat,
    DropTransactions,
    Report,
    Rest,
    /// Goes back to a rest that only the cluster has broken.
    Resume,
    /// Needs no further decision, and has no result.
    Hand(Next),
}

/// The last pass, and what has come of its plan so far.
#[derive(Default)]
pub struct Progress {
    pub plan: Plan,
    pub done: Vec<Action>,
    /// A key or a token is used only once it is on disk, so another pass follows.
    pub has_new_enrollment: bool,
    pub failed: bool,
    pub save_failure: Option<Finding>,
    pub is_circling: bool,
    /// Some file of this pass is not watched.
    pub is_blind: bool,
    /// The metrics file, and what it held.
    pub metrics: Option<(HostPath, Seen)>,
}
