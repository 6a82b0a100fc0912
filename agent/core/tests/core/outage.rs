use crate::bench::*;
use hybrid_core::finding::Finding;
use hybrid_core::plan::{Answer, Memory, Step};
use hybrid_core::registry;
use hybrid_core::settings::{CONTROL_ENABLED, Settings};
use hybrid_core::ssm::CONTROL_ROOT;
use serde_json::json;

fn joined() -> Bench {
    let mut bench = Bench::ssm();
    bench.disk.put(CONTROL_ROOT, "", START);
    bench.settle();
    bench
}

/// The seconds at which control is restarted, if the network returns at second 4000. The
/// credentials expire at 3600, and the agent restarts at 4500.
fn restarts(mut bench: Bench) -> Vec<u64> {
    let mut found = Vec::new();
    for second in (3500..5000).step_by(10) {
        bench.second = second;
        if second == 4500 {
            bench.memory = Memory::new(bench.memory.stored.clone());
        }
        for step in bench.pass().steps {
            let down = Finding::new("unreachable", "", "", "");
            match step {
                Step::Ask(_) => bench.answer(Answer::Reachable(if second < 4000 {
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
fn each_guard_holds_the_restart_back() {
    let guards: [fn(&mut Bench); 6] = [
        |bench| {
            bench.live.set(
                "host-containers.control.source",
                "1.dkr.ecr.us-west-2.amazonaws.com/control:v1",
            )
        },
        |bench| bench.spec.options.restart_control = false,
        |bench| bench.live.set(CONTROL_ENABLED, false),
        |bench| drop(bench.disk.files.remove(CONTROL_ROOT)),
        |bench| {
            bench
                .disk
                .files
                .retain(|path, _| !path.ends_with("registration"))
        },
        |bench| {
            for (path, content) in
                rotation(INSTANCE, 2, START + jiff::SignedDuration::from_secs(1800))
            {
                bench.disk.put(&path, content, START);
            }
        },
    ];
    for (index, guard) in guards.iter().enumerate() {
        let mut bench = joined();
        guard(&mut bench);
        assert_eq!(restarts(bench), [0; 0], "guard {index}");
    }
}

#[test]
fn a_restart_that_certainly_failed_is_not_counted() {
    for (code, is_counted) in [("api-refused", false), ("api-unreachable", true)] {
        let mut bench = joined();
        bench.second = 3600;
        bench.answer(Answer::Reachable(Ok(())));
        assert_eq!(bench.plan().steps, [Step::RestartControl]);
        bench.memory.failed(
            &Step::RestartControl,
            &Finding::new(code, "", "", ""),
            bench.now(),
        );
        assert_eq!(
            bench.memory.stored.control_restarted_at.is_some(),
            is_counted
        );
        bench.plan();
        bench.second += 60;
        assert_eq!(bench.plan().steps.is_empty(), is_counted);
    }
}

#[test]
fn mirrors_come_before_the_registry() {
    let mirrors = json!([{"registry": "public.ecr.aws", "endpoint": ["https://m.example/", "n.example"]}, {"registry": "a.example", "endpoint": ["x"]}]);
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
