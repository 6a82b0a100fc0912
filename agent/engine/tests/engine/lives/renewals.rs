//! Years of a node that enrolls: three, or ten in a long run. Its clock skips hours or days between two passes, as that of a
//! suspended VM does. There is one such life for every 2,000 of the others.

use super::{number, run};
use crate::enrolled::{DAY, Enrolled, HOUR};
use crate::fake_host::finding;
use crate::fake_vault::{TOKEN, Trouble};
use fastrand::Rng;
use hybrid_core::finding::Code;
use hybrid_core::http::CallError;
use hybrid_engine::action::Action;
use jiff::SignedDuration;
use serde_json::Value;

/// Gives for how long the fault lasts.
fn begin_fault(node: &mut Enrolled, rng: &mut Rng) -> u64 {
    let troubles = [
        Trouble::Absent,
        Trouble::Sealed,
        Trouble::Throttles,
        Trouble::NoLeader,
        Trouble::Lags,
        Trouble::LosesAnswers,
        Trouble::DisabledEntity,
        Trouble::SignsWrongly,
    ];
    match rng.u8(..9) {
        0..=2 => node.outside().vault.trouble = rng.choice(troubles).unwrap(),
        3 => {
            node.outside().aws_failure = rng
                .choice([CallError::Unreachable, CallError::Refused])
                .map(|kind| kind(finding(Code::AwsRefused)))
        }
        4 => {
            node.host.clock_error = SignedDuration::from_mins(
                rng.choice([-400 * 1440, -1440, -3, 3, 20 * 1440, 400 * 1440])
                    .unwrap(),
            )
        }
        5 => {
            node.host.fails = |action| {
                matches!(action, Action::Save(..) | Action::Write(_)).then_some(Code::WriteFailed)
            }
        }
        6 => node.outside().vault.replace_issuer(),
        7 => {
            node.outside().vault.life =
                SignedDuration::from_hours(rng.choice([7, 30]).unwrap() * 24)
        }
        _ => {
            node.host.second += rng.u64(..30 * DAY);
            node.host.restart();
        }
    }
    rng.u64(..20 * DAY)
}

fn live(seed: u64, verbose: bool) {
    // The stand-in for Vault draws its serials from this thread's generator.
    fastrand::seed(seed);
    let (mut rng, mut node) = (Rng::with_seed(seed), Enrolled::joined());
    let (mut faults_end, mut lapses) = (None, 0);
    let years = number("LIVES").or(number("LIFE")).map_or(3, |_| 10);
    while node.host.second < years * 366 * DAY {
        node.host.jitter = rng.f64();
        if faults_end.is_none() && rng.u8(..15) == 0 {
            let lengths = (0..rng.u8(1..=2)).map(|_| begin_fault(&mut node, &mut rng));
            faults_end = lengths.max().map(|length| node.host.second + length);
        }
        node.host.kill_after = (rng.u8(..8) == 0).then(|| rng.u32(..20));
        node.host.second += rng.u64(1..3 * DAY);
        lapses += u32::from(node.working_pair().is_none());
        let mut passed = node.settle();
        if faults_end.take_if(|end| *end <= node.host.second).is_some() {
            node.outside().vault.trouble = Trouble::None;
            node.outside().aws_failure = None;
            node.host.clock_error = SignedDuration::ZERO;
            node.host.fails = |_| None;
            node.after(HOUR + HOUR / 5);
            passed = node.after(HOUR);
        }
        if verbose {
            println!(
                "day {} {:?} {faults_end:?}: {}",
                node.host.second / DAY,
                node.host.clock_error,
                passed.verdict()
            );
        }
        if faults_end.is_none() {
            assert_eq!(passed.verdict(), "configured", "{passed:?}");
            let leaf = node.working_pair().unwrap().leaf;
            let life = leaf.not_after.duration_since(leaf.not_before);
            assert!(
                leaf.not_after.duration_since(node.now())
                    >= life / 2 - SignedDuration::from_mins(5)
            );
        }
    }
    assert_eq!(node.later_commits.as_deref(), Some(&[][..]));
    assert_eq!(node.outside().vault.seen_tokens, [TOKEN]);
    let issued = node.outside().vault.issued.len();
    assert!(
        (20 * years..200 * years).contains(&(issued as u64))
            && node.keys.len() > issued / 2
            && lapses > 0,
        "{issued}"
    );
    node.assert_nothing_leaks(&Value::Null);
}

#[test]
fn years_of_renewals_outlast_outages_clock_jumps_and_power_offs() {
    run(
        number("LIVES").map_or(1, |lives| lives.div_ceil(2000)),
        live,
    );
}

#[test]
fn a_fleet_that_enrolls_at_one_moment_renews_over_days() {
    let mut days = [0; 5];
    for _ in 0..80 {
        let mut node = Enrolled::joined();
        node.until_due();
        days[(node.host.second / DAY - 10).min(4) as usize] += 1;
        assert!(node.host.second <= 15 * DAY + 10);
    }
    assert!(days.iter().all(|nodes| (1..40).contains(nodes)), "{days:?}");
}
