//! `hybridctl pki token`.

use super::vault::Minting;
use super::{Nodes, read_if_there};
use crate::files::Staged;
use crate::output::counted;
use crate::{Invalid, output};
use anyhow::Context;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::fleet::Holder;
use hybrid_core::text;
use jiff::{SignedDuration, Timestamp};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long each token lasts. The node must have used it by then.
    #[arg(long, value_name = "TIME", default_value = "4h", value_parser = crate::times::life)]
    life: SignedDuration,
    #[command(flatten)]
    minting: Minting,
    #[command(flatten)]
    nodes: Nodes,
}

/// A misnamed file may be anything, such as a CA's key.
fn target(holder: &Holder, nodes: &Nodes) -> Result<PathBuf, Finding> {
    let missing = || {
        Code::MissingKey.at(
            &holder.name,
            "it has no tokenFile under `enroll`",
            "add one, such as tokens/{node}",
        )
    };
    let path = nodes.path(holder.token_file.as_ref().ok_or_else(missing)?);
    let content = read_if_there(&path)?.unwrap_or_default();
    let is_token = |old: &str| {
        ["hvs.", "hvb.", "s."]
            .iter()
            .any(|start| old.starts_with(start))
            && hybrid_core::names::is_vault_token(old)
    };
    if text::decode(&content).is_some_and(|old| old.trim().is_empty() || is_token(old.trim())) {
        return Ok(path);
    }
    Err(Code::BadPath.at(
        path.display(),
        "this holds something other than a token, so it is not replaced",
        "correct tokenFile, or move this file away",
    ))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let holders = arguments.nodes.with("enroll", |its| its.vault.is_some())?;
    let mut findings = Findings::default();
    let targets = Vec::from_iter(holders.iter().filter_map(|its| {
        Some((
            its,
            its.vault.as_ref()?,
            findings.keep(target(its, &arguments.nodes))?,
        ))
    }));
    Invalid::unless_sound(findings)?;
    let (operator, started_at, mut life) = (
        arguments.minting.operator()?,
        Timestamp::now(),
        arguments.life,
    );
    let mut tokens = Vec::new();
    crate::block_on(async {
        for (holder, vault, _) in &targets {
            let (token, granted) = operator
                .mint(vault, &holder.node_name, arguments.life)
                .await
                .with_context(|| {
                    format!("nothing was written, since {} gets no token", holder.name)
                })?;
            life = life.min(granted);
            tokens.push(token);
        }
        Ok(())
    })?;
    for ((.., path), token) in targets.iter().zip(tokens) {
        Staged::new(path, &format!("{}\n", token.expose()), 0o600)?.replace()?;
    }
    output::print(format_args!(
        "{}, each for one use until {:.0}. Run `hybridctl render` for new nodes, and `hybridctl apply` for running ones.",
        counted(targets.len(), "token"),
        started_at.checked_add(life)?
    ));
    Ok(())
}
