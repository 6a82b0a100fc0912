//! `hybridctl plan`.

use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::sim::{ClusterFault, PROXY_PASSWORD};

fn against(estate: &mut Estate, edit: Value, flags: &str) -> Ran {
    estate.put("old.yaml", estate.read("fleet.yaml"));
    estate.edit(edit);
    std::fs::remove_file(estate.path("kubeconfig")).ok();
    estate.run(format!("plan --against old.yaml {flags}").trim())
}

#[test]
fn two_files_are_compared_in_their_own_words_with_no_cluster_and_no_secret() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-[00-20]"], &["db-01", "db-02", "db-03"]);
    let address = |address: &str| json!({"nameServers": ["10.20.0.53"], "interfaces": {"eth0": {"addresses": [address], "gateway": "10.20.1.1"}}});
    estate.edit(json!({
        "defaults": {"image": "registry.example/agent:0.2.0"},
        "sites": {"fra": {"proxy": {"url": "http://old.example:3128"}}},
        "pools": {"web": {"site": "fra"}, "db": {"nodes": null}},
    }));
    estate.edit(json!({"pools": {"db": {"nodes": {"db-01": {"site": "fra"}, "db-02": {}, "db-03": {"network": address("10.20.1.7/24")}}}}}));
    for name in ["db-01", "db-02", "db-03"] {
        let life = |end: i32| {
            "2019-01-01T00:00:00Z".parse().unwrap()
                ..format!("{end}-01-10T00:00:00Z").parse().unwrap()
        };
        let authority = &machine.world().cloud.authority;
        estate.put(
            &format!("{name}.crt"),
            authority.issue_for(name, life(2020)).certificate,
        );
        estate.put(
            &format!("{name}.new"),
            authority.issue_for(name, life(2099)).certificate,
        );
        std::fs::remove_file(estate.path(&format!("{name}.key"))).unwrap();
    }
    let edit = json!({
        "sites": {"fra": {"proxy": {"url": format!("http://node:{PROXY_PASSWORD}@new.example:3128")}}},
        "pools": {
            "web": {"image": "registry.example/agent:0.2.1", "nodes": ["web-[01-21]"]},
            "db": {
                "hybrid": {"iamRolesAnywhere": {"certificateFile": "{node}.new"}},
                "taints": {"dedicated": "db:NoSchedule"},
                "nodes": {"db-02": {"kubelet": {"config": {"maxPods": 30}}}, "db-03": {"network": address("10.20.1.9/24")}},
            },
        },
    });
    let ran = against(&mut estate, edit, "--check").expect(3, "");
    assert_eq!(
        ran.said,
        hybrid_e2e::documented("updates.md", "--against")
            .split_once('\n')
            .unwrap()
            .1
    );
    let narrowed = estate
        .run("plan --against old.yaml --pool db --json")
        .expect(0, "");
    assert_eq!(
        narrowed.column("action"),
        "db-01 update, db-02 update, db-03 rebuild"
    );
    against(&mut estate, json!({}), "--check").expect(0, "No changes to 24 nodes.");
}

