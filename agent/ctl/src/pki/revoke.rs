//! `hybridctl pki revoke`. A certificate belongs to the node that its CN names, whichever file holds it.

use super::authority::Authority;
use super::read_if_there;
use super::revocations::{FILE, Revocations};
use crate::fleet::{self, LocalInputs};
use crate::output;
use anyhow::ensure;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::names::{arn_region, is_node_name};
use hybrid_core::pki::{self, Certificate};
use hybrid_core::text;
use hybrid_fleet::file::{CertificateNode, Need, Selection};
use hybrid_fleet::wording::counted;
use jiff::Timestamp;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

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

/// A node's `certificateFile`.
struct HeldFile<'a> {
    holder: &'a CertificateNode,
    path: PathBuf,
    /// Those in it that are no CA's and have not expired.
    leaves: Result<Vec<Certificate>, Finding>,
}

impl<'a> HeldFile<'a> {
    fn read(holder: &'a CertificateNode, inputs: &LocalInputs, now: Timestamp) -> Option<Self> {
        let path = inputs.path(holder.certificate_file.as_ref()?);
        let leaves = read_if_there(&path).transpose()?.and_then(|content| {
            let mut all = pki::certificates(&content, &path.display().to_string())?;
            all.retain(|certificate| !certificate.is_ca && certificate.not_after > now);
            Ok(all)
        });
        Some(Self {
            holder,
            path,
            leaves,
        })
    }
}

struct Search<'a> {
    holders: &'a [CertificateNode],
    files: Vec<HeldFile<'a>>,
    authority: &'a Authority,
    now: Timestamp,
}

impl Search<'_> {
    /// Those from before a rotation work until they end, so they count too. Some may be another CA's.
    fn certificates_of(&self, name: &str) -> Result<Vec<Certificate>, Finding> {
        let holder = self.holders.iter().find(|holder| holder.name == name);
        let node = holder.map_or(name, |holder| &holder.node_name);
        let mut all = if is_node_name(node) {
            self.authority.issued(node)?
        } else {
            Vec::new()
        };
        for file in &self.files {
            if file.holder.name == name {
                note_strangers(file, node)?;
            }
            all.extend(
                file.leaves
                    .iter()
                    .flatten()
                    .filter(|leaf| leaf.is_for(node))
                    .cloned(),
            );
        }
        all.retain(|leaf| !leaf.is_ca && leaf.not_after > self.now && leaf.is_for(node));
        all.sort_by(|one, other| one.der.cmp(&other.der));
        all.dedup();
        if all.iter().any(|leaf| self.is_ours(leaf)) {
            return Ok(all);
        }
        let remedy = if holder.is_some_and(|holder| holder.vault.is_some()) {
            "it enrolls, so disable its entity in Vault"
        } else {
            "check the name, and --ca"
        };
        Err(Code::BadName.at(
            text::redacted(name),
            "this CA knows no unexpired certificate of such a node",
            remedy,
        ))
    }

    fn is_ours(&self, certificate: &Certificate) -> bool {
        certificate.is_signed_by(&self.authority.pair.leaf)
    }

    /// Those through which nodes use this CA. Each needs the list.
    fn trust_anchors(&self) -> BTreeSet<&str> {
        let is_served =
            |file: &&HeldFile| file.leaves.iter().flatten().any(|leaf| self.is_ours(leaf));
        let served = self.files.iter().filter(is_served);
        served
            .filter_map(|file| file.holder.trust_anchor.as_deref())
            .collect()
    }
}

fn note_strangers(file: &HeldFile, node: &str) -> Result<(), Finding> {
    for other in file
        .leaves
        .clone()?
        .iter()
        .filter(|leaf| !leaf.is_for(node))
    {
        output::note(format_args!(
            "{} holds a certificate for `{}`, which is revoked only if you give that name.",
            file.path.display(),
            other.shown_name()
        ));
    }
    Ok(())
}

/// A list is imported disabled unless the command says otherwise, and an update does not enable it.
fn print_commands(list: &Path, anchor: &str) -> anyhow::Result<()> {
    let data = format!("fileb://{}", list.display());
    let [data, region, anchor] =
        [&data, arn_region(anchor).unwrap_or("REGION"), anchor].map(shlex::try_quote);
    let (data, anchor, region) = (data?, anchor?, format!("--region {}", region?));
    output::print(format_args!(
        "To import it for the first time:
  aws rolesanywhere import-crl {region} --name hybrid-nodes --trust-anchor-arn {anchor} --crl-data {data} --enabled
To replace an earlier import, whose ID `aws rolesanywhere list-crls {region}` shows:
  aws rolesanywhere update-crl {region} --crl-id ID --crl-data {data}
  aws rolesanywhere enable-crl {region} --crl-id ID"
    ));
    Ok(())
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let members = fleet::members(
        &arguments.fleet,
        &Selection::default(),
        &[Need::Certificate],
    )?;
    let holders = Vec::from_iter(members.into_iter().filter_map(|member| member.certificate));
    let (authority, now) = (Authority::open(&arguments.ca)?, Timestamp::now());
    let inputs = LocalInputs::of(&arguments.fleet);
    let files = holders
        .iter()
        .filter_map(|holder| HeldFile::read(holder, &inputs, now));
    let search = Search {
        holders: &holders,
        files: files.collect(),
        authority: &authority,
        now,
    };
    let mut revocations = Revocations::read(&authority)?;
    let (mut lines, mut unrevoked) = (Vec::new(), Vec::new());
    for name in &arguments.names {
        let certificates = search.certificates_of(name)?.into_iter();
        let (ours, others): (Vec<_>, Vec<_>) = certificates.partition(|leaf| search.is_ours(leaf));
        ours.iter().for_each(|leaf| revocations.add(leaf, now));
        lines.push(format!(
            "{name}: {} revoked",
            counted(ours.len(), "certificate")
        ));
        unrevoked.extend(
            others
                .iter()
                .map(|leaf| format!("{name} (serial {})", leaf.serial)),
        );
    }
    revocations.write(&authority, now)?;
    lines.iter().for_each(output::print);
    let list = authority.path(FILE);
    output::print(format_args!(
        "{} lists {}. AWS refuses none of them until it has this list.",
        list.display(),
        counted(revocations.count(), "certificate")
    ));
    let mut anchors = search.trust_anchors();
    if anchors.is_empty() {
        anchors.insert("TRUST_ANCHOR_ARN");
    }
    anchors
        .iter()
        .try_for_each(|anchor| print_commands(&list, anchor))?;
    ensure!(
        unrevoked.is_empty(),
        "a certificate of {} still works, since its signature cannot be traced to this CA; revoke it with the CA that issued it",
        unrevoked.join(" and ")
    );
    Ok(())
}
