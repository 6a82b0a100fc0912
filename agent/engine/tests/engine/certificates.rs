use crate::disk::START;
use crate::input::*;
use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::Target;
use hybrid_core::finding::Findings;
use hybrid_core::pki::{self, Pair};
use hybrid_core::secret::Secret;
use hybrid_core::userdata::Sources;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use std::ops::Range;

const DAY: i64 = 24 * 3600;

/// A certificate for `node-01` and its key. `life` is in seconds from the tests' start.
pub fn issue(life: Range<i64>, adjust: impl Fn(&mut CertificateParams)) -> (String, String) {
    let mut parameters = CertificateParams::default();
    parameters
        .distinguished_name
        .push(DnType::CommonName, "node-01");
    set_life(
        &mut parameters,
        [life.start, life.end].map(|second| START + SignedDuration::from_secs(second)),
    );
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    adjust(&mut parameters);
    let (key, issuer) = (
        KeyPair::generate().unwrap(),
        Issuer::new(CertificateParams::default(), KeyPair::generate().unwrap()),
    );
    (
        parameters.signed_by(&key, &issuer).unwrap().pem(),
        key.serialize_pem(),
    )
}

/// An error is the first finding's code and cause.
fn pair((certificate, key): &(String, String)) -> Result<Pair, String> {
    let mut findings = Findings::default();
    let pair = Pair::read(
        (certificate.as_bytes(), ""),
        (key.as_bytes(), ""),
        &mut findings,
    );
    pair.ok_or_else(|| {
        format!(
            "{} {}",
            findings.errors[0].code.name(),
            findings.errors[0].cause
        )
    })
}

fn fixture(name: &str) -> String {
    case(&format!("pki/{name}"))
}

#[test]
fn each_unusable_pair_says_why() {
    let (certificate, key) = (fixture("node.crt"), fixture("node.key"));
    let chain = |count| String::from_iter((0..count).map(|_| issue(0..1, |_| {}).0));
    for (given, why) in [
        ((certificate.clone(), fixture("rsa.key")), "key-mismatch"),
        (
            (
                certificate.clone(),
                key.replace("PRIVATE", "ENCRYPTED PRIVATE"),
            ),
            "key-encrypted",
        ),
        (
            (
                certificate.clone(),
                key.replacen("\n", "\nProc-Type: 4,ENCRYPTED\n", 1),
            ),
            "key-encrypted",
        ),
        ((certificate.clone(), key.repeat(2)), "several keys"),
        (
            (certificate.clone(), certificate.clone()),
            "no PEM private key",
        ),
        ((key.clone(), key.clone()), "no PEM certificate"),
        (
            (certificate.clone() + &certificate[..200], key.clone()),
            "cut short",
        ),
        (
            (
                certificate.clone(),
                KeyPair::generate_for(&rcgen::PKCS_ED25519)
                    .unwrap()
                    .serialize_pem(),
            ),
            "bad-key",
        ),
        ((certificate.clone() + &chain(6), key.clone()), "limit of 5"),
    ] {
        assert!(pair(&given).unwrap_err().contains(why), "{why}");
    }
    let padded = [fixture("root.crt"), chain(5), certificate.repeat(2)].concat();
    assert_eq!(pair(&(padded, key.clone())).unwrap().chain.len(), 5);
    assert!(
        pki::holds_private_key(key.as_bytes()) && !pki::holds_private_key(certificate.as_bytes())
    );
}

#[test]
fn validity_includes_both_ends() {
    let pair = pair(&issue(0..10, |_| {})).unwrap();
    let verdicts = [-1, 0, 10, 11].map(|second| {
        let now = START + SignedDuration::from_secs(second);
        pair.leaf
            .not_yet_valid(now, "")
            .or(pair.leaf.expired(now, ""))
            .map(|finding| finding.code.name())
    });
    assert_eq!(
        verdicts,
        [
            Some("certificate-not-yet-valid"),
            None,
            None,
            Some("certificate-expired")
        ]
    );
}

#[test]
fn the_warning_of_expiry_comes_at_30_days_or_a_third_and_sharpens() {
    for (life, warning) in [
        (-365 * DAY..30 * DAY, ""),
        (-365 * DAY..29 * DAY, "30 days"),
        (-365 * DAY..6 * DAY, "a week"),
        (-365 * DAY..3600, "a day"),
        (-365 * DAY..-1, ""),
        (-4 * DAY..2 * DAY, ""),
        (-5 * DAY..2 * DAY, "a week"),
    ] {
        let found = pair(&issue(life.clone(), |_| {}))
            .unwrap()
            .leaf
            .expiring(START, "");
        assert_eq!(
            found.is_some_and(|found| found.cause.contains(warning)),
            !warning.is_empty(),
            "{life:?}"
        );
    }
}

