//! Where the intent is plain, `render` writes the form that survives Bottlerocket's templates.

use crate::folder::Folder;
use crate::support::*;

fn rendered(keys: Value, flags: &str) -> Value {
    let folder = Folder::new();
    let pem = folder.read("fleet/corp-root.pem");
    folder.write("one-line.pem", pem.replace('\n', " "));
    folder.write("utf16.pem", utf16(&pem));
    folder.edit("      db-01: {}", &format!("      db-01: {keys}"));
    let (code, output) = folder.run(format!("render fleet.yaml --out out {flags}").trim());
    assert!(code == 0 && !output.contains("warning"), "{output}");
    let (code, output) = folder.run(format!("check out/nodes/db-01.toml {flags}").trim());
    assert!(code == 0 && !output.contains("warning"), "{output}");
    folder.settings("nodes/db-01")
}

#[test]
fn a_mirror_gets_its_api_root() {
    for (given, written) in [
        ("https://m.example/", "https://m.example"),
        ("https://m.example/cache/", "https://m.example/v2/cache"),
        ("https://m.example/v2/cache", "https://m.example/v2/cache"),
        (
            "https://m.example/artifactory/api/docker/a",
            "https://m.example/artifactory/api/docker/a/v2",
        ),
    ] {
        let settings = rendered(json!({"registryMirror": {"endpoint": given}}), "");
        assert_eq!(
            settings["container-registry"]["mirrors"][0]["endpoint"],
            json!([written])
        );
    }
}

#[test]
fn a_login_reaches_every_pull_unharmed() {
    let mirror = json!({"username": "CORP\\pull", "registries": ["*", "docker.io"]});
    let settings = rendered(json!({"registryMirror": mirror}), "");
    let logins = settings["container-registry"]["credentials"]
        .as_array()
        .unwrap();
    assert!(
        logins
            .iter()
            .any(|login| login["registry"] == "registry.example")
    );
    for login in logins {
        let decoded = hybrid_e2e::unbase64(login["auth"].as_str().unwrap()).unwrap();
        assert!(decoded.starts_with(b"CORP\\pull:") && login["username"].is_null());
    }
    let settings = rendered(
        json!({"proxy": {"url": "http://CORP\\svc:a&b=%41%#/@c@proxy.example:3128"}}),
        "",
    );
    assert_eq!(
        settings["network"]["https-proxy"],
        "http://CORP%5Csvc:a%26b%3D%41%25%23%2F%40c@proxy.example:3128"
    );
}

#[test]
fn a_ca_becomes_strict_pem() {
    for name in ["one-line.pem", "utf16.pem"] {
        let settings = rendered(
            json!({"settings": {"pki": {"own": {"data": {"fromFile": name}, "trusted": true}}}}),
            "",
        );
        assert_eq!(
            settings["pki"]["own"]["data"],
            base64(Folder::new().read("fleet/corp-root.pem"))
        );
    }
}

#[test]
fn a_fips_variant_keeps_its_endpoints() {
    for (flags, is_fips) in [
        ("--variant vmware-k8s-1.33-fips", true),
        ("--variant vmware-k8s-1.33", false),
    ] {
        let config = hybrid_e2e::unbase64(
            rendered(json!({}), flags)["aws"]["config"]
                .as_str()
                .unwrap(),
        );
        let config = String::from_utf8(config.unwrap()).unwrap();
        assert!(config.contains("credential_process"));
        assert_eq!(config.contains("use_fips_endpoint=true"), is_fips);
    }
}
