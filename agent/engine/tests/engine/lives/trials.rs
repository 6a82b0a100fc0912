//! Trials at moments that random lives seldom reach.

use super::intent::{Intent, LAB_CAS, PROD_CA, UNTRUSTED};
use super::world::banks::{FAILS_TO_MIGRATE, KUBELET_EXITS, LACKS_CONTROL};
use super::world::cluster::Trouble;
use super::world::updates::{
    BROKEN_MIRROR, CRASHING_IMAGE, MIRRORS, MISSING_IMAGE, SOURCE, mirror,
};
use super::world::{Event, World};
use super::{MINUTE, SECOND};
use crate::disk::CONTAINER;
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::bottlerocket::settings::{CLUSTER_CERTIFICATE, Settings};
use hybrid_core::protocol::offer::BootStep;
use hybrid_core::text::to_base64;
use hybrid_engine::calls::Call;

fn joined(is_wanted: fn(&Intent) -> bool) -> World {
    let mut worlds = (0..).map(|seed| World::new(fastrand::Rng::with_seed(seed), false));
    let mut world = worlds
        .find(|world| world.intent.takes_updates && is_wanted(&world.intent))
        .unwrap();
    world.run_for(5 * MINUTE);
    world
}

/// The offer stays for as long as it takes.
fn offer(world: &mut World, intent: Intent, image: Option<&str>, settings: Settings) {
    let intent = Intent {
        has_activation: false,
        ..intent
    };
    let image = image.or(world.live.text(SOURCE)).unwrap().into();
    world.offer(intent, image, settings);
    world
        .events
        .retain(|(_, event)| *event != Event::WithdrawOffer);
}

fn offer_mirror(world: &mut World, endpoint: &str) {
    let settings = Settings::of(MIRRORS, mirror(endpoint));
    offer(world, world.intent, None, settings);
}

fn await_handover(world: &mut World) {
    let deadline = world.now + 4 * MINUTE;
    while world.journal()["trial"]["progress"].is_null() {
        assert!(world.now < deadline);
        world.run_for(SECOND);
    }
}

#[test]
fn the_rehearsal_of_a_withdrawn_offer_vouches_for_no_other() {
    let mut world = joined(|_| true);
    offer_mirror(&mut world, "https://good.example");
    let is_rehearsal = |(_, event): &&mut _| matches!(event, Event::Answer(Call::Rehearse(_), _));
    while world
        .events
        .iter_mut()
        .find(is_rehearsal)
        .map(|(at, _)| *at += 9 * SECOND)
        .is_none()
    {
        assert!(world.now < 6 * MINUTE);
        world.run_for(1);
    }
    offer_mirror(&mut world, BROKEN_MIRROR);
    world.run_for(10 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "refused");
}

#[test]
fn a_trial_outlasts_failing_reads_of_its_journal() {
    let mut world = joined(|_| true);
    offer_mirror(&mut world, "https://good.example");
    await_handover(&mut world);
    world.faults.reads_fail_until = world.now + MINUTE;
    world.restart_agent();
    world.restart_guard();
    world.run_for(10 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "applied");
}

#[test]
fn a_node_between_two_providers_takes_no_update() {
    let mut world = joined(|intent| intent.by_ssm && intent.has_node_config);
    world.change(|intent| (intent.by_ssm, intent.pair) = (false, UNTRUSTED));
    world.run_for(2 * MINUTE);
    offer_mirror(&mut world, "https://good.example");
    world.run_for(10 * MINUTE);
    let last = &world.journal()["last"];
    assert!(
        last["result"] == "refused" && last.to_string().contains("change of provider"),
        "{last}"
    );
}

#[test]
fn one_refused_pair_does_not_excuse_another() {
    let mut world = joined(|intent| !intent.by_ssm);
    world.is_calm = false;
    let (working, other) = (world.intent.pair, 1 - world.intent.pair);
    world.change(|intent| intent.pair = UNTRUSTED);
    world.run_for(2 * MINUTE);
    world.faults.refused_pair = Some(other);
    let intent = Intent {
        pair: other,
        ..world.intent
    };
    offer(&mut world, intent, None, Settings::default());
    world.run_for(15 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "rolled-back");
    assert_eq!(world.helpers_pair().unwrap().unwrap().1, working);
}

/// The operator changes the provider by hand while a trial runs that will be rolled back.
fn change_provider_during_a_trial(world: &mut World) {
    let intent = world.intent;
    offer(world, intent, Some(CRASHING_IMAGE), Settings::default());
    await_handover(world);
    world.run_for(30 * SECOND);
    world.change(|intent| intent.by_ssm = !intent.by_ssm);
    world.run_for(3 * MINUTE);
    assert!(world.has_rightful_identity());
}

