//! `hybridctl render`.

use crate::support::*;
use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, path::Path};
use tempfile::TempDir;

/// A copy of the example fleet.
pub struct Site(pub TempDir);

impl Site {
    pub fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        hybrid_e2e::copy_examples(site.0.path());
        site
    }

    pub fn rendered() -> Self {
        let site = Self::new();
        assert_eq!(site.render(), (0, "out: 4 nodes in 2 pools\n".into()));
        site
    }

    pub fn run(&self, line: &str) -> (i32, String) {
        outcome(hybridctl(self.0.path()).args(line.split(' ')))
    }

    pub fn render(&self) -> (i32, String) {
        self.run("render fleet.yaml --out out")
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), content).unwrap();
    }

    pub fn edit(&self, from: &str, to: &str) {
        assert!(self.read("fleet.yaml").contains(from), "{from}");
        self.write("fleet.yaml", self.read("fleet.yaml").replace(from, to));
    }

    pub fn settings(&self, name: &str) -> Value {
        toml::from_str::<Value>(&self.read(&format!("out/{name}.toml"))).unwrap()["settings"].take()
    }

    /// Every file of the output, with its mode.
    pub fn output(&self) -> BTreeMap<String, (u32, String)> {
        let listing = hybrid_e2e::ova::run(self.0.path(), "find out -type f");
        let mode = |name| {
            self.0
                .path()
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777
        };
        listing
            .lines()
            .map(|name| (name.into(), (mode(name), self.read(name))))
            .collect()
    }

    /// Boots from these sources of user-data, of which the later win.
    pub fn boot(&self, sources: &[&str], node: &str) -> Machine {
        let machine = Machine::default();
        let (last, earlier) = sources.split_last().unwrap();
        let anchor = pem::parse(self.read("fleet/corp-root.pem")).unwrap();
        machine
            .world()
            .cloud
            .trust_anchors
            .push(anchor.into_contents());
        // The example's proxy does not exist, so the agent must reach the stand-ins directly.
        machine
            .world()
            .environment
            .insert("NO_PROXY".into(), "127.0.0.0/8".into());
        earlier
            .iter()
            .for_each(|source| machine.world().read_user_data(source).unwrap());
        machine.boot(last);
        let joined = machine.joined();
        assert_eq!(joined.labels["hybrid-agent/name"], node);
        assert_eq!(
            joined.name,
            machine.world().instance_id().unwrap_or(node.into())
        );
        assert_eq!(
            joined.provider_id,
            Some(format!("eks-hybrid:///us-west-2/lab/{}", joined.name))
        );
        assert_eq!(machine.status()["warnings"], json!([]));
        machine
    }
}

#[test]
fn all_output_passes_check_is_repeatable_and_keeps_secrets_private() {
    let site = Site::rendered();
    let output = site.output();
    assert_eq!(output.len(), 4 * 3 + 2 + 2);
    for (name, (mode, content)) in &output {
        let is_public = name.starts_with("out/pools") || name.ends_with("images.txt");
        assert!(is_public || *mode == 0o600, "{name}");
        if is_public {
            hybrid_e2e::sim::assert_no_secret(content);
            assert!(!content.contains("mirror-password"));
        }
        if name.ends_with("toml") || name.ends_with("guestinfo") {
            assert_eq!(site.run(&format!("check {name}")).0, 0, "{name}");
        }
    }
    let guestinfo = site.read("out/nodes/db-01.guestinfo");
    assert_eq!(
        hybrid_e2e::gunzip(&hybrid_e2e::unbase64(&guestinfo).unwrap()),
        site.read("out/nodes/db-01.toml")
    );
    assert_eq!(
        site.read("out/guestinfo.json").parse::<Value>().unwrap()["db-01"],
        guestinfo
    );
    assert_eq!(site.read("out/images.txt").lines().count(), 3);
    assert_eq!((site.render().0, site.output()), (0, output));
}

