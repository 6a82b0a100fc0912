//! An operator copies a valid pair onto a host whose user-data has one that cannot work.

use super::*;

fn on_host(host: &FakeHost) -> [String; 2] {
    [OWN_CERTIFICATE, OWN_KEY].map(|path| host.disk.text(path))
}

/// The agent looks at each stage through which `rm`, `cp` or `install` takes a file.
fn copy_slowly(host: &mut FakeHost, path: &str, content: &str) {
    for stage in [None, Some(""), Some(&content[..40]), Some(content)] {
        match stage {
            Some(text) => host.disk.put(path, text, START),
            None => drop(host.disk.files.remove(path)),
        }
        let as_left = on_host(host);
        host.settle();
        assert!(on_host(host) == as_left, "written over at {stage:?}");
    }
}

fn takes_a_copy_in_either_order(host: impl Fn() -> FakeHost, verdict: &str) {
    let (certificate, key) = pair(YEAR);
    let files = [(OWN_CERTIFICATE, &certificate), (OWN_KEY, &key)];
    for order in [files, [files[1], files[0]]] {
        let mut host = host();
        for (path, content) in order {
            copy_slowly(&mut host, path, content);
        }
        for _ in 0..2 {
            assert_eq!(host.settle().verdict(), verdict);
            assert!(on_host(&host) == [certificate.as_str(), &key]);
            host.restart();
        }
    }
}

fn past_expiry(mut host: FakeHost) -> FakeHost {
    assert_eq!(host.settle().health.state, State::Configured);
    host.second = 200;
    assert_eq!(host.settle().verdict(), "degraded certificate-expired");
    host
}

/// Its user-data has a pair that AWS refuses, under this name. The pair before it is in use.
fn with_refused_pair(name: &str) -> (FakeHost, PemPair) {
    let (mut host, new) = (by_certificate(YEAR, false), pair(YEAR));
    assert_eq!(host.settle().verdict(), "configured");
    refuse(&mut host, &new);
    host.set_user_data(&role_config(name, Some(&new), false));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    (host, new)
}

#[test]
fn an_expired_pair_never_overwrites_a_valid_one() {
    takes_a_copy_in_either_order(
        || past_expiry(by_certificate(-10..100, false)),
        "configured +pair-superseded",
    );
}

/// A write that is planned while both files are gone could land just after the operator's.
#[test]
fn an_expired_pair_is_not_put_back_where_it_was_removed() {
    let mut host = past_expiry(by_certificate(-10..100, false));
    host.disk.files.retain(|path, _| !path.contains("/pki/"));
    assert_eq!(host.settle().verdict(), "degraded certificate-expired");
    assert!(on_host(&host) == ["", ""]);
}

#[test]
fn a_refused_pair_never_overwrites_a_valid_one() {
    for name in ["node-01", "node-02"] {
        takes_a_copy_in_either_order(|| with_refused_pair(name).0, "degraded pair-refused");
    }
}

#[test]
fn a_refused_pair_replaces_half_a_copy_once_aws_takes_it() {
    let (mut host, new) = with_refused_pair("node-01");
    copy_slowly(&mut host, OWN_KEY, &pair(YEAR).1);
    assert_eq!(host.settle().verdict(), "degraded aws-refused");
    host.answer(|_| None);
    host.second += 400;
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.disk.text(OWN_KEY), new.1);
}

#[test]
fn a_revoked_pair_never_overwrites_a_valid_one() {
    let revoked = || {
        let own = pair(YEAR);
        let mut host = joined_with(&role_config("node-01", Some(&own), false));
        refuse(&mut host, &own);
        host.restart();
        assert_eq!(host.settle().verdict(), "degraded aws-refused");
        host
    };
    takes_a_copy_in_either_order(revoked, "degraded pair-refused");
}

#[test]
fn a_refused_pair_with_other_paths_does_not_take_the_helper_from_a_valid_one() {
    let elsewhere = || {
        let (mut host, new) = with_refused_pair("node-01");
        let user_data = with_paths(&with_pair(&new), "/opt/new.crt", "/opt/new.key");
        host.set_user_data(&user_data);
        assert_eq!(host.settle().verdict(), "degraded pair-refused");
        host
    };
    takes_a_copy_in_either_order(elsewhere, "degraded pair-refused");
}

/// A host whose operator wrote the helper's command, which ends in `flags`, and whose user-data has `files`.
pub fn with_own_helper(flags: &str, files: &[(&str, &str)]) -> FakeHost {
    let mut host = FakeHost::new(&with_files(files));
    let flags = format!("--role-session-name node-01 --certificate {OWN_CERTIFICATE} {flags}");
    host.live.set(CONFIG, helper_config(&flags));
    host.render();
    host
}

pub fn with_files(files: &[(&str, &str)]) -> String {
    let entries = files
        .iter()
        .map(|(path, content)| json!({"path": path, "content": content}));
    json!({"iamra": true, "write_files": Vec::from_iter(entries)}).to_string()
}

#[test]
fn a_refused_pair_does_not_slip_in_while_the_chain_is_copied() {
    const CHAIN: &str = "/opt/chain.pem";
    let ((certificate, key), new, (chain, _)) = (pair(YEAR), pair(YEAR), pair(YEAR));
    let mut host = with_own_helper(
        &format!("--private-key {OWN_KEY} --intermediates {CHAIN}"),
        &[(OWN_CERTIFICATE, &certificate), (OWN_KEY, &key)],
    );
    host.disk.put(CHAIN, chain.as_str(), START);
    assert_eq!(host.settle().health.state, State::Configured);
    refuse(&mut host, &new);
    host.set_user_data(&with_files(&[(OWN_CERTIFICATE, &new.0), (OWN_KEY, &new.1)]));
    assert_eq!(host.settle().verdict(), "degraded pair-refused");
    copy_slowly(&mut host, CHAIN, &chain);
}

#[test]
fn an_expired_certificate_of_a_tpm_key_never_overwrites_a_valid_one() {
    let host = with_own_helper(
        "--private-key handle:0x81000001",
        &[(OWN_CERTIFICATE, &pair(-10..100).0)],
    );
    copy_slowly(&mut past_expiry(host), OWN_CERTIFICATE, &pair(YEAR).0);
}
