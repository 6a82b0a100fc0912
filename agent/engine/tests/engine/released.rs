//! Today's agent on what release 0.3.0 stored and said, as `e2e/fixtures/released` keeps it.
//!
//! AWS never answers, so that whatever the agent knows, it has read from those files.

use crate::disk::*;
use crate::fake_host::*;
use crate::fake_node::FakeNode;
use crate::input::repository_file;
use hybrid_core::bottlerocket::host::FileData;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::protocol::report::{OFFER_ANNOTATION, Report, SETTINGS_ANNOTATION};
use hybrid_core::protocol::status::State;
use hybrid_core::secret::fingerprint;
use hybrid_engine::action::Action;
use hybrid_engine::calls::Call;
use hybrid_engine::program::{Next, Program};
use hybrid_engine::timing::Now;
use hybrid_engine::update::guard::Guard;
use jiff::Timestamp;
use serde_json::Value;
use std::time::Duration;

const JOURNAL: &str = "/local/host-containers/hybrid-setup/update-journal.json";
const HEARTBEAT: &str = "/run/hybrid-agent/hybrid-setup/pulse.json";

fn sample(name: &str) -> String {
    repository_file(&format!("e2e/fixtures/released/0.3.0/{name}"))
}

/// The host, at the moment at which the sample was taken, and its Node.
fn left_by_the_release(name: &str) -> (FakeHost, FakeNode) {
    let sample: Value = sample(&format!("nodes/{name}.json")).parse().unwrap();
    let time = |value: &Value| value.as_str().unwrap().parse::<Timestamp>().unwrap();
    let mut host = FakeHost::new("");
    host.disk = Disk::default();
    for (path, file) in sample["files"].as_object().unwrap() {
        let mode = u32::from_str_radix(file["mode"].as_str().unwrap(), 8).unwrap();
        let data = FileData::new(file["content"].as_str().unwrap(), mode);
        let file = (data, time(&file["modified"]));
        host.disk.files.insert(path.clone(), file);
    }
    host.live = Settings::from_nested(sample["settings"].clone());
    host.clock_error = time(&sample["at"]).duration_since(START);
    host.network = Box::new(|_, _| None);
    host.restart();
    let mut node = FakeNode::default();
    node.object = sample["node"].clone();
    (host, node)
}

/// A start waits a few seconds for AWS's verdict on the pair.
fn await_aws(host: &mut FakeHost) {
    host.settle();
    host.second += 5;
    host.settle();
}

fn json_at(disk: &Disk, path: &str) -> Value {
    disk.text(path).parse().unwrap_or_default()
}

/// A later release may add keys, since the earlier one passes over those.
#[track_caller]
fn assert_keeps(today: &Value, released: &Value, place: &str) {
    match released.as_object() {
        Some(entries) => entries
            .iter()
            .for_each(|(key, value)| assert_keeps(&today[key], value, &format!("{place}.{key}"))),
        None => assert_eq!(today, released, "{place}"),
    }
}

#[test]
fn a_node_opens_whole_and_nothing_on_it_changes() {
    for name in ["ssm", "iam-ra", "enrolled"] {
        let (mut host, _) = left_by_the_release(name);
        let (disk, live) = (host.disk.clone(), host.live.clone());
        await_aws(&mut host);
        assert_eq!(host.status().state, State::Configured, "{name}");
        assert_eq!(host.live, live, "{name}");
        for path in disk.files.keys() {
            match json_at(&disk, path) {
                mut released @ Value::Object(_) => {
                    // The one migration: the session's request gets today's fingerprint.
                    let mut today = json_at(&host.disk, path);
                    for file in [&mut released, &mut today] {
                        file.pointer_mut("/session/1").map(Value::take);
                    }
                    assert_keeps(&today, &released, &format!("{name}: {path}"));
                }
                _ => assert_eq!(host.disk.text(path), disk.text(path), "{name}: {path}"),
            }
        }
    }
}

#[test]
fn a_pair_that_aws_refused_stays_refused() {
    let (mut host, _) = left_by_the_release("refused");
    let key = format!("{OWN}/pki/node.key");
    let working = host.disk.text(&key);
    assert!(working.contains("PRIVATE KEY"));
    assert!(host.settle().verdict().starts_with("degraded pair-refused"));
    assert!(host.disk.text(&key) == working);
}

