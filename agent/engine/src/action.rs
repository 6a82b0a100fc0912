//! What the agent does to its own host.

use hybrid_core::bottlerocket::host::{FileData, Generator};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::Settings;

/// The actions of one pass do not depend on each other: one that fails does not stop the next.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Writes at paths that users chose. All are staged before any is renamed.
    Write(Vec<(HostPath, FileData)>),
    /// A write that must not happen twice.
    Append(HostPath, FileData),
    /// Removes a file or a link.
    Remove(HostPath),
    /// Writes one of the agent's own files, unless it is already so.
    Save(HostPath, FileData),
    /// One private transaction, committed and applied.
    Commit(Settings),
    /// The same, for values that an OS update is to replace.
    CommitWeak(Settings),
    /// Unlinks the key if the generator is strong, runs the generator, and commits what it gives.
    Generate(String, Generator),
    /// Removes what Bottlerocket keeps for a host container, be it a file or a whole directory.
    Erase(HostPath),
    /// Runs the applier again for these keys.
    Apply(Vec<String>),
    /// Unlinks these keys' files in the datastore, in this order. Nothing is applied.
    Unset(Vec<String>),
    /// Syncs these keys' files in the datastore, which Bottlerocket leaves to the kernel.
    Sync(Vec<String>),
    RestartControl,
    Reboot,
    /// Has the next boot take the other bank, which Bottlerocket's API has no route for.
    SwitchBank,
    /// Drops the agent's abandoned transactions, which may hold credentials.
    DropTransactions,
    /// Appends the host's journal to this file, without the lines that hold settings, and empties it.
    ScrubJournal(HostPath),
}

impl Action {
    pub fn apply(key: &str) -> Self {
        Self::Apply(vec![key.into()])
    }
}
