//! `hybridctl pki token`.

use super::vault::{Minting, Operator};
use super::{Nodes, read_if_there};
use crate::files::git::Untracked;
use crate::{Invalid, cluster, files, fleet, output};
use anyhow::Context;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::secret::Secret;
use hybrid_core::text;
use hybrid_core::vault::Vault;
use hybrid_fleet::file::by_cluster;
use hybrid_fleet::file::{CertificateNode, Member, Need, TokenExpiry};
use hybrid_fleet::wording::counted;
use jiff::{SignedDuration, Timestamp};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long each token lasts. The node must have used it by then.
    #[arg(long, value_name = "TIME", default_value = "4h", value_parser = crate::times::life)]
    life: SignedDuration,
    /// Mint for every selected node, without asking the cluster which of them have enrolled
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    minting: Minting,
    #[command(flatten)]
    nodes: Nodes,
    #[command(flatten)]
    cluster: cluster::Choice,
}

/// A node that enrolls, and its token's file.
struct TokenFile<'a> {
    holder: &'a CertificateNode,
    vault: &'a Vault,
    path: PathBuf,
    expiry_path: PathBuf,
    /// What the file holds now, which may be nothing.
    token: Secret,
}

impl<'a> TokenFile<'a> {
    fn read(holder: &'a CertificateNode, vault: &'a Vault, nodes: &Nodes) -> Result<Self, Finding> {
        let name = holder.token_file.as_ref().ok_or_else(|| {
            let cause = "it has no tokenFile under `enroll`";
            Code::MissingKey.at(&holder.name, cause, "add one, such as tokens/{node}")
        })?;
        let path = nodes.path(name);
        let content = read_if_there(&path)?.unwrap_or_default();
        let has_prefix = |old: &str| matches!(old.split_once('.'), Some(("hvs" | "hvb" | "s", _)));
        let is_token = |old: &str| has_prefix(old) && hybrid_core::names::is_vault_token(old);
        // A misnamed file may be anything, such as a CA's key.
        let token = text::decode(&content)
            .map(|old| old.trim().to_owned())
            .filter(|old| old.is_empty() || is_token(old))
            .ok_or_else(|| {
                let cause = "this holds something other than a token, so it is not replaced";
                let remedy = "correct tokenFile, or move this file away";
                Code::BadPath.at(path.display(), cause, remedy)
            })?;
        Ok(Self {
            holder,
            vault,
            path,
            expiry_path: nodes.path(&TokenExpiry::file_of(name)),
            token: Secret::new(token),
        })
    }

    /// Tells `render` that the file's token is of no more use.
    fn mark_spent(&self, now: Timestamp) -> anyhow::Result<()> {
        let noted = read_if_there(&self.expiry_path)?.and_then(|text| TokenExpiry::read(&text));
        // One that was asked for by name may be for a VM that is to replace the enrolled one.
        if noted.is_some_and(|noted| {
            noted.covers(self.token.expose()) && (noted.is_forced || noted.at <= now)
        }) {
            return Ok(());
        }
        let spent = TokenExpiry::new(&self.token, now, false);
        files::write_public(&self.expiry_path, &spent.text())
    }
}

/// Those that need a token, and the others.
async fn split_by_need<'a>(
    targets: Vec<TokenFile<'a>>,
    arguments: &Arguments,
    members: &[Member],
) -> anyhow::Result<(Vec<TokenFile<'a>>, Vec<TokenFile<'a>>)> {
    let mut nodes = BTreeMap::new();
    for members in by_cluster(members.into()) {
        let (_, listed) = arguments.cluster.open(&members).await.context("only the cluster can say which nodes have enrolled, so give --node or --all to do without it")?;
        let names = BTreeSet::from_iter(members.iter().filter_map(Member::node_name));
        nodes.extend(
            listed
                .into_iter()
                .filter(|node| names.contains(node.name()))
                .map(|node| (node.name().to_owned(), node)),
        );
    }
    let now = Timestamp::now();
    Ok(targets.into_iter().partition(|TokenFile { holder, .. }| {
        nodes.get(&holder.node_name).is_none_or(|node| {
            holder.needs_token(node.report().as_ref(), node.outline().as_ref(), now)
        })
    }))
}

/// Writes nothing unless each gets one.
async fn mint(
    targets: &[TokenFile<'_>],
    operator: &Operator<'_>,
    life: SignedDuration,
    is_forced: bool,
) -> anyhow::Result<()> {
    let secrets = Untracked::files(targets.iter().map(|target| &*target.path))?;
    let mut tokens = Vec::new();
    for TokenFile { holder, vault, .. } in targets {
        let asked_at = Timestamp::now();
        let (token, granted) = operator
            .mint(vault, &holder.node_name, life)
            .await
            .with_context(|| format!("nothing was written, since {} gets no token", holder.name))?;
        tokens.push((token, asked_at.checked_add(granted)?));
    }
    secrets.ignore()?;
    for (target, (token, end)) in targets.iter().zip(&tokens) {
        files::write_secret(&target.path, &Secret::new(format!("{}\n", token.expose())))?;
        let expiry = TokenExpiry::new(token, *end, is_forced);
        files::write_public(&target.expiry_path, &expiry.text())?;
    }
    if let Some(end) = tokens.iter().map(|(_, end)| end).min() {
        output::print(format_args!(
            "{}, each for one use until {end:.0}. Run `hybridctl render` for new nodes, and `hybridctl apply` for running ones.",
            counted(targets.len(), "token"),
        ));
    }
    Ok(())
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let nodes = &arguments.nodes;
    let is_forced = arguments.all || nodes.narrowing.names_nodes();
    let needs = [Need::Certificate, Need::Cluster];
    let needs = if is_forced { &needs[..1] } else { &needs };
    let members = fleet::members(&nodes.fleet, &nodes.narrowing.selection(), needs)?;
    let holders = nodes.those_with(&members, "enroll", |holder| holder.vault.is_some())?;
    let mut findings = Findings::default();
    let targets = holders
        .iter()
        .filter_map(|holder| findings.keep(TokenFile::read(holder, holder.vault.as_ref()?, nodes)));
    let targets = Vec::from_iter(targets);
    Invalid::unless_sound(findings)?;
    let operator = arguments.minting.operator()?;
    crate::block_on(async {
        let (needy, joined) = match is_forced {
            true => (targets, Vec::new()),
            false => split_by_need(targets, arguments, &members).await?,
        };
        mint(&needy, &operator, arguments.life, is_forced).await?;
        let now = Timestamp::now();
        joined
            .iter()
            .try_for_each(|target| target.mark_spent(now))?;
        if !joined.is_empty() {
            output::print(format_args!(
                "No token for {} that the cluster has already. To make the VM of one again, name it with --node.",
                counted(joined.len(), "node")
            ));
        }
        Ok(())
    })
}
