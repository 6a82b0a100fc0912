//! Updates that fail, and offers that a node must not take.

use crate::support::*;
use hybrid_e2e::sim::{ImageFault, KillPoint, Victim};
use hybrid_e2e::unbase64;

const OFFER: &str = "hybrid-agent/offer";

/// Beside the bad change, the update has good ones, which must go with it.
fn ends_as_it_began(
    provider: &str,
    result: &str,
    reason: &str,
    spoil: impl FnOnce(&mut Estate, &Machine),
) -> Machine {
    let file = |path: &str, content: &str| json!({"path": path, "content": content});
    let (mut estate, machine) =
        updatable(provider, json!({"write_files": [file("/etc/kept", "old")]}));
    machine.write("/opt/theirs", "theirs");
    let (settings, node) = (machine.settings_at_rest(), node_of(&machine));
    estate.edit(json!({"defaults": {
        "labels": {"example.com/new": "1"},
        "taints": {"new": ":NoSchedule"},
        "settings": {"motd": "new", "kernel": {"sysctl": {"vm.swappiness": "1"}}},
        "write_files": [file("/etc/kept", "new"), file("/opt/new", "new"), file("/opt/theirs", "new")],
    }}));
    spoil(&mut estate, &machine);
    let ran = estate.run("apply --yes --json").expect(1, reason);
    assert_eq!(ran.column("result"), format!("node-01 {result}"));
    assert_eq!(machine.settings_at_rest(), settings);
    let files = ["/etc/kept", "/opt/new", "/opt/theirs"].map(|path| machine.read(path));
    assert_eq!(files, [Some("old".into()), None, Some("theirs".into())]);
    assert!(
        !machine.read(render::KUBELET_ENV).unwrap().contains("new")
            && machine.read("/etc/motd").unwrap() != "new\n"
    );
    let now = node_of(&machine);
    assert_eq!(
        (now.labels.get("example.com/new"), &now.taints),
        (None, &node.taints)
    );
    assert_eq!(
        now.annotations["hybrid-agent/settings"],
        node.annotations["hybrid-agent/settings"]
    );
    assert_eq!(
        (&now.report()["state"], &now.report()["warnings"]),
        (&json!("configured"), &json!([]))
    );
    machine
}

fn with_image(fault: ImageFault) -> impl FnOnce(&mut Estate, &Machine) {
    move |estate, machine| {
        machine.world().images.insert(estate.image("bad"), fault);
        estate.edit(json!({"defaults": {"image": estate.image("bad")}}));
    }
}

#[test]
fn an_image_that_crashes() {
    ends_as_it_began(
        "iam-ra",
        "rolled-back",
        "or it exits",
        with_image(ImageFault::Crashes),
    );
}

#[test]
fn an_option_on_which_kubelet_exits_while_applies_get_lost() {
    let machine = ends_as_it_began("ssm", "rolled-back", "kubelet", |estate, machine| {
        estate.edit(json!({"defaults": {"kubelet": {"config": {"reservedSystemCPUs": "0-63"}}}}));
        machine.world().applier.to_lose = vec!["host-containers", "host-containers", "motd"];
    });
    assert!(machine.world().applier.to_lose.is_empty());
    assert!(
        machine
            .world()
            .cloud
            .events
            .iter()
            .any(|event| event["reason"] == "HybridUpdateRolledBack")
    );
}

#[test]
fn a_control_container_that_does_not_come_back() {
    ends_as_it_began("ssm", "rolled-back", "the control container does not run", |estate, machine| {
        let image = "registry.example/control:bad";
        machine.world().images.insert(image.into(), ImageFault::Missing);
        let containers = json!({"control": {"source": image}, "tools": {"source": "registry.example/tools:1", "enabled": true}});
        estate.edit(json!({"defaults": {"settings": {"host-containers": containers}}}));
    })
    .until("the new container has stopped", |world| world.image_of("tools").is_none());
}

#[test]
fn a_kubelet_that_runs_and_renews_no_lease() {
    ends_as_it_began(
        "ssm",
        "rolled-back",
        "does not renew the Node's Lease",
        |_, machine| {
            machine.world().cloud.kubelet_posts = false;
        },
    );
}