#[test]
fn layers_become_settings() {
    let site = Site::new();
    site.edit("      db-01: {}", "      db-01:\n        kubelet: {flags: ['--node-labels=id={node}']}\n        instance: {localStorage: {strategy: RAID0}}\n        settings: {kubernetes: {static-pods: {a: {manifest: {fromText: 'n: {node}'}}}}}");
    assert_eq!(site.render().0, 0);
    let [first, second, pool] =
        ["nodes/db-01", "nodes/db-02", "pools/database"].map(|name| site.settings(name));
    let label = |settings: &Value, name: &str| settings["kubernetes"]["node-labels"][name].clone();
    assert_eq!(
        [label(&first, "id"), label(&second, "tier")],
        ["db-01", "db"]
    );
    // The first node's list replaced the pool's, and a label from the OVA could never be removed.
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
    let site = Site::rendered();
    for (node, commits) in [("web-01", 2), ("db-02", 1)] {
        let machine = site.boot(&[&site.read(&format!("out/nodes/{node}.toml"))], node);
        assert_eq!(machine.commit_count(), commits);
        assert!(
            machine.world().store.commits[0].len() <= 5
                && machine.world().container_restarts.is_empty()
        );
    }
}

#[test]
fn an_update_with_a_new_certificate_restarts_only_the_agent() {
    let site = Site::rendered();
    let machine = site.boot(&[&site.read("out/nodes/db-01.toml")], "db-01");
    let renewed = machine.world().cloud.authority.issue("db-01");
    site.write("fleet/pki/db-01.crt", &renewed.certificate);
    site.write("fleet/pki/db-01.key", &renewed.key);
    assert_eq!(site.render().0, 0);
    machine.apply(&site.settings("nodes/db-01.update"));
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
    let site = Site::rendered();
    let before = site.output();
    site.edit(
        "[web-01, web-02]",
        "[web-01, ../web, a/b, db-01]\n    proxy:\n    kublet: {}",
    );
    site.edit("maxPods: 30}", "maxPods: many}\n      db-03: {}");
    site.edit("time-servers", "time-server");
    site.write("fleet/pki/db-01.key", site.read("fleet/pki/db-02.key"));
    let (code, output) = site.render();
    assert_eq!(code, 78);
    for expected in [
        "general.nodes[1]",
        "general.nodes[2]",
        "already a node",
        "cannot unset",
        "did you mean `kubelet`",
        "db-02.kubelet.config.maxPods",
        "db-03.crt cannot be read",
        "line 21, defaults.settings.ntp.time-server",
        "privateKeyFile (fleet/pki/db-01.key)",
    ] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
    assert_eq!(site.output(), before);
    assert_eq!(site.run("render fleet.yaml --out new/out").0, 78);
    assert!(!site.0.path().join("new").exists());
}

#[test]
fn names_stay_text_and_a_removed_node_leaves_nothing() {
    let site = Site::rendered();
    for nodes in ["[010, no, 1e3]", "{010: , no: {}, 1e3: {}}"] {
        hybrid_e2e::copy_examples(site.0.path());
        site.edit("[web-01, web-02]", nodes);
        assert_eq!(site.render().0, 0);
        for name in ["010", "no", "1e3"] {
            assert_eq!(
                site.settings(&format!("nodes/{name}"))["kubernetes"]["node-labels"]["hybrid-agent/name"],
                name
            );
        }
        assert!(!format!("{:?}", site.output()).contains("web-01"));
    }
}

#[test]
fn files_from_windows_give_the_same_bytes() {
    let site = Site::rendered();
    let before = site.output();
    for name in [
        "fleet.yaml",
        "fleet/lab.json",
        "fleet/activation.secret",
        "fleet/mirror.secret",
        "fleet/ops.pub",
        "fleet/corp-root.pem",
        "fleet/pki/db-01.key",
    ] {
        let text = format!("\u{feff}{}", site.read(name).replace('\n', "\r\n"));
        site.write(
            name,
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
        );
    }
    assert_eq!((site.render().0, site.output()), (0, before));
}

#[test]
fn a_file_of_the_operators_in_the_output_is_not_deleted() {
    let site = Site::rendered();
    site.write("out/nodes/notes.toml", "mine");
    assert_eq!(site.render().0, 78);
    assert_eq!(site.read("out/nodes/notes.toml"), "mine");
}

