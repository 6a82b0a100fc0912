//! A throwaway certificate authority.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    SignatureAlgorithm,
};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct Authority {
    pub certificate: String,
    issuer: Arc<Issuer<'static, KeyPair>>,
}

/// Both as PEM.
#[derive(Clone)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

/// From an hour ago until `seconds` from now.
pub fn valid_for(seconds: i64) -> Range<Timestamp> {
    let now = Timestamp::now();
    now - SignedDuration::from_hours(1)..now + SignedDuration::from_secs(seconds)
}

pub const YEAR: i64 = 365 * 24 * 3600;

fn parameters(name: &str, life: Range<Timestamp>) -> CertificateParams {
    let moment = |at: Timestamp| {
        rcgen::date_time_ymd(1970, 1, 1) + std::time::Duration::from_secs(at.as_second() as u64)
    };
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = moment(life.start);
    parameters.not_after = moment(life.end);
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters
}

/// A server's certificate that says CA:TRUE, as `openssl req -x509` makes it.
pub fn self_signed(host: &str, life: Range<Timestamp>) -> Identity {
    let mut parameters = parameters(host, life);
    parameters.subject_alt_names = CertificateParams::new([host.into()])
        .unwrap()
        .subject_alt_names;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let key = KeyPair::generate().unwrap();
    Identity {
        certificate: parameters.self_signed(&key).unwrap().pem(),
        key: key.serialize_pem(),
    }
}

impl Authority {
    pub fn root(name: &str) -> Self {
        Self::new(name, None)
    }

    pub fn intermediate(&self, name: &str) -> Self {
        Self::new(name, Some(self))
    }

    fn new(name: &str, parent: Option<&Self>) -> Self {
        let mut parameters = parameters(name, valid_for(10 * YEAR));
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate().unwrap();
        let certificate = match parent {
            Some(parent) => parameters.signed_by(&key, &parent.issuer),
            None => parameters.self_signed(&key),
        };
        Self {
            certificate: certificate.unwrap().pem(),
            issuer: Arc::new(Issuer::new(parameters, key)),
        }
    }

    pub fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// A P-256 identity, good for a year.
    pub fn issue(&self, name: &str) -> Identity {
        self.issue_for(name, valid_for(YEAR))
    }

    pub fn issue_for(&self, name: &str, life: Range<Timestamp>) -> Identity {
        self.issue_with(name, life, &rcgen::PKCS_ECDSA_P256_SHA256)
    }

    pub fn issue_with(
        &self,
        name: &str,
        life: Range<Timestamp>,
        algorithm: &'static SignatureAlgorithm,
    ) -> Identity {
        self.sign(
            parameters(name, life),
            KeyPair::generate_for(algorithm).unwrap(),
        )
    }

    /// For a TLS server with these names or addresses.
    pub fn issue_server(&self, names: &[&str]) -> Identity {
        let mut parameters = parameters(names[0], valid_for(YEAR));
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        parameters.subject_alt_names = CertificateParams::new(names).unwrap().subject_alt_names;
        self.sign(parameters, KeyPair::generate().unwrap())
    }

    fn sign(&self, parameters: CertificateParams, key: KeyPair) -> Identity {
        crate::leaks::plant_key(&key.serialize_pem());
        Identity {
            certificate: parameters.signed_by(&key, &self.issuer).unwrap().pem(),
            key: key.serialize_pem(),
        }
    }
}

/// The blocks of a file that is PEM and nothing else, to the letter of RFC 7468.
pub fn strict_blocks(text: &str) -> Option<Vec<pem::Pem>> {
    let blocks = pem::parse_many(text)
        .ok()
        .filter(|blocks| !blocks.is_empty())?;
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let canonical: String = blocks
        .iter()
        .map(|b| pem::encode_config(b, config))
        .collect();
    (canonical == text).then_some(blocks)
}