#[test]
fn a_certificate_that_would_not_outlast_the_trial() {
    ends_as_it_began(
        "iam-ra",
        "refused",
        "does not cover a trial",
        |estate, machine| {
            estate.edit(json!({"defaults": {"agent": {"update_timeout": "5m"}}}));
            estate.put_pair(
                "node-01",
                &machine
                    .world()
                    .cloud
                    .authority
                    .issue_for("node-01", valid_for(300)),
            );
        },
    );
}

#[test]
fn credentials_that_would_not_outlast_the_trial() {
    ends_as_it_began(
        "ssm",
        "refused",
        "before a trial and its roll-back could end",
        |estate, machine| {
            estate.edit(json!({"defaults": {"agent": {"update_timeout": "5m"}}}));
            machine.world().cloud.session_life = SignedDuration::from_mins(9);
            machine.rotate();
            machine.until_status("the agent knows", |status| {
                status["credentials_expire_at"]
                    .as_str()
                    .unwrap()
                    .parse::<jiff::Timestamp>()
                    .unwrap()
                    < jiff::Timestamp::now() + SignedDuration::from_mins(10)
            });
        },
    );
}

#[test]
fn a_setting_that_the_nodes_os_does_not_have() {
    ends_as_it_began("ssm", "refused", "setting-too-new", |estate, _| {
        estate.edit(json!({"defaults": {"settings": {"kubernetes": {"ids-per-pod": 65536}}}}));
    });
}

#[test]
fn a_reboot_in_the_midst_of_a_bad_update() {
    let machine = ends_as_it_began(
        "ssm",
        "rolled-back",
        "the trial did not pass in 15 s",
        |estate, machine| {
            with_image(ImageFault::Missing)(estate, machine);
            let mut world = machine.world();
            (world.victim, world.kill_point) = (
                Victim::Machine,
                Some(KillPoint {
                    request: 8,
                    writes_only: true,
                    carried_out: true,
                }),
            );
        },
    );
    assert_eq!(machine.world().boots, 2);
}

/// Makes an offer as `apply` would, with the update edited. Gives the node's answer.
fn offer(machine: &Machine, objects: &[(String, Value)], edit: impl Fn(&mut Value)) -> Value {
    let mut world = machine.world();
    let mut hash = String::new();
    for (path, mut object) in objects.iter().cloned() {
        if let Some(bytes) = object["data"]["update"].as_str().and_then(unbase64) {
            let mut update: Value = serde_json::from_slice(&bytes).unwrap();
            let given = update.clone();
            edit(&mut update);
            let bytes = if update == given {
                bytes
            } else {
                update.to_string().into()
            };
            hash = hybrid_e2e::sha256(&bytes);
            object["data"]["update"] = base64(bytes).into();
        }
        world.cloud.objects.insert(path, object);
    }
    let node = world.cloud.nodes.values_mut().next().unwrap();
    let before = node.report()["update"].take();
    node.annotations.insert(OFFER.into(), hash);
    node.version += 1;
    drop(world);
    machine.wait("the node answers", || {
        Some(node_of(machine).report()["update"].take())
            .filter(|now| *now != before && !now["result"].is_null())
    })
}