#[test]
fn what_aws_would_refuse_is_doubted() {
    let doubts = |name, adjust: fn(&mut CertificateParams)| {
        Vec::from_iter(
            pair(&issue(0..1, adjust))
                .unwrap()
                .warnings(name, "")
                .iter()
                .map(|doubt| doubt.code.name()),
        )
    };
    assert_eq!(doubts("node-01", |_| {}), [""; 0]);
    assert_eq!(doubts("node-02", |_| {}), ["cn-mismatch"]);
    assert_eq!(
        doubts("node-01", |it| it.key_usages.clear()),
        ["certificate-usage"]
    );
    assert_eq!(
        doubts("node-01", |it| it.is_ca =
            IsCa::Ca(rcgen::BasicConstraints::Unconstrained)),
        ["certificate-usage"]
    );
}

#[test]
fn a_signature_is_checked_against_the_issuers_key() {
    let [leaf, issuer, root] = ["site-node.crt", "site-issuer.crt", "site-root.crt"].map(|name| {
        pki::certificates(fixture(name).as_bytes(), "")
            .unwrap()
            .remove(0)
    });
    assert!(leaf.is_signed_by(&issuer) && !leaf.is_signed_by(&root));
}

#[test]
fn the_larger_curves_sign_over_sha_256() {
    for (curve, verifier) in [
        (
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &signature::ECDSA_P384_SHA256_ASN1 as &dyn VerificationAlgorithm,
        ),
        (
            &rcgen::PKCS_ECDSA_P521_SHA512,
            &signature::ECDSA_P521_SHA256_ASN1,
        ),
    ] {
        let key = KeyPair::generate_for(curve).unwrap();
        let certificate = CertificateParams::default()
            .self_signed(&key)
            .unwrap()
            .pem();
        let signed = pair(&(certificate, key.serialize_pem()))
            .unwrap()
            .key
            .sign_sha256(b"text")
            .unwrap();
        UnparsedPublicKey::new(verifier, key.public_key_raw())
            .verify(b"text", &signed)
            .unwrap();
    }
}

#[test]
fn pem_is_read_as_people_paste_it() {
    let [certificate, issuer, key] = ["site-node.crt", "site-issuer.crt", "site-node.key"]
        .map(|name| case(&format!("pki/{name}")));
    let pair = |paste: &dyn Fn(&str) -> String| {
        let entry = |name, pem: &str| {
            serde_json::json!({
                "path": format!("/etc/roles-anywhere/pki/node.{name}"),
                "content": paste(pem),
            })
        };
        let files = [
            entry("crt", &format!("{certificate}{issuer}")),
            entry("key", &key),
        ];
        accepted(serde_json::json!({"iamra": true, "write_files": files}).to_string())
            .pair
            .unwrap()
    };
    let clean = pair(&|pem| pem.into());
    assert_eq!((clean.chain.len(), clean.key.pem().expose()), (1, &key));
    for line_end in ["\r\n", " \n    ", "\\n", "\n\n", " "] {
        assert_eq!(
            pair(&|pem| pem.replace('\n', line_end)),
            clean,
            "{line_end:?}"
        );
    }
    assert_eq!(
        pair(&|pem| format!("\u{feff}Bag Attributes: x\nsubject=CN = a\n{pem}the end")),
        clean
    );
}

#[test]
fn a_pair_refused_by_a_clock_that_ran_ahead_is_read_again() {
    let adopt = |user_data: &str, now| {
        let sources = Sources {
            current: Ok(Secret::new(user_data.into())),
            last_valid: None,
        };
        let target = Target { now, ..TARGET };
        sources.adopt(target.context("input", &Settings::default()))
    };
    let valid = case("prototype-iamra.yaml");
    let ahead = adopt(&valid, Timestamp::MAX);
    assert!(ahead.spec.is_none() && ahead.depends_on_the_clock());
    let corrected = adopt(&valid, START);
    assert!(corrected.spec.is_some() && !corrected.depends_on_the_clock());
    assert!(!adopt("iamra: perhaps", START).depends_on_the_clock());
}

pub fn set_life(parameters: &mut CertificateParams, life: [Timestamp; 2]) {
    [parameters.not_before, parameters.not_after] = life.map(|at| {
        rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(at.as_second() as u64)
    });
}
