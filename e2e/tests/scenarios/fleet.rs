//! `hybridctl render`.

use crate::folder::Folder;
use crate::support::*;

#[test]
fn all_output_passes_check_is_repeatable_and_keeps_secrets_private() {
    let folder = Folder::rendered();
    let output = folder.output();
    assert_eq!(output.len(), 4 * 3 + 2 + 2);
    for (name, (mode, content)) in &output {
        let is_public = name.starts_with("out/pools") || name.ends_with("images.txt");
        assert!(is_public || *mode == 0o600, "{name}");
        if is_public {
            hybrid_e2e::sim::assert_no_secret(content);
            assert!(!content.contains("mirror-password"));
        }
        if name.ends_with("toml") || name.ends_with("guestinfo") {
            assert_eq!(folder.run(&format!("check {name}")).0, 0, "{name}");
        }
    }
    let guestinfo = folder.read("out/nodes/db-01.guestinfo");
    assert_eq!(
        hybrid_e2e::gunzip(&hybrid_e2e::unbase64(&guestinfo).unwrap()),
        folder.read("out/nodes/db-01.toml")
    );
    assert_eq!(
        folder.read("out/guestinfo.json").parse::<Value>().unwrap()["db-01"],
        guestinfo
    );
    assert_eq!(folder.read("out/images.txt").lines().count(), 3);
    assert_eq!((folder.render().0, folder.output()), (0, output));
}

#[test]
fn layers_become_settings() {
    let folder = Folder::new();
    folder.edit("      db-01: {}", "      db-01:\n        labels: {id: '{node}', tier: null}\n        instance: {localStorage: {strategy: RAID0}}\n        settings: {kubernetes: {static-pods: {a: {manifest: {fromText: 'n: {node}'}}}}}");
    assert_eq!(folder.render().0, 0);
    let [first, second, pool] =
        ["nodes/db-01", "nodes/db-02", "pools/database"].map(|name| folder.settings(name));
    let label = |settings: &Value, name: &str| settings["kubernetes"]["node-labels"][name].clone();
    assert_eq!(
        [label(&first, "id"), label(&second, "tier")],
        ["db-01", "db"]
    );
    // The first node took the pool's label out, and one from the OVA could never be removed.
    assert!(label(&first, "tier").is_null() && label(&pool, "tier").is_null());
    assert_eq!(
        first["kubernetes"]["static-pods"]["a"]["manifest"],
        base64("n: db-01")
    );
    assert_eq!(
        first["bootstrap-commands"]["local-storage"]["commands"][0][2],
        "init"
    );
    assert_eq!(second["kubernetes"]["max-pods"], 30);
    assert_eq!(pool["kernel"]["sysctl"]["vm.max_map_count"], "262144");
    assert_eq!(pool["pki"].as_object().unwrap().len(), 1);
    let credentials = second["container-registry"]["credentials"]
        .as_array()
        .unwrap();
    assert_eq!(
        Vec::from_iter(credentials.iter().map(|c| &c["registry"])),
        ["mirror.example", "public.ecr.aws", "registry.example"]
    );
}

#[test]
fn a_node_boots_from_its_own_file_with_little_left_to_change() {
    let folder = Folder::rendered();
    for (node, commits) in [("web-01", 2), ("db-02", 1)] {
        let machine = folder.boot(&[&folder.read(&format!("out/nodes/{node}.toml"))], node);
        assert_eq!(machine.commit_count(), commits);
        assert!(
            machine.world().store.commits[0].len() <= 5
                && machine.world().container_restarts.is_empty()
        );
    }
}

#[test]
fn an_update_with_a_new_certificate_restarts_only_the_agent() {
    let folder = Folder::rendered();
    let machine = folder.boot(&[&folder.read("out/nodes/db-01.toml")], "db-01");
    let renewed = machine.world().cloud.authority.issue("db-01");
    folder.write("fleet/pki/db-01.crt", &renewed.certificate);
    folder.write("fleet/pki/db-01.key", &renewed.key);
    assert_eq!(folder.render().0, 0);
    machine.apply(&folder.settings("nodes/db-01.update"));
    machine.until("the key is replaced", |w| {
        w.read(&format!("{OWN}/pki/node.key")).as_ref() == Some(&renewed.key)
    });
    machine.joined();
    let world = machine.world();
    assert_eq!(
        (world.kubelet_restarts, &world.container_restarts),
        (1, &[("hybrid-setup".into(), 1)].into())
    );
}