#[test]
fn an_offer_that_is_replayed_or_old_or_for_another_node_is_refused() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    estate.edit(json!({"defaults": {"settings": {"motd": "new"}}}));
    let apply = estate.command("apply --yes").spawn().unwrap();
    machine.wait("the offer is made", || {
        node_of(&machine).annotations.remove(OFFER)
    });
    let objects = Vec::from_iter(machine.world().cloud.objects.clone());
    Ran::of(apply.wait_with_output().unwrap()).expect(0, "1 applied");
    machine.settings_at_rest();
    machine.apply(&json!({"motd": "by hand"}));
    machine.until("the agent has seen the offer go", |world| {
        world
            .read(&format!("{OWN}/update-journal.json"))
            .unwrap()
            .contains(r#""is_still_offered": false"#)
    });

    type Edit = fn(&mut Value);
    let edits: [(&str, Edit); 7] = [
        ("has been tried before", |_| {}),
        ("for another Node", |update| {
            update["node_uid"] = "other".into()
        }),
        ("expired", |update| {
            update["expires_at"] = "2020-01-01T00:00:00Z".into()
        }),
        ("cannot read the update", |update| {
            update["format"] = 2.into()
        }),
        ("has been tried before", |_| {}),
        ("needs a new VM", |update| {
            update["settings"]["kubernetes"]["node-ip"] = "10.0.0.1".into()
        }),
        ("unknown-key", |update| {
            update["user_data"] = "agent: {later: true}".into()
        }),
    ];
    for (reason, edit) in edits {
        let answer = offer(&machine, &objects, edit);
        assert!(
            answer["result"] == "refused" && answer["reason"].to_string().contains(reason),
            "{reason}: {answer}\n{}",
            machine.console()
        );
    }
    assert_eq!(machine.setting("motd"), "by hand");
    assert_eq!(machine.world().agent.starts, 2);

    // With a new image the key is left to that agent, and this one turns out not to know it either.
    let answer = offer(&machine, &objects, |update| {
        update["image"] = estate.image("2").into();
        update["user_data"] = format!(
            "{}---\nagent: {{later: true}}",
            update["user_data"].as_str().unwrap()
        )
        .into();
    });
    assert!(
        answer["result"] == "rolled-back" && answer["reason"].to_string().contains("unknown-key"),
        "{answer}"
    );
}

#[test]
fn a_power_cut_that_loses_the_guards_whole_entry() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    estate.edit(
        json!({"defaults": {"settings": {"motd": "new"}, "agent": {"update_timeout": "40s"}}}),
    );
    let apply = estate.command("apply --yes").spawn().unwrap();
    machine.until("the trial has begun", |world| {
        world.store.text("motd") == Some("new")
    });
    let mut world = machine.world();
    let guard = world.guard_name().unwrap();
    world.store.live.retain(|key, _| !key.contains(&guard));
    drop(world);
    machine.reboot();
    Ran::of(apply.wait_with_output().unwrap()).expect(0, "1 applied");
    machine.settings_at_rest();
}

#[test]
fn a_pair_that_was_put_on_the_host_by_other_means_comes_back() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &[], &["node-01"]);
    let role = |role: Value| json!({"pools": {"db": {"hybrid": {"iamRolesAnywhere": role}}}});
    estate.edit(role(json!({"certificateFile": null, "privateKeyFile": null, "certificatePath": CERTIFICATE, "privateKeyPath": KEY})));
    machine.boot(&estate.settings("node-01"));
    let theirs = identity(&machine);
    machine.write(CERTIFICATE, &theirs.certificate);
    machine.write(KEY, &theirs.key);
    until_reported(&machine, "configured");

    estate.issue(&machine, "node-01");
    estate.edit(role(
        json!({"certificateFile": "node-01.crt", "privateKeyFile": "node-01.key"}),
    ));
    machine.world().cloud.kubelet_posts = false;
    estate.run("apply --yes").expect(1, "rolled-back");
    machine.settings_at_rest();
    assert!(machine.read(KEY) == Some(theirs.key));
}

#[test]
fn a_roll_back_names_what_the_host_would_not_take_back() {
    let (mut estate, machine) = updatable("ssm", json!({"settings": {"motd": "old"}}));
    with_image(ImageFault::Missing)(&mut estate, &machine);
    estate.edit(json!({"defaults": {"settings": {"motd": "new"}}}));
    let apply = estate.command("apply --yes").spawn().unwrap();
    machine.until("the trial has begun", |world| {
        world.store.text("motd") == Some("new")
    });
    machine.world().api_fault = Some(ApiFault::RefusePatchesWith("motd"));
    Ran::of(apply.wait_with_output().unwrap()).expect(
        1,
        "did not take back settings.motd, so the node is partly changed",
    );
}

#[test]
fn a_guard_that_cannot_be_pulled() {
    ends_as_it_began(
        "ssm",
        "refused",
        "the guard did not start",
        |estate, machine| {
            machine
                .world()
                .images
                .insert(estate.image("1"), ImageFault::Missing);
            estate.edit(json!({"defaults": {"image": estate.image("2")}}));
        },
    );
}
