//! `hybridctl apply`, on one simulated host and the stand-in cluster.

mod older;

use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::sim::REGISTRY_LOGIN;
use std::io::Write;

fn offers(machine: &Machine) -> Vec<String> {
    let paths = Vec::from_iter(machine.world().cloud.objects.keys().cloned());
    paths
        .into_iter()
        .filter(|path| path.contains("/update-"))
        .collect()
}

#[test]
fn each_kind_of_change_reaches_a_node_and_then_nothing_differs() {
    std::thread::scope(|scope| {
        for provider in PROVIDERS {
            scope.spawn(move || every_change(provider));
        }
    });
}

fn every_change(provider: &str) {
    let at_first = json!({"labels": {"old": "1", "tier": "a"}, "taints": {"gone": "x:NoSchedule", "cni": ":NoSchedule"}});
    let (mut estate, machine) = updatable(provider, at_first);
    estate.assert_no_changes();
    let activation = machine.setting("host-containers.control.user-data");
    machine
        .world()
        .cloud
        .nodes
        .values_mut()
        .for_each(|node| _ = node.taints.remove("cni=:NoSchedule"));
    estate.edit(json!({"defaults": {
        "image": estate.image("2"),
        "labels": {"old": null, "tier": "b", "node-role.kubernetes.io/db": ""},
        "taints": {"gone": null, "dedicated": "db:NoExecute"},
        "kubelet": {"config": {"maxPods": 30}},
        "write_files": [{"path": "/etc/site", "content": SECRET_MARKER}],
        "settings": {"motd": "hello"},
    }}));
    if provider == "iam-ra" {
        estate.issue(&machine, "node-01");
    }
    estate.run("plan --check").expect(
        3,
        "taints: + dedicated=db:NoExecute (restarts kubelet; evicts",
    );
    estate
        .run("apply --yes --allow-drain")
        .expect(0, "Done with 1 node: 1 applied.");
    machine.settings_at_rest();

    let node = node_of(&machine);
    let labels = ["old", "tier", "node-role.kubernetes.io/db", PIN]
        .map(|key| node.labels.get(key).map(String::as_str));
    assert_eq!(
        labels,
        [
            None,
            Some("b"),
            Some(""),
            (provider == "ssm").then_some("node-01")
        ]
    );
    assert_eq!(node.taints, ["dedicated=db:NoExecute".to_owned()].into());
    assert_eq!(doctors_check(&machine, "labels")["result"], "pass");
    assert_eq!(
        machine.world().image_of("hybrid-setup"),
        Some(&*estate.image("2"))
    );
    assert!(
        machine
            .read(render::KUBELET_CONFIG)
            .unwrap()
            .contains("maxPods: 30")
    );
    assert_eq!(
        ["/etc/site", "/etc/motd"].map(|path| machine.read(path).unwrap()),
        [SECRET_MARKER, "hello\n"]
    );
    assert_eq!(
        machine.setting("host-containers.control.user-data"),
        activation
    );
    assert!(
        !machine
            .read(&format!("{OWN}/user-data"))
            .unwrap()
            .contains("activation")
    );
    assert_eq!(machine.world().container_restarts.get("control"), None);
    if provider == "iam-ra" {
        assert_eq!(
            machine.read(&format!("{OWN}/pki/node.key")),
            Some(estate.read("node-01.key"))
        );
    }
    assert_eq!(offers(&machine), [""; 0]);
    assert!(!node.annotations.contains_key("hybrid-agent/offer"));
    assert!(
        machine
            .world()
            .cloud
            .events
            .iter()
            .any(|event| event["reason"] == "HybridUpdateApplied")
    );
    hybrid_e2e::sim::assert_no_secret(
        &machine.read(&format!("{OWN}/update-journal.json")).unwrap(),
    );
    assert_eq!(
        estate.run("plan --check").expect(0, "").said,
        "No changes to 1 node.\n"
    );

    // What was taken away has left kubelet's flags too, so a Node that is made anew lacks it.
    machine.world().cloud.nodes.clear();
    machine.world().stop_kubelet();
    machine.joined();
    until_reported(&machine, "configured");
    let starts = machine.world().agent.starts;
    estate
        .run("apply --yes")
        .expect(0, "labels: + node-role.kubernetes.io/db=");
    assert!(
        !node_of(&machine).taints.contains("gone=x:NoSchedule")
            && !node_of(&machine).labels.contains_key("old")
    );
    assert_eq!(machine.world().agent.starts, starts);
}

