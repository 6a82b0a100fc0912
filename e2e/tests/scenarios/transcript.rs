//! The simulated API against a recording of the real one.

use crate::support::*;
use hybrid_e2e::{http, sim::model::Os};

/// Routes that the agent never calls, and the last state, which has what one of those set.
const SKIPPED: [&str; 10] = [
    "final-state",
    "weak-pending",
    "model-prefix",
    "model-prefix-unset",
    "model-prefix-os",
    "model-prefix-empty",
    "affected-services",
    "services",
    "configuration-files",
    "tx-get-v2",
];

/// Arrays of keys come in no fixed order.
fn parsed(body: &str) -> Value {
    let mut value: Value = serde_json::from_str(body).unwrap();
    if let Value::Array(items) = &mut value {
        items.sort_by_key(Value::to_string);
    }
    value
}

#[test]
fn the_api_answers_as_the_real_one_did() {
    let machine = Machine::default().holding(&[Unit::Agent, Unit::Control]);
    machine.boot("[settings]");
    // The recording was made before any generator had run.
    let Os { variant, version } = machine.world().store.os.clone();
    let defaults = Machine::new(&variant, &version).world().store.live.clone();
    machine.world().store.live = defaults;

    let mut replayed = 0;
    for (index, line) in fixture("recorded/apiserver-transcript.jsonl")
        .lines()
        .enumerate()
    {
        let exchange: Value = serde_json::from_str(line).unwrap();
        let text = |field: &str| exchange[field].as_str().unwrap_or_default();
        let name = text("name");
        // Those five are of `/settings/keypair`.
        if (129..134).contains(&index) || SKIPPED.contains(&name) {
            continue;
        }
        let content_type = exchange.get("request_content_type");
        let content_type = content_type.map_or(Some("application/json"), Value::as_str);
        let length = exchange["pad_body_with_spaces_to"]
            .as_u64()
            .unwrap_or_default() as usize;
        let padding = " ".repeat(length.saturating_sub(text("body").len()));
        let (status, body) = http::call(
            machine.connect(),
            text("method"),
            text("path"),
            content_type.map(|kind| ("content-type", kind)).as_slice(),
            &(text("body").to_owned() + &padding),
        )
        .unwrap();
        assert_eq!(status, exchange["status"], "{name}: {body}");
        if status == 200 {
            assert_eq!(parsed(&body), parsed(text("response")), "{name}");
        }
        for value in [
            "Node-1",
            "MI-1",
            "bad key",
            "a/b",
            "not a url",
            "vsphere",
            "a_b",
            "BAD",
        ] {
            if status == 400 && text("body").contains(value) && text("response").contains(value) {
                assert!(body.contains(value), "{name} should echo {value}: {body}");
            }
        }
        replayed += 1;
    }
    assert_eq!(replayed, 145 - SKIPPED.len());
    machine.world().violations.clear(); // The recording's credentials are made up.
}

#[test]
fn an_unknown_key_stops_the_boot() {
    let refusal = Machine::default()
        .world()
        .read_user_data("[settings.kubernetes]\nmax-pod = 3");
    assert!(refusal.unwrap_err().contains("max-pod"));
}
