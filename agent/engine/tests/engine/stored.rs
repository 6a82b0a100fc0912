use hybrid_core::protocol::format;
use hybrid_engine::store::state::Stored;

/// Every later release must read this as it is.
const FORMAT_1: &str = r#"{
  "format": 1,
  "lease": {"fingerprint": "ab", "retrieved_at": "2027-01-01T00:00:00Z", "expires_at": "2027-01-01T01:00:00Z"},
  "awaited_render": {"rendered_at": null, "kubelets": ["7@100"]},
  "appended": ["cd"],
  "session": [{"fingerprint": "ef", "retrieved_at": "2027-01-01T00:00:00Z", "expires_at": "2027-01-01T01:00:00Z"}, "01"],
  "derived_provider_id": "eks-hybrid:///us-west-2/lab/node-01",
  "control_restarted_at": "2027-01-02T00:00:00Z",
  "left_behind": ["mi-0123456789abcdef0", "2027-01-03T00:00:00Z"]
}"#;

#[test]
fn format_1_opens_whole() {
    let state: Stored = format::decode(FORMAT_1.as_bytes()).unwrap();
    let again: serde_json::Value = serde_json::from_slice(&format::encode(&state)).unwrap();
    let given: serde_json::Value = serde_json::from_str(FORMAT_1).unwrap();
    for (key, value) in given.as_object().unwrap() {
        assert_eq!(&again[key], value, "{key}");
    }
}

#[test]
fn a_later_or_damaged_file_is_not_misread() {
    let later = FORMAT_1.replace("\"format\": 1", "\"format\": 2");
    assert_eq!(format::decode::<Stored>(later.as_bytes()), None);
    assert_eq!(format::decode::<Stored>(&FORMAT_1.as_bytes()[..40]), None);
}
