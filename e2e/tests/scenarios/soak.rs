//! The real binary, many times over.

use crate::support::*;
use hybrid_e2e::PATIENCE;

#[test]
#[ignore = "takes a minute"]
fn two_hundred_kills_at_random_moments_of_joining_and_rotating() {
    let mut rng = fastrand::Rng::with_seed(1);
    for provider in PROVIDERS.repeat(10) {
        let machine = Machine::default();
        let mut kill_within = |milliseconds: u64| {
            machine.until("the agent runs", |world| world.agent.pid().is_some());
            // The pause is the experiment: it picks the moment.
            std::thread::sleep(Duration::from_micros(rng.u64(..milliseconds * 1000)));
            machine.world().agent.kill();
        };
        machine.boot(&settings_for(&machine, provider).to_toml());
        (0..5).for_each(|_| kill_within(80));
        assert_joins(&machine, provider);
        for _ in 0..5 {
            if provider == "ssm" {
                let session = machine.world().rotate_at_once();
                kill_within(5);
                machine.until_host_has(&session);
            } else {
                let renewed = identity(&machine);
                machine.apply(&user_data_change(native_user_data(&renewed)));
                kill_within(30);
                machine.until("the key is replaced", |world| {
                    world.read(KEY).as_ref() == Some(&renewed.key)
                });
            }
            assert_joins(&machine, provider);
        }
        machine.until("nothing is left pending", |world| {
            world.store.pending.is_empty()
        });
        assert_at_rest(&machine);
        let (restarts, requests) = {
            let world = machine.world();
            (world.kubelet_restarts, world.requests.clone())
        };
        assert_eq!(
            restarts,
            1,
            "{provider}: {requests:?}\n{}",
            machine.console()
        );
    }
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_rotations_leave_memory_and_descriptors_flat() {
    let machine = Machine::default();
    boot_in_own_cluster(&machine, SettingsFile::ssm());
    assert_joins(&machine, "ssm");
    let commits = machine.commits();
    let usage_after = |rotations| {
        for _ in 0..rotations {
            machine.world().rotate_at_once();
            commits.recv_timeout(PATIENCE).unwrap();
        }
        machine.joined();
        // The median of many looks: a pass in progress holds a few more, and the watch on the Node
        // holds fewer while it is being renewed.
        let open = |_| {
            after_a_pass(&machine);
            machine.status();
            std::fs::read_dir(format!("/proc/{}/fd", machine.world().agent.pid().unwrap()))
                .unwrap()
                .count()
        };
        let mut counts: [usize; 31] = std::array::from_fn(open);
        counts.sort();
        (
            counts[counts.len() / 2],
            machine.agent_figure("status", "RssAnon"),
        )
    };
    let (early, late) = (usage_after(500), usage_after(9500));
    println!("descriptors and KiB of heap: {early:?} after 500 rotations, {late:?} after 10,000");
    // A leak of 32 bytes a rotation would be more.
    assert!(late.0 == early.0 && late.1 < early.1 + 256);
    let world = machine.world();
    assert_eq!((world.agent.starts, world.kubelet_restarts), (1, 1));
}
