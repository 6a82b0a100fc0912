//! Sites, labels, taints and ranges, and how a fleet's problems are told.

use crate::folder::Folder;
use crate::support::*;

#[test]
fn a_node_is_the_defaults_then_its_site_its_pool_and_itself() {
    let folder = Folder::with(
        "  labels: {a: defaults, b: defaults, c: defaults, d: defaults, e: defaults}
  taints: {x: ':NoSchedule'}
sites:
  fra: {labels: {b: site, c: site, d: site}}
  ams: {}
pools:
  web:
    site: fra
    labels: {c: pool, d: pool, zero: 010}
    taints: {dedicated: 'web:NoSchedule'}
    nodes:
      one: {labels: {d: node, e: null}}
      two: {site: ams, taints: {x: null}}
",
    );
    assert_eq!(folder.renders(), "out: 2 nodes in 1 pool\n");
    let node = folder
        .boot(&[&folder.read("out/nodes/one.toml")], "one")
        .joined();
    let label = |name: &str| node.labels.get(name).map_or("", String::as_str);
    assert_eq!(
        ["a", "b", "c", "d", "e", "zero"].map(label),
        ["defaults", "site", "pool", "node", "", "010"]
    );
    assert_eq!(node.taints.len(), 2);
    assert_eq!(folder.labels("two")["b"], "defaults");
    assert_eq!(
        folder.settings("nodes/two")["kubernetes"]["node-taints"],
        json!({"dedicated": "web:NoSchedule"})
    );
}

#[test]
fn a_list_that_drops_a_taint_is_pointed_out() {
    let folder = Folder::with(
        "pools:
  web:
    kubelet: {flags: ['--register-with-taints=dedicated=db:NoSchedule']}
    nodes: {one: {kubelet: {flags: [--node-labels=a=b]}}}
",
    );
    let output = folder.renders();
    assert!(
        output.contains("drops the taint dedicated") && output.contains("`labels` and `taints`"),
        "{output}"
    );
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (keys, saying) in [
        ("site: fra", "there is no site `fra`"),
        ("labels: {a: 'b,c=d'}", "labels.a"),
        (
            "labels: {hybrid-agent/name: other}",
            "always holds the node's name",
        ),
        ("taints: {a: 'b:Sometimes'}", "taints.a"),
        ("os: {variant: windows}", "a variant such as"),
        (
            "os: {version: 1.20.0, variant: vmware-k8s-1.33}",
            "os-too-old",
        ),
    ] {
        Folder::with_pool(keys).refuses(saying);
    }
}

#[test]
fn ranges_keep_their_width_and_an_absurd_one_is_refused() {
    let with = |names: &str| Folder::with(&format!("pools: {{web: {{nodes: [{names}]}}}}"));
    let folder = with("'a-[08-10]', 'r[1-2]-[9-10]x'");
    folder.renders();
    let all: Value = folder.read("out/guestinfo.json").parse().unwrap();
    assert_eq!(
        Vec::from_iter(all.as_object().unwrap().keys()),
        ["a-08", "a-09", "a-10", "r1-10x", "r1-9x", "r2-10x", "r2-9x"]
    );
    for (names, saying) in [
        ("'a-[1-50001]'", "50,000 nodes"),
        ("'a-[1-99999999999999999999999]'", "50,000 nodes"),
        ("'a-[1-1000][1-1000]'", "50,000 nodes"),
        ("'a-[1-30000]', 'b-[1-30000]'", "50,000 nodes"),
        ("'a-[5-1]'", "from its lower end"),
        ("'a-[1-3'", "no name and no range"),
        ("'a-[1-3]', a-2", "already a node"),
    ] {
        with(names).refuses(saying);
    }
}

#[test]
fn two_nodes_cannot_share_an_identity() {
    for (from, to, saying) in [
        ("{node}", "db-01", "the certificate is also that of db-01"),
        (
            "        roleArn",
            "        nodeName: db-01\n        roleArn",
            "the node name, db-01, is also",
        ),
        (
            "    nodes: [web",
            "    settings: {kubernetes: {node-ip: 10.0.0.1}}\n    nodes: [web",
            "the address, 10.0.0.1, is also",
        ),
        (
            "    labels: {tier",
            "    kubelet: {flags: ['--provider-id=eks-hybrid:///us-west-2/lab/a']}\n    labels: {tier",
            "the provider ID",
        ),
    ] {
        let folder = Folder::new();
        folder.edit(from, to);
        folder.refuses(saying);
    }
}

