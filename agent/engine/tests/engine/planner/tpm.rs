//! A new certificate for a key in the TPM, which the agent cannot try with AWS.

use super::copied_by_hand::{with_files, with_own_helper};
use super::*;
use rcgen::DnType;

fn given(old: &str, new: &str) -> FakeHost {
    let flags = "--private-key handle:0x81000001";
    let mut host = with_own_helper(flags, &[(OWN_CERTIFICATE, old)]);
    assert_eq!(host.settle().health.state, State::Configured);
    host.set_user_data(&with_files(&[(OWN_CERTIFICATE, new)]));
    host
}

#[test]
fn a_renewal_replaces_the_certificate_at_once() {
    let new = pair(YEAR).0;
    let mut host = given(&pair(YEAR).0, &new);
    assert_eq!(host.settle().verdict(), "configured");
    assert_eq!(host.disk.text(OWN_CERTIFICATE), new);
}

#[test]
fn one_of_another_issuer_or_name_waits_until_the_old_one_has_expired() {
    let (of_another_node, _) = issue(YEAR, |parameters| {
        let name = &mut parameters.distinguished_name;
        name.push(DnType::CommonName, "node-02")
    });
    for new in [case("pki/node.crt"), of_another_node] {
        let old = pair(-10..100).0;
        let mut host = given(&old, &new);
        assert_eq!(host.settle().verdict(), "waiting pair-on-trial");
        assert_eq!(host.disk.text(OWN_CERTIFICATE), old);
        host.second = 101;
        assert_eq!(host.settle().health.state, State::Configured);
        assert_eq!(host.disk.text(OWN_CERTIFICATE), new);
    }
}
