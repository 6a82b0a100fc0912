//! A Roles Anywhere certificate and its key, read as people have them.

mod files;
mod fitness;
mod request;

pub use files::as_plain_pem;
pub use request::MOST_SKEW;
pub use request::NewKey;

use crate::finding::{Code, Finding, Findings};
use crate::secret::Secret;
use crate::text;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair, UnparsedPublicKey};
use aws_lc_rs::{digest, rand::SystemRandom};
use files::{Contents, not_pem};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use x509_parser::asn1_rs::BitString;
use x509_parser::error::X509Error;
use x509_parser::revocation_list::CertificateRevocationList;
use x509_parser::verify::verify_signature;
use x509_parser::x509::AlgorithmIdentifier;
use x509_parser::{certificate::X509Certificate, parse_x509_certificate};

/// The most that Roles Anywhere takes in its chain header.
const MAX_INTERMEDIATES: usize = 5;
/// In bytes, with its curve written out. RSA of 2048 bits is longer.
const LONGEST_EC_KEY: usize = 1000;

/// The OIDs of RSA with MD5, RSA with SHA-1 (twice), and ECDSA with SHA-1.
const WEAK_SIGNATURES: [&str; 4] = [
    "1.2.840.113549.1.1.4",
    "1.2.840.113549.1.1.5",
    "1.3.14.3.2.29",
    "1.2.840.10045.4.1",
];

/// Roles Anywhere takes these, and the parser cannot verify them.
const FURTHER_SIGNATURES: [&signature::EcdsaVerificationAlgorithm; 5] = [
    &signature::ECDSA_P256_SHA512_ASN1,
    &signature::ECDSA_P384_SHA512_ASN1,
    &signature::ECDSA_P521_SHA256_ASN1,
    &signature::ECDSA_P521_SHA384_ASN1,
    &signature::ECDSA_P521_SHA512_ASN1,
];

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate {
    pub der: Vec<u8>,
    pub common_name: Option<String>,
    /// In decimal.
    pub serial: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    pub is_ca: bool,
    pub may_sign: bool,
    pub self_issued: bool,
    /// Its file says that it is not to vouch for servers.
    pub is_distrusted: bool,
    public_key: Vec<u8>,
}

impl Certificate {
    fn from_der(der: &[u8]) -> Option<Self> {
        let (_, parsed): (_, X509Certificate) = parse_x509_certificate(der).ok()?;
        let common_name = parsed.subject().iter_common_name().next();
        let validity = parsed.validity();
        // "No expiry" is written as the last second of 9999, a day more than a Timestamp holds.
        let moment = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        let usage = parsed.key_usage().ok().flatten();
        Some(Self {
            der: der.to_vec(),
            common_name: common_name.and_then(|cn| Some(cn.as_str().ok()?.to_owned())),
            serial: parsed.serial.to_string(),
            not_before: moment(validity.not_before.timestamp()),
            not_after: moment(validity.not_after.timestamp()),
            is_ca: parsed.is_ca(),
            may_sign: usage.is_some_and(|usage| usage.value.digital_signature()),
            self_issued: parsed.subject() == parsed.issuer(),
            is_distrusted: false,
            public_key: parsed.public_key().subject_public_key.data.to_vec(),
        })
    }

    /// Whether it is signed with SHA-1 or MD5.
    fn has_weak_digest(&self) -> bool {
        parse_x509_certificate(&self.der).is_ok_and(|(_, parsed)| {
            WEAK_SIGNATURES.contains(&&*parsed.signature_algorithm.algorithm.to_id_string())
        })
    }

    pub fn pem(&self) -> String {
        strict_pem("CERTIFICATE", &self.der)
    }

    pub fn is_valid_at(&self, now: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&now)
    }

    pub fn is_for(&self, name: &str) -> bool {
        self.common_name.as_deref() == Some(name)
    }

    /// Its CN, fit for a message.
    pub fn shown_name(&self) -> &str {
        text::redacted(self.common_name.as_deref().unwrap_or_default())
    }

    /// Whether it has the issuer and the common name of `earlier`.
    pub fn renews(&self, earlier: &Self) -> bool {
        (self.issuer(), &self.common_name) == (earlier.issuer(), &earlier.common_name)
    }

    pub fn issuer(&self) -> Option<String> {
        let (_, parsed) = parse_x509_certificate(&self.der).ok()?;
        Some(parsed.issuer().to_string())
    }

    pub fn is_signed_by(&self, issuer: &Certificate) -> bool {
        parse_x509_certificate(&self.der).is_ok_and(|(_, subject)| {
            issuer.has_signed(
                subject.tbs_certificate.as_ref(),
                &subject.signature_algorithm,
                &subject.signature_value,
            )
        })
    }

    pub fn has_signed_list(&self, list: &CertificateRevocationList) -> bool {
        self.has_signed(
            list.tbs_cert_list.as_ref(),
            &list.signature_algorithm,
            &list.signature_value,
        )
    }

    fn has_signed(
        &self,
        message: &[u8],
        algorithm: &AlgorithmIdentifier,
        signature: &BitString,
    ) -> bool {
        let Ok((_, parsed)) = parse_x509_certificate(&self.der) else {
            return false;
        };
        match verify_signature(parsed.public_key(), algorithm, signature, message) {
            Err(X509Error::SignatureUnsupportedAlgorithm) => {
                FURTHER_SIGNATURES.into_iter().any(|algorithm| {
                    UnparsedPublicKey::new(algorithm, &self.public_key)
                        .verify(message, &signature.data)
                        .is_ok()
                })
            }
            verdict => verdict.is_ok(),
        }
    }
}

