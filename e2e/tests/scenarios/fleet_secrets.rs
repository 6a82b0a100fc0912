//! Where a fleet's secrets come from, and where they may not go.

use crate::folder::Folder;
use crate::support::*;
use std::fs;

fn with_login(password: &str) -> Folder {
    Folder::with(&format!(
        "  registryMirror: {{endpoint: 'https://mirror.example', username: pull, {password}}}\npools: {{web: {{nodes: [one, two]}}}}\n"
    ))
}

fn password_of(folder: &Folder, node: &str) -> Value {
    folder.settings(&format!("nodes/{node}"))["container-registry"]["credentials"][0]["password"]
        .take()
}

#[test]
fn a_variable_is_needed_by_render_and_not_by_check() {
    let folder = with_login("password: {fromEnv: PASSWORD}");
    let (code, output) = folder.run("check fleet.yaml");
    assert!(
        code == 0 && output.contains("passed over 1 absent secret") && output.contains("$PASSWORD"),
        "{output}"
    );
    // A CI system gives a secret that it lacks as an empty variable.
    for start in ["", "PASSWORD="] {
        let (code, output) =
            folder.shell(&format!("{start} hybridctl render fleet.yaml --out out"));
        assert!(
            code == 78 && output.contains("PASSWORD is unset"),
            "{output}"
        );
    }
    assert_eq!(
        folder
            .shell("PASSWORD='{node} a: b' hybridctl render fleet.yaml --out out")
            .0,
        0
    );
    assert_eq!(password_of(&folder, "two"), "{node} a: b");
}

#[test]
fn check_needs_no_secret_and_still_finds_what_is_wrong() {
    let folder = Folder::new();
    assert_eq!(folder.shell("rm fleet/*.secret fleet/pki/*.key").0, 0);
    let (code, output) = folder.run("check fleet.yaml estate.yaml");
    assert!(
        code == 0 && output.contains("4 absent secrets") && !output.contains("warning"),
        "{output}"
    );
    folder.write("fleet/pki/db-02.crt", "no certificate");
    folder.edit("maxPods: 30", "maxPods: many");
    let (code, output) = folder.run("check fleet.yaml");
    assert!(
        code == 78 && output.contains("db-02.crt") && output.contains("maxPods"),
        "{output}"
    );
}

#[test]
fn a_pipe_serves_every_node_and_the_fleet_may_be_one() {
    let folder = with_login("passwordFile: /dev/fd/7");
    for line in [
        "hybridctl render - < fleet.yaml",
        "hybridctl render <(cat fleet.yaml)",
    ] {
        let (code, output) =
            folder.shell(&format!("rm -rf out; {line} --out out 7< <(echo piped)"));
        assert_eq!(code, 0, "{output}");
        assert_eq!(
            ["one", "two"].map(|node| password_of(&folder, node)),
            ["piped"; 2]
        );
    }
}

#[test]
fn a_signal_ends_the_wait_for_a_pipe_and_leaves_nothing() {
    let folder = with_login("passwordFile: pipe");
    assert_eq!(folder.shell("mkfifo pipe").0, 0);
    for signal in ["TERM", "HUP"] {
        // Opening the pipe returns once `render` has opened it too.
        let (code, output) = folder.shell(&format!(
            "hybridctl render fleet.yaml --out out & exec 3>pipe; kill -{signal} $!; wait $!"
        ));
        assert!(code == 1 && output.contains("interrupted"), "{output}");
        assert!(!folder.0.path().join("out").exists());
    }
}

#[test]
fn a_secret_that_was_never_filled_in_is_refused() {
    for text in ["${PASSWORD}", "${PASSWORD:-}", "{fromEnv: PASSWORD}"] {
        with_login(&format!("password: '{text}'")).refuses("{fromEnv: NAME}");
    }
    with_login("password: 'ENC[AES256_GCM,data:YQ==,type:str]'").refuses("still encrypted");
    Folder::with_pool("proxy: {url: 'http://a:${PASSWORD}@proxy.example:3128'}")
        .refuses("{fromEnv: NAME}");
    let folder = with_login("passwordFile: password");
    folder.write("password", "${PASSWORD}\n");
    folder.refuses("unresolved-secret");
}

#[test]
fn a_code_loses_the_quotes_that_the_aws_cli_prints() {
    let folder = Folder::rendered();
    let before = folder.output();
    let code = folder.read("fleet/activation.secret");
    folder.write("fleet/activation.secret", format!("\"{}\"\n", code.trim()));
    assert_eq!((folder.render().0, folder.output()), (0, before));
}

