//! What the file no longer gives goes away, and what was set by hand shows.

use super::{FEATURES, THEIRS, Trial};
use crate::support::*;
use hybrid_e2e::sim::ImageFault;

fn all(is_other: bool) -> Vec<(usize, bool)> {
    (0..FEATURES).map(|number| (number, is_other)).collect()
}

fn until_plan(estate: &Estate, machine: &Machine, text: &str) -> Ran {
    machine.wait(text, || {
        Some(estate.run("plan --check")).filter(|ran| ran.said.contains(text))
    })
}

#[test]
fn each_kind_of_change_is_reverted() {
    let mut trial = Trial::start("ssm", &[]);
    for features in [all(false), Vec::new()] {
        trial.give(&features);
        trial.apply("--allow-unguarded");
    }
    assert_eq!(trial.machine.status()["warnings"], json!([]));
    trial.machine.reboot();
    assert_eq!(trial.differences(), [""; 0]);
}

#[test]
fn what_the_first_boot_gave_is_changed_and_taken_away() {
    let mut trial = Trial::start("iam-ra", &all(false));
    trial.give(&[(6, true)]);
    let plan = trial
        .estate
        .run("plan")
        .expect(0, "the kernel keeps this value until a reboot");
    plan.expect(0, "deletes its folder on the host");
    trial
        .estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    assert_eq!(
        trial.differences(),
        [r#"/proc/sys/vm/swappiness: Some("30\n"), and not Some("60\n")"#]
    );
    trial
        .estate
        .run("plan --check")
        .expect(0, "is gone, but the kernel keeps its value");
    trial.machine.reboot();
    assert_eq!(trial.differences(), [""; 0]);
    trial.machine.wait("the notice goes", || {
        (!trial.estate.run("plan").said.contains("kernel")).then_some(())
    });
}

#[test]
fn a_removal_that_fails_its_trial_is_rolled_back_whole() {
    let given = [0, 1, 2, 4, 5, 6, 7, 8, 10].map(|number| (number, false));
    let mut trial = Trial::start("iam-ra", &given);
    trial
        .machine
        .write("/local/host-containers/tools/data", "theirs");
    trial.give(&[(3, false), (6, true), (9, false)]);
    trial
        .estate
        .edit(json!({"defaults": {"agent": {"update_timeout": "20s"}}}));
    trial.machine.world().cloud.kubelet_posts = false;
    let ran = trial.estate.run("apply --yes").expect(1, "1 rolled-back");
    assert!(!ran.said.contains("partly"), "{}", ran.said);
    trial.machine.world().cloud.kubelet_posts = true;
    trial.give(&given);
    assert_eq!(trial.differences(), [""; 0]);
    assert!(
        trial
            .machine
            .read("/local/host-containers/tools/data")
            .is_some()
    );
}

#[test]
fn a_sysctl_and_a_static_pod_go_back_though_kubelet_is_broken() {
    let given = [(1, false)];
    let mut trial = Trial::start("ssm", &given);
    trial.machine.world().applier.restarts_kubelet_first = true;
    trial.give(&[(1, false), (3, false), (8, false)]);
    let bad = json!({"kubelet": {"config": {"reservedSystemCPUs": "0-63"}}, "settings": {"kubernetes": {"cluster-domain": "other.local"}}});
    trial.estate.edit(json!({"defaults": bad}));
    trial
        .estate
        .edit(json!({"defaults": {"agent": {"update_timeout": "15s"}}}));
    let apply = trial.estate.command("apply --yes").spawn().unwrap();
    trial.machine.until("the sysctl is committed", |world| {
        !world.store.table("kernel.sysctl").is_empty()
    });
    // As when the other order of restarts comes up.
    assert_eq!(
        trial
            .machine
            .call(
                "POST",
                "/tx/apply?keys=settings.kernel.sysctl.%22vm.swappiness%22",
                ""
            )
            .0,
        204
    );
    Ran::of(apply.wait_with_output().unwrap()).expect(1, "1 rolled-back");
    trial.give(&given);
    assert_eq!(trial.differences(), [""; 0]);
}

#[test]
fn a_change_that_is_interrupted_and_then_taken_out_goes() {
    let mut trial = Trial::start("iam-ra", &[]);
    trial.give(&[(0, false)]);
    interrupt_the_trial(&trial.estate, &trial.machine);
    trial.give(&[]);
    trial
        .estate
        .run("plan --check")
        .expect(3, "an earlier update is still on trial");
    trial.apply("");
}

#[test]
fn a_file_that_someone_has_changed_since_stays() {
    let mut trial = Trial::start("ssm", &[(4, false), (5, false), (6, false)]);
    trial.machine.write("/opt/allowed", "first\nalice\nlast\n");
    trial
        .machine
        .world()
        .images
        .insert(trial.estate.image("2"), ImageFault::Missing);
    trial.give(&[]);
    trial
        .estate
        .edit(json!({"defaults": {"image": trial.estate.image("2")}}));
    let apply = trial.estate.command("apply --yes").spawn().unwrap();
    // The old agent would put its content back.
    trial.machine.until("no agent runs", |world| {
        world
            .image_of("hybrid-setup")
            .is_some_and(|image| image.ends_with(":2"))
    });
    trial.machine.write("/opt/new", "mine");
    trial.machine.world().images.clear();
    Ran::of(apply.wait_with_output().unwrap()).expect(0, "1 applied");
    let files = ["/opt/new", THEIRS, "/opt/allowed"].map(|path| trial.machine.read(path).unwrap());
    assert_eq!(files, ["mine", "theirs\n", "first\nlast\n"]);
}

#[test]
fn drift_shows_and_goes_only_by_the_flags_that_it_needs() {
    let mut trial = Trial::start("ssm", &[(7, false)]);
    trial.machine.apply(&json!({"host-containers": {"admin": {"enabled": true, "source": "registry.example/admin:1"}}}));
    trial.machine.apply(&json!({"motd": "by hand", "updates": {"seed": 1}, "metrics": {"send-metrics": false}, "kubernetes": {"node-labels": {"own": "1"}}, "dns": {"search-list": ["a.example"]}}));
    let (estate, machine) = (&trial.estate, &trial.machine);
    until_plan(
        estate,
        machine,
        "settings.updates.seed: 1, set by hand (needs --prune)",
    )
    .expect(
        3,
        "settings.host-containers.admin.enabled: true, set by hand",
    )
    .expect(
        3,
        "settings.host-containers.admin.source: registry.example/admin:1, set by hand",
    )
    .expect(3, "settings.motd: by hand -> alice");
    estate.run("apply --yes").expect(3, "give --prune");
    assert_eq!(
        [machine.setting("motd"), machine.setting("updates.seed")],
        [json!("alice"), json!(1)]
    );

    trial
        .estate
        .edit(json!({"defaults": {"unmanaged": ["settings.metrics"]}}));
    trial
        .estate
        .run("apply --yes --prune")
        .expect(3, "pruned only with --allow-unguarded");
    let left = trial.differences();
    assert!(
        left.len() == 2
            && left[0].starts_with("dns.search-list")
            && left[1].starts_with("metrics."),
        "{left:?}"
    );
    assert!(!trial.estate.run("plan").said.contains("metrics"));
    trial.give(&[(7, false)]);
    trial.apply("--prune --allow-unguarded");
}

#[test]
fn what_the_node_joined_with_is_never_pruned_and_an_unmanaged_key_is_handed_over() {
    let (mut estate, machine) = updatable("ssm", json!({"settings": {"motd": "given"}}));
    let config = base64("[default]\nmax_attempts = 9\n");
    machine.apply(&json!({"aws": {"config": config}}));
    until_plan(&estate, &machine, "never pruned").expect(0, "No changes");
    estate.edit(json!({"defaults": {"unmanaged": ["settings.motd"]}}));
    estate.run("check").expect(78, "also lists it as unmanaged");
    estate.edit(json!({"defaults": {"settings": null, "labels": {"tier": "b"}}}));
    estate.run("apply --yes --prune").expect(0, "1 applied");
    assert_eq!(
        [machine.setting("motd"), machine.setting("aws.config")],
        [json!("given"), json!(config)]
    );
    estate.edit(json!({"defaults": {"unmanaged": ["motd"]}}));
    estate.run("check").expect(78, "such as settings.motd");
}

#[test]
fn a_default_of_an_earlier_os_is_no_drift() {
    let (estate, machine) = updatable("iam-ra", json!({}));
    machine
        .world()
        .store
        .defaults
        .insert(vec!["motd".into()], "A new welcome".into());
    machine.reboot();
    machine.joined();
    machine.apply(&json!({"ntp": {"options": ["prefer"]}}));
    assert!(
        !until_plan(&estate, &machine, "ntp.options")
            .said
            .contains("motd")
    );
}

#[test]
fn the_proxy_and_a_mirror_go_again() {
    let machine = Machine::default();
    let mut estate = estate_of(&machine, "ssm");
    let url = machine.world().proxy_settings()["network"]["https-proxy"].take();
    let mirrors =
        json!({"container-registry": {"mirrors": {"docker.io": ["https://mirror.example"]}}});
    estate.edit(json!({"defaults": {"proxy": {"url": url}, "settings": mirrors, "agent": {"update_timeout": "30s"}}}));
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");
    estate.run("apply --yes").expect(0, "1 unchanged");
    estate.edit(json!({"defaults": {"proxy": null, "settings": null}}));
    estate
        .run("apply --yes")
        .expect(3, "give --allow-unguarded");
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    assert!(
        !machine
            .read(render::PROXY_ENV)
            .unwrap()
            .contains("HTTPS_PROXY")
    );
    assert_eq!(machine.read(render::REGISTRIES).unwrap(), "");
    estate.assert_no_changes();
}
