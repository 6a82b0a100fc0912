use crate::input::*;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::Code;
use hybrid_core::userdata::kubelet::{Form, ROWS, Row};
use serde_json::{Value, json};

fn with(kubelet: Value) -> String {
    format!("{HEAD}  kubelet: {kubelet}\n")
}

fn mapped(user_data: String) -> Settings {
    accepted(user_data).settings.unwrap()
}

#[test]
fn the_fixture_of_every_option_reaches_every_setting() {
    let settings = mapped(repository_file("e2e/fixtures/every-option.yaml"));
    for Row { form, setting, .. } in ROWS {
        let key = format!("kubernetes.{setting}");
        let is_set = settings.get(&key).is_some() || settings.table(&key).next().is_some();
        assert_eq!(
            is_set,
            *form != Form::Fixed && *setting != "provider-id",
            "{key}"
        );
    }
    assert_eq!(settings.table("container-runtime").count(), 7);
    assert_eq!(settings.text("kubernetes.node-labels.rack"), Some("010"));
    assert_eq!(
        settings.decoded("kubernetes.server-key").expose(),
        &case("pki/site-node.key")
    );
    let objections =
        hybrid_core::bottlerocket::objections::to_values(&settings, Default::default());
    assert!(
        !objections
            .iter()
            .any(|objection| objection.finding.is(Code::KubeletConflict))
    );
    assert_eq!(
        settings.get("kubernetes.cpu-manager-policy-options"),
        Some(&json!(["full-pcpus-only"]))
    );
}

#[test]
fn a_flag_means_what_its_config_key_does() {
    for (flag, config) in [
        ("--max-pods 64", json!({"maxPods": 64})),
        ("-v=4", json!({"logging": {"verbosity": 4}})),
        ("--seccomp-default", json!({"seccompDefault": true})),
        (
            "--cluster-dns=10.0.0.1 --cluster-dns=10.0.0.2",
            json!({"clusterDNS": ["10.0.0.1", "10.0.0.2"]}),
        ),
        (
            "--eviction-hard='memory.available<5%,nodefs.available<10%,nodefs.inodesFree<5%'",
            json!({"evictionHard": {"memory.available": "5%"}}),
        ),
        (
            "--kube-reserved=cpu=1,memory=1Gi",
            json!({"kubeReserved": {"cpu": 1, "memory": "1Gi"}}),
        ),
        (
            "--register-with-taints=a:NoExecute",
            json!({"registerWithTaints": [{"key": "a", "effect": "NoExecute"}]}),
        ),
        (
            "--reserved-memory=1:memory=2Gi",
            json!({"reservedMemory": [{"numaNode": 1, "limits": {"memory": "2Gi"}}]}),
        ),
    ] {
        let settings = mapped(with(json!({"flags": [flag]})));
        assert_eq!(settings, mapped(with(json!({"config": config}))), "{flag}");
        assert_ne!(settings, mapped(HEAD.into()), "{flag}");
    }
}

#[test]
fn what_cannot_be_done_is_refused_by_name_or_ignored_aloud() {
    for (spec, name) in [
        (
            "kubelet: {config: {featureGates: {A: true}}}",
            "featureGates",
        ),
        ("kubelet: {config: {readOnlyPort: 10255}}", "readOnlyPort"),
        (
            "kubelet: {config: {evictionHard: {containerfs.available: 5%}}}",
            "containerfs",
        ),
        ("kubelet: {config: {maxPod: 5}}", "did you mean maxPods"),
        ("kubelet: {config: {tlsCertFile: /etc/a}}", "/etc/a"),
        ("kubelet: {flags: [--pods-per-core=2]}", "--pods-per-core"),
        ("kubelet: {flags: [--provider-id=a://b]}", "provider ID"),
        (
            "instance: {localStorage: {strategy: RAID0}}",
            "hybridctl render",
        ),
        ("containerd: {config: 'root = \"/a\"'}", "`root`"),
        (
            "containerd: {config: 'plugins.\"io.containerd.grpc.v1.cri\".registry.config_path = \"/a\"'}",
            "mirrors",
        ),
    ] {
        let user_data = format!("{HEAD}  {spec}\n");
        assert_refused(&user_data, name);
        let checked = read(user_data + "---\nagent: {ignore_unsupported: true}");
        assert!(
            checked
                .findings
                .warnings
                .iter()
                .any(|w| w.to_string().contains(name)),
            "{name}"
        );
        assert_eq!(checked.spec.unwrap().settings.unwrap(), mapped(HEAD.into()));
    }
    assert_refused(
        HEAD.replace("name: lab", "name: lab, enableOutpost: true"),
        "Outposts",
    );
}

