//! `hybridctl pki revoke`, and the CA's revocation list.

use super::authority::{Authority, time};
use super::read_if_there;
use crate::files::Staged;
use crate::fleet::{self, Surroundings};
use crate::output;
use crate::output::counted;
use anyhow::{Context, ensure};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::fleet::{Holder, Selection};
use hybrid_core::names::is_node_name;
use hybrid_core::pki::{self, Certificate};
use hybrid_core::text;
use jiff::Timestamp;
use rcgen::{CertificateRevocationListParams, KeyIdMethod, RevokedCertParams};
use std::collections::BTreeMap;
use std::path::PathBuf;
use x509_parser::extensions::ParsedExtension;
use x509_parser::{parse_x509_certificate, parse_x509_crl};

const FILE: &str = "crl.pem";
/// In bytes. Roles Anywhere takes no more.
const LONGEST: usize = 300_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file; - is standard input. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// The nodes, which may have left the fleet file
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
    /// The CA's folder, with ca.crt and ca.key
    #[arg(long, value_name = "DIR")]
    ca: PathBuf,
}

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
            let ((_, list), (_, ca)) = (
                parse_x509_crl(block.contents()).ok()?,
                parse_x509_certificate(&authority.pair.leaf.der).ok()?,
            );
            list.verify_signature(ca.public_key()).ok()?;
            let entries = list.iter_revoked_certificates().map(|its| {
                Some((
                    its.serial().to_bytes_be(),
                    Timestamp::from_second(its.revocation_date.timestamp()).ok()?,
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
        serial(certificate).is_some_and(|its| self.serials.contains_key(&its))
            && certificate.is_signed_by(&authority.pair.leaf)
    }

    fn write(&self, authority: &Authority, now: Timestamp) -> anyhow::Result<()> {
        let entry = |(serial, at): (&Vec<u8>, &Timestamp)| RevokedCertParams {
            serial_number: serial.clone().into(),
            revocation_time: time(*at),
            reason_code: None,
            invalidity_date: None,
        };
        let (_, ca) = parse_x509_certificate(&authority.pair.leaf.der)?;
        let key_id = ca
            .iter_extensions()
            .find_map(|its| match its.parsed_extension() {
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
        Staged::new(&authority.path(FILE), &pem, 0o644)?.replace()
    }
}

/// Those from before a rotation work until they end, so they count too.
fn certificates_of(
    name: &str,
    holders: &[Holder],
    arguments: &Arguments,
    authority: &Authority,
    now: Timestamp,
) -> Result<Vec<Certificate>, Finding> {
    let holder = holders.iter().find(|its| its.name == name);
    let node = holder.map_or(name, |its| &its.node_name);
    let mut all = if is_node_name(node) {
        authority.issued(node)?
    } else {
        Vec::new()
    };
    if let Some(file) = holder.and_then(|its| its.certificate_file.as_ref()) {
        let path = Surroundings::of(&arguments.fleet).path(file);
        if let Some(content) = read_if_there(&path)? {
            all.extend(pki::certificates(&content, &path.display().to_string())?);
        }
    }
    all.retain(|its| !its.is_ca && its.not_after > now && its.is_signed_by(&authority.pair.leaf));
    all.sort_by(|one, other| one.serial.cmp(&other.serial));
    all.dedup();
    let remedy = if holder.is_some_and(|its| its.vault.is_some()) {
        "it enrolls, so disable its entity in Vault"
    } else {
        "check the name, and --ca"
    };
    if all.is_empty() {
        return Err(Code::BadName.at(
            text::redacted(name),
            "this CA knows no unexpired certificate of such a node",
            remedy,
        ));
    }
    Ok(all)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let holders = fleet::holders(&arguments.fleet, &Selection::default())?;
    let (authority, now) = (Authority::open(&arguments.ca)?, Timestamp::now());
    let (mut revocations, mut lines) = (Revocations::read(&authority)?, Vec::new());
    for name in &arguments.names {
        let certificates = certificates_of(name, &holders, arguments, &authority, now)?;
        for serial in certificates.iter().filter_map(serial) {
            revocations.serials.entry(serial).or_insert(now);
        }
        lines.push(format!(
            "{name}: {} revoked",
            counted(certificates.len(), "certificate")
        ));
    }
    revocations.write(&authority, now)?;
    lines.iter().for_each(output::print);
    output::print(format_args!(
        "{} lists {}. AWS refuses none until you give it this file, with `aws rolesanywhere import-crl` or `update-crl`.",
        authority.path(FILE).display(),
        counted(revocations.serials.len(), "certificate")
    ));
    Ok(())
}