#[test]
fn a_roll_back_loses_no_helper_that_a_change_of_provider_put_back() {
    let mut world = joined(|intent| !intent.by_ssm && !intent.has_node_config);
    world.change(|intent| intent.by_ssm = true);
    world.run_for(3 * MINUTE);
    change_provider_during_a_trial(&mut world);
    while world.unit_has(CONTAINER, CRASHING_IMAGE) {
        assert!(world.now < 20 * MINUTE);
        world.run_for(1);
    }
    // The old image is slow to pull, so the guard gets to aws.config first.
    for (at, event) in &mut world.events {
        if *event == Event::StartAgent {
            *at += MINUTE;
        }
    }
    world.run_for(10 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "rolled-back");
    world.change(|intent| intent.by_ssm = false);
    world.run_for(50 * MINUTE);
    world.assert_converged();
}

#[test]
fn a_roll_back_gives_no_helper_to_a_node_that_stays_on_ssm() {
    let mut world = joined(|intent| !intent.by_ssm && intent.has_node_config);
    change_provider_during_a_trial(&mut world);
    world.faults.throttled_until = world.now + 15 * MINUTE;
    world.run_for(14 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "rolled-back");
    world.change(|intent| intent.by_ssm = true);
    world.run_for(50 * MINUTE);
    world.assert_converged();
}

#[test]
fn a_roll_back_keeps_the_credentials_of_a_node_that_was_renamed_meanwhile() {
    let mut world = joined(|intent| !intent.by_ssm && intent.has_node_config);
    world.os.version_id = "1.50.0".into();
    let first = world.intent;
    offer(
        &mut world,
        Intent {
            pair: UNTRUSTED,
            ..first
        },
        None,
        Settings::default(),
    );
    await_handover(&mut world);
    world.run_for(MINUTE);
    world.change(|intent| (intent.name, intent.pair) = ("node-02", 1 - first.pair));
    world.run_for(MINUTE);
    world.change(|intent| intent.is_broken = true);
    world.faults.refused_pair = Some(first.pair);
    world.run_for(14 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "rolled-back");
    assert_eq!(world.authenticate().as_deref(), Some("node-02"));
    world.faults.refused_pair = None;
    world.run_for(50 * MINUTE);
    world.assert_converged();
}

#[test]
fn a_roll_back_ends_though_the_user_data_is_set_by_hand_in_its_midst() {
    let mut world = joined(|_| true);
    let intent = world.intent;
    offer(&mut world, intent, Some(MISSING_IMAGE), Settings::default());
    for is_missing in [true, false] {
        while (world.live.text(SOURCE) == Some(MISSING_IMAGE)) != is_missing {
            assert!(world.now < 20 * MINUTE);
            world.run_for(10);
        }
    }
    world.change(|intent| intent.pod_identity = !intent.pod_identity);
    world.run_for(50 * MINUTE);
    let last = world.journal()["last"].to_string();
    assert!(
        last.contains("rolled-back") && last.contains("partly changed"),
        "{last}"
    );
    world.assert_converged();
}

fn offer_ca(world: &mut World, pem: &str) {
    let settings = Settings::of(CLUSTER_CERTIFICATE, to_base64(pem));
    offer(world, world.intent, None, settings);
}

/// Ends with EKS having dropped its first CA.
fn rotate_ca(world: &mut World) {
    world.publish_ca();
    world.restart_agent();
    world.run_for(2 * MINUTE);
    (0..20).for_each(|_| world.advance_rotation());
    assert_eq!(world.site.followed[0], 1);
}

#[test]
fn an_offer_with_a_stale_ca_changes_nothing() {
    for is_wanted in [
        |intent: &Intent| intent.gives_ca,
        |intent: &Intent| !intent.has_node_config,
    ] {
        let mut world = joined(is_wanted);
        rotate_ca(&mut world);
        offer_ca(&mut world, &LAB_CAS[0]);
        world.run_for(10 * MINUTE);
        assert_eq!(world.journal()["last"]["reason"], "nothing differs");
    }
}

#[test]
fn a_roll_back_keeps_the_ca_that_was_learnt_during_the_trial() {
    let mut world = joined(|intent| !intent.has_node_config);
    offer_ca(&mut world, &(LAB_CAS[0].clone() + &PROD_CA));
    await_handover(&mut world);
    world.faults.cluster_trouble = (Trouble::Down, world.now + 6 * MINUTE);
    rotate_ca(&mut world);
    world.run_for(15 * MINUTE);
    let last = world.journal()["last"].to_string();
    assert!(
        last.contains("rolled-back") && !last.contains("partly"),
        "{last}"
    );
    let trusted = world.live.decoded(CLUSTER_CERTIFICATE);
    assert!(*trusted.expose() == LAB_CAS[1]);
}

