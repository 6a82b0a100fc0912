//! `hybridctl pki issue`.

use super::authority::Authority;
use super::revocations::Revocations;
use super::{Nodes, read_if_there};
use crate::files::{self, git};
use crate::{Invalid, output};
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::pki::{self, Certificate, Pair};
use hybrid_core::secret::Secret;
use hybrid_fleet::file::CertificateNode;
use hybrid_fleet::wording::counted;
use jiff::{SignedDuration, Timestamp};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// The CA's folder, with ca.crt and ca.key
    #[arg(long, value_name = "DIR")]
    ca: PathBuf,
    /// Also replace the certificates that end within this time, such as 30d
    #[arg(long, value_name = "TIME", value_parser = crate::times::duration)]
    expiring: Option<SignedDuration>,
    /// How long each new certificate lasts
    #[arg(long, value_name = "TIME", default_value = "365d", value_parser = crate::times::life)]
    life: SignedDuration,
    #[command(flatten)]
    nodes: Nodes,
}

struct Due<'a> {
    holder: &'a CertificateNode,
    certificate: PathBuf,
    key: PathBuf,
    old: Option<Certificate>,
    why: String,
}

struct Survey<'a> {
    arguments: &'a Arguments,
    authority: &'a Authority,
    revocations: Revocations,
    now: Timestamp,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let holders = arguments.nodes.with("certificateFile", |holder| {
        holder.certificate_file.is_some()
    })?;
    let (authority, now) = (Authority::open(&arguments.ca)?, Timestamp::now());
    let (last, place) = (authority.pair.leaf.not_after, authority.path("ca.crt"));
    let end = now.checked_add(arguments.life)?.min(last);
    if last <= now {
        let remedy = "make a new one with `hybridctl pki init`, and add it to the trust anchor";
        return Err(Code::CertificateExpired
            .at(place.display(), format!("the CA ended at {last}"), remedy)
            .into());
    }
    let survey = Survey {
        arguments,
        revocations: Revocations::read(&authority)?,
        authority: &authority,
        now,
    };
    let mut findings = Findings::default();
    let due = Vec::from_iter(
        holders
            .iter()
            .filter_map(|holder| findings.keep(survey.due(holder))?),
    );
    Invalid::unless_sound(findings)?;
    if end == last && !due.is_empty() {
        output::note(format_args!(
            "{} ends on {}, so no certificate lasts longer. Make a new CA before then.",
            place.display(),
            last.strftime("%F")
        ));
    }
    git::Untracked::files(due.iter().map(|due| &*due.key))?.ignore()?;
    for node in &due {
        authority.lock.go_on()?;
        node.issue(&authority, now, end)?;
        output::print(format_args!(
            "{}: issued until {} ({})",
            node.holder.name,
            end.strftime("%F"),
            node.why
        ));
    }
    let next = if due.is_empty() {
        ""
    } else {
        " Run `hybridctl render` for new nodes, and `hybridctl apply` for running ones."
    };
    output::print(format_args!(
        "{}: {} issued, {} kept.{next}",
        counted(holders.len(), "node"),
        due.len(),
        holders.len() - due.len()
    ));
    Ok(())
}

impl Due<'_> {
    fn issue(&self, authority: &Authority, now: Timestamp, end: Timestamp) -> anyhow::Result<()> {
        let name = &self.holder.node_name;
        if let Some(old) = &self.old
            && old.is_signed_by(&authority.pair.leaf)
        {
            authority.keep(name, &old.der, &old.pem())?;
        }
        let (certificate, key) = authority.issue(name, now, end)?;
        if self.certificate == self.key {
            return files::write_secret(&self.key, &Secret::new(certificate + key.expose()));
        }
        // The key first. After a kill in between, the CA's copy shows the next run whose key it is.
        files::write_secret(&self.key, &key)?;
        files::write_public(&self.certificate, &certificate)
    }
}

/// `None` if the key cannot be read, as when it is encrypted.
fn belongs(key: &[u8], certificate: &Certificate) -> Option<bool> {
    match Pair::parse((certificate.pem().as_bytes(), ""), (key, "")) {
        Ok(_) => Some(true),
        Err(why) => why.is(Code::KeyMismatch).then_some(false),
    }
}

fn not_replaced(path: &Path, cause: &str) -> Finding {
    Code::BadPath.at(
        path.display(),
        format!("{cause}, so it is not replaced"),
        "correct the fleet file, or move this file away",
    )
}

fn leaf_in(content: &[u8], path: &Path, holder: &CertificateNode) -> Result<Certificate, Finding> {
    let all = pki::certificates(content, &path.display().to_string())?;
    let leaf = all.into_iter().find(|certificate| !certificate.is_ca);
    let leaf = leaf.ok_or_else(|| not_replaced(path, "this is a CA's certificate"))?;
    let (node, named) = (&holder.node_name, leaf.shown_name());
    let cause = format!("this is no certificate for {node}, but for `{named}`");
    leaf.is_for(node)
        .then_some(leaf)
        .ok_or_else(|| not_replaced(path, &cause))
}

impl Survey<'_> {
    /// `None` if the node keeps its pair.
    fn due<'a>(&self, holder: &'a CertificateNode) -> Result<Option<Due<'a>>, Finding> {
        let (Some(certificate), Some(key)) = (&holder.certificate_file, &holder.key_file) else {
            let cause = "it has a certificateFile and no privateKeyFile";
            return Err(Code::HalfPair.at(&holder.name, cause, "add one, such as pki/{node}.key"));
        };
        let [certificate, key] = [certificate, key].map(|name| self.arguments.nodes.path(name));
        let old_key = read_if_there(&key)?.filter(|content| !files::is_blank(content));
        let content = if certificate == key {
            old_key.clone()
        } else {
            read_if_there(&certificate)?
        };
        git::admit_if_encrypted(&key, old_key.as_deref().unwrap_or_default());
        let old = content
            .as_ref()
            .map(|content| leaf_in(content, &certificate, holder))
            .transpose()?;
        let matches = old
            .as_ref()
            .zip(old_key.as_ref())
            .and_then(|(leaf, key)| belongs(key, leaf));
        let within = self.arguments.expiring.unwrap_or_default();
        let why = match &old {
            None => "it had none".into(),
            Some(_) if old_key.is_none() => "its key was missing".into(),
            Some(_) if matches == Some(false) => "its key and certificate did not match".into(),
            Some(leaf) if self.revocations.has(leaf, self.authority) => {
                "the old one is revoked".into()
            }
            Some(leaf) if leaf.not_after.duration_since(self.now) <= within => {
                format!("the old one lasts until {}", leaf.not_after.strftime("%F"))
            }
            Some(_) => return Ok(None),
        };
        // Only what is known to be this node's goes, so no CA's key ever does.
        if certificate != key && content.is_some_and(|content| pki::holds_private_key(&content)) {
            return Err(not_replaced(&certificate, "this holds a key as well"));
        }
        if let Some(old_key) = old_key {
            let is_key_of =
                |certificate: &Certificate| belongs(&old_key, certificate) == Some(true);
            let is_known = matches == Some(true)
                || self
                    .authority
                    .issued(&holder.node_name)?
                    .iter()
                    .any(is_key_of);
            if !is_known || is_key_of(&self.authority.pair.leaf) {
                let cause = format!("this is not known to be a key of {}", holder.name);
                return Err(not_replaced(&key, &cause));
            }
        }
        Ok(Some(Due {
            holder,
            certificate,
            key,
            old,
            why,
        }))
    }
}
