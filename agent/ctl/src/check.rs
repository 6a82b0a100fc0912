//! `hybridctl check`.

use crate::fleet::{LocalInputs, Narrowing};
use crate::output::{self, BAD, GOOD, print};
use crate::{EXIT_INVALID, files};
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::bottlerocket::variant::Variant;
use hybrid_core::check::{self, Report};
use hybrid_core::finding::Code;
use hybrid_core::text::{first_few, strip_controls};
use hybrid_fleet::file::{self, Fleet, RenderMode, Secrets, Selection};
use hybrid_fleet::wording::counted;
use serde_json::json;
use std::ops::ControlFlow;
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
    target: TargetFlags,
    #[command(flatten)]
    narrowing: Narrowing,
}

/// The Bottlerocket that the settings are for.
#[derive(clap::Args)]
pub struct TargetFlags {
    /// Refuse settings that this Bottlerocket version lacks [default: a fleet file's os.version, or the newest known]
    #[arg(long, value_name = "V")]
    os_version: Option<Version>,
    /// The machines' variant, such as vmware-k8s-1.33; without it or os.variant, what depends on it is a warning
    #[arg(long, value_name = "NAME")]
    variant: Option<Variant>,
    /// Only warn of unknown settings, for a Bottlerocket newer than this program
    #[arg(long)]
    allow_unknown: bool,
}

impl TargetFlags {
    pub fn now(&self) -> check::Target {
        self.at(jiff::Timestamp::now())
    }

    /// With certificates judged as of this time.
    pub fn at(&self, now: jiff::Timestamp) -> check::Target {
        check::Target {
            os_version: self.os_version,
            variant: self.variant,
            allow_unknown: self.allow_unknown,
            now,
        }
    }
}

fn check_file(path: &Path, target: &check::Target, selection: &Selection) -> Report {
    let origin = path.display().to_string();
    let mut report = Report::default();
    match report.findings.keep(files::read(path, file::MAX_BYTES)) {
        Some(bytes) if file::is_fleet(&bytes) => {
            check_fleet(&bytes, path, *target, selection, &mut report)
        }
        Some(bytes) if selection.is_whole() => return check::file(&bytes, &origin, target),
        Some(_) => report.findings.error(Code::WrongFile.at(
            origin,
            "this is no fleet file, so it has no sites, pools or nodes",
            "leave out --site, --pool and --node",
        )),
        None => {}
    }
    report
}

const MOST_NAMED: usize = 5;

fn check_fleet(
    bytes: &[u8],
    path: &Path,
    target: check::Target,
    selection: &Selection,
    report: &mut Report,
) {
    let (inputs, findings) = (LocalInputs::of(path), &mut report.findings);
    let fleet = Fleet::read(
        bytes,
        &path.display().to_string(),
        &inputs,
        Secrets::IfPresent,
        findings,
    );
    let review = fleet.review(
        target,
        selection,
        Secrets::IfPresent,
        RenderMode::FirstBoot,
        findings,
        |_| ControlFlow::Continue(()),
    );
    if !findings.errors.is_empty() {
        return;
    }
    if review.silent_on_updates > 0 {
        let cause = format!(
            "nothing says agent.updates for {}, so `apply` cannot change them, and turning it on later takes a privileged Job on each",
            counted(review.silent_on_updates, "node")
        );
        findings.warn(Code::NoUpdates.at(
            path.display(),
            cause,
            "add `agent: {updates: true}` under `defaults`, or say `false`",
        ));
    }
    let mut say = |line: String| report.summary.push(strip_controls(&line));
    say(format!("a fleet of {}", counted(review.nodes, "node")));
    if let Some(names) = first_few(&fleet.rows_in_no_pool, MOST_NAMED) {
        let rows = counted(fleet.rows_in_no_pool.len(), "row");
        say(format!("no pool takes {rows} of the inventory: {names}"));
    }
    if let Some(names) = first_few(&review.absent, MOST_NAMED) {
        let absent = counted(review.absent.len(), "absent secret");
        say(format!(
            "passed over {absent}, which `render` will need: {names}"
        ));
    }
    if review.partly_checked > 0 {
        let nodes = counted(review.partly_checked, "node");
        say(format!(
            "without them, {nodes} could be checked only in part"
        ));
    }
}

pub fn run(arguments: &Arguments) -> ExitCode {
    let (target, selection) = (arguments.target.now(), arguments.narrowing.selection());
    let (mut all_valid, mut results) = (true, Vec::new());
    for path in &arguments.files {
        let Report {
            findings, summary, ..
        } = check_file(path, &target, &selection);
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
