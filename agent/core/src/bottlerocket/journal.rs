//! The host's log, which systemd calls the journal.

/// Where journald keeps its files: one folder in each for every machine ID that the host has had.
pub const DIRECTORIES: [&str; 2] = ["/var/log/journal", "/run/log/journal"];

/// Makes `journalctl` print the whole journal, in the form that [`may_hold_settings`] reads.
pub const EXPORT: [&str; 5] = [
    "--merge",
    "--all",
    "--quiet",
    "--no-hostname",
    "--output=short-iso-precise",
];

/// Whether the line is the API server's. Its wording is no guide, since journald cuts a long line
/// into several.
pub fn may_hold_settings(line: &[u8]) -> bool {
    let writer = line.split(|byte| *byte == b' ').nth(1);
    writer.is_some_and(|writer| writer.starts_with(b"apiserver"))
}

/// Makes `journalctl` print the last messages of kubelet, and those of systemd about it.
pub const OF_KUBELET: [&str; 5] = [
    "--unit=kubelet.service",
    "--boot",
    "--lines=300",
    "--quiet",
    "--output=cat",
];