#[test]
fn a_narrowed_render_needs_only_its_own_secrets_and_changes_no_other_node() {
    let folder = Folder::rendered();
    let guestinfo = || folder.read("out/guestinfo.json").parse::<Value>().unwrap();
    let (before, mut all) = (folder.output(), guestinfo());
    fs::remove_file(folder.0.path().join("fleet/activation.secret")).unwrap();
    fs::remove_file(folder.0.path().join("fleet/pki/db-01.key")).unwrap();
    folder.edit("maxPods: 30", "maxPods: 40");
    let narrowed = folder.run("render fleet.yaml --out out --pool database --node db-02");
    assert_eq!(narrowed, (0, "out: 1 node in 1 pool\n".into()));
    let after = folder.output();
    let changed = before.keys().filter(|name| before[*name] != after[*name]);
    assert_eq!(
        Vec::from_iter(changed),
        [
            "out/guestinfo.json",
            "out/nodes/db-02.guestinfo",
            "out/nodes/db-02.toml",
            "out/nodes/db-02.update.toml"
        ]
    );
    all["db-02"] = folder.read("out/nodes/db-02.guestinfo").into();
    assert_eq!(guestinfo(), all);

    for (flags, saying) in [
        ("--pool databse", "did you mean `database`"),
        ("--site fra", "no site `fra`"),
        ("--pool general --node db-02", "no node matches"),
    ] {
        let (code, output) = folder.run(&format!("render fleet.yaml --out out {flags}"));
        assert!(code == 78 && output.contains(saying), "{output}");
    }
    let (_, output) = folder.run("check estate.yaml --site fra --site lon --pool db");
    assert!(output.contains("a fleet of 2 nodes"), "{output}");
}

#[test]
fn a_pools_file_has_only_what_is_known_to_be_public() {
    let folder = Folder::with_pool("settings: {motd: hello,
      updates: {metadata-base-url: 'https://a:hidden@updates.example/'},
      network: {https-proxy: 'http://a:hidden@proxy.example:3128'},
      kubernetes: {max-pods: 30, static-pods: {a: {manifest: {fromText: hidden}}}, credential-providers: {ecr-credential-provider:
        {enabled: true, image-patterns: ['*.example'], environment: {REGISTRY_PASSWORD: hidden}}}}}");
    folder.renders();
    let pool = folder.read("out/pools/web.toml");
    assert!(
        pool.contains("hello") && pool.contains("max-pods = 30"),
        "{pool}"
    );
    assert!(
        !pool.contains("hidden") && !pool.contains(&base64("hidden")),
        "{pool}"
    );
    let (code, output) = folder.run("ova base.ova --settings out/nodes/web-07.toml --out a.ova");
    assert!(
        code == 78 && output.contains("REGISTRY_PASSWORD"),
        "{output}"
    );
}

#[test]
#[ignore = "needs sops and age"]
fn the_documented_sops_commands_work() {
    let folder = with_login("password: plain-text");
    folder.renders();
    let expected = folder.output();
    assert_eq!(folder.shell("age-keygen -o key.txt").0, 0);
    let run = |script: &str| {
        let keys = "SOPS_AGE_KEY_FILE=key.txt SOPS_AGE_RECIPIENTS=$(age-keygen -y key.txt)";
        let (code, output) = folder.shell(&format!("export {keys}\n{script}"));
        assert_eq!(code, 0, "{output}");
    };
    let renders_the_same = |script: &str| {
        run(&format!("rm -r out\n{script}\nmv rendered out"));
        assert_eq!(folder.output(), expected);
    };
    let render = "hybridctl render fleet.yaml --out rendered";

    run("mv fleet/activation.secret .");
    folder.edit("fleet/activation.secret", "activation.secret");
    renders_the_same(&hybrid_e2e::documented("fleet.md", "--encrypted-regex"));
    assert!(
        !folder.read("fleet.yaml").contains("plain-text")
            && folder.read("activation.secret").contains("ENC[")
    );
    assert_eq!(folder.run("check fleet.yaml").0, 0);
    assert!(
        folder
            .render()
            .1
            .contains("activation.secret is still encrypted, and `sops` cannot open it")
    );
    renders_the_same("sops decrypt fleet.yaml | hybridctl render - --out rendered");
    renders_the_same("hybridctl render - --out rendered < fleet.yaml");

    // With every value encrypted, even `check` needs the key.
    renders_the_same(&format!(
        "sops decrypt -i fleet.yaml; sops encrypt -i fleet.yaml; hybridctl check fleet.yaml; {render}"
    ));
    folder.refuses("this is still encrypted, and `sops` cannot open it");
    renders_the_same(
        "sops decrypt -i fleet.yaml; cp fleet.yaml copy; sops encrypt -i copy; hybridctl render copy --out rendered",
    );

    folder.edit("activation.secret", "/dev/fd/3");
    renders_the_same(&format!("{render} 3< <(sops decrypt activation.secret)"));
    run(
        "hybridctl pki init ca; sops encrypt -i ca/ca.key; rm fleet/pki/db-01.*; hybridctl pki issue estate.yaml --ca ca --node db-01",
    );
}