/// Every certificate in `content`; at least one.
pub fn certificates(content: &[u8], place: &str) -> Result<Vec<Certificate>, Finding> {
    let found = Contents::read(content, place)?.certificates;
    if found.is_empty() {
        return Err(not_pem(place, "there is no PEM certificate here"));
    }
    Ok(found)
}

/// Whether each PEM block is a certificate, as Bottlerocket's API reads them; at least one.
pub fn is_strict_bundle(content: &[u8]) -> bool {
    let mut blocks = x509_parser::pem::Pem::iter_from_buffer(content).peekable();
    blocks.peek().is_some()
        && blocks.all(|block| block.is_ok_and(|block| block.parse_x509().is_ok()))
}

/// Whether some PEM block has its first line to itself, as Go's reader demands.
pub fn starts_a_line_of_pem(content: &[u8]) -> bool {
    let mut lines = content
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_end);
    lines
        .any(|line| line.starts_with(b"-----BEGIN ") && line.ends_with(b"-----") && line.len() < 64)
}

pub fn certificates_pem(certificates: &[Certificate]) -> String {
    certificates.iter().map(Certificate::pem).collect()
}

pub fn holds_private_key(content: &[u8]) -> bool {
    text::searchable(content).contains("PRIVATE KEY-----")
}

#[derive(Clone, Debug, PartialEq)]
pub struct PrivateKey {
    label: String,
    der: Secret<Vec<u8>>,
    public_key: Vec<u8>,
}

enum Signer {
    Rsa(RsaKeyPair),
    /// With the digest that the library pairs with its curve.
    Ec(EcdsaKeyPair, &'static digest::Algorithm),
}

impl Signer {
    /// Takes PKCS#1, SEC1 and PKCS#8, and gives the PEM label that fits.
    fn from_der(der: &[u8]) -> Option<(Self, &'static str)> {
        // A wrong guess would cost a whole check of the key.
        if der.len() > LONGEST_EC_KEY {
            let pkcs8 = RsaKeyPair::from_pkcs8(der).map(|key| (key, "PRIVATE KEY"));
            let pkcs1 = |_| RsaKeyPair::from_der(der).map(|key| (key, "RSA PRIVATE KEY"));
            let (key, label) = pkcs8.or_else(pkcs1).ok()?;
            return Some((Self::Rsa(key), label));
        }
        let curves = [
            (&signature::ECDSA_P256_SHA256_ASN1_SIGNING, &digest::SHA256),
            (&signature::ECDSA_P384_SHA384_ASN1_SIGNING, &digest::SHA384),
            (&signature::ECDSA_P521_SHA256_ASN1_SIGNING, &digest::SHA256),
        ];
        curves.into_iter().find_map(|(curve, digest)| {
            let pkcs8 = EcdsaKeyPair::from_pkcs8(curve, der).map(|key| (key, "PRIVATE KEY"));
            let sec1 = |_| {
                EcdsaKeyPair::from_private_key_der(curve, der).map(|key| (key, "EC PRIVATE KEY"))
            };
            let (key, label) = pkcs8.or_else(sec1).ok()?;
            Some((Self::Ec(key, digest), label))
        })
    }

    fn public_key(&self) -> &[u8] {
        match self {
            Self::Rsa(key) => key.public_key().as_ref(),
            Self::Ec(key, _) => key.public_key().as_ref(),
        }
    }
}

impl PrivateKey {
    fn read(content: &[u8], place: &str) -> Result<Self, Finding> {
        let refuse = |code: Code, cause: &str, remedy: &str| code.at(place, cause, remedy);
        let text = text::searchable(content);
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("4,ENCRYPTED") {
            let remedy = "remove its password: `openssl pkey -in OLD -out NEW`";
            return Err(refuse(Code::KeyEncrypted, "the key is encrypted", remedy));
        }
        let keys = Contents::read(content, place)?.keys;
        let block = match &keys[..] {
            [block] => block,
            [] => return Err(not_pem(place, "there is no PEM private key here")),
            _ => {
                let cause = "there are several keys here";
                return Err(refuse(Code::BadKey, cause, "keep one"));
            }
        };
        let (signer, label) = Signer::from_der(block.contents()).ok_or_else(|| {
            let cause = "the key is damaged, or of a kind that Roles Anywhere does not take";
            let remedy = "use RSA of 2048 to 8192 bits, or EC on P-256, P-384 or P-521";
            refuse(Code::BadKey, cause, remedy)
        })?;
        Ok(Self {
            label: label.into(),
            der: Secret::new(block.contents().to_vec()),
            public_key: signer.public_key().to_vec(),
        })
    }