#[test]
fn a_narrowed_render_sees_a_clash_with_another_node() {
    let folder = Folder::new();
    folder.edit("{node}", "db-01");
    let (code, output) = folder.run("render fleet.yaml --out out --node db-01");
    assert!(code == 78 && output.contains("same-identity"), "{output}");
}

#[test]
fn a_layers_problem_is_told_once_and_each_nodes_own_by_name() {
    let folder = Folder::with("pools: {web: {nodes: ['web-[001-300]']}}");
    folder.edit("registry.example/hybrid-agent:0.2.0", "Hybrid-Agent");
    let output = folder.refuses("line 2, defaults.image");
    assert!(
        output.contains("(300 nodes, such as web-001)") && output.lines().count() < 5,
        "{output}"
    );

    let (folder, authority) = (Folder::new(), hybrid_e2e::pki::Authority::root("Other"));
    for name in ["db-01", "db-02"] {
        let ending = authority.issue_for(name, valid_for(10 * 86_400));
        folder.write(&format!("fleet/pki/{name}.crt"), ending.certificate);
        folder.write(&format!("fleet/pki/{name}.key"), ending.key);
    }
    let output = folder.renders();
    assert!(
        output.contains("certificate-expiring")
            && output.contains("db-01")
            && output.contains("db-02"),
        "{output}"
    );
}

#[test]
fn a_files_content_arrives_as_it_was_typed() {
    let folder = Folder::with_pool(
        r#"write_files: [{path: /etc/a, content: "${node} {node} {other} \x7f\x9d\u2028\ufeff"}]"#,
    );
    folder.renders();
    assert_eq!(folder.run("check out/nodes/web-07.toml").0, 0);
    let machine = folder.boot(&[&folder.read("out/nodes/web-07.toml")], "web-07");
    assert_eq!(
        machine.read("/etc/a").unwrap(),
        "${node} web-07 {other} \x7f\u{9d}\u{2028}\u{feff}"
    );
}

#[test]
fn a_file_for_a_setting_loses_what_windows_added() {
    let folder =
        Folder::with_pool("settings: {pki: {corp: {data: {fromFile: ca.pem}, trusted: true}}}");
    let clean = folder.read("fleet/corp-root.pem");
    for content in [format!("\u{feff}{clean}").into_bytes(), utf16(&clean)] {
        folder.write("ca.pem", content);
        folder.renders();
        assert_eq!(
            folder.settings("nodes/web-07")["pki"]["corp"]["data"],
            base64(&clean)
        );
    }
}

#[test]
fn an_entry_may_have_the_name_of_a_base64_setting() {
    let folder = Folder::with_pool(
        "settings: {bootstrap-containers: {config: {source: 'registry.example/a:1', mode: once, user-data: {fromText: a}}}}",
    );
    folder.renders();
    assert_eq!(
        folder.settings("nodes/web-07")["bootstrap-containers"]["config"]["user-data"],
        base64("a")
    );
}

#[test]
fn a_mirror_that_misses_the_agents_image_is_pointed_out() {
    let output = Folder::with_pool("registryMirror: {endpoint: 'https://mirror.example', registries: [docker.io, public.ecr.aws]}").renders();
    assert!(
        output.contains("registry.example, which is not listed"),
        "{output}"
    );
}

#[test]
fn null_takes_out_a_taint_from_settings_and_says_so_of_one_in_a_flag() {
    let folder = Folder::with(
        "  settings: {kubernetes: {node-taints: {a: ['x:NoSchedule'], b: ['x:NoSchedule']}}}
  kubelet: {flags: [--node-labels=c=1]}
pools: {web: {nodes: {one: {taints: {a: null}, labels: {c: null}}}}}",
    );
    assert!(folder.renders().contains("the label c comes from the list"));
    assert_eq!(
        folder.settings("nodes/one")["kubernetes"]["node-taints"],
        json!({"b": ["x:NoSchedule"]})
    );
}

