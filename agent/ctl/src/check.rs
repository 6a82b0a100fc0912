//! `hybridctl check`.

use crate::output::{self, BAD, GOOD, print};
use crate::{EXIT_INVALID, files};
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::bottlerocket::variant::Variant;
use hybrid_core::check::{self, Options, Report};
use hybrid_core::document::layers::MAX_BYTES;
use serde_json::json;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Arguments {
    /// The files to check; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: Target,
}

/// The Bottlerocket that the settings are for.
#[derive(clap::Args)]
pub struct Target {
    /// Refuse settings that this Bottlerocket version lacks [default: the newest known]
    #[arg(long, value_name = "V")]
    os_version: Option<Version>,
    /// The machines' variant, such as vmware-k8s-1.33; without it, what depends on it is a warning
    #[arg(long, value_name = "NAME")]
    variant: Option<Variant>,
    /// Only warn of unknown settings, for a Bottlerocket newer than this program
    #[arg(long)]
    allow_unknown: bool,
}

impl Target {
    pub fn whole(&self) -> check::Target {
        check::Target::new(self.options(), self.variant)
    }

    pub fn options(&self) -> Options {
        Options {
            os_version: self.os_version,
            allow_unknown: self.allow_unknown,
            now: jiff::Timestamp::now(),
        }
    }
}

fn check_file(path: &Path, target: &check::Target) -> Report {
    let origin = path.display().to_string();
    let mut report = Report::default();
    match report.findings.keep(files::read(path, MAX_BYTES)) {
        Some(bytes) => check::file_for(&bytes, &origin, target),
        None => report,
    }
}

pub fn run(arguments: &Arguments) -> ExitCode {
    let target = arguments.target.whole();
    let (mut all_valid, mut results) = (true, Vec::new());
    for path in &arguments.files {
        let Report {
            findings, summary, ..
        } = check_file(path, &target);
        let (file, valid) = (path.display().to_string(), findings.errors.is_empty());
        all_valid &= valid;
        if arguments.json {
            results.push(json!({
                "file": file,
                "valid": valid,
                "errors": findings.errors,
                "warnings": findings.warnings,
                "summary": summary,
            }));
            continue;
        }
        output::describe(&findings).for_each(print);
        let (style, verdict) = if valid {
            (GOOD, "valid")
        } else {
            (BAD, "invalid")
        };
        print(format_args!("{file}: {style}{verdict}{style:#}"));
        summary
            .iter()
            .for_each(|line| print(format_args!("  {line}")));
    }
    if arguments.json {
        print(format_args!(
            "{:#}",
            json!({"valid": all_valid, "files": results})
        ));
    }
    ExitCode::from(if all_valid { 0 } else { EXIT_INVALID })
}
