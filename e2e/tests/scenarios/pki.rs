//! `hybridctl pki init`, `issue` and `revoke`.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::manual::documented;
use std::fs;
use std::os::unix::fs::PermissionsExt;

const ISSUE: &str = "pki issue fleet.yaml --ca ca";
const FILES: [&str; 4] = [
    "pki/db-01.crt",
    "pki/db-01.key",
    "pki/db-02.crt",
    "pki/db-02.key",
];

/// The example fleet, with no certificates yet.
fn bare() -> Folder {
    let folder = Folder::new();
    folder.edit("fleet/pki/", "pki/");
    folder
}

fn issued() -> Folder {
    let folder = bare();
    says(&folder, "pki init ca", 0, "ca/ca.crt");
    says(&folder, ISSUE, 0, "2 issued");
    folder
}

#[track_caller]
fn says(folder: &Folder, line: &str, code: i32, text: &str) {
    let said = folder.run(line);
    assert!(said.0 == code && said.1.contains(text), "{text}: {said:?}");
}

#[test]
fn the_documented_commands_make_certificates_that_join_and_rotate_and_revoke_them() {
    let folder = bare();
    fs::remove_file(folder.0.path().join("fleet/activation.secret")).unwrap();
    folder.replay("certificates.md", "pki init");
    let mode = |name: &str| {
        folder
            .0
            .path()
            .join(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077
    };
    assert_eq!(["ca/ca.key", "pki/db-01.key"].map(mode), [0, 0]);
    let before = FILES.map(|name| folder.read(name));
    says(
        &folder,
        &format!("{ISSUE} --expiring 364d"),
        0,
        "0 issued, 2 kept",
    );
    assert_eq!(FILES.map(|name| folder.read(name)), before);

    folder.write("fleet/corp-root.pem", folder.read("ca/ca.crt"));
    says(
        &folder,
        "render fleet.yaml --out out --pool database",
        0,
        "2 nodes",
    );
    folder.boot(&[&folder.read("out/nodes/db-02.toml")], "db-02");
    says(
        &folder,
        &format!("{ISSUE} --expiring 366d --node db-01"),
        0,
        "1 issued",
    );
    folder.replay("certificates.md", "pki revoke");
    says(&folder, ISSUE, 0, "the old one is revoked");
    assert_eq!(folder.read("pki/db-02.key"), before[3]);
}

#[test]
fn issue_and_apply_are_a_whole_rotation() {
    let machine = Machine::default();
    let estate = Estate::new(&machine, &[], &["node-01"]);
    assert_eq!(
        outcome(hybridctl(&estate.path("")).args(["pki", "init", "ca"])).0,
        0
    );
    machine.world().cloud.trust_anchors.push(
        pem::parse(estate.read("ca/ca.crt"))
            .unwrap()
            .into_contents(),
    );
    let short = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", valid_for(29 * 24 * 3600));
    estate.put_pair("node-01", &short);
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");
    estate.run("status --expiring 30d").expect(1, "node-01");
    for line in documented("certificates.md", "--expiring 30d\nhybridctl apply").lines() {
        let line = line
            .replace("hybridctl ", "")
            .replace(" fleet.yaml", "")
            .replace("apply", "apply --yes");
        estate.run(&line).expect(0, "1 node: 1 ");
    }
    assert_eq!(
        machine.read(&format!("{OWN}/pki/node.crt")).unwrap(),
        estate.read("node-01.crt")
    );
    estate.run("status --expiring 30d").expect(0, "");
    estate.assert_no_changes();
}

#[test]
fn no_command_overwrites_a_cas_key_or_any_file_that_it_does_not_know() {
    let folder = issued();
    says(&folder, "pki init other", 0, "");
    let kept = [
        "ca/ca.key",
        "ca/ca.crt",
        "other/ca.key",
        "other/ca.crt",
        "pki/db-02.key",
        "fleet/lab.json",
    ];
    let (before, fleet) = (
        kept.map(|name| folder.read(name)),
        folder.read("fleet.yaml"),
    );
    folder.write(
        "both.pem",
        folder.read("pki/db-01.crt") + &folder.read("ca/ca.key"),
    );
    ["crt", "key"].iter().for_each(|kind| {
        folder.write(
            &format!("other.{kind}"),
            folder.read(&format!("pki/db-02.{kind}")),
        )
    });
    says(&folder, "pki init ca", 78, "a CA is never replaced");
    for (certificate, key, why) in [
        (
            "pki/db-01.crt",
            "ca/ca.key",
            "not known to be a key of db-01",
        ),
        (
            "pki/new.crt",
            "other/ca.key",
            "not known to be a key of db-01",
        ),
        ("other/ca.crt", "other/ca.key", "a CA's certificate"),
        ("ca/ca.key", "pki/new.key", "no PEM certificate"),
        ("pki/new.crt", "fleet/lab.json", "not known to be a key"),
        ("other.crt", "other.key", "no certificate for db-01"),
        ("both.pem", "pki/new.key", "holds a key as well"),
        ("pki/new.crt", "pki", "no plain file"),
        ("pki/db-01.crt", "pki/db-02.key", "also that of db-01"),
    ] {
        let own = json!({"hybrid": {"iamRolesAnywhere": {"certificateFile": certificate, "privateKeyFile": key}}});
        folder.write(
            "fleet.yaml",
            fleet.replace("db-01: {}", &format!("db-01: {own}")),
        );
        says(&folder, &format!("{ISSUE} --expiring 999d"), 78, why);
        assert_eq!(kept.map(|name| folder.read(name)), before);
    }
}

#[test]
fn a_run_that_was_cut_off_is_finished_by_the_next() {
    let folder = issued();
    let old = folder.read("pki/db-01.crt");
    says(&folder, &format!("{ISSUE} --expiring 999d"), 0, "2 issued");
    folder.write("pki/db-01.crt", old);
    fs::remove_file(folder.0.path().join("pki/db-02.crt")).unwrap();
    says(&folder, ISSUE, 0, "did not match");
    folder.renders();
}

#[test]
fn a_certificate_never_outlasts_its_ca_and_one_file_may_hold_both() {
    let folder = bare();
    folder.edit("{node}.key", "{node}.crt");
    says(&folder, ISSUE, 78, "`hybridctl pki init` made");
    says(&folder, "pki init ca --life 40d", 0, "");
    says(&folder, ISSUE, 0, "so no certificate lasts longer");
    folder.renders();
    says(&folder, &format!("{ISSUE} --expiring 41d"), 0, "2 issued");
    says(
        &folder,
        &format!("{ISSUE} --pool general"),
        78,
        "none of these nodes has",
    );
}

#[test]
fn a_list_that_cannot_be_read_and_a_name_that_is_not_known_revoke_nothing() {
    let folder = issued();
    says(
        &folder,
        "pki revoke fleet.yaml db-01 db-09 --ca ca",
        78,
        "no unexpired certificate",
    );
    says(
        &folder,
        "pki revoke fleet.yaml ../issued/db-01 --ca ca",
        78,
        "no unexpired certificate",
    );
    assert!(!folder.0.path().join("ca/crl.pem").exists());
    says(
        &folder,
        "pki revoke fleet.yaml db-01 --ca ca",
        0,
        "lists 1 certificate",
    );
    folder.edit("      db-02:", "      db-03:");
    says(
        &folder,
        "pki revoke fleet.yaml db-02 db-01 --ca ca",
        0,
        "lists 2 certificates",
    );
    folder.write("ca/crl.pem", &folder.read("ca/crl.pem")[..200]);
    says(
        &folder,
        "pki revoke fleet.yaml db-01 --ca ca",
        78,
        "would take back",
    );
}

#[test]
#[ignore = "needs OpenSSL 3"]
fn openssl_agrees_on_what_is_valid_and_what_is_revoked_whoever_made_the_ca() {
    let openssl = |key: &str| {
        format!(
            "mkdir ca; openssl req -x509 -newkey {key} -nodes -days 999 -subj /O=Corp/CN=Nodes -addext keyUsage=critical,keyCertSign,cRLSign -keyout ca/ca.key -out ca/ca.crt"
        )
    };
    let repeating = format!(
        "{}; hybridctl {ISSUE}",
        openssl("rsa:2048").replace("/O=Corp", "/DC=example/DC=corp")
    );
    assert!(
        bare()
            .shell(&repeating)
            .1
            .contains("such as DC or OU twice")
    );
    for making in [
        "hybridctl pki init ca".into(),
        openssl("rsa:2048"),
        openssl("ec -pkeyopt ec_paramgen_curve:P-384"),
    ] {
        let folder = bare();
        let script = format!(
            "{making}; hybridctl {ISSUE}; cp pki/db-01.crt old.crt; rm -r ca/issued; hybridctl {ISSUE} --expiring 999d; hybridctl pki revoke fleet.yaml db-01 --ca ca"
        );
        assert_eq!(folder.shell(&script).0, 0);
        for (name, verdict) in [
            ("pki/db-02.crt", ": OK"),
            ("pki/db-01.crt", "certificate revoked"),
            ("old.crt", "certificate revoked"),
        ] {
            let (_, said) = folder.shell(&format!("openssl verify -x509_strict -crl_check -CAfile ca/ca.crt -CRLfile ca/crl.pem {name}"));
            assert!(said.contains(verdict), "{making}: {said}");
        }
    }
}

#[test]
fn no_certificate_is_issued_for_a_name_that_no_node_can_have() {
    let folder = issued();
    folder.edit(
        "certificateFile:",
        &format!(
            "nodeName: '{{node}}.{}'\n        certificateFile:",
            "a".repeat(58)
        ),
    );
    says(&folder, ISSUE, 78, "at most 63");
}