#[test]
fn an_absent_secret_hides_no_other_mistake() {
    for absent in [
        "",
        "write_files: [{path: /etc/a, content: {fromEnv: X}}]",
        "registryMirror: {endpoint: {fromEnv: X}}",
    ] {
        for (mistake, saying) in [
            ("kubelet: {flags: [--bogus=1]}", "--bogus"),
            (
                "settings: {kubernetes: {node-ip: 10.0.0.1}}",
                "same-identity",
            ),
        ] {
            let folder = Folder::new();
            assert_eq!(folder.shell("rm fleet/pki/*.key").0, 0);
            folder.edit(
                "    labels: {tier: db}",
                &format!("    {absent}\n    {mistake}"),
            );
            let (code, output) = folder.run("check fleet.yaml");
            assert!(code == 78 && output.contains(saying), "{absent}: {output}");
        }
    }
}

#[test]
fn check_says_when_it_could_not_go_to_the_end() {
    for keys in [
        "registryMirror: {endpoint: {fromEnv: X}}",
        "cluster: {describeFile: {fromEnv: X}}",
        "network: {interfaces: {eth0: {addresses: [{fromEnv: X}], gateway: 10.0.0.1}}}",
    ] {
        let (code, output) = Folder::with_pool(keys).run("check fleet.yaml");
        assert!(
            code == 0 && output.contains("1 node could be checked only in part"),
            "{keys}: {output}"
        );
    }
}

#[test]
fn a_variable_may_give_any_text_and_only_known_ones_reach_the_pools_file() {
    let folder = Folder::with("  settings: {motd: {fromEnv: SECRET}, boot: {kernel-parameters: {a: [b, {fromEnv: SECRET}]}}, ntp: {time-servers: [ntp.example]}}
sites: {fra: {labels: {site: fra}}}
pools: {web: {image: {fromEnv: IMAGE}, site: {fromEnv: SITE}, inventory: {file: {fromEnv: CSV}}}}");
    folder.write("nodes.csv", "name\none\n");
    let (code, output) = folder.shell("SECRET=hidden IMAGE=a.example/b:1 SITE=fra CSV=nodes.csv hybridctl render fleet.yaml --out out");
    assert_eq!(code, 0, "{output}");
    assert_eq!(
        [
            &folder.settings("nodes/one")["motd"],
            &folder.labels("one")["site"]
        ],
        ["hidden", "fra"]
    );
    let pool = folder.read("out/pools/web.toml");
    assert!(
        pool.contains("a.example/b:1") && pool.contains("ntp.example") && !pool.contains("hidden"),
        "{pool}"
    );
}

#[test]
fn what_release_0_1_took_for_no_secret_is_still_none() {
    let folder = Folder::with_pool("settings: {host-containers: {admin: {enabled: true, user-data: {fromFile: admin.json}}},
      kubernetes: {credential-providers: {ecr-credential-provider: {enabled: true, image-patterns: ['*.example'], environment: {CACHE: '${HOME}'}}}}}");
    folder.write(
        "admin.json",
        json!({"ssh": {"authorized-keys": [folder.read("fleet/ops.pub").trim()]}}).to_string(),
    );
    folder.renders();
    assert_eq!(
        folder.settings("pools/web")["host-containers"]["admin"]["user-data"],
        base64(folder.read("admin.json"))
    );
}

#[test]
fn an_absent_file_excuses_no_other_whose_path_starts_alike() {
    let folder = Folder::with_pool(
        "write_files: [{path: /etc/tls, content: {fromEnv: X}}], kubelet: {config: {tlsCertFile: /etc/tls.crt, tlsPrivateKeyFile: /etc/tls.key}}",
    );
    let (code, output) = folder.run("check fleet.yaml");
    assert!(
        code == 78 && output.contains("entry for /etc/tls.crt"),
        "{output}"
    );
}
