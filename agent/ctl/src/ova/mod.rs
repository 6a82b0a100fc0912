//! `hybridctl ova`: puts `user-data.toml` on the private partition, where Bottlerocket merges it
//! with each VM's guestinfo.

mod archive;
mod disk;
mod tools;

use crate::check::TargetFlags;
use crate::scratch::Scratch;
use crate::{Invalid, files, output};
use anyhow::Context;
use archive::Ova;
use hybrid_core::check::{self, secrets_in};
use hybrid_core::document::layers;
use hybrid_core::finding::{Code, Finding};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Arguments {
    /// Bottlerocket's OVA for a vmware-k8s variant
    #[arg(value_name = "BASE.ova")]
    base: PathBuf,
    /// Settings with no secret in them, such as a pool's from `render`
    #[arg(long, value_name = "POOL.toml")]
    settings: PathBuf,
    /// Where to write the baked OVA
    #[arg(long, value_name = "NEW.ova")]
    out: PathBuf,
    #[command(flatten)]
    target: TargetFlags,
}

fn bad_base(base: &Path, cause: impl Into<String>) -> Finding {
    Code::BadOva.at(base.display(), cause, "download Bottlerocket's OVA again")
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let Arguments { base, out, .. } = arguments;
    let user_data = shareable(&arguments.settings, &arguments.target)?;
    let is_out = |input: &PathBuf| {
        fs::canonicalize(out)
            .is_ok_and(|out| fs::canonicalize(input).is_ok_and(|input| input == out))
    };
    if out.is_dir() || is_out(base) || is_out(&arguments.settings) {
        return Err(Code::BadPath
            .at(
                out.display(),
                "this is a directory, the base itself or the settings",
                "give --out a new file's name",
            )
            .into());
    }
    tools::require()?;
    let scratch = Scratch::inside(&out.with_file_name(""))?;

    output::note("[1/5] verifying the base");
    let mut ova = Ova::unpack(base, &scratch)?;
    output::note("[2/5] opening its disk");
    let mut disks = ova.disks();
    let (name, partition) = loop {
        let name = disks
            .next()
            .ok_or_else(|| bad_base(base, "no disk in it has a BOTTLEROCKET-PRIVATE partition"))?;
        if let Some(partition) = disk::open(&archive::member(&scratch, &name), &scratch)? {
            break (name, partition);
        }
    };
    output::note("[3/5] adding the settings");
    disk::add_user_data(partition, &user_data, &scratch)?;
    output::note("[4/5] compressing the disk");
    disk::close(&archive::member(&scratch, &name), &scratch)?;
    output::note("[5/5] writing the archive");
    ova.note_change(&name, &scratch)?;
    let packed = ova.pack(&scratch).context("cannot write the archive")?;
    fs::rename(packed, out).with_context(|| format!("cannot write {}", out.display()))?;
    output::print(out.display());
    Ok(())
}

/// The file's text, if it is valid and every machine may see it.
fn shareable(path: &Path, target: &TargetFlags) -> anyhow::Result<String> {
    let (origin, bytes) = (
        path.display().to_string(),
        files::read(path, layers::MAX_BYTES)?,
    );
    let check::Report {
        mut findings,
        settings,
        ..
    } = check::file(&bytes, &origin, &target.now());
    let settings = settings.unwrap_or_default();
    for key in secrets_in::settings(&settings, &target.now()) {
        let cause = "this holds a secret, and everyone who can read the OVA would have it";
        let remedy =
            "give it to each VM in guestinfo: pools/POOL.toml from `hybridctl render` has none";
        findings.error(Code::SecretInOva.at(format!("{origin}, settings.{key}"), cause, remedy));
    }
    let boots_agent = settings
        .iter()
        .any(|(key, value)| key.ends_with(".superpowered") && value == true);
    if !boots_agent && findings.errors.is_empty() {
        let cause = "these are not first-boot settings";
        let remedy = "give a pool's file from `hybridctl render`";
        findings.error(Code::WrongFile.at(&origin, cause, remedy));
    }
    match check::settings_text(&bytes, &origin) {
        Ok(Some(text)) if findings.errors.is_empty() => {
            Ok(text.trim_start_matches('\u{feff}').into())
        }
        _ => Err(Invalid(findings).into()),
    }
}
