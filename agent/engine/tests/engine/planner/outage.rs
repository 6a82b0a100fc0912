//! Restarting the control container after an outage.

use super::*;
use hybrid_core::bottlerocket::registry;
use hybrid_core::http::Reply;
use hybrid_core::secret::Secret;
use hybrid_engine::calls::replies::{registry_answers, ssm_answers};

fn with_control() -> FakeHost {
    let mut host = joined();
    host.disk.put(CONTROL_ROOT, "", START);
    host
}

fn restarts_control(passed: &Passed) -> bool {
    passed.actions.contains(&Action::RestartControl)
}

/// The seconds at which control is restarted, if the network returns at second 4000. The
/// credentials expire at 3600, and the agent restarts at 4500.
fn restarts(mut host: FakeHost) -> Vec<u64> {
    host.second = 3500;
    host.answer(|_| Some(unreachable()));
    let mut found = host.seconds_when(4000, restarts_control);
    host.answer(|_| None);
    found.extend(host.seconds_when(4500, restarts_control));
    host.restart();
    found.extend(host.seconds_when(5000, restarts_control));
    found
}

#[test]
fn control_is_restarted_soon_after_the_network_returns_and_at_most_every_15_minutes() {
    let found = restarts(with_control());
    assert!(
        found.len() == 2 && (4000..=4020).contains(&found[0]) && found[1] >= found[0] + 900,
        "{found:?}"
    );
}

#[test]
fn control_gets_20_seconds_to_fetch_by_itself() {
    let mut host = with_control();
    host.second = 3590;
    assert_eq!(
        host.seconds_when(3621, |passed| !passed.calls.is_empty()),
        [3620]
    );
}

#[test]
fn each_guard_holds_the_restart_back() {
    let guards: [fn(&mut FakeHost); 6] = [
        |host| {
            host.live.set(
                CONTROL_SOURCE,
                "1.dkr.ecr.us-west-2.amazonaws.com/control:v1",
            )
        },
        |host| host.set_user_data("agent: {restart_control: false}"),
        |host| host.live.set(CONTROL_ENABLED, false),
        |host| drop(host.disk.files.remove(CONTROL_ROOT)),
        |host| {
            host.disk
                .files
                .retain(|path, _| !path.ends_with("registration"))
        },
        |host| rotate(host, INSTANCE, 2, 1800),
    ];
    for (index, guard) in guards.iter().enumerate() {
        let mut host = with_control();
        guard(&mut host);
        assert_eq!(restarts(host), [0; 0], "guard {index}");
    }
}

#[test]
fn a_restart_that_certainly_failed_is_tried_again_after_a_minute() {
    let (mut refused, mut unanswered) = (with_control(), with_control());
    refused.fails = |action| (*action == Action::RestartControl).then_some(Code::ApiRefused);
    unanswered.fails = |action| (*action == Action::RestartControl).then_some(Code::ApiUnreachable);
    for (mut host, tries) in [(refused, &[3621, 3682][..]), (unanswered, &[3621])] {
        host.second = 3600;
        assert_eq!(host.seconds_when(3700, restarts_control), tries);
    }
}

#[test]
fn only_an_answer_that_promises_service_counts() {
    for (status, body, as_registry, as_ssm) in [
        (200, "{}", true, true),
        (401, "", true, true),
        (404, "<UnknownOperationException/>", false, true),
        (404, "<HTML><body>Not found", false, false),
        (200, "<!DOCTYPE html>Sign in", false, false),
        (403, "<html>Blocked", false, false),
        (302, "", false, false),
        (429, "", false, false),
        (503, "", false, false),
    ] {
        let reply = Reply {
            status,
            body: Secret::new(body.into()),
            ..Reply::default()
        };
        let counts = [registry_answers, ssm_answers].map(|answers| answers("", &reply).is_ok());
        assert_eq!(counts, [as_registry, as_ssm], "{status} {body}");
    }
}

#[test]
fn mirrors_come_before_the_registry() {
    let mirrors = json!([
        {"registry": "public.ecr.aws", "endpoint": ["https://m.example", "n.example"]},
        {"registry": "a.example", "endpoint": ["x"]},
    ]);
    let urls = registry::usable_urls(
        "public.ecr.aws/b/control:v1",
        &Settings::of("container-registry.mirrors", mirrors),
    );
    assert_eq!(
        urls,
        [
            "https://m.example/v2/",
            "https://n.example/v2/",
            "https://public.ecr.aws/v2/"
        ]
    );
}
