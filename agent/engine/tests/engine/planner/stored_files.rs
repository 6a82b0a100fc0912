//! The agent's own files: their formats, and when they cannot be read.

use super::*;

const STATE: &str = "/local/host-containers/hybrid-setup/state.json";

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

#[test]
fn a_state_that_cannot_be_read_is_named_and_kept_and_repeats_no_append() {
    for (content, kept_at) in [
        (r#"{"format": 1, "appen"#, format!("{STATE}.damaged")),
        ("", format!("{STATE}.damaged")),
        (r#"{"format": 2, "appends": 7}"#, STATE.into()),
    ] {
        let mut host = joined_with("write_files: [{path: /var/a, content: x, append: true}]");
        host.disk.put(STATE, content, START);
        host.restart();
        assert_eq!(host.settle().verdict(), "configured +state-unreadable");
        host.restart();
        host.settle();
        assert_eq!(host.disk.text("/var/a"), "x");
        assert!(host.disk.files.contains_key(&kept_at) && host.disk.text(&kept_at) == content);
    }
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let mut host = FakeHost::new("");
    let path = format!("{OWN}/record.json");
    let record = json!({
        "format": 1,
        "user_data": hybrid_core::secret::fingerprint(""),
        "put_backs": {"kubernetes.max-pods": ["2027-01-15T08:00:00Z"]},
        "was_in_place": false,
        "refused": [{"request": "ab", "certificate": "ba"}],
        "discovered": {"kubernetes.api-server": "cd"},
        "stale_dns": "ef",
        "confirmed_identity": null,
        "replaced_identity": {"kubernetes.hostname-override": "node-01"},
        "removed_helper": "aws_signing_helper credential-process",
        "unwanted_files": [],
        "earlier_pair": ["/var/a.key"],
        "dropped_files": {KUBELET_ENV: "2027-01-15T08:00:00Z"},
        "dropped_settings": {"aws.region": "2027-01-15T08:00:00Z"},
    });
    host.disk.put(&path, record.to_string(), START);
    host.restart();
    host.pass();
    let mut saved: serde_json::Value = host.disk.text(&path).parse().unwrap();
    let put_backs = saved["put_backs"].as_object_mut().unwrap();
    assert!(
        put_backs.contains_key(NODE_NAME),
        "the pass has written the file"
    );
    put_backs.retain(|key, _| key == MAX_PODS);
    saved.as_object_mut().unwrap().remove("os_version");
    assert_eq!(saved, record);
}
