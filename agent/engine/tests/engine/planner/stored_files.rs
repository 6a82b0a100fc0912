//! The agent's own files, when they cannot be read.

use super::*;

#[test]
fn a_stored_file_that_never_reads_is_begun_anew_after_two_minutes() {
    let mut host = FakeHost::new("");
    host.disk.fails_reads = true;
    host.restart();
    host.second = 119;
    assert_eq!(host.pass().actions, []);
    host.second = 120;
    assert!(
        host.settle()
            .verdict()
            .starts_with("configured +state-unreadable")
    );
}

#[test]
fn a_damaged_journal_is_named() {
    let mut host = FakeHost::new("");
    host.disk
        .put(&format!("{OWN}/update-journal.json"), "{\"form", START);
    host.restart();
    assert_eq!(host.settle().verdict(), "configured +state-unreadable");
}
