//! A key that is made where it is to be used, and the request for its certificate.

use super::Pair;
use crate::finding::{Code, Finding};
use crate::secret::Secret;
use jiff::{SignedDuration, Timestamp};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

/// What AWS allows between a signature's time and its own, and so what a node allows between its CA's and its own.
pub const MOST_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, PartialEq)]
pub struct NewKey {
    name: String,
    key: Secret,
    /// PEM, with only the CN in it.
    pub request: String,
}

impl NewKey {
    /// On P-256.
    pub fn new(name: &str) -> Result<Self, Finding> {
        let made = || {
            let (key, mut parameters) = (
                KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
                CertificateParams::default(),
            );
            parameters.distinguished_name = DistinguishedName::new();
            parameters.distinguished_name.push(DnType::CommonName, name);
            Ok(Self {
                name: name.into(),
                request: parameters.serialize_request(&key)?.pem()?,
                key: Secret::new(key.serialize_pem()),
            })
        };
        made().map_err(|why: rcgen::Error| {
            let cause = format!("no key can be made ({why})");
            let remedy = "check its source of random numbers";
            Code::BadKey.at("this machine", cause, remedy)
        })
    }

    /// Joins the key to what a CA has made of its request. An error says what is wrong with that.
    pub fn certified_by(&self, certificates: &str, now: Timestamp) -> Result<Pair, String> {
        let key = self.key.expose().as_bytes();
        let pair =
            Pair::parse((certificates.as_bytes(), ""), (key, "")).map_err(|why| why.cause)?;
        let leaf = &pair.leaf;
        if now > leaf.not_after || leaf.not_before.duration_since(now) > MOST_SKEW {
            return Err("it is not in date".into());
        }
        match pair.warnings(&self.name, "").into_iter().next() {
            Some(unfit) => Err(unfit.cause),
            None => Ok(pair),
        }
    }
}
