//! A CA in a folder: `ca.crt`, `ca.key`, a copy of each certificate under `issued`, and `crl.pem`.

use super::{LARGEST_FILE, read_if_there};
use crate::files::{self, git};
use crate::output;
use crate::scratch::Scratch;
use anyhow::Context;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::pki::{self, Certificate, Pair};
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::text;
use hybrid_fleet::file::{is_encrypted, still_encrypted};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use std::path::{Path, PathBuf};
use time::OffsetDateTime;
use x509_parser::parse_x509_certificate;

const FILES: [&str; 2] = ["ca.crt", "ca.key"];
/// For a node or a service whose clock is behind.
const BACKDATED: SignedDuration = SignedDuration::from_mins(10);

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the CA, which is made if need be
    #[arg(value_name = "DIR")]
    directory: PathBuf,
    /// The name in the CA's certificate
    #[arg(long, default_value = "Hybrid nodes", value_parser = common_name)]
    name: String,
    /// How long the CA lasts
    #[arg(long, value_name = "TIME", default_value = "3650d", value_parser = crate::times::life)]
    life: SignedDuration,
}

fn common_name(text: &str) -> Result<String, &'static str> {
    let fits = (1..=64).contains(&text.trim().chars().count()) && !text.contains(char::is_control);
    fits.then(|| text.trim().into())
        .ok_or("give 1 to 64 characters")
}

pub fn time(at: Timestamp) -> OffsetDateTime {
    OffsetDateTime::UNIX_EPOCH.saturating_add(time::Duration::seconds(at.as_second()))
}

fn parameters(name: &str, start: Timestamp, end: Timestamp) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    (parameters.not_before, parameters.not_after) = (time(start), time(end));
    parameters.is_ca = IsCa::ExplicitNoCa;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters
}

/// A key with no certificate, from a `pki init` that was killed between the two.
fn unfinished_key(directory: &Path) -> Result<Option<KeyPair>, Finding> {
    let [certificate_path, key_path] = FILES.map(|name| directory.join(name));
    let exists = |path: &Path| {
        let cause = "this exists, and a CA is never replaced";
        let remedy = "use that CA, or name another folder";
        Code::BadPath.at(path.display(), cause, remedy)
    };
    if certificate_path.symlink_metadata().is_ok() {
        return Err(exists(&certificate_path));
    }
    if files::is_vacant(&key_path) {
        return Ok(None);
    }
    let content = read_if_there(&key_path)?.filter(|_| !directory.join("issued").exists());
    let key = content.and_then(|content| KeyPair::from_pem(&text::decode(&content)?).ok());
    key.map(Some).ok_or_else(|| exists(&key_path))
}