#[test]
fn every_problem_is_listed_at_its_place_and_nothing_is_written() {
    let folder = Folder::rendered();
    let before = folder.output();
    folder.edit(
        "[web-01, web-02]",
        "[web-01, ../web, a/b, db-01]\n    proxy:\n    kublet: {}",
    );
    folder.edit("maxPods: 30}", "maxPods: many}\n      db-03: {}");
    folder.edit("time-servers", "time-server");
    folder.write("fleet/pki/db-01.key", folder.read("fleet/pki/db-02.key"));
    let (code, output) = folder.render();
    assert_eq!(code, 78);
    for expected in [
        "general.nodes[1]",
        "general.nodes[2]",
        "already a node",
        "cannot unset",
        "did you mean `kubelet`",
        "db-02.kubelet.config.maxPods",
        "db-03.crt cannot be read",
        "line 22, defaults.settings.ntp.time-server",
        "privateKeyFile (fleet/pki/db-01.key)",
    ] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
    assert_eq!(folder.output(), before);
    assert_eq!(folder.run("render fleet.yaml --out new/out").0, 78);
    assert!(!folder.0.path().join("new").exists());
}

#[test]
fn names_stay_text_and_a_removed_node_leaves_nothing() {
    let folder = Folder::rendered();
    for nodes in ["[010, no, 1e3]", "{010: , no: {}, 1e3: {}}"] {
        hybrid_e2e::copy_examples(folder.0.path());
        folder.edit("[web-01, web-02]", nodes);
        assert_eq!(folder.render().0, 0);
        for name in ["010", "no", "1e3"] {
            assert_eq!(
                folder.settings(&format!("nodes/{name}"))["kubernetes"]["node-labels"]["hybrid-agent/name"],
                name
            );
        }
        assert!(!format!("{:?}", folder.output()).contains("web-01"));
    }
}

#[test]
fn files_from_windows_give_the_same_bytes() {
    let folder = Folder::rendered();
    let before = folder.output();
    for name in [
        "fleet.yaml",
        "fleet/lab.json",
        "fleet/activation.secret",
        "fleet/mirror.secret",
        "fleet/ops.pub",
        "fleet/corp-root.pem",
        "fleet/pki/db-01.key",
    ] {
        folder.write(name, utf16(&folder.read(name).replace('\n', "\r\n")));
    }
    assert_eq!((folder.render().0, folder.output()), (0, before));
}

#[test]
fn what_is_said_in_two_ways_is_merged_or_pointed_out() {
    let with = |keys: &str| {
        let folder = Folder::new();
        folder.edit("    nodes: [web", &format!("    {keys}\n    nodes: [web"));
        (folder.render(), folder)
    };
    for (keys, code, saying) in [
        (
            "settings: {network: {https-proxy: other.example}}",
            78,
            "settings.network.https-proxy would be replaced",
        ),
        ("cluster: {name: prod}", 78, "another cluster"),
        (
            "kubelet: {config: {maxPods: 30}, flags: [--max-pods=9]}",
            0,
            "--max-pods replaces",
        ),
        ("settings: {motd: {fromText: a}}", 78, "settings.motd"),
        (
            "settings: {kubernetes: {static-pods: {a: {manifest: {fromText: a, fromFile: b}}}}}",
            78,
            "one of `fromFile`",
        ),
        (
            "settings: {kubernetes: {static-pods: {a: {manifest: {fromText: 'a-{node}'}}}}}",
            0,
            "4 nodes",
        ),
        (
            "registryMirror: {passwordFile: s3cr3tmarker}",
            78,
            "the file cannot be read",
        ),
    ] {
        let ((found, output), _) = with(keys);
        assert!(found == code && output.contains(saying), "{keys}: {output}");
    }
    let mirror = "container-registry: {mirrors: [{registry: docker.io, endpoint: [a.example]}]}";
    let (_, folder) = with(&format!(
        "settings: {{{mirror}, bootstrap-commands: {{a: {{commands: [[apiclient, set, password=a]]}}}}}}"
    ));
    let pool = folder.settings("pools/general");
    assert_eq!(
        pool["container-registry"]["mirrors"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert!(pool["bootstrap-commands"].is_null());
}