#[test]
fn each_change_says_how_it_would_be_made() {
    let machine = Machine::default();
    let setting = |settings: Value| json!({"settings": settings});
    let file = |content: &str| json!({"write_files": [{"path": "/etc/a", "content": content}]});
    let other_ca = base64(fixture("cases/pki/cluster-ca.crt"));
    for (before, after, said) in [
        (
            json!({}),
            json!({"agent": {"pod_identity": true}}),
            "~ web-01  agent.pod_identity: false -> true\n",
        ),
        (
            file("a"),
            file(SECRET_MARKER),
            "write_files /etc/a: new content\n",
        ),
        (
            file("a"),
            json!({"write_files": []}),
            "write_files /etc/a: removed\n",
        ),
        (
            json!({}),
            json!({"write_files": [{"path": "/etc/a", "content": {"fromEnv": "UNSET"}}]}),
            "~ web-01  a value from $UNSET (not set here",
        ),
        (
            setting(json!({"motd": "a"})),
            setting(json!({"motd": {"fromEnv": "UNSET"}})),
            "~ web-01  a value from $UNSET",
        ),
        (
            json!({"labels": {"a": "1"}}),
            json!({"labels": {"a": null, "node-role.kubernetes.io/b": ""}}),
            "labels: + node-role.kubernetes.io/b=\n          labels: - a (restarts kubelet)\n",
        ),
        (
            json!({}),
            json!({"cluster": {"certificateAuthority": other_ca}}),
            "cluster.certificateAuthority: a new value (not shown) (restarts kubelet)",
        ),
        (
            json!({}),
            json!({"cluster": {"region": "eu-west-1"}}),
            "! web-01  cluster.region: us-west-2 -> eu-west-1 (needs a new VM)",
        ),
        (
            json!({"os": {"variant": "vmware-k8s-1.33"}}),
            json!({"os": {"variant": "vmware-k8s-1.34"}}),
            "vmware-k8s-1.34 (needs a new VM)",
        ),
        (
            setting(json!({"motd": "a"})),
            json!({"settings": null}),
            "settings.motd: removed\n",
        ),
        (
            json!({}),
            setting(json!({"boot": {"kernel": {"quiet": ["1"]}}})),
            "may stop a boot, so needs --allow-unguarded; --allow-drain tries it by a reboot",
        ),
        (
            json!({}),
            setting(json!({"dns": {"name-servers": ["10.0.0.53"]}})),
            "network.nameServers: + 10.0.0.53 (restarts kubelet; no roll-back",
        ),
        (
            json!({}),
            setting(json!({"host-containers": {"control": {"user-data": base64(r#"{"a": 1}"#)}}})),
            "restarts the control container",
        ),
        (
            json!({}),
            setting(json!({"aws": {"config": base64(format!("[other]\nkey = {SECRET_MARKER}"))}})),
            "settings.aws.config: + (not shown)",
        ),
    ] {
        let mut estate = Estate::new(&machine, &["web-01"], &[]);
        estate.edit(json!({"defaults": before}));
        against(&mut estate, json!({"defaults": after}), "--check").expect(3, said);
    }
}

#[test]
fn a_new_fleet_plans_as_no_change_and_shows_no_secret() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    let examples = hybrid_e2e::fixture_path("../../settings-examples/fleet");
    let proxy = machine.world().proxy_settings()["network"]["https-proxy"].take();
    estate.edit(json!({"defaults": {
        "os": {"variant": "vmware-k8s-1.33", "version": "1.52.0"},
        "proxy": {"url": proxy, "noProxy": [".corp.example"]},
        "caBundleFiles": [examples.join("corp-root.pem")],
        "admin": {"sshKeyFiles": [examples.join("ops.pub")]},
        "registryMirror": {"endpoint": "https://mirror.example", "username": "pull", "password": SECRET_MARKER},
        "network": {"nameServers": ["10.20.0.53"], "interfaces": {"eth0": {"addresses": ["10.20.1.7/24"], "gateway": "10.20.1.1"}}},
        "instance": {"localStorage": {"strategy": "RAID0"}},
        "kubelet": {"config": {"evictionHard": {"memory.available": "5%"}, "imageGCHighThresholdPercent": 90}, "flags": ["--register-with-taints=a=b:NoSchedule"]},
        "settings": {"motd": {"fromEnv": "MOTD"}, "bootstrap-commands": {"own": {"commands": [["apiclient", "set", "settings.metrics.send-metrics=false"]], "mode": "once"}}},
    }}));
    let run = |estate: &Estate, line: &str| {
        Ran::of(
            estate
                .command(line)
                .envs([("MOTD", SECRET_MARKER), ("CODE", ACTIVATION_CODE)])
                .output()
                .unwrap(),
        )
    };
    run(&estate, "render --out out").expect(0, "1 node");
    machine.world().store.os.version = "1.52.0".into();
    machine.boot(&estate.read("out/nodes/web-01.toml"));
    let node = until_reported(&machine, "configured");
    run(&estate, "plan --check").expect(3, &format!("first pin: {} at 10.20.1.7", node.name));
    assert!(machine.world().cloud.objects.is_empty());
    run(&estate, "apply --yes").expect(0, "1 unchanged");

    machine.apply(
        &json!({"network": {"no-proxy": ["by.hand"]}, "kubernetes": {"node-ip": "10.20.1.8"}}),
    );
    let drift = machine.wait("the drift shows", || {
        Some(run(&estate, "plan --check")).filter(|ran| ran.code == 3)
    });
    drift
        .expect(3, "proxy.noProxy: by.hand -> .corp.example")
        .expect(3, "10.20.1.8 -> 10.20.1.7 (needs a new VM)");
}

#[test]
fn what_a_node_says_of_itself_gets_it_no_other_nodes_name_or_update() {
    let (mut estate, machine) = updatable("ssm", json!({}));
    estate.edit(json!({"defaults": {"labels": {"tier": "b"}}, "pools": {"web": {"nodes": ["node-01", "web-02", "web-03", "web-04"]}, "db": {"nodes": ["db-01"]}}}));
    estate.issue(&machine, "db-01");
    let add = |name: &str, labels: &[(&str, &str)], edit: &dyn Fn(String) -> String| {
        let mut node = node_of(&machine);
        node.name = name.into();
        node.labels.extend(
            labels
                .iter()
                .map(|(key, value)| ((*key).into(), (*value).into())),
        );
        node.annotations
            .values_mut()
            .for_each(|text| *text = edit(text.clone()));
        machine.world().cloud.nodes.insert(name.into(), node);
    };
    let forged = |text: String| {
        text.replace(
            r#""given":{"#,
            &format!(r#""given":{{"kubernetes.node-labels.\"{PIN}\"":"x","motd":"\u001b[2J","#),
        )
    };
    let long_ago = |text: String| text.replace(r#""at":"20"#, r#""at":"19"#);
    add("mi-ffffffffffffffff1", &[], &|text| text);
    add("mi-ffffffffffffffff2", &[(NAME, "db-01")], &|text| text);
    add(
        "mi-ffffffffffffffff3",
        &[(NAME, "web-02"), (PIN, "web-02")],
        &|text| long_ago(forged(text)),
    );
    add("mi-ffffffffffffffff4", &[(NAME, "web-02")], &|text| text);
    add("not-by-ssm", &[(NAME, "web-03")], &|text| text);

    let ran = estate.run("apply --yes --json").expect(3, "have this name");
    assert_eq!(
        ran.column("result"),
        "db-01 skipped, node-01 skipped, web-02 skipped, web-03 skipped, web-04 skipped"
    );
    assert_eq!(
        ran.column("action"),
        "db-01 rebuild, node-01 update, web-02 update, web-03 rebuild, web-04 create"
    );
    assert!(
        !ran.said.contains('\u{1b}') && ran.said.contains("it is silent"),
        "{}",
        ran.said
    );
    let world = machine.world();
    assert_eq!(
        world
            .cloud
            .nodes
            .values()
            .filter(|node| node.labels.contains_key(PIN))
            .count(),
        1
    );
    assert!(
        !world
            .cloud
            .objects
            .keys()
            .any(|path| path.contains("/secrets/"))
    );
}

#[test]
fn nothing_is_planned_from_a_cluster_or_a_file_that_cannot_be_read() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    machine.world().network().cluster_fault = Some(ClusterFault::Answers(503));
    assert_eq!(
        estate
            .run("plan --check")
            .expect(1, "cannot list the Nodes")
            .out,
        ""
    );
    for (agent, said) in [
        (json!({"update_timeout": "1h"}), "a time from 10s to 20m"),
        (json!({"update_timeout": 300}), "such as 5m"),
        (
            json!({"update_timeout": "5m", "report": false}),
            "remove `report`, or `updates`",
        ),
    ] {
        estate.edit(json!({"defaults": {"agent": agent}}));
        assert_eq!(estate.run("apply --yes").expect(78, said).out, "");
    }
}

#[test]
fn a_node_whose_reports_are_off_is_not_silent() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let machine = machine.holding(&[Unit::Agent]);
    machine.world().agent.kill();
    for node in machine.world().cloud.nodes.values_mut() {
        let report = node.annotations.get_mut("hybrid-agent/status").unwrap();
        *report = report.replace(r#""at":"20"#, r#""at":"19"#);
    }
    estate.run("plan").expect(0, "it is silent");
    estate.edit(json!({"defaults": {"agent": {"report": false, "updates": false}}}));
    assert!(!estate.run("plan").expect(0, "").said.contains("silent"));
}

#[test]
fn every_command_takes_the_keys_of_a_node_config_in_any_case() {
    let (mut estate, _machine) = updatable("ssm", json!({}));
    let cluster = json!({"name": null, "region": null, "Name": "lab", "Region": "us-west-2"});
    estate.edit(json!({"defaults": {"cluster": cluster}}));
    estate.run("check").expect(0, "valid");
    estate.run("status").expect(0, "1 configured");
    estate.run("apply --yes").expect(0, "Done with 1 node");
    estate.assert_no_changes();
}

#[test]
fn paths_are_compared_whole_even_if_a_message_would_withhold_them() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    let metrics = |site: &str| json!({"defaults": {"agent": {"metrics_file": format!("/var/lib/metrics/site={site}.prom")}}});
    estate.edit(metrics("fra"));
    against(&mut estate, metrics("ams"), "--check").expect(3, "agent.metrics_file: ");
}

#[test]
fn a_value_is_secret_by_where_it_comes_from_and_not_by_its_words() {
    let machine = Machine::default();
    let mut estate = Estate::new(&machine, &["web-01"], &[]);
    let pods = |count: u32| json!({"defaults": {"kubelet": {"config": {"maxPods": count}}}});
    estate.edit(pods(30));
    estate.put("old.yaml", estate.read("fleet.yaml"));
    estate.edit(pods(60));
    estate.edit(json!({"defaults": {"settings": {"motd": {"fromEnv": "MOTD"}}}}));
    let mut plan = estate.command("plan --against old.yaml");
    Ran::of(plan.env("MOTD", "60").output().unwrap())
        .expect(0, "kubelet maxPods: 30 -> 60")
        .expect(0, "settings.motd: + (not shown)");
}
