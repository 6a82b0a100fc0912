//! When the agent runs `doctor`.

use crate::disk::START;
use crate::fake_host::{FakeHost, Passed};
use crate::fake_node::FakeNode;
use hybrid_core::protocol::diagnosis::{ANSWER_ANNOTATION, Diagnosis, QUESTION_ANNOTATION};
use hybrid_engine::calls::{Call, Response};

fn diagnoses(passed: &Passed) -> bool {
    passed.calls.contains(&Call::Diagnose)
}

fn finds(host: &mut FakeHost, diagnosis: Diagnosis) {
    host.answer(move |call| {
        (*call == Call::Diagnose).then(|| Ok(Response::Diagnosis(diagnosis.clone())))
    });
}

#[test]
fn a_failure_is_a_warning_until_a_later_run_finds_none() {
    let mut host = FakeHost::new("");
    host.disk.put("/proc/uptime", "60.00 0.00\n", START);
    finds(
        &mut host,
        Diagnosis::of_failure("clock", "it is off", "set it"),
    );
    host.settle();
    assert_eq!(host.seconds_when(400, diagnoses), [120, 180, 300]);
    assert_eq!(host.settle().verdict(), "configured +check-failed");
    finds(&mut host, Diagnosis::default());
    assert_eq!(host.seconds_when(1500, diagnoses), [540]);
    assert_eq!(host.settle().verdict(), "configured");
}

#[test]
fn questions_are_answered_at_most_once_in_ten_seconds_and_within_the_size_of_an_annotation() {
    let (mut host, mut node, mut answered) = (FakeHost::new(""), FakeNode::default(), Vec::new());
    node.register(serde_json::json!({}));
    host.meet(Ok(&mut node));
    for second in 100..125 {
        host.second = second;
        node.edit(|metadata| metadata["annotations"][QUESTION_ANNOTATION] = "a".into());
        host.meet(Ok(&mut node));
        let annotations = &node.object["metadata"]["annotations"];
        answered.extend(
            (annotations[QUESTION_ANNOTATION].is_null()
                && annotations[ANSWER_ANNOTATION].is_string())
            .then_some(second),
        );
    }
    assert_eq!(answered, [100, 110, 120]);
    let long = Diagnosis {
        log: vec!["\"".repeat(5000); 100],
        ..Diagnosis::of_failure("a", "b", "c")
    }
    .text();
    assert!(long.len() <= 64 << 10 && !Diagnosis::read(&long).unwrap().log.is_empty());
}