/// Each table of the schema that takes only certain keys, with its JSON pointer in a layer.
fn closed_tables<'a>(schema: &'a Value, pointer: String, found: &mut Vec<(String, Vec<&'a str>)>) {
    if let Some(properties) = schema["properties"].as_object() {
        found.push((
            pointer.clone(),
            properties.keys().map(String::as_str).collect(),
        ));
        for (key, inner) in properties {
            closed_tables(inner, format!("{pointer}/{key}"), found);
        }
    } else if schema["items"].is_object() {
        closed_tables(&schema["items"], format!("{pointer}/0"), found);
    }
}

#[test]
fn the_schema_has_the_keys_that_render_takes_at_every_depth() {
    // Known to `render` only so that it can say why it refuses or ignores them.
    const LEFT_OUT: [&str; 10] = [
        "enableOutpost",
        "id",
        "mountPath",
        "disabledMounts",
        "environment",
        "network",
        "maxPodsExpression",
        "baseRuntimeSpec",
        "awsConfigPath",
        "source",
    ];
    let site = Site::new();
    let schema: Value = site.run("schema").1.parse().unwrap();
    let mut tables = Vec::new();
    closed_tables(&schema["definitions"]["layer"], String::new(), &mut tables);
    assert_eq!(tables.len(), 14);
    for (pointer, keys) in tables {
        let findings_with = |key: &str| {
            let nested = |inner, name| match name {
                "0" => json!([inner]),
                name => json!({name: inner}),
            };
            let layer = pointer
                .rsplit_terminator('/')
                .filter(|name| !name.is_empty())
                .fold(json!({key: "x"}), nested);
            site.write(
                "fleet.yaml",
                json!({"defaults": layer, "pools": {"a": {"nodes": ["b"]}}}).to_string(),
            );
            site.render().1
        };
        for key in &keys {
            assert!(
                !findings_with(key).contains("unknown-key"),
                "{pointer}/{key}"
            );
        }
        let output = findings_with("zzzzzzzz");
        let listed = output
            .lines()
            .find_map(|line| line.split_once("or use one of "))
            .expect(&pointer)
            .1;
        let mut lacking = listed
            .split(", ")
            .filter(|key| !keys.contains(key) && !LEFT_OUT.contains(key));
        assert_eq!(lacking.next(), None, "{pointer}");
    }
}

#[test]
fn each_command_has_an_example_and_a_completion() {
    let run = |line: &str| outcome(hybridctl(Path::new("/")).args(line.split(' '))).1;
    for command in [
        "check",
        "render",
        "ova",
        "activation create",
        "activation list",
        "node list",
        "node remove",
        "schema",
    ] {
        assert!(
            run(&format!("{command} --help")).contains(&format!("Example:\n  hybridctl {command}")),
            "{command}"
        );
    }
    assert!(run("completions zsh").contains("--code-file"));
}

#[test]
#[ignore = "needs OpenSSL 3"]
fn the_documented_loop_issues_certificates_that_join() {
    let site = Site::new();
    fs::remove_dir_all(site.0.path().join("fleet/pki")).unwrap();
    site.write(
        "issue.sh",
        hybrid_e2e::documented("vsphere.md", "-out ca.crt")
            + &hybrid_e2e::documented("vsphere.md", "-CAkey"),
    );
    hybrid_e2e::ova::run(site.0.path(), "bash -e issue.sh");
    site.write("fleet/corp-root.pem", site.read("ca.crt"));
    site.edit("fleet/pki/", "pki/");
    assert_eq!(site.render(), (0, "out: 4 nodes in 2 pools\n".into()));
    site.boot(&[&site.read("out/nodes/db-02.toml")], "db-02");
}

#[test]
fn what_is_said_in_two_ways_is_merged_or_pointed_out() {
    let with = |keys: &str| {
        let site = Site::new();
        site.edit("    nodes: [web", &format!("    {keys}\n    nodes: [web"));
        (site.render(), site)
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
    let (_, site) = with(&format!(
        "settings: {{{mirror}, bootstrap-commands: {{a: {{commands: [[apiclient, set, password=a]]}}}}}}"
    ));
    let pool = site.settings("pools/general");
    assert_eq!(
        pool["container-registry"]["mirrors"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert!(pool["bootstrap-commands"].is_null());
}