#[test]
fn a_secret_is_sent_while_there_is_no_record_and_compared_once_there_is() {
    let file = |content: &str| json!({"write_files": [{"path": "/etc/site", "content": format!("{SECRET_MARKER}{content}")}]});
    let (mut estate, machine) = updatable("ssm", file("a"));
    estate
        .run("plan --check")
        .expect(3, "not compared before the first `apply`");
    estate.run("apply --yes").expect(0, "1 unchanged");
    assert_eq!(machine.world().agent.starts, 1);
    assert_eq!(machine.world().guard.starts, 0);
    assert!(!estate.run("plan").said.contains("not compared"));

    estate.edit(json!({"defaults": file("b")}));
    estate
        .run("plan --check")
        .expect(3, "write_files /etc/site: new content");
    estate.edit(json!({"defaults": file("a")}));
    estate.assert_no_changes();

    let user_data = machine.read(&format!("{OWN}/user-data")).unwrap();
    machine.apply(&user_data_change(
        user_data.replace(&format!("{SECRET_MARKER}a"), "by hand"),
    ));
    machine.wait("the drift shows", || {
        (estate.run("plan --check").code == 3).then_some(())
    });
    machine
        .world()
        .cloud
        .objects
        .retain(|path, _| !path.contains("/record-"));
    estate.run("apply --yes").expect(0, "1 applied");
    assert_eq!(machine.read("/etc/site"), Some(format!("{SECRET_MARKER}a")));
}

#[test]
fn two_nodes_with_one_secret_report_nothing_alike_of_it() {
    let defaults = json!({"write_files": [{"path": "/etc/pin", "content": "1234"}]});
    let seals = |_| {
        let (_estate, machine) = updatable("ssm", defaults.clone());
        let outline: Value = node_of(&machine).annotations["hybrid-agent/settings"]
            .parse()
            .unwrap();
        outline["seals"]["write_files./etc/pin"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let [one, other] = [1, 2].map(seals);
    assert_ne!(one, other);
}

#[test]
fn a_proxy_needs_the_flag_and_a_rehearsal() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    let before = machine.settings_at_rest();
    let url = machine.world().proxy_settings()["network"]["https-proxy"].take();
    estate.edit(json!({"defaults": {"proxy": {"url": url}}}));
    estate
        .run("apply --yes")
        .expect(3, "give --allow-unguarded");
    assert!(node_of(&machine).report()["update"].is_null());

    machine.world().network().proxy_mode = Proxy::Refuses;
    estate
        .run("apply --yes --allow-unguarded")
        .expect(1, "answers 403, and refuses a tunnel")
        .expect(1, "1 refused");
    machine.world().network().proxy_mode = Proxy::Inspects;
    estate
        .run("apply --yes --allow-unguarded")
        .expect(1, "UnknownIssuer");
    assert_eq!(
        (machine.settings_at_rest(), machine.world().guard.starts),
        (before, 0)
    );

    machine.world().network().proxy_mode = Proxy::Tunnels;
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    assert_eq!(machine.setting("network.https-proxy"), url);
    assert_eq!(machine.world().container_restarts["control"], 1);
    estate.assert_no_changes();
}

#[test]
fn a_mirrors_login_is_rehearsed_even_when_no_plan_can_see_it_change() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &[], &["node-01"]);
    let endpoint = machine.world().network().registry.url();
    let mirror = |password: &str| json!({"defaults": {"registryMirror": {"endpoint": endpoint, "username": REGISTRY_LOGIN.0, "password": password}}});
    estate.edit(mirror("an old one"));
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");
    machine.world().network().registry_wants_login = true;

    estate.edit(mirror("a wrong one"));
    estate.run("apply --yes").expect(
        1,
        "refused: settings.container-registry.credentials changes",
    );
    estate
        .run("apply --yes --allow-unguarded")
        .expect(1, "answers 401");
    estate.edit(mirror(REGISTRY_LOGIN.1));
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
}

