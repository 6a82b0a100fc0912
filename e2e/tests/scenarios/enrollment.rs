//! Fleets that enroll, as far as no Vault is needed. `e2e/rigs/vault` has the rest.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::unbase64;
use std::fs;

const PAIR: &str =
    "        certificateFile: fleet/pki/{node}.crt\n        privateKeyFile: fleet/pki/{node}.key\n";

/// The example fleet, with the documented block in place of its pairs.
fn enrolling() -> Folder {
    let folder = Folder::new();
    folder.write("old.yaml", folder.read("fleet.yaml"));
    let block = hybrid_e2e::documented("certificates.md", "tokenFile");
    folder.edit(
        PAIR,
        &String::from_iter(block.lines().skip(2).map(|line| format!("    {line}\n"))),
    );
    folder.write("vault-tls.pem", folder.read("fleet/corp-root.pem"));
    folder
}

fn with_tokens(tokens: [&str; 2]) -> Folder {
    let folder = enrolling();
    fs::create_dir(folder.0.path().join("tokens")).unwrap();
    for (node, token) in ["db-01", "db-02"].into_iter().zip(tokens) {
        folder.write(
            &format!("tokens/{node}"),
            format!("\u{feff}hvs.{SECRET_MARKER}{token}\r\n"),
        );
    }
    folder
}

#[test]
fn only_render_needs_the_tokens() {
    let folder = enrolling();
    let (code, said) = folder.run("check fleet.yaml");
    assert!(
        code == 0 && said.contains("passed over") && !said.contains("warning"),
        "{said}"
    );
    assert_eq!(folder.render().0, 78);
    let plan = "~ db-01, db-02  certificate: removed\n                hybrid.iamRolesAnywhere.enroll.caFile: + (not shown)\n                hybrid.iamRolesAnywhere.enroll.url: + https://vault.corp.example:8200\n4 nodes: 2 to update, 2 unchanged.\n";
    assert_eq!(folder.run("plan fleet.yaml --against old.yaml").1, plan);
    let (code, said) = folder.run("pki token fleet.yaml");
    assert!(code == 78 && said.contains("VAULT_TOKEN"), "{said}");
}

#[test]
fn each_node_gets_its_own_token_and_its_pool_none() {
    let folder = with_tokens(["1", "2"]);
    assert_eq!(folder.renders(), "out: 4 nodes in 2 pools\n");
    let user_data = |file: &str| {
        let text = folder.settings(file)["host-containers"]["hybrid-setup"]["user-data"].take();
        String::from_utf8(unbase64(text.as_str().unwrap()).unwrap()).unwrap()
    };
    let (node, token) = (
        user_data("nodes/db-02"),
        format!("\"hvs.{SECRET_MARKER}2\""),
    );
    let (node_config, native) = node.split_once("---").unwrap();
    assert!(
        native.contains(&token) && !node_config.contains("enroll") && !node.contains("PRIVATE KEY")
    );
    assert!(!user_data("pools/database").contains("enroll"));
    let (code, said) = folder.run("check out/nodes/db-02.toml");
    assert!(code == 0 && said.contains("makes its own key"), "{said}");

    let mut shared = folder.settings("pools/database");
    shared["host-containers"] = folder.settings("nodes/db-02")["host-containers"].take();
    shared["host-containers"]
        .as_object_mut()
        .unwrap()
        .remove("admin");
    folder.write("shared.toml", SettingsFile(shared).to_toml());
    assert!(
        folder
            .run("ova none.ova --settings shared.toml --out a.ova")
            .1
            .contains("secret-in-ova")
    );
}

#[test]
fn each_mistake_in_a_fleet_is_named() {
    with_tokens(["1", "1"]).refuses("the token is also that of db-01");
    with_tokens(["1", " 2"]).refuses("a Vault token by itself");
    for (from, to, saying) in [
        (
            "        enroll:",
            &*format!("{PAIR}        enroll:"),
            "makes its own key",
        ),
        (
            "agent: {updates: true}",
            "agent: {enroll: {}}",
            "move it to hybrid.iamRolesAnywhere.enroll",
        ),
        (
            "caFile: vault-tls.pem",
            "caFile: fleet/lab.json",
            "no PEM certificate",
        ),
        ("tokenFile:", "tokenfile:", "did you mean `tokenFile`"),
    ] {
        let folder = with_tokens(["1", "2"]);
        folder.edit(from, to);
        folder.refuses(saying);
    }
    let folder = enrolling();
    folder.write("db-01.secret", "Hunter2-mirror.pass");
    folder.edit("tokens/{node}", "{node}.secret");
    assert!(
        folder
            .run("pki token fleet.yaml")
            .1
            .contains("other than a token")
    );
}

#[test]
fn a_node_is_not_offered_enrollment_without_a_token() {
    let (mut estate, machine) = updatable("iam-ra", json!({}));
    let role = json!({"certificateFile": null, "privateKeyFile": null, "enroll": {"url": "https://127.0.0.1:1", "tokenFile": "{node}.token"}});
    estate.edit(json!({"pools": {"db": {"hybrid": {"iamRolesAnywhere": role}}}}));
    estate.run("apply --yes").expect(
        0,
        "skipped: it has yet to enroll, and the file has no token",
    );
    assert_eq!(machine.world().agent.starts, 1);
}

#[test]
fn a_session_under_another_name_is_a_refusal() {
    let machine = Machine::default();
    let answer = fixture("recorded/rolesanywhere/response-201.json")
        .replace("/node-01", "/1234abcd")
        .replace("2026-01-15", "2099-01-15");
    let scripted = std::iter::repeat_n(("CreateSession", Response::text(201, answer)), 9);
    machine.world().cloud.scripted.extend(scripted);
    machine.boot(&settings_for(&machine, "iam-ra").to_toml());
    machine.until_state("degraded", "it names the session 1234abcd, and not node-01");
}