#[test]
fn the_report_and_the_outline_are_those_of_the_release() {
    for name in ["ssm", "iam-ra", "enrolled"] {
        let (mut host, mut node) = left_by_the_release(name);
        let outline = |node: &FakeNode| -> Value {
            let annotations = &node.object["metadata"]["annotations"];
            let text = annotations[SETTINGS_ANNOTATION].as_str();
            text.unwrap().parse().unwrap()
        };
        let (mut report, released_outline) = (node.report(), outline(&node));
        Report::read(&report.to_string()).unwrap();
        node.edit(|metadata| metadata["annotations"] = Value::Null);
        if name == "enrolled" {
            // It stores no keys with which to report.
            host.network = Box::new(|call, now| {
                matches!(call, Call::CreateSession(_)).then(|| Ok(session(now, 3600)))
            });
        }
        await_aws(&mut host);
        host.meet(Ok(&mut node));
        for key in ["at", "version"] {
            report[key] = node.report()[key].clone();
        }
        assert_keeps(&node.report(), &report, name);
        assert_keeps(&outline(&node), &released_outline, name);
    }
}

#[test]
fn an_offer_of_the_release_leads_to_the_same_trial() {
    let (mut host, mut node) = left_by_the_release("iam-ra");
    let offer = sample("offer.json");
    node.edit(|metadata| metadata["annotations"][OFFER_ANNOTATION] = fingerprint(&offer).into());
    node.offer = Some(offer.into());
    await_aws(&mut host);
    host.meet(Ok(&mut node));
    let mut released = json_at(&left_by_the_release("on-trial").0.disk, JOURNAL);
    released["trial"]["progress"].take();
    assert_keeps(&json_at(&host.disk, JOURNAL), &released, "journal");
}

#[test]
fn the_guard_of_the_release_gets_the_heartbeat_that_it_knows() {
    let (mut host, _) = left_by_the_release("on-trial");
    let mut released = json_at(&host.disk, HEARTBEAT);
    host.disk.files.remove(HEARTBEAT);
    await_aws(&mut host);
    host.second += 3;
    host.settle();
    released["steady_for"]["nanos"] = 0.into();
    assert_keeps(&json_at(&host.disk, HEARTBEAT), &released, "heartbeat");
}

#[test]
fn a_trial_that_the_release_began_is_rolled_back_whole() {
    let (mut host, _) = left_by_the_release("on-trial");
    host.disk.runs_agent = true;
    let mut guard = Guard::new("hybrid-setup-update-guard", &host.disk).unwrap();
    while !json_at(&host.disk, JOURNAL)["trial"].is_null() {
        host.second += 1;
        assert!(host.second < 600, "the trial does not end");
        guard_pass(&mut guard, &mut host);
    }
    let last = json_at(&host.disk, JOURNAL)["last"].take();
    assert_eq!(last["result"], "rolled-back");
    // The guard asks AWS only once it has read in the heartbeat that the agent is well.
    let reason = last["reason"].as_str().unwrap();
    assert!(reason.contains("in 40 s: AWS has not"), "{reason}");
    let mut before = left_by_the_release("iam-ra").0.live;
    for settings in [&mut before, &mut host.live] {
        settings.retain(|key| !key.contains("update-guard"));
    }
    assert_eq!(host.live, before);
    assert_eq!(host.disk.text("/opt/new"), "");
}

fn guard_pass(guard: &mut Guard, host: &mut FakeHost) {
    let now = Now {
        wall: host.wall(),
        elapsed: Duration::from_secs(host.second),
        jitter: 0.0,
    };
    guard.pass(Ok((&host.os, &host.live)), &host.disk, now);
    loop {
        match guard.next(now) {
            Next::Act(Action::Commit(changes)) => host.live.overlay(&changes),
            Next::Act(Action::Unset(keys)) => host.live.retain(|key| !keys.contains(&key.into())),
            Next::Act(Action::Apply(keys)) if keys[0].contains(CONTAINER) => render_agent(host),
            Next::Act(action) => host.disk.carry_out(&action, now.wall),
            Next::Log(..) | Next::Start(_) => continue,
            _ => return,
        }
        guard.finished(Ok(()), now);
    }
}

fn render_agent(host: &mut FakeHost) {
    let entry = "host-containers.hybrid-setup";
    let image = host.live.text(&format!("{entry}.source")).unwrap();
    let (environment, now) = (format!("CTR_SOURCE={image}\n"), host.wall());
    let user_data = host.live.decoded(&format!("{entry}.user-data"));
    host.disk
        .put("/etc/host-containers/hybrid-setup.env", environment, now);
    host.disk
        .put(&format!("{OWN}/user-data"), user_data.into_exposed(), now);
}

#[test]
fn a_sessions_fingerprint_is_the_one_that_nodes_store() {
    let (mut host, _) = left_by_the_release("iam-ra");
    await_aws(&mut host);
    assert_eq!(
        json_at(&host.disk, &format!("{OWN}/state.json"))["session"][1],
        "request-80090a8337680d0b3a1cca8ab6c7173fe2a57d08047315663c8a08805f90e818"
    );
}