#[test]
fn a_ca_is_removed_only_if_the_registry_does_not_need_it() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["node-01"], &[]);
    let (needed, spare) = (
        std::mem::take(&mut machine.world().store.public_roots),
        Authority::root("Spare").certificate,
    );
    estate.put("needed.pem", needed);
    estate.put("spare.pem", &spare);
    let bundles = |files: &[&str]| json!({"defaults": {"caBundleFiles": files}});
    estate.edit(bundles(&["needed.pem", "spare.pem"]));
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");

    estate.edit(bundles(&["spare.pem"]));
    estate
        .run("apply --yes")
        .expect(3, "removed (restarts kubelet and containerd; no roll-back");
    estate
        .run("apply --yes --allow-unguarded")
        .expect(1, "UnknownIssuer");
    estate.edit(bundles(&["needed.pem"]));
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    assert!(
        !machine
            .read(render::CA_BUNDLE)
            .unwrap()
            .contains(spare.lines().nth(3).unwrap())
    );
    estate.assert_no_changes();
}

#[test]
fn what_needs_a_new_vm_is_held_back_and_the_rest_goes_ahead() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let activation = estate.file.0["pools"]["web"]["hybrid"].clone();
    estate.edit(json!({
        "defaults": {
            "labels": {"tier": "b"},
            "cluster": {"name": "other"},
            "kubelet": {"config": {"memoryManagerPolicy": "None", "cpuManagerPolicy": "none"}},
        },
        "pools": {"db": null, "web": {"nodes": ["node-01"], "hybrid": activation}},
    }));
    estate
        .run("apply --yes")
        .expect(3, "it needs a new VM; its other changes are made");
    assert_eq!(machine.joined().labels["tier"], "b");
    let kept = [
        "kubernetes.cluster-name",
        "kubernetes.cpu-manager-policy",
        "host-containers.control.enabled",
    ];
    assert_eq!(
        kept.map(|key| machine.setting(key)),
        [json!("lab"), Value::Null, json!(false)]
    );
    assert_eq!(machine.status()["provider"], "iam-ra");
    let plan = estate.run("plan --json");
    assert_eq!(plan.column("action"), "node-01 rebuild");
    let changes = plan.column("changes");
    assert_eq!(
        (
            changes.matches("(needs a new VM)").count(),
            changes.matches("),").count()
        ),
        (4, 3),
        "{changes}"
    );
    estate
        .run("apply --yes")
        .expect(3, "node-01 skipped: it needs a new VM");
}

#[test]
fn a_degraded_node_is_cured() {
    let (estate, machine) = updatable(
        "iam-ra",
        json!({"kubelet": {"config": {"reservedSystemCPUs": "0-1"}}}),
    );
    let (user_data, foreign) = (
        machine.read(&format!("{OWN}/user-data")).unwrap(),
        Authority::root("Other").issue("node-01"),
    );
    let inner = |pem: &str| json!(pem).to_string();
    let spoilt = user_data
        .replace(
            &inner(&estate.read("node-01.crt")),
            &inner(&foreign.certificate),
        )
        .replace(&inner(&estate.read("node-01.key")), &inner(&foreign.key));
    for (broken, code) in [
        (spoilt, "pair-refused"),
        (user_data.replace("0-1", "0-63"), "kubelet-exits"),
        ("iamra: perhaps".into(), "bad-value"),
    ] {
        machine.apply(&user_data_change(broken));
        machine.wait(code, || {
            node_of(&machine).report()["reason"]
                .as_str()?
                .contains(code)
                .then_some(())
        });
        estate.run("apply --yes").expect(0, "1 applied");
        machine.settings_at_rest();
        estate.assert_no_changes();
    }
}

#[test]
fn a_second_operator_is_told_who_holds_the_lock_and_ctrl_c_gives_it_up() {
    let (mut estate, machine) = updatable("ssm", json!({"taints": {"gone": ":NoSchedule"}}));
    estate.edit(json!({"defaults": {"taints": {"gone": null, "new": ":NoSchedule"}, "agent": {"update_timeout": "50s"}}}));
    let first = estate
        .command("apply --yes")
        .env("USER", "ops")
        .spawn()
        .unwrap();
    until_on_trial(&machine);
    let holder = format!("admin (process {} of ops) is applying changes", first.id());
    estate.run("apply --yes").expect(1, &holder);
    press_ctrl_c(&first);
    Ran::of(first.wait_with_output().unwrap()).expect(1, "1 unfinished");
    assert_eq!(offers(&machine), [""; 0]);

    assert!(
        !estate
            .run("apply --yes")
            .expect(0, "Done with")
            .said
            .contains("holds the lock")
    );
    assert_eq!(
        node_of(&machine).taints,
        ["new=:NoSchedule".to_owned()].into()
    );
    assert_eq!(machine.world().agent.starts, 2);
    estate.assert_no_changes();
}