    pub fn is_rsa(&self) -> bool {
        matches!(
            Signer::from_der(self.der.expose()),
            Some((Signer::Rsa(_), _))
        )
    }

    /// PKCS#1 v1.5 or ECDSA, over SHA-256 whatever the curve.
    pub fn sign_sha256(&self, message: &[u8]) -> Option<Vec<u8>> {
        match Signer::from_der(self.der.expose())?.0 {
            Signer::Rsa(key) => {
                let mut signed = vec![0; key.public_modulus_len()];
                key.sign(
                    &signature::RSA_PKCS1_SHA256,
                    &SystemRandom::new(),
                    message,
                    &mut signed,
                )
                .ok()?;
                Some(signed)
            }
            Signer::Ec(key, paired) => {
                // ECDSA signs the digest as a number, which leading zeros do not change.
                let mut padded = vec![0; paired.output_len() - digest::SHA256_OUTPUT_LEN];
                padded.extend(digest::digest(&digest::SHA256, message).as_ref());
                let digest = digest::Digest::import_less_safe(&padded, paired).ok()?;
                Some(key.sign_digest(&digest).ok()?.as_ref().into())
            }
        }
    }

    pub fn pem(&self) -> Secret {
        Secret::new(strict_pem(&self.label, self.der.expose()))
    }
}

/// A certificate, the key that belongs to it, and any chain that came with it.
#[derive(Clone, Debug, PartialEq)]
pub struct Pair {
    pub leaf: Certificate,
    pub chain: Vec<Certificate>,
    pub key: PrivateKey,
}

impl Pair {
    /// Each argument is a file's content and its place.
    pub fn read(
        certificate: (&[u8], &str),
        key: (&[u8], &str),
        findings: &mut Findings,
    ) -> Option<Self> {
        let chain = findings.keep(certificates(certificate.0, certificate.1));
        let private_key = findings.keep(PrivateKey::read(key.0, key.1));
        let (mut chain, private_key) = (chain?, private_key?);
        let belongs = |candidate: &Certificate| candidate.public_key == private_key.public_key;
        let leaf = findings.keep(chain.iter().position(belongs).ok_or_else(|| {
            let cause = "the key does not match the certificate";
            let remedy = "supply the key that this certificate was issued for";
            Code::KeyMismatch.at(key.1, cause, remedy)
        }))?;
        let leaf = findings.keep(take_leaf(&mut chain, leaf, certificate.1))?;
        Some(Self {
            leaf,
            chain,
            key: private_key,
        })
    }

    /// The same, for a caller that needs only the first problem.
    pub fn parse(certificate: (&[u8], &str), key: (&[u8], &str)) -> Result<Self, Finding> {
        let mut findings = Findings::default();
        Self::read(certificate, key, &mut findings).ok_or_else(|| findings.errors.swap_remove(0))
    }

    /// The certificate, its chain and the key.
    pub fn pem(&self) -> Secret {
        Secret::new(self.leaf.pem() + &certificates_pem(&self.chain) + self.key.pem().expose())
    }

    /// Adds the intermediates that `earlier` needs, so that one chain file serves both.
    pub fn keep_chain_of(&mut self, earlier: &Pair) {
        let issuer = |subject: &&Certificate| {
            earlier
                .chain
                .iter()
                .find(|issuer| subject.is_signed_by(issuer))
        };
        for needed in std::iter::successors(Some(&earlier.leaf), issuer)
            .skip(1)
            .take(MAX_INTERMEDIATES)
        {
            if !self.chain.contains(needed) && self.chain.len() < MAX_INTERMEDIATES {
                self.chain.push(needed.clone());
            }
        }
    }

    pub fn warnings(&self, node_name: &str, place: &str) -> Vec<Finding> {
        self.leaf.warnings(&self.chain, node_name, place)
    }
}

/// Takes the certificate at this position out of those of a file, and leaves its intermediates.
pub fn take_leaf(
    chain: &mut Vec<Certificate>,
    at: usize,
    place: &str,
) -> Result<Certificate, Finding> {
    let leaf = chain.remove(at);
    // The root is the trust anchor, which AWS already has.
    chain.retain(|certificate| !certificate.self_issued && *certificate != leaf);
    if chain.len() > MAX_INTERMEDIATES {
        let cause = format!("the chain is past the limit of {MAX_INTERMEDIATES} intermediates");
        let remedy = "keep only those between the certificate and the trust anchor";
        return Err(Code::Limit.at(place, cause, remedy));
    }
    Ok(leaf)
}

fn strict_pem(label: &str, der: &[u8]) -> String {
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new(label, der), config)
}