#[test]
fn an_offered_pair_that_aws_does_not_answer_for_is_never_used() {
    let mut world = joined(|intent| !intent.by_ssm);
    world.is_calm = false;
    let working = world.intent.pair;
    world.faults.throttled_until = world.now + 20 * MINUTE;
    let intent = Intent {
        pair: 1 - working,
        ..world.intent
    };
    offer(&mut world, intent, None, Settings::default());
    world.run_for(15 * MINUTE);
    assert_eq!(world.journal()["last"]["result"], "rolled-back");
    assert_eq!(world.helpers_pair().unwrap().unwrap().1, working);
}

/// The world checks that a trial which does not pass leaves the old settings.
#[track_caller]
fn assert_ends(world: &mut World, result: &str, reason: &str) {
    world.run_for(15 * MINUTE);
    let last = &world.journal()["last"];
    assert!(
        last["result"] == result && last["reason"].to_string().contains(reason),
        "{last}"
    );
}

#[test]
fn an_image_that_cannot_be_pulled_is_rolled_back() {
    let mut world = joined(|_| true);
    let intent = world.intent;
    offer(&mut world, intent, Some(MISSING_IMAGE), Settings::default());
    assert_ends(&mut world, "rolled-back", "its image cannot be pulled");
}

#[test]
fn an_image_that_crashes_is_blamed_at_whatever_moment_the_time_runs_out() {
    for seed in 0..12 {
        let mut world = joined(|_| true);
        let intent = world.intent;
        (world.rng, world.restarts_slowly) = (fastrand::Rng::with_seed(seed), true);
        offer(
            &mut world,
            intent,
            Some(CRASHING_IMAGE),
            Settings::default(),
        );
        assert_ends(&mut world, "rolled-back", "or it exits");
    }
}

#[test]
fn a_certificate_that_aws_refuses_is_rolled_back() {
    let mut world = joined(|intent| !intent.by_ssm);
    let intent = Intent {
        pair: UNTRUSTED,
        ..world.intent
    };
    offer(&mut world, intent, None, Settings::default());
    assert_ends(&mut world, "rolled-back", "AWS refuses the new pair");
}

/// A node on 1.50.0 that has this release of 1.50 in its spare bank, and has just been offered to try it.
fn offered_switch(patch: u32) -> World {
    let mut world = joined(|intent| intent.by_ssm);
    world.os.version_id = "1.50.0".into();
    for step in [BootStep::Download, BootStep::Switch] {
        world.run_for(MINUTE);
        world.offer_boot_step(step(Version(1, 50, patch)));
        world
            .events
            .retain(|(_, event)| *event != Event::WithdrawOffer);
    }
    world
}

#[test]
fn each_bad_release_is_left_with_its_cause() {
    for (patch, cause) in [
        (KUBELET_EXITS, "kubelet"),
        (LACKS_CONTROL, "control container does not run"),
        (FAILS_TO_MIGRATE, "could not migrate"),
    ] {
        let mut world = offered_switch(patch);
        assert_ends(&mut world, "rolled-back", cause);
        assert_eq!(world.os.version_id, "1.50.0");
    }
}

/// The world checks each result against the bank that runs, and counts the reboots.
#[test]
fn an_os_update_survives_a_power_cut_after_each_write() {
    for patch in [1, KUBELET_EXITS] {
        for writes in 0.. {
            let mut world = offered_switch(patch);
            let (mut left, mut last) = (writes, (world.journal(), false));
            let earlier = last.0["last"].clone();
            while left > 0 && last.0["last"] == earlier {
                world.run_for(20);
                let now = (world.journal(), world.banks.switches);
                left -= usize::from(std::mem::replace(&mut last, now) != last);
            }
            if left > 0 {
                assert!(writes > 4, "{writes}");
                break;
            }
            world.reboot();
            world.run_for(20 * MINUTE);
            world.assert_no_trial_is_left();
            assert!(!world.has_release(KUBELET_EXITS));
        }
    }
}

#[test]
fn a_node_that_is_uncordoned_at_any_moment_does_not_reboot() {
    let mut results = std::collections::BTreeSet::new();
    for delay in (0..1500).step_by(50) {
        let mut world = offered_switch(1);
        world.run_for(delay);
        world.withdraw_offer();
        world.run_for(5 * MINUTE);
        results.insert(world.journal()["last"]["reason"].to_string());
    }
    assert!(
        ["no longer be drained", "has passed"]
            .iter()
            .all(|text| results.iter().any(|reason| reason.contains(text))),
        "{results:?}"
    );
}
