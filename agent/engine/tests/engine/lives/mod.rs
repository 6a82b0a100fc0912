//! Whole lives of nodes, each from a seed, with every fault that we know of.
//!
//! `LIVES=10000` runs more of them, `FIRST_LIFE=SEED` skips the earlier seeds, and
//! `LIFE=SEED` runs one and prints what happens in it.

mod intent;
mod renewals;
mod trials;
mod world;

use fastrand::Rng;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use world::World;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;

/// How many have passed in all lives, and how many were rolled back.
static TRIALS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// How many rotations of the CA and how many new addresses were followed in all lives.
static FOLLOWED: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// How many new versions of the OS have passed in all lives, and how many were left again.
static OS_UPDATES: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

fn live(seed: u64, verbose: bool) {
    let mut world = World::new(Rng::with_seed(seed), verbose);
    for _ in 0..world.rng.usize(1..16) {
        // Faults come in the midst of the work that the last one caused, or far apart.
        let longest = world
            .rng
            .choice([100, 3 * SECOND, MINUTE, 40 * MINUTE])
            .unwrap();
        let pause = world.rng.u64(..longest);
        world.run_for(pause);
        world.inject_fault();
    }
    world.end_faults();
    world.run_for(50 * MINUTE);
    world.assert_converged();
    let trials = TRIALS
        .iter()
        .zip(world.updates.results)
        .chain(OS_UPDATES.iter().zip(world.banks.results));
    for (all, own) in trials.chain(FOLLOWED.iter().zip(world.site.followed)) {
        all.fetch_add(own, Ordering::Relaxed);
    }
}

#[expect(clippy::disallowed_methods, reason = "a test may read its environment")]
fn number(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

/// Runs that many lives on every core, or the one that `LIFE` names.
fn run(lives: u64, live: fn(u64, bool)) {
    if let Some(seed) = number("LIFE") {
        return live(seed, true);
    }
    let threads = std::thread::available_parallelism().unwrap().get();
    let skipped = number("FIRST_LIFE").unwrap_or(0);
    let failures = |thread| {
        let seeds = (skipped + thread..skipped + lives).step_by(threads);
        Vec::from_iter(
            seeds
                .inspect(|seed| {
                    if seed % 5000 == 4999 {
                        eprintln!("at seed {seed}")
                    }
                })
                .filter(|seed| catch_unwind(|| live(*seed, false)).is_err())
                .inspect(|seed| eprintln!("seed {seed} fails"))
                .take(20),
        )
    };
    let failed = std::thread::scope(|scope| {
        let workers =
            Vec::from_iter((0..threads as u64).map(|at| scope.spawn(move || failures(at))));
        Vec::from_iter(
            workers
                .into_iter()
                .flat_map(|worker| worker.join().unwrap()),
        )
    });
    assert!(
        failed.is_empty(),
        "these seeds fail: {failed:?}; see one with LIFE=SEED"
    );
}

#[test]
fn every_life_keeps_the_promises_and_converges() {
    let lives = number("LIVES").unwrap_or(100);
    run(lives, live);
    let [trials, os_updates, followed] = [&TRIALS, &OS_UPDATES, &FOLLOWED].map(|counts| {
        counts
            .each_ref()
            .map(|count| count.load(Ordering::Relaxed) as u64)
    });
    println!("trials passed and rolled back: {trials:?}");
    println!("OS updates passed and rolled back: {os_updates:?}");
    println!("rotations of the CA and new addresses followed: {followed:?}");
    let mut counts = trials.iter().chain(&os_updates).chain(&followed);
    assert!(number("LIFE").is_some() || counts.all(|count| *count >= lives / 50));
}
