//! The Node registers with its final identity, whatever the order of events.

use crate::support::*;

fn for_each_provider(prepare: impl Fn(&Machine), then: impl Fn(&Machine)) -> Vec<usize> {
    let restarts = |provider: &str| {
        let machine = Machine::default();
        prepare(&machine);
        machine.boot(&settings_for(&machine, provider).to_toml());
        then(&machine);
        assert_joins(&machine, provider);
        assert_at_rest(&machine);
        assert!(machine.world().container_restarts.is_empty());
        machine.world().kubelet_restarts
    };
    PROVIDERS.map(restarts).into()
}

fn late(unit: Unit, meanwhile: impl Fn(&Machine)) -> Vec<usize> {
    for_each_provider(
        |machine| _ = machine.world().held.insert(unit),
        |machine| {
            meanwhile(machine);
            machine.release(unit);
        },
    )
}

#[test]
fn agent_first() {
    let restarts = late(Unit::Control, |m| {
        _ = m.until_status("a pass", |s| s["provider"].is_string())
    });
    assert_eq!(restarts, [1, 1]);
}

#[test]
fn control_first() {
    let control_is_done = |world: &World| {
        !world.store.is_true("host-containers.control.enabled")
            || (!world.cloud.sessions.is_empty() && world.control.writes.is_done())
    };
    assert_eq!(
        late(Unit::Agent, |m| m.until("control is done", control_is_done)),
        [1, 1]
    );
}

#[test]
fn api_late() {
    assert_eq!(
        late(Unit::Api, |m| _ =
            m.until_state("waiting", "api-unreachable")),
        [1, 1]
    );
}

#[test]
fn slow_apply() {
    let slow = |machine: &Machine| {
        machine.world().applier.delay = Duration::from_millis(700);
        machine.world().applier.restart_delay = Duration::from_millis(700);
    };
    assert_eq!(for_each_provider(slow, |_| ()), [1, 1]);
}

fn lost_apply(provider: &str, table: &'static str) {
    let machine = Machine::default();
    machine.world().applier.to_lose.push(table);
    machine.boot(&settings_for(&machine, provider).to_toml());
    assert_joins(&machine, provider);
    let world = machine.world();
    assert!(world.requests.contains(&"POST /tx/apply".into()));
    assert_eq!(world.kubelet_restarts, 1);
    assert!(world.container_restarts.is_empty());
}

#[test]
fn lost_identity_apply_under_ssm() {
    lost_apply("ssm", "kubernetes");
}

#[test]
fn lost_identity_apply_under_roles_anywhere() {
    lost_apply("iam-ra", "kubernetes");
}

#[test]
fn lost_credentials_apply() {
    lost_apply("ssm", "aws");
}

/// The old kubelet has the right name and labels, so the cluster would take its provider ID.
#[test]
fn the_key_waits_for_a_kubelet_that_started_between_commit_and_render() {
    let machine = Machine::new("aws-k8s-1.33", "1.50.0").holding(&[Unit::Kubelet]);
    machine.world().applier.delay = Duration::from_millis(1000);
    machine.world().applier.restart_delay = Duration::from_millis(500);
    let labels = json!({
        "eks.amazonaws.com/compute-type": "hybrid",
        "eks.amazonaws.com/hybrid-credential-provider": "iam-ra",
        "os.bottlerocket.aws/variant": "aws-k8s-1.33",
        "os.bottlerocket.aws/version": "1.50.0",
    });
    let named = json!({"kubernetes": {"hostname-override": "node-01", "node-labels": labels}});
    machine.boot(&settings_for(&machine, "iam-ra").with(named).to_toml());
    machine.until("the agent commits", |world| !world.store.commits.is_empty());
    machine.release(Unit::Kubelet);
    assert_joins(&machine, "iam-ra");
}

#[test]
fn the_identity_is_one_transaction_and_the_credentials_the_next() {
    let machine = joined("ssm");
    let world = machine.world();
    let keys = |index: usize| -> Vec<String> {
        let keys = world.store.commits[index].keys();
        keys.map(|key| key[..2].join("."))
            .filter(|key| !key.ends_with("labels"))
            .collect()
    };
    assert_eq!(
        keys(0),
        [
            "kubernetes.hostname-override",
            "kubernetes.provider-id",
            "network.hostname"
        ]
    );
    assert_eq!(world.store.commits[0].len(), 7);
    assert_eq!(keys(1), ["aws.credentials"]);
    assert_eq!(world.store.commits.len(), 2);
}

#[test]
fn a_reboot_restarts_nothing_and_commits_only_new_credentials() {
    for (provider, new_commits) in [("ssm", 1), ("iam-ra", 0)] {
        let machine = joined(provider);
        let commits = machine.commit_count();
        machine.reboot();
        machine.until("the agent is back", |world| world.agent.starts == 2);
        if provider == "ssm" {
            let session =
                machine.wait("a fetch", || machine.world().cloud.sessions.get(1).cloned());
            machine.until_host_has(&session);
        }
        after_a_pass(&machine);
        assert_joins(&machine, provider);
        assert_eq!(machine.commit_count(), commits + new_commits);
        assert_eq!(machine.world().kubelet_restarts, 1);
    }
}

#[test]
fn another_clients_pending_transaction_is_untouched() {
    let machine = Machine::default().holding(&[Unit::Agent]);
    machine.boot(&SettingsFile::ssm().to_toml());
    let theirs = r#"{"motd":"theirs"}"#;
    for target in [
        "/settings",
        "/settings?tx=other",
        "/settings?tx=hybrid-agent",
    ] {
        machine.call("PATCH", target, theirs);
    }
    machine.release(Unit::Agent);
    assert_joins(&machine, "ssm");
    machine.rotate();
    for name in ["default", "other", "hybrid-agent"] {
        assert_eq!(machine.call("GET", &format!("/tx?tx={name}"), "").1, theirs);
    }
    assert_eq!(machine.setting("motd"), "Welcome to Bottlerocket!");
}

#[test]
fn a_label_that_someone_changes_is_set_back_without_touching_credentials() {
    let machine = joined("ssm");
    let credentials = machine.setting("aws.credentials");
    machine.apply(&json!({"kubernetes": {"node-labels": {"eks.amazonaws.com/compute-type": "x"}}}));
    let label = r#"kubernetes.node-labels."eks.amazonaws.com/compute-type""#;
    machine.until("it is set back", |world| {
        world.store.text(label) == Some("hybrid")
    });
    assert_eq!(machine.setting("aws.credentials"), credentials);
}

#[test]
fn old_vmware_hosts_cannot_join_and_say_so() {
    for provider in PROVIDERS {
        let machine = Machine::new("vmware-k8s-1.31", "1.36.0");
        machine.boot(&settings_for(&machine, provider).to_toml());
        machine.until_state("degraded", "1.37.0");
        assert_eq!(machine.commit_count(), 0);
    }
}
