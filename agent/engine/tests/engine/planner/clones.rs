//! Two machines with one disk.

use super::*;

const ORIGINAL: &str = "42010203-0405-0607-0809-0a0b0c0d0e0f";
const OTHER: &str = "42ffffff-0405-0607-0809-0a0b0c0d0e0f";

fn boot_as(host: &mut FakeHost, uuid: &str) {
    host.disk
        .put("/sys/class/dmi/id/product_uuid", format!("{uuid}\n"), START);
    host.restart();
}

fn original(by_ssm: bool) -> (FakeHost, FakeNode) {
    let mut host = if by_ssm {
        FakeHost::new("")
    } else {
        by_certificate(YEAR, false)
    };
    boot_as(&mut host, ORIGINAL);
    let node = reported_on(&mut host);
    (host, node)
}

fn copy_of(host: &FakeHost, uuid: &str) -> FakeHost {
    let mut copy = FakeHost::new("");
    (copy.disk, copy.live, copy.second) = (host.disk.clone(), host.live.clone(), host.second);
    boot_as(&mut copy, uuid);
    copy
}

fn has_credentials(host: &FakeHost) -> bool {
    host.disk
        .text(AWS_CREDENTIALS)
        .contains("aws_access_key_id")
        || host
            .disk
            .text("/root/.aws/config")
            .contains("credential_process")
}

/// Runs the machines for so many minutes, and gives the last verdict of each.
fn run<const N: usize>(
    minutes: u64,
    mut hosts: [&mut FakeHost; N],
    mut node: Option<&mut FakeNode>,
) -> [String; N] {
    let start = hosts.iter().map(|host| host.second).max().unwrap();
    let mut round = |second| {
        hosts.each_mut().map(|host| {
            if host.second < second {
                at_second(host, second);
            }
            host.meet(node.as_deref_mut().map_or(unreachable(), Ok))
                .verdict()
        })
    };
    Vec::from_iter((start..=start + minutes * 60).step_by(30).map(&mut round))
        .pop()
        .unwrap()
}

#[test]
fn a_clone_gives_way_until_its_original_has_been_silent_for_15_readable_minutes() {
    for by_ssm in [true, false] {
        let (mut first, mut node) = original(by_ssm);
        let mut clone = copy_of(&first, OTHER);
        let verdicts = ["configured +clone-seen", "degraded clone"];
        assert_eq!(run(1, [&mut first, &mut clone], Some(&mut node)), verdicts);
        assert!(has_credentials(&first) && !has_credentials(&clone));

        clone.restart();
        assert_eq!(run(25, [&mut first, &mut clone], Some(&mut node)), verdicts);
        assert_eq!(node.report()["machine"], ORIGINAL);
        assert_eq!(run(30, [&mut clone], None), ["degraded clone"]);
        assert_eq!(run(9, [&mut clone], Some(&mut node)), ["degraded clone"]);
        assert_eq!(
            run(10, [&mut clone], Some(&mut node)),
            ["configured +machine-changed"]
        );
        assert!(has_credentials(&clone));

        // The original comes back within the hour, and is still the owner.
        assert_eq!(run(2, [&mut first, &mut clone], Some(&mut node)), verdicts);
    }
}

#[test]
fn a_clone_restarts_kubelet_once_its_credentials_are_gone() {
    let (mut first, mut node) = original(true);
    let mut clone = copy_of(&first, OTHER);
    run(1, [&mut first, &mut clone], Some(&mut node));
    let kubelet = |id: &str, at| {
        vec![Process {
            id: id.into(),
            arguments: Vec::new(),
            started_at: Some(at),
        }]
    };
    let is_restart = |passed: &Passed| passed.actions == [Action::apply(NODE_NAME)];
    clone.disk.kubelets = kubelet("old", START);
    clone.restart();
    let now = clone.second;
    // The first apply is lost.
    assert_eq!(clone.seconds_when(now + 15, is_restart), [now, now + 10]);
    clone.disk.kubelets = kubelet("new", clone.wall());
    clone.restart();
    assert_eq!(clone.seconds_when(now + 100, is_restart), [0; 0]);
}

#[test]
fn a_moved_machine_keeps_working_and_adopts_its_uuid_after_a_readable_hour() {
    let (mut host, mut node) = original(true);
    boot_as(&mut host, OTHER);
    assert_eq!(run(70, [&mut host], None), ["configured +machine-changed"]);
    assert_eq!(
        run(58, [&mut host], Some(&mut node)),
        ["configured +machine-changed"]
    );
    assert_eq!(run(8, [&mut host], Some(&mut node)), ["configured"]);
    host.restart();
    assert_eq!(run(0, [&mut host], Some(&mut node)), ["configured"]);
    assert!(has_credentials(&host));
}

#[test]
fn another_spelling_of_the_uuid_or_none_is_no_change() {
    for uuid in ["03020142-0504-0706-0809-0A0B0C0D0E0F", ""] {
        let (mut host, mut node) = original(true);
        boot_as(&mut host, uuid);
        assert_eq!(run(0, [&mut host], Some(&mut node)), ["configured"]);
    }
}

#[test]
fn two_machines_that_each_match_their_stored_uuid_both_stay_and_warn() {
    let (mut first, mut node) = original(true);
    let mut second = FakeHost::new("");
    boot_as(&mut second, OTHER);
    assert_eq!(
        run(20, [&mut first, &mut second], Some(&mut node)),
        ["configured +two-machines"; 2]
    );
    assert!(node.patches < 15, "{}", node.patches);
    assert_eq!(run(20, [&mut first], Some(&mut node)), ["configured"]);
}

#[test]
fn echoes_are_a_minute_apart_and_an_old_one_makes_no_clone() {
    let (mut first, mut node) = original(true);
    let mut clone = copy_of(&first, OTHER);
    let mut next = copy_of(&first, &OTHER.replace("42", "43"));
    clone.meet(Ok(&mut node));
    first.meet(Ok(&mut node));
    next.meet(Ok(&mut node));
    let patches = node.patches;
    first.second += 59;
    first.meet(Ok(&mut node));
    assert_eq!(
        (node.patches, next.meet(Ok(&mut node)).verdict()),
        (patches, "configured +machine-changed".into())
    );
    first.second += 1;
    first.meet(Ok(&mut node));
    assert_eq!(
        [&mut clone, &mut next].map(|host| host.meet(Ok(&mut node)).verdict()),
        ["degraded clone"; 2]
    );
}

#[test]
fn a_clone_that_is_given_its_own_name_joins_under_it() {
    let (mut first, mut node) = original(false);
    let mut clone = copy_of(&first, OTHER);
    run(1, [&mut first, &mut clone], Some(&mut node));
    clone.set_user_data(&role_config("node-02", Some(&pair(YEAR)), false));
    assert_eq!(reported_on(&mut clone).report()["state"], "configured");
    assert!(has_credentials(&clone) && clone.live.text(NODE_NAME) == Some("node-02"));
}