pub fn init(arguments: &Arguments) -> anyhow::Result<()> {
    let directory = &arguments.directory;
    let [certificate_path, key_path] = FILES.map(|name| directory.join(name));
    let now = Timestamp::now();
    let end = now.checked_add(arguments.life)?;
    let mut parameters = parameters(&arguments.name, now.checked_sub(BACKDATED)?, end);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
        .key_usages
        .extend([KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    std::fs::create_dir_all(directory)
        .with_context(|| format!("cannot make {}", directory.display()))?;
    let _lock = Scratch::alone_inside(directory)?;
    let unfinished = unfinished_key(directory)?;
    git::Untracked::files([&*key_path])?.ignore()?;
    let key = match unfinished {
        Some(key) => {
            output::note(format_args!(
                "{} has no certificate yet, so the CA keeps that key.",
                key_path.display()
            ));
            key
        }
        None => {
            let key = KeyPair::generate()?;
            files::create_secret(&key_path, &Secret::new(key.serialize_pem()))?;
            key
        }
    };
    files::write_public(&certificate_path, &parameters.self_signed(&key)?.pem())?;
    output::print(format_args!(
        "{}: a CA until {}. Make this the trust anchor in Roles Anywhere.\n{}: its key. Whoever has it can be any node. Git ignores it, so keep a backup.",
        certificate_path.display(),
        end.strftime("%F"),
        key_path.display()
    ));
    Ok(())
}

pub struct Authority {
    directory: PathBuf,
    pub pair: Pair,
    pub issuer: Issuer<'static, KeyPair>,
    /// Keeps two runs apart, and holds back a signal until a node's files are whole.
    pub lock: Scratch,
}

impl Authority {
    pub fn open(directory: &Path) -> anyhow::Result<Self> {
        let paths = FILES.map(|name| directory.join(name));
        let [certificate, key] = paths.each_ref().map(|path| {
            let read = files::read(path, LARGEST_FILE);
            read.inspect(|content| git::admit_if_encrypted(path, content))
                .map_err(|why| {
                    Code::Unreadable.at(
                        why.place,
                        why.cause,
                        "give --ca the folder that `hybridctl pki init` made",
                    )
                })
        });
        let places = paths.map(|path| path.display().to_string());
        let (certificate, mut key) = (certificate?, key?);
        if is_encrypted(&key) {
            key = crate::sops::decrypt(&places[1], &key)
                .map_err(|why| still_encrypted(&places[1], "this", &why))?;
        }
        let pair = Pair::parse((&certificate, &places[0]), (&key, &places[1]))?;
        if !pair.leaf.is_ca {
            return Err(Code::BadPem
                .at(
                    &places[0],
                    "this is no CA's certificate",
                    "make a CA with `hybridctl pki init`",
                )
                .into());
        }
        let key = KeyPair::from_pem(pair.key.pem().expose())
            .with_context(|| format!("{} cannot sign", places[1]))?;
        let issuer = Issuer::from_ca_cert_der(&pair.leaf.der[..].into(), key)
            .with_context(|| format!("{} cannot be an issuer", places[0]))?;
        // The library keeps one value for each kind of attribute, so it cannot repeat every name.
        let sample = CertificateParams::default().signed_by(issuer.key(), &issuer)?;
        if parse_x509_certificate(sample.der())?.1.issuer().as_raw()
            != parse_x509_certificate(&pair.leaf.der)?.1.subject().as_raw()
        {
            let cause = "hybridctl cannot write this CA's name into a certificate, since it has an attribute such as DC or OU twice";
            return Err(Code::Unsupported
                .at(
                    &places[0],
                    cause,
                    "have this CA sign an intermediate with a plain name, and use that",
                )
                .into());
        }
        Ok(Self {
            directory: directory.into(),
            pair,
            issuer,
            lock: Scratch::alone_inside(directory)?,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name)
    }

    /// Gives the certificate with any chain, and its key. A copy of the first is on disk by then.
    pub fn issue(
        &self,
        node: &str,
        now: Timestamp,
        end: Timestamp,
    ) -> anyhow::Result<(String, Secret)> {
        let mut parameters = parameters(node, now.checked_sub(BACKDATED)?, end);
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = parameters.signed_by(&key, &self.issuer)?;
        self.keep(node, certificate.der(), &certificate.pem())?;
        let chain = [&self.pair.leaf]
            .into_iter()
            .chain(&self.pair.chain)
            .filter(|issuer| !issuer.self_issued);
        Ok((
            certificate.pem() + &pki::certificates_pem(&Vec::from_iter(chain.cloned())),
            Secret::new(key.serialize_pem()),
        ))
    }

    /// Keeps a copy of one of its certificates, by which that can be revoked later.
    pub fn keep(&self, node: &str, der: &[u8], pem: &str) -> anyhow::Result<()> {
        let copy = self
            .path("issued")
            .join(node)
            .join(format!("{:.16}.crt", fingerprint(der)));
        files::write_public(&copy, pem)
    }

    /// All that it has issued for this name.
    pub fn issued(&self, node: &str) -> Result<Vec<Certificate>, Finding> {
        let (directory, mut all) = (self.path("issued").join(node), Vec::new());
        let entries = match directory.read_dir() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(all),
            entries => entries.map_err(|error| files::unreadable(&directory, &error))?,
        };
        for entry in entries {
            let path = entry
                .map_err(|error| files::unreadable(&directory, &error))?
                .path();
            if path.extension().is_some_and(|extension| extension == "crt") {
                all.extend(pki::certificates(
                    &read_if_there(&path)?.unwrap_or_default(),
                    &path.display().to_string(),
                )?);
            }
        }
        Ok(all)
    }
}
