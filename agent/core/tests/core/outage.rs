use crate::fake_host::*;
use hybrid_core::bottlerocket::registry;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, Settings};
use hybrid_core::finding::Finding;
use hybrid_core::plan::{Answer, Memory, Step};
use hybrid_core::provider::ssm::CONTROL_ROOT;
use serde_json::json;

fn joined() -> FakeHost {
    let mut host = FakeHost::ssm();
    host.disk.put(CONTROL_ROOT, "", START);
    host.settle();
    host
}

/// The seconds at which control is restarted, if the network returns at second 4000. The
/// credentials expire at 3600, and the agent restarts at 4500.
fn restarts(mut host: FakeHost) -> Vec<u64> {
    let mut found = Vec::new();
    for second in (3500..5000).step_by(10) {
        host.second = second;
        if second == 4500 {
            host.memory = Memory::new(host.memory.stored.clone());
        }
        for step in host.pass().steps {
            let down = Finding::new("unreachable", "", "", "");
            match step {
                Step::Ask(_) => host.answer(Answer::Reachable(if second < 4000 {
                    Err(down)
                } else {
                    Ok(())
                })),
                Step::RestartControl => found.push(second),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn control_is_restarted_soon_after_the_network_returns_and_at_most_every_15_minutes() {
    let found = restarts(joined());
    assert!(
        found.len() == 2 && (4000..=4020).contains(&found[0]) && found[1] >= found[0] + 900,
        "{found:?}"
    );
}

#[test]
fn control_gets_20_seconds_to_fetch_by_itself() {
    let mut host = joined();
    let asks = [3600, 3619, 3620].map(|second| {
        host.second = second;
        !host.plan().steps.is_empty()
    });
    assert_eq!(asks, [false, false, true]);
}

#[test]
fn each_guard_holds_the_restart_back() {
    let guards: [fn(&mut FakeHost); 6] = [
        |host| {
            host.live.set(
                "host-containers.control.source",
                "1.dkr.ecr.us-west-2.amazonaws.com/control:v1",
            )
        },
        |host| host.spec.options.restart_control = false,
        |host| host.live.set(CONTROL_ENABLED, false),
        |host| drop(host.disk.files.remove(CONTROL_ROOT)),
        |host| {
            host.disk
                .files
                .retain(|path, _| !path.ends_with("registration"))
        },
        |host| {
            for (path, content) in
                rotation(INSTANCE, 2, START + jiff::SignedDuration::from_secs(1800))
            {
                host.disk.put(&path, content, START);
            }
        },
    ];
    for (index, guard) in guards.iter().enumerate() {
        let mut host = joined();
        guard(&mut host);
        assert_eq!(restarts(host), [0; 0], "guard {index}");
    }
}

#[test]
fn a_restart_that_certainly_failed_is_not_counted() {
    for (code, is_counted) in [("api-refused", false), ("api-unreachable", true)] {
        let mut host = joined();
        host.second = 3600;
        host.answer(Answer::Reachable(Ok(())));
        assert_eq!(host.plan().steps, [Step::RestartControl]);
        host.memory.failed(
            &Step::RestartControl,
            &Finding::new(code, "", "", ""),
            host.now(),
        );
        assert_eq!(
            host.memory.stored.control_restarted_at.is_some(),
            is_counted
        );
        host.plan();
        host.second += 60;
        assert_eq!(host.plan().steps.is_empty(), is_counted);
    }
}

#[test]
fn mirrors_come_before_the_registry() {
    let mirrors = json!([
        {"registry": "public.ecr.aws", "endpoint": ["https://m.example/", "n.example"]},
        {"registry": "a.example", "endpoint": ["x"]},
    ]);
    let urls = registry::urls(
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
