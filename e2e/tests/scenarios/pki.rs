//! `hybridctl pki init`, `issue` and `revoke`.

use crate::folder::Folder;
use crate::support::*;

use std::fs;

const ISSUE: &str = "pki issue fleet.yaml --ca ca";
const FILES: [&str; 4] = [
    "pki/db-01.crt",
    "pki/db-01.key",
    "pki/db-02.crt",
    "pki/db-02.key",
];

fn issued() -> Folder {
    let folder = Folder::keyless();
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
    let folder = Folder::keyless();
    fs::remove_file(folder.0.path().join("fleet/activation.secret")).unwrap();
    folder.replay("recipes.md", "pki init");
    assert_eq!(
        ["ca/ca.key", "pki/db-01.key"].map(|name| folder.mode(name) & 0o077),
        [0, 0]
    );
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
    machine
        .world()
        .cloud
        .add_trust_anchor(&estate.read("ca/ca.crt"));
    let short = machine
        .world()
        .cloud
        .authority
        .issue_for("node-01", valid_for(29 * 24 * 3600));
    estate.put_pair("node-01", &short);
    machine.boot(&estate.settings("node-01"));
    until_reported(&machine, "configured");
    estate.run("status --expiring 30d").expect(1, "node-01");
    estate
        .run("pki issue --ca ca --expiring 30d")
        .expect(0, "1 node: 1 issued");
    estate.run("apply --yes").expect(0, "1 node: 1 applied");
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
    let folder = Folder::keyless();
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
    for length in [200, 0] {
        folder.write("ca/crl.pem", &folder.read("ca/crl.pem")[..length]);
        says(
            &folder,
            "pki revoke fleet.yaml db-01 --ca ca",
            78,
            "would take back",
        );
    }
}

#[test]
fn a_certificate_belongs_to_the_node_that_its_cn_names() {
    let folder = issued();
    let mix_up = "cp pki/db-01.crt pki/db-02.crt; cp pki/db-01.key pki/db-02.key";
    assert_eq!(folder.shell(mix_up).0, 0);
    says(
        &folder,
        ISSUE,
        78,
        "no certificate for db-02, but for `db-01`",
    );
    let revoke = |name: &str| format!("pki revoke fleet.yaml {name} --ca ca");
    says(&folder, &revoke("db-02"), 0, "db-02: 1 certificate revoked");
    says(
        &folder,
        &format!("{ISSUE} --node db-01"),
        0,
        "0 issued, 1 kept",
    );

    // It is found in the other node's file too.
    assert_eq!(folder.shell("rm -r ca/issued pki/db-01.crt").0, 0);
    says(
        &folder,
        &revoke("db-02"),
        78,
        "holds a certificate for `db-01`",
    );
    says(&folder, &revoke("db-01"), 0, "lists 2 certificates");
}

#[test]
fn revoke_fails_while_another_cas_certificate_still_works() {
    let folder = issued();
    says(&folder, "pki init new", 0, "");
    says(
        &folder,
        "pki issue fleet.yaml --ca new --expiring 999d",
        0,
        "2 issued",
    );
    says(
        &folder,
        "pki revoke fleet.yaml db-01 --ca ca",
        1,
        "still works",
    );
    assert!(folder.read("ca/crl.pem").contains("X509 CRL"));
}

#[test]
fn revoke_prints_commands_that_put_the_list_into_force() {
    let folder = issued();
    assert_eq!(folder.shell("mv ca 'our ca'").0, 0);
    let (_, said) = folder.shell("hybridctl pki revoke fleet.yaml db-01 --ca 'our ca'");
    let commands = said.lines().filter(|line| line.starts_with("  aws "));
    let commands = Vec::from_iter(commands.map(|line| shlex::split(line).unwrap()[2..].join("|")));
    let (region, data) = ("--region|us-west-2", "--crl-data|fileb://our ca/crl.pem");
    assert_eq!(
        commands,
        [
            format!(
                "import-crl|{region}|--name|hybrid-nodes|--trust-anchor-arn|{TRUST_ANCHOR}|{data}|--enabled"
            ),
            format!("update-crl|{region}|--crl-id|ID|{data}"),
            format!("enable-crl|{region}|--crl-id|ID"),
        ]
    );
}

#[test]
fn a_rotation_writes_through_links() {
    let folder = issued();
    let link =
        "mkdir safe; mv pki/db-01.* safe; ln -s ../safe/db-01.{key,crt} pki; ln pki/db-02.key safe";
    assert_eq!(folder.shell(link).0, 0);
    let before = FILES.map(|name| folder.read(name));
    says(&folder, &format!("{ISSUE} --expiring 999d"), 0, "2 issued");
    assert!(
        FILES
            .iter()
            .all(|name| !before.contains(&folder.read(name)))
    );
    let linked = "for name in db-01.key db-01.crt db-02.key; do [ pki/$name -ef safe/$name ]; done";
    assert_eq!(folder.shell(linked).0, 0);
    folder.renders();
}

#[test]
fn a_key_alone_becomes_a_ca_unless_it_has_issued() {
    let folder = Folder::keyless();
    assert_eq!(folder.shell("hybridctl pki init ca; rm ca/ca.crt").0, 0);
    let key = folder.read("ca/ca.key");
    says(&folder, "pki init ca", 0, "keeps that key");
    assert_eq!(
        folder.shell(&format!("hybridctl {ISSUE}; rm ca/ca.crt")).0,
        0
    );
    says(&folder, "pki init ca", 78, "a CA is never replaced");
    assert_eq!(folder.read("ca/ca.key"), key);
}

#[test]
#[ignore = "needs OpenSSL 3"]
fn a_certificate_is_revoked_whatever_its_curve_and_digest() {
    for (curve, digest, code) in [
        ("P-256", "sha512", 0),
        ("P-384", "sha512", 0),
        ("P-521", "sha256", 0),
        ("P-256", "sha3-256", 1),
    ] {
        let folder = Folder::keyless();
        let new = format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:{curve} -nodes -days 99"
        );
        let (made, said) = folder.shell(&format!(
            "mkdir ca; {new} -subj /CN=Nodes -addext keyUsage=keyCertSign,cRLSign -keyout ca/ca.key -out ca/ca.crt
            hybridctl {ISSUE}; hybridctl pki revoke fleet.yaml db-02 --ca ca
            {new} -{digest} -subj /CN=db-01 -addext basicConstraints=CA:FALSE -CA ca/ca.crt -CAkey ca/ca.key -keyout pki/db-01.key -out pki/db-01.crt"
        ));
        assert_eq!(made, 0, "{curve}: {said}");
        let expected = if code == 0 {
            "db-01: 2 certificates revoked"
        } else {
            "still works"
        };
        says(
            &folder,
            "pki revoke fleet.yaml db-01 --ca ca",
            code,
            expected,
        );
        let (_, verdict) = folder
            .shell("openssl verify -crl_check -CAfile ca/ca.crt -CRLfile ca/crl.pem pki/db-01.crt");
        assert_eq!(
            verdict.contains("certificate revoked"),
            code == 0,
            "{verdict}"
        );
    }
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
        Folder::keyless()
            .shell(&repeating)
            .1
            .contains("such as DC or OU twice")
    );
    for making in [
        "hybridctl pki init ca".into(),
        openssl("rsa:2048"),
        openssl("ec -pkeyopt ec_paramgen_curve:P-384"),
    ] {
        let folder = Folder::keyless();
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
