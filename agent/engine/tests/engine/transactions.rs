//! The commit that keeps secrets out of the journal. The lives kill it at each of its steps.

use crate::fake_transaction::{FakeTransaction, Trouble};
use hybrid_core::bottlerocket::model::Reader;
use hybrid_core::bottlerocket::settings::{CREDENTIALS, Settings};
use hybrid_core::document::yaml;
use hybrid_core::finding::{Code, Findings};
use serde_json::{Value, json};
use std::io::ErrorKind;

/// Each secret has `s3cr3t` in it, which is valid base64 too.
fn every_kind_of_secret() -> Settings {
    let login = json!({"registry": "a.example", "username": "s3cr3t", "password": "\"s3cr3t\" é", "auth": "s3cr3t00"});
    Settings::from_nested(json!({
        "aws": {"config": "s3cr3t01", "credentials": "s3cr3t02", "region": "us-west-2"},
        "boot": {"kernel": {"a.b": ["s3cr3t", ""]}},
        "bootstrap-commands": {"a": {"commands": [["apiclient", "set", "motd=s3cr3t"]], "mode": "once"}},
        "bootstrap-containers": {"a": {"user-data": "s3cr3t03", "command": ["s3cr3t"]}},
        "container-registry": {
            "credentials": [login],
            "mirrors": [{"registry": "docker.io", "endpoint": ["https://a:s3cr3t@a.example/v2"]}],
        },
        "host-containers": {"admin": {"user-data": "s3cr3t04", "enabled": true}},
        "image-verifier-plugins": {"notation": {"trust-policy": "e30="}},
        "kernel": {"sysctl": {"net.ipv4.tcp_fastopen_key": "s3cr3t"}, "lockdown": "none"},
        "kubernetes": {
            "bootstrap-token": "s3cr3t.0123456789abcdef",
            "credential-providers": {"a": {"enabled": true, "image-patterns": ["a"], "environment": {"A": "s3cr3t"}}},
            "provider-id": "eks-hybrid:///us-west-2/lab/node-01",
            "server-key": "s3cr3t05",
            "static-pods": {"a": {"manifest": "s3cr3t06"}},
        },
        "metrics": {"metrics-url": "https://a.example/s3cr3t"},
        "motd": "s3cr3t",
        "network": {"https-proxy": "http://a:s3cr3t@a.example:3128"},
        "updates": {"targets-base-url": "https://a.example/?token=s3cr3t"},
    }))
}

#[test]
fn every_kind_of_secret_is_committed_whole_and_none_is_logged() {
    let (mut transaction, changes) = (FakeTransaction::default(), every_kind_of_secret());
    assert_eq!(transaction.run(&changes), Some(Ok(None)));
    assert_eq!(transaction.committed, Some(changes));
    assert!(
        !transaction.journal.contains("s3cr3t"),
        "{}",
        transaction.journal
    );
    assert!(
        transaction
            .journal
            .contains("eks-hybrid:///us-west-2/lab/node-01")
    );
}

#[test]
fn each_placeholder_has_the_form_that_its_setting_needs() {
    let mut transaction = FakeTransaction::default();
    transaction.run(&every_kind_of_secret());
    let mut patch: Value = transaction.journal.parse().unwrap();
    // The API takes any base64 for these. Our own model also wants text that Bottlerocket can render.
    patch.as_object_mut().unwrap().remove("aws");
    let mut findings = Findings::default();
    let element = yaml::parse(
        &patch.to_string(),
        "patch",
        &mut yaml::Allowance::new(1000, 100_000),
    )
    .unwrap()
    .remove(0);
    Reader::default().read("", &element, &mut findings).unwrap();
    assert_eq!(findings.errors, []);
}

#[test]
fn a_secret_follows_its_placeholder_to_the_key_under_which_the_api_stores_it() {
    let logins = json!([{"registry": "a.example", "password": "s3cr3t"}]);
    let mut transaction = FakeTransaction::default();
    let given = Settings::of("container-registry.creds", logins.clone());
    assert_eq!(transaction.run(&given), Some(Ok(None)));
    let stored = Settings::of("container-registry.credentials", logins);
    assert_eq!(transaction.committed, Some(stored));
}

#[test]
fn trouble_that_may_pass_commits_nothing_logs_nothing_and_leaves_nothing() {
    for (trouble, code) in [
        (Trouble::Torn, Code::ApiRefused),
        (Trouble::Altered, Code::ApiRefused),
        (Trouble::Deleted, Code::ApiRefused),
        (
            Trouble::WriteFails(ErrorKind::StorageFull),
            Code::WriteFailed,
        ),
    ] {
        let mut transaction = FakeTransaction::with(Some(trouble));
        let result = transaction.run(&Settings::of(CREDENTIALS, "s3cr3t00"));
        let why = result.unwrap().unwrap_err();
        assert_eq!(
            (why.code, &transaction.committed),
            (code, &None),
            "{trouble:?}"
        );
        assert!(!format!("{why}{}", transaction.journal).contains("s3cr3t"));
        assert!(transaction.files.is_empty());
    }
}

#[test]
fn where_pending_files_cannot_be_used_the_secret_is_sent_with_a_warning() {
    for trouble in [
        Trouble::Cached,
        Trouble::WriteFails(ErrorKind::NotFound),
        Trouble::WriteFails(ErrorKind::PermissionDenied),
    ] {
        let (mut transaction, changes) =
            (FakeTransaction::with(Some(trouble)), every_kind_of_secret());
        let warning = transaction.run(&changes).unwrap().unwrap().unwrap();
        assert_eq!(warning.code, Code::SecretLogged, "{trouble:?}");
        assert_eq!(transaction.committed, Some(changes));
    }
}