#[test]
fn no_value_can_add_to_kubelets_files() {
    for text in ["a\nreadOnlyPort: 1", "a b", "a\"", "a,b=c"] {
        for config in [
            json!({"clusterDomain": text}),
            json!({"reservedSystemCPUs": text}),
            json!({"allowedUnsafeSysctls": [text]}),
            json!({"kubeReserved": {"cpu": text}}),
            json!({"registerWithTaints": [{"key": text, "effect": "NoExecute"}]}),
            json!({"registerWithTaints": [{"key": "a", "value": text, "effect": "NoExecute"}]}),
        ] {
            assert_refused(with(json!({"config": config})), "bad-");
        }
    }
    assert_refused(
        with(json!({"config": {"providerID": "a\nb: c"}})) + "---\niamra: true",
        "bad-value",
    );
    assert_refused(with(json!({"flags": ["--max-pods"]})), "bad-value");
}

#[test]
fn later_node_configs_merge_as_in_nodeadm() {
    let first = with(
        json!({"config": {"seccompDefault": true, "clusterDNS": ["10.0.0.1"]}, "flags": ["--v=1"]}),
    );
    let later = "SPEC: {Cluster: {name: ''}, kubelet: {config: {seccompDefault: false, clusterDNS: [10.0.0.2]}, flags: [--v=2]}}";
    let expected = with(
        json!({"config": {"seccompDefault": false, "clusterDNS": ["10.0.0.2"]}, "flags": ["--v=2"]}),
    );
    assert_eq!(mapped(format!("{first}---\n{later}")), mapped(expected));
}

#[test]
fn the_docs_list_every_row() {
    let code = |before: &str, text: &str| match text {
        "" => String::new(),
        text => format!("`{before}{}`", text.split('|').next().unwrap()),
    };
    let line = |Row {
                    config_key,
                    flag,
                    form,
                    setting,
                }: &Row| {
        let fixed = if *form == Form::Fixed {
            "fixed at "
        } else {
            ""
        };
        format!(
            "| {} | {} | {fixed}{} |\n",
            code("", config_key),
            code("--", flag),
            code("", setting)
        )
    };
    // The page only mentions those that change nothing, which come last.
    let listed = ROWS.iter().take_while(|row| row.config_key != "failSwapOn");
    let table: String = listed.map(line).collect();
    assert!(
        repository_file("docs/user-data.md").contains(&format!("|---|\n{table}\n")),
        "\n{table}"
    );
}

#[test]
fn the_config_merges_over_nodeadms_thresholds_and_the_flag_replaces_them() {
    let thresholds =
        |kubelet| mapped(with(kubelet)).to_nested().expose()["kubernetes"]["eviction-hard"].clone();
    let config = json!({"evictionHard": {"memory.available": "500Mi"}});
    assert_eq!(
        thresholds(json!({"config": config})),
        json!({"memory.available": "500Mi", "nodefs.available": "10%", "nodefs.inodesFree": "5%"})
    );
    assert_eq!(
        thresholds(json!({"config": config, "flags": ["--eviction-hard=pid.available<5%"]})),
        json!({"pid.available": "5%"})
    );
}

#[test]
fn a_plain_intent_gets_the_spelling_that_survives_the_template() {
    for (config, key, expected) in [
        (
            json!({"reservedSystemCPUs": 3}),
            "reserved-cpus",
            json!("3-3"),
        ),
        (
            json!({"reservedSystemCPUs": "0,1"}),
            "reserved-cpus",
            json!("0,1"),
        ),
        (
            json!({"containerLogMaxSize": "10485760"}),
            "container-log-max-size",
            json!("10240Ki"),
        ),
        (
            json!({"cpuManagerPolicy": "Static"}),
            "cpu-manager-policy",
            json!("static"),
        ),
        (
            json!({"registerWithTaints": [{"key": "a", "effect": "NoExecute"}, {"key": "a", "effect": "NoExecute"}]}),
            "node-taints.a",
            json!([":NoExecute"]),
        ),
    ] {
        let settings = mapped(with(json!({"config": config})));
        assert_eq!(settings.get(&format!("kubernetes.{key}")), Some(&expected));
    }
}

#[test]
fn what_the_os_already_has_is_accepted_and_no_other_value() {
    for (spec, other) in [
        (
            "kubelet: {flags: [--fail-swap-on=false]}",
            ("false", "true"),
        ),
        (
            "kubelet: {flags: [--register-node]}",
            ("node", "node=false"),
        ),
        (
            "kubelet: {config: {streamingConnectionIdleTimeout: 4h0m0s}}",
            ("4h", "1h"),
        ),
        (
            "kubelet: {config: {featureGates: {RotateKubeletServerCertificate: true}}}",
            ("true", "false"),
        ),
        (
            "containerd: {config: 'plugins.cri.containerd.runtimes.runc.options.SystemdCgroup = true'}",
            ("runc", "kata"),
        ),
    ] {
        assert_eq!(
            mapped(format!("{HEAD}  {spec}\n")),
            mapped(HEAD.into()),
            "{spec}"
        );
        assert_refused(
            format!("{HEAD}  {}\n", spec.replace(other.0, other.1)),
            "unsupported",
        );
    }
}
