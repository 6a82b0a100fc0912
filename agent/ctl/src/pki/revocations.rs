//! The CA's revocation list.

use super::authority::{Authority, time};
use super::read_if_there;
use crate::files;
use anyhow::{Context, ensure};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::pki::Certificate;
use hybrid_core::text;
use jiff::Timestamp;
use rcgen::{CertificateRevocationListParams, KeyIdMethod, RevokedCertParams};
use std::collections::BTreeMap;
use x509_parser::extensions::ParsedExtension;
use x509_parser::{parse_x509_certificate, parse_x509_crl};

pub const FILE: &str = "crl.pem";
/// In bytes. Roles Anywhere takes no more.
const LONGEST: usize = 300_000;

#[derive(Default)]
pub struct Revocations {
    number: u64,
    /// When each serial was revoked.
    serials: BTreeMap<Vec<u8>, Timestamp>,
}

fn serial(certificate: &Certificate) -> Option<Vec<u8>> {
    Some(
        parse_x509_certificate(&certificate.der)
            .ok()?
            .1
            .serial
            .to_bytes_be(),
    )
}

impl Revocations {
    pub fn read(authority: &Authority) -> Result<Self, Finding> {
        let path = authority.path(FILE);
        let Some(content) = read_if_there(&path)? else {
            return Ok(Self::default());
        };
        let read = || {
            let block = pem::parse(&*text::decode(&content)?).ok()?;
            let (_, list) = parse_x509_crl(block.contents()).ok()?;
            authority.pair.leaf.has_signed_list(&list).then_some(())?;
            let entries = list.iter_revoked_certificates().map(|entry| {
                Some((
                    entry.serial().to_bytes_be(),
                    Timestamp::from_second(entry.revocation_date.timestamp()).ok()?,
                ))
            });
            Some(Self {
                number: list
                    .crl_number()
                    .map_or(Some(0), |number| number.try_into().ok())?,
                serials: entries.collect::<Option<_>>()?,
            })
        };
        read().ok_or_else(|| {
            Code::BadPem.at(path.display(), "this is no revocation list of this CA, and a new one would take back what it revokes", "restore it from a backup, or move it away")
        })
    }

    pub fn has(&self, certificate: &Certificate, authority: &Authority) -> bool {
        serial(certificate).is_some_and(|serial| self.serials.contains_key(&serial))
            && certificate.is_signed_by(&authority.pair.leaf)
    }

    pub fn add(&mut self, certificate: &Certificate, now: Timestamp) {
        if let Some(serial) = serial(certificate) {
            self.serials.entry(serial).or_insert(now);
        }
    }

    pub fn count(&self) -> usize {
        self.serials.len()
    }

    pub fn write(&self, authority: &Authority, now: Timestamp) -> anyhow::Result<()> {
        let entry = |(serial, at): (&Vec<u8>, &Timestamp)| RevokedCertParams {
            serial_number: serial.clone().into(),
            revocation_time: time(*at),
            reason_code: None,
            invalidity_date: None,
        };
        let (_, ca) = parse_x509_certificate(&authority.pair.leaf.der)?;
        let key_id =
            ca.iter_extensions()
                .find_map(|extension| match extension.parsed_extension() {
                    ParsedExtension::SubjectKeyIdentifier(id) => {
                        Some(KeyIdMethod::PreSpecified(id.0.into()))
                    }
                    _ => None,
                });
        let list = CertificateRevocationListParams {
            this_update: time(now),
            // Nothing would write the next one on time.
            next_update: time(authority.pair.leaf.not_after),
            crl_number: self.number.saturating_add(1).into(),
            issuing_distribution_point: None,
            revoked_certs: self.serials.iter().map(entry).collect(),
            key_identifier_method: key_id.unwrap_or(KeyIdMethod::Sha256),
        };
        let pem = list.signed_by(&authority.issuer).and_then(|list| list.pem()).context("the CA cannot sign a revocation list; it must be in date, and have the key usage cRLSign")?;
        ensure!(
            pem.len() <= LONGEST,
            "the list would be past the {LONGEST} bytes that Roles Anywhere takes; move the fleet to a new CA"
        );
        files::write_public(&authority.path(FILE), &pem)
    }
}
