//! Random sequences of edits, reverts, interruptions and changes by hand. Whenever `apply` exits 0, the
//! node equals one that is freshly made from the file. A change by hand makes `plan --check` exit 3.
//!
//! `SEQUENCES=40` runs more of them, and `FIRST_SEQUENCE=SEED` skips the earlier seeds.

use super::{FEATURES, Trial};
use crate::support::*;
use fastrand::Rng;

const STEPS: usize = 3;
const AT_ONCE: u64 = 4;

fn edited(features: &[(usize, bool)], rng: &mut Rng) -> Vec<(usize, bool)> {
    let mut features = features.to_vec();
    for _ in 0..rng.usize(2..6) {
        let number = rng.usize(..FEATURES);
        let had = features
            .extract_if(.., |(other, _)| *other == number)
            .next();
        features.extend(had.map_or(Some((number, false)), |(_, is_other)| {
            rng.bool().then_some((number, !is_other))
        }));
    }
    features
}

fn change_by_hand(machine: &Machine, rng: &mut Rng) {
    let settings = match rng.u8(..6) {
        0 => json!({"motd": "by hand"}),
        1 => json!({"host-containers": {"admin": {"enabled": true}}}),
        2 => json!({"kubernetes": {"pod-pids-limit": 500}}),
        3 => json!({"updates": {"seed": 7}, "kernel": {"sysctl": {"net.core.somaxconn": "8192"}}}),
        4 => json!({"kubernetes": {"node-taints": {"own": [":NoSchedule"]}}}),
        _ => {
            let mut world = machine.world();
            let node = world.cloud.nodes.values_mut().next().unwrap();
            node.taints = node
                .taints
                .iter()
                .map(|taint| taint.replace("alice", "carol"))
                .collect();
            node.version += 1;
            return;
        }
    };
    machine.apply(&settings);
}

fn follow(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let mut history = vec![edited(&[], &mut rng)];
    // The kernel would keep a sysctl of the first boot, which a notice says.
    history[0].retain(|(number, _)| *number != 3);
    let mut trial = Trial::start(PROVIDERS[seed as usize % 2], &history[0]);
    let mut flags = "--allow-unguarded";
    for step in 0..STEPS {
        if rng.u8(..4) == 0 {
            trial.give(
                &[
                    edited(&history[step], &mut rng),
                    vec![(1, false), (7, true)],
                ]
                .concat(),
            );
            interrupt_the_trial(&trial.estate, &trial.machine);
        }
        let is_revert = step > 0 && rng.bool();
        history.push(if is_revert {
            history[rng.usize(..step)].clone()
        } else {
            edited(&history[step], &mut rng)
        });
        trial.give(&history[step + 1]);
        if rng.bool() {
            trial.machine.until_no_trial();
            change_by_hand(&trial.machine, &mut rng);
            after_a_pass(&trial.machine);
            flags = "--allow-unguarded --prune";
            let differences = trial.differences();
            let is_seen = || differences.is_empty() || trial.estate.run("plan --check").code == 3;
            trial
                .machine
                .wait(&format!("the plan shows {differences:?}"), || {
                    is_seen().then_some(())
                });
        }
        trial
            .estate
            .run(&format!("apply --yes {flags}"))
            .expect(0, "Done with 1 node");
        assert_eq!(trial.differences(), [""; 0], "seed {seed}: {history:?}");
        trial.estate.assert_no_changes();
    }
}

#[test]
fn an_exit_of_0_and_an_empty_plan_are_always_true() {
    let number = |name| {
        std::env::var(name)
            .ok()
            .map(|text| text.parse::<u64>().unwrap())
    };
    let first = number("FIRST_SEQUENCE").unwrap_or(0);
    let seeds = first..first + number("SEQUENCES").unwrap_or(AT_ONCE);
    std::thread::scope(|scope| {
        for offset in 0..AT_ONCE {
            let own = seeds.clone().filter(move |seed| seed % AT_ONCE == offset);
            scope.spawn(|| {
                for seed in own {
                    println!("sequence {seed}");
                    follow(seed);
                }
            });
        }
    });
}