#[test]
fn it_asks_first() {
    let (mut estate, machine) = updatable("ssm", json!({"agent": {"updates": false}}));
    estate.edit(json!({"defaults": {"labels": {"node-role.kubernetes.io/web": "", "tier": "b"}, "taints": {"early": ":NoSchedule"}}}));
    estate
        .run("apply")
        .expect(1, "nothing was changed: answer y, or give --yes");
    assert!(machine.world().cloud.objects.is_empty());
    let mut apply = estate
        .command("apply")
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    apply.stdin.take().unwrap().write_all(b"y\n").unwrap();
    Ran::of(apply.wait_with_output().unwrap()).expect(0, "since agent.updates is off");
    let node = node_of(&machine);
    assert_eq!(
        [PIN, "node-role.kubernetes.io/web", "tier"].map(|key| node.labels.contains_key(key)),
        [true, true, false]
    );
    assert!(!node.annotations.contains_key("hybrid-agent/settings"));

    estate.edit(json!({"defaults": {"agent": {"updates": true}, "labels": null, "taints": {"new": ":NoSchedule"}}}));
    estate
        .run("apply --yes")
        .expect(3, "skipped: its agent takes no updates");
    assert!(
        !node_of(&machine)
            .labels
            .contains_key("node-role.kubernetes.io/web")
    );
    run_the_job(&estate, &machine);
    estate.run("apply --yes").expect(0, "1 applied");
    assert_eq!(
        Vec::from_iter(node_of(&machine).taints),
        ["early=:NoSchedule", "new=:NoSchedule"]
    );
    estate.assert_no_changes();
}

#[test]
fn an_update_that_turns_reports_off_still_reports_its_result() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    estate.edit(json!({"defaults": {"agent": {"updates": false, "report": false}}}));
    estate
        .run("apply --yes")
        .expect(3, "give --allow-unguarded");
    estate
        .run("apply --yes --allow-unguarded")
        .expect(0, "1 applied");
    assert!(
        !node_of(&machine)
            .annotations
            .contains_key("hybrid-agent/settings")
    );
}

#[test]
fn it_says_what_the_docs_show() {
    let (mut estate, _machine) = updatable("iam-ra", json!({}));
    estate.edit(
        json!({"defaults": {"labels": {"tier": "gold"}, "kubelet": {"config": {"maxPods": 60}}}}),
    );
    let (ran, shown) = (
        estate.run("apply --yes").expect(0, ""),
        hybrid_e2e::documented("updates.md", "$ hybridctl apply"),
    );
    // The guard may start between two looks.
    let lines = |text: &str| {
        std::collections::BTreeSet::from_iter(
            text.lines()
                .filter(|line| !line.starts_with('$') && !line.contains("guard"))
                .map(String::from),
        )
    };
    assert_eq!(lines(&ran.said), lines(&shown));
}

#[test]
fn what_a_variable_gave_stays_hidden_however_it_is_respelt_and_once_it_is_dropped() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &[], &["node-01"]);
    estate.edit(json!({"defaults": {
        "settings": {"motd": {"fromEnv": "MOTD"}},
        "registryMirror": {"endpoint": {"fromEnv": "MIRROR"}, "registries": ["other.example"]},
        "kubelet": {"flags": [{"fromEnv": "FLAG"}]},
    }}));
    estate.edit(json!({"pools": {"web": null}}));
    let variables = [
        ("MOTD", SECRET_MARKER.into()),
        ("MIRROR", format!("https://mirror.example/{SECRET_MARKER}")),
        ("FLAG", format!("--cluster-domain={SECRET_MARKER}")),
    ];
    let run = |estate: &Estate, line: &str| {
        Ran::of(
            estate
                .command(line)
                .envs(variables.clone())
                .output()
                .unwrap(),
        )
    };
    run(&estate, "render --out out").expect(0, "1 node");
    machine.boot(&estate.read("out/nodes/node-01.toml"));
    until_reported(&machine, "configured");
    estate.edit(json!({"defaults": {"settings": null, "labels": {"tier": "b"}}}));
    run(&estate, "apply --yes").expect(0, "1 applied");
    hybrid_e2e::sim::assert_no_secret(&node_of(&machine).annotations["hybrid-agent/settings"]);
}
