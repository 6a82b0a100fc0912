//! `hybridctl check` on whole settings files.

use crate::support::*;
use hybrid_e2e::pki::Authority;

#[test]
fn each_disagreement_between_the_parts_has_its_code() {
    let ssm = SettingsFile::ssm;
    let roles = || SettingsFile::roles_anywhere(&Authority::root("r").issue("node-01"));
    let container = |name: &str, keys: Value| json!({"host-containers": {name: keys}});
    let kubernetes = |keys: Value| json!({"kubernetes": keys});
    let helper = |from: &str, to: &str| json!({"aws": {"config": base64(helper_config(CERTIFICATE, KEY, "node-01").replace(from, to))}});
    let ecr = json!({"source": "111122223333.dkr.ecr.us-west-2.amazonaws.com/a:1"});
    for (base, change, expected) in [
        (ssm(), json!({}), ""),
        (roles(), json!({}), ""),
        (
            ssm(),
            container("hybrid-setup", json!({"superpowered": false})),
            "error:not-superpowered",
        ),
        (
            ssm(),
            container("hybrid-setup", Value::Null),
            "error:no-agent",
        ),
        (
            ssm(),
            container("hybrid-setup", ecr.clone()),
            "error:private-ecr",
        ),
        (ssm(), container("control", ecr), "error:private-ecr"),
        (
            ssm(),
            container("control", json!({"enabled": null})),
            "error:control-disabled",
        ),
        (
            ssm(),
            container("control", json!({"user-data": base64("{")})),
            "error:bad-json",
        ),
        (
            ssm(),
            container("control", json!({"user-data": null})),
            "warning:no-activation",
        ),
        (
            ssm(),
            json!({"aws": {"region": "eu-west-1"}}),
            "warning:region-mismatch",
        ),
        (
            ssm(),
            kubernetes(json!({"cluster-dns-ip": null})),
            "warning:no-cluster-dns",
        ),
        (
            ssm(),
            kubernetes(json!({"cluster-name": null})),
            "error:cluster-incomplete",
        ),
        (
            ssm(),
            kubernetes(json!({"authentication-mode": null})),
            "error:authentication-mode",
        ),
        (
            ssm(),
            kubernetes(json!({"image-gc-high-threshold-percent": 70})),
            "error:kubelet-conflict",
        ),
        (
            ssm(),
            kubernetes(json!({"eviction-soft": {"pid.available": "5%"}})),
            "error:kubelet-conflict",
        ),
        (
            ssm(),
            kubernetes(
                json!({"shutdown-grace-period": "10s", "shutdown-grace-period-for-critical-pods": "1m"}),
            ),
            "error:kubelet-conflict",
        ),
        (
            ssm(),
            kubernetes(json!({"max-pods": "64"})),
            "error:bad-value",
        ),
        (
            ssm(),
            kubernetes(json!({"cluster-certificate": base64(base64("x"))})),
            "error:bad-value",
        ),
        (
            ssm(),
            kubernetes(json!({"node-taints": {"a": "b:NoSchedul"}})),
            "error:bad-value",
        ),
        (
            ssm(),
            kubernetes(json!({"node-labels": {"node-role.kubernetes.io/db": ""}})),
            "error:bad-name",
        ),
        (
            ssm(),
            kubernetes(json!({"credential-providers": {"a": {"enabled": false}}})),
            "error:missing-key",
        ),
        (
            roles(),
            kubernetes(json!({"provider-id": "eks-hybrid:///us-west-2/other/node-01"})),
            "warning:provider-id",
        ),
        (
            roles(),
            kubernetes(json!({"provider-id": "a\nreadOnlyPort: 1"})),
            "error:bad-value",
        ),
        (
            roles(),
            kubernetes(json!({"hostname-override": "node-02"})),
            "warning:name-mismatch",
        ),
        (
            roles(),
            helper("name node-01", "name node-02"),
            "warning:cn-mismatch",
        ),
        (
            roles(),
            helper(" --role-session-name node-01", ""),
            "warning:session-name",
        ),
        (
            roles(),
            helper(
                "us-west-2:111122223333:profile",
                "eu-west-1:111122223333:profile",
            ),
            "error:region-mismatch",
        ),
        (
            roles(),
            helper(KEY, "/usr/node.key"),
            "error:forbidden-path",
        ),
        (
            roles(),
            helper(KEY, "/etc/node.key"),
            "warning:pair-in-memory",
        ),
        (roles(), json!({"aws": {"config": null}}), "error:no-helper"),
        (roles(), user_data_change("iamra: true"), "warning:no-pair"),
    ] {
        let found = findings(base.with(change.clone()).to_toml(), &[]);
        assert_eq!(found.join(" "), expected, "{change}");
    }
}

#[test]
fn unknown_and_too_new_keys() {
    let with = |key: &str| {
        SettingsFile::ssm()
            .with(json!({"kubernetes": {key: 4}}))
            .to_toml()
    };
    let (code, output) = check("s.toml", with("max-pod"));
    assert!(
        code == 78 && output.contains("did you mean `max-pods`") && output.contains("s.toml line "),
        "{output}"
    );
    assert_eq!(
        findings(with("max-pod"), &["--allow-unknown"]),
        ["warning:unknown-key"]
    );
    let late = with("max-parallel-image-pulls");
    assert_eq!(
        findings(&late, &["--os-version", "1.50.0"]),
        ["error:setting-too-new"]
    );
    assert_eq!(findings(&late, &["--os-version", "1.51.0"]), [""; 0]);
}

#[test]
fn it_opens_guestinfo_and_says_what_the_node_will_do() {
    let (code, output) = check("guestinfo", base64(SettingsFile::ssm().to_toml()));
    assert!(
        code == 0 && output.contains("joins lab in us-west-2 by SSM"),
        "{output}"
    );
    assert!(!output.contains('\x1b'));
    assert_eq!(
        findings(base64(base64(SettingsFile::ssm().to_toml())), &[]),
        ["error:bad-encoding"]
    );
}

#[test]
fn a_file_that_cannot_be_read_is_invalid() {
    let (code, output) = check_with("a", "iamra: false", &["missing.toml"]);
    assert!(
        code == 78 && output.contains("a: valid") && output.contains("missing.toml: invalid"),
        "{output}"
    );
}

#[test]
fn line_ends_that_bottlerocket_refuses_are_named() {
    let with =
        |line_end| format!("# ours\n{}", SettingsFile::ssm().to_toml()).replace('\n', line_end);
    assert_eq!(check("s.toml", with("\r\n")).0, 0);
    let (code, output) = check("s.toml", with("\r"));
    assert!(code == 78 && output.contains("CR alone"), "{output}");
}

#[test]
fn an_empty_file_is_an_error() {
    let empty_gzip = "H4sIAAAAAAAAAwMAAAAAAAAAAAA=";
    let blanks = [
        "",
        " \r\n",
        "\u{feff}",
        "\0\0\0",
        "\u{a0}\n",
        "# a fleet\n---\n",
        "null\n",
        "{}",
        "Cg==",
        empty_gzip,
    ];
    for nothing in blanks {
        for name in ["fleet.yaml", "a.guestinfo", "s.toml"] {
            let (code, output) = check(name, nothing);
            assert!(
                code == 78 && output.contains("is empty"),
                "{nothing:?}: {output}"
            );
        }
    }
    assert_eq!(check("user-data", "#cloud-config\n").0, 0);
}