#[test]
fn a_pools_file_loses_only_what_its_sites_complete_however_it_is_narrowed() {
    let folder = Folder::with(
        "  caBundleFiles: [fleet/corp-root.pem]
  proxy: {noProxy: [.corp.example]}
sites:
  fra: {proxy: {url: 'http://fra.example:3128'}, image: 'fra.example/agent:1'}
  ams: {proxy: {url: 'http://ams.example:3128'}, image: 'ams.example/agent:1'}
pools: {web: {nodes: {one: {site: fra}, two: {site: ams}}}}",
    );
    folder.edit("  image: registry.example/hybrid-agent:0.2.0\n", "");
    folder.renders();
    assert!(folder.settings("pools/web")["pki"].is_object());
    let before = folder.output();
    assert_eq!(
        (
            folder.run("render fleet.yaml --out out --site ams").0,
            folder.output()
        ),
        (0, before)
    );
    folder.edit("site: fra", "site: FRB");
    assert!(
        folder
            .run("check fleet.yaml --site ams")
            .1
            .contains("there is no site `FRB`")
    );
}

#[test]
fn the_older_spellings_of_mirrors_and_logins_merge_with_the_fleets_mirror() {
    let rendered = |registry: &str| {
        let folder = Folder::with_pool(&format!(
            "registryMirror: {{endpoint: 'https://m.example', username: a, password: b}}, settings: {{container-registry: {{{registry}}}}}"
        ));
        folder.renders();
        folder.settings("nodes/web-07")["container-registry"].take()
    };
    let login = "[{registry: quay.io, username: c, password: d}]";
    assert_eq!(
        rendered(&format!(
            "mirrors: {{quay.io: ['https://q.example']}}, creds: {login}"
        )),
        rendered(&format!(
            "mirrors: [{{registry: quay.io, endpoint: ['https://q.example']}}], credentials: {login}"
        ))
    );
}

#[test]
fn a_mirrors_endpoint_holds_nothing_but_its_address() {
    for endpoint in [
        "https://:s3cr3tmarker@m.example",
        "https://m.example/a?b",
        "https://m.example/a b",
    ] {
        Folder::with_pool(&format!("registryMirror: {{endpoint: '{endpoint}'}}"))
            .refuses("a URL such as");
    }
}

#[test]
fn a_dropped_label_is_pointed_out_however_its_flag_is_spelt() {
    let folder = Folder::with(
        "  kubelet: {flags: [--node_labels=c=1]}\npools: {web: {nodes: [one], kubelet: {flags: [--max-pods=9]}}}",
    );
    assert!(folder.renders().contains("drops the label c"));
}

#[test]
fn binary_content_is_decoded_as_in_user_data() {
    for (encoding, content) in [("''", base64("hi")), ("b64", base64(base64("hi")))] {
        let folder = Folder::with_pool(&format!(
            "write_files: [{{path: /etc/a, encoding: {encoding}, content: !!binary {content}}}]"
        ));
        folder.renders();
        let machine = folder.boot(&[&folder.read("out/nodes/web-07.toml")], "web-07");
        assert_eq!(machine.read("/etc/a").unwrap(), "hi");
    }
}

#[test]
fn a_key_that_the_tagged_release_refuses_is_pointed_out() {
    for (tag, key, warns) in [
        ("0.1.0", "report", true),
        ("0.2.0", "report", false),
        ("v0.2.0", "updates", true),
        ("0.3.0", "updates", false),
        ("mine", "updates", false),
    ] {
        let said = Folder::with_pool(&format!(
            "image: 'a.example/hybrid-agent:{tag}', agent: {{{key}: false}}"
        ))
        .renders();
        assert_eq!(
            said.contains("which refuses this key"),
            warns,
            "{tag}: {said}"
        );
    }
}

#[test]
fn a_missing_file_names_the_command_that_makes_it() {
    let folder = Folder::new();
    assert_eq!(folder.shell("rm fleet/pki/db-01.crt").0, 0);
    assert!(
        folder
            .render()
            .1
            .contains("make it with `hybridctl pki issue`")
    );
    assert_eq!(folder.shell("rm fleet/lab.json").0, 0);
    folder.refuses("make it with `aws eks describe-cluster`");
}
