//! Fleets that enroll, as far as no real Vault is needed. `e2e/rigs/vault` has the rest.

use crate::desk::Desk;
use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::cloud::SECRET_MARKER;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::tls::{self, Endpoint};
use std::fs;
use std::sync::{Arc, Mutex};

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
    let (node, token) = (
        folder.user_data("nodes/db-02"),
        format!("\"hvs.{SECRET_MARKER}2\""),
    );
    let (node_config, native) = node.split_once("---").unwrap();
    assert!(
        native.contains(&token) && !node_config.contains("enroll") && !node.contains("PRIVATE KEY")
    );
    assert!(!folder.user_data("pools/database").contains("enroll"));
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
        3,
        "skipped: it has yet to enroll, and the file has no token",
    );
    assert_eq!(machine.world().agent.starts, 1);
}

/// A fleet that enrolls, with its cluster, and a Vault that only mints.
pub struct Enrolling {
    pub desk: Desk,
    /// The node of each token so far.
    minted: Arc<Mutex<Vec<String>>>,
    _vault: Endpoint,
}

impl Enrolling {
    pub fn new(names: &[&str]) -> Self {
        let (authority, minted) = (Authority::root("Vault"), Arc::new(Mutex::new(Vec::new())));
        let (identity, log) = (
            Arc::new(authority.issue_server(&["127.0.0.1"])),
            minted.clone(),
        );
        let vault = Endpoint::listen("127.0.0.1:0", move |stream| {
            tls::exchange(tls::accept(stream, &identity), |request| {
                let (asked, mut log) = (
                    serde_json::from_slice::<Value>(request.body.as_ref()).unwrap(),
                    log.lock().unwrap(),
                );
                log.push(asked["entity_alias"].as_str().unwrap().to_owned());
                let token = format!("hvs.{SECRET_MARKER}{}", log.len());
                Some(Response::json(
                    200,
                    json!({"auth": {"client_token": token}}),
                ))
            })
        });
        let desk = Desk::new(&[], names);
        let enroll =
            json!({"url": vault.url(), "caFile": "vault.pem", "tokenFile": "tokens/{node}"});
        let role = json!({"certificateFile": null, "privateKeyFile": null, "enroll": enroll});
        let file = SettingsFile(desk.folder.read("fleet.yaml").parse().unwrap()).with(json!({
            "defaults": {"image": "registry.example/agent:1", "cluster": {"cidr": "172.16.0.0/16"}},
            "pools": {"web": null, "db": {"hybrid": {"iamRolesAnywhere": role}}},
        }));
        desk.folder.write("fleet.yaml", file.0.to_string());
        desk.folder.write("vault.pem", authority.certificate);
        Self {
            desk,
            minted,
            _vault: vault,
        }
    }

    pub fn command(flags: &str) -> String {
        format!(
            "VAULT_TOKEN=hvs.operator KUBECONFIG=kubeconfig hybridctl pki token fleet.yaml {flags}"
        )
    }

    /// Gives the nodes that Vault was asked for.
    #[track_caller]
    fn mint(&self, flags: &str) -> String {
        let before = self.minted.lock().unwrap().len();
        let (code, said) = self.desk.folder.shell(&Self::command(flags));
        assert_eq!(code, 0, "{said}");
        self.minted.lock().unwrap()[before..].join(" ")
    }

    fn joins(&self, name: &str, recoverable_until: &str) {
        let renewal = json!({"recoverable_until": recoverable_until, "failing": false});
        self.desk.add(name, &[], json!({"renewal": renewal}));
    }

    /// The nodes whose rendered settings have a token, and what `render` said.
    fn render(&self) -> (String, String) {
        let (folder, mut names) = (&self.desk.folder, Vec::new());
        let said = folder.renders();
        let all: Value = folder.read("out/guestinfo.json").parse().unwrap();
        assert_eq!(all.as_object().unwrap().len(), 2);
        for name in all.as_object().unwrap().keys() {
            let user_data = folder.user_data(&format!("nodes/{name}"));
            names.extend(user_data.contains("hvs.").then_some(&**name));
        }
        (names.join(" "), said)
    }
}

const FAR_AHEAD: &str = "2999-01-01T00:00:00Z";

#[test]
fn tokens_are_minted_for_the_nodes_that_need_one_or_are_named() {
    let site = Enrolling::new(&["enrolled", "lapsed", "new", "own-ca"]);
    site.joins("enrolled", FAR_AHEAD);
    site.joins("lapsed", "2001-01-01T00:00:00Z");
    site.desk.add("own-ca", &[], json!({}));
    assert_eq!(site.mint(""), "lapsed new own-ca");
    assert_eq!(site.mint("--pool db"), "lapsed new own-ca");

    fs::remove_file(site.desk.folder.0.path().join("kubeconfig")).unwrap();
    let (code, said) = site.desk.folder.shell(&Enrolling::command(""));
    assert!(code == 1 && said.contains("give --node or --all"), "{said}");
    assert_eq!(site.mint("--node enrolled"), "enrolled");
    assert_eq!(site.mint("--all"), "enrolled lapsed new own-ca");
}

#[test]
fn a_token_that_is_spent_or_has_ended_is_not_rendered() {
    let site = Enrolling::new(&["db-01", "db-02"]);
    let folder = &site.desk.folder;
    site.mint("");
    assert_eq!(
        site.render(),
        ("db-01 db-02".into(), "out: 2 nodes in 1 pool\n".into())
    );

    site.joins("db-01", FAR_AHEAD);
    assert_eq!(site.mint(""), "db-02");
    let (with_token, said) = site.render();
    assert!(
        with_token == "db-02" && said.contains("warning[no-token]") && said.contains("db-01"),
        "{said}"
    );

    // One for a new VM outlasts a later run, though the old VM's Node is still there.
    site.mint("--node db-01");
    site.mint("");
    assert_eq!(site.render().0, "db-01 db-02");

    for name in ["tokens/db-01.expiry", "tokens/db-02.expiry"] {
        let note = SettingsFile(folder.read(name).parse().unwrap());
        folder.write(
            name,
            note.with(json!({"at": "2001-01-01T00:00:00Z"}))
                .0
                .to_string(),
        );
    }
    assert_eq!(site.render().0, "");

    // Another checkout has no tokens, and one may be put there by hand.
    fs::remove_file(folder.0.path().join("tokens/db-01")).unwrap();
    folder.write("tokens/db-02", "hvs.by-hand");
    assert_eq!(site.render().0, "db-02");
}
