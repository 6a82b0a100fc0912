//! What people read. Colour shows only on a terminal, and a reader that has gone is no error.

mod passwords;

use anstyle::{AnsiColor, Style};
use hybrid_core::finding::{Finding, Findings};
use hybrid_core::text::strip_controls;
use hybrid_fleet::wording::aligned;
use serde_json::Value;
use std::io::{self, Write};
use std::sync::OnceLock;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

static FAILURE: OnceLock<io::Error> = OnceLock::new();

pub fn print(text: impl std::fmt::Display) {
    let text = passwords::masked(&text.to_string());
    if let Err(error) = writeln!(anstream::stdout(), "{text}")
        && error.kind() != io::ErrorKind::BrokenPipe
    {
        FAILURE.get_or_init(|| error);
    }
}

/// Fails if any output was lost, so that a script does not take half of it for the whole.
pub fn finish() -> anyhow::Result<()> {
    match FAILURE.get() {
        Some(error) => anyhow::bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

pub fn finding(style: Style, level: &str, finding: &Finding) -> String {
    let (code, place) = (finding.code, &finding.place);
    let heading = format!("{style}{level}[{code}]{style:#} {place}");
    format!(
        "{heading}\n  {}\n  remedy: {}",
        finding.cause, finding.remedy
    )
}

pub fn describe(findings: &Findings) -> impl Iterator<Item = String> {
    let errors = findings.errors.iter().map(|one| finding(BAD, "error", one));
    let warnings = findings.warnings.iter();
    errors.chain(warnings.map(|one| finding(DOUBTFUL, "warning", one)))
}

/// Progress and problems, which a pipe should not get.
pub fn note(text: impl std::fmt::Display) {
    let text = passwords::masked(&text.to_string());
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// `done` follows "nothing was".
pub fn confirm(question: &str, done: &str) -> anyhow::Result<()> {
    let mut keyboard = crate::files::keyboard().map_err(|_| anyhow::anyhow!("nothing was {done}, since a file took standard input, and there is no terminal to ask on; give --yes"))?;
    note(format_args!("{question} [y/N]"));
    let mut answer = String::new();
    keyboard.read_line(&mut answer)?;
    anyhow::ensure!(
        matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
        "nothing was {done}: answer y, or give --yes"
    );
    Ok(())
}

/// Rows as a JSON list, or as a table with these columns, which blanks separate.
pub fn rows(rows: Vec<Value>, columns: &str, json: bool) {
    if json {
        return print(format_args!("{:#}", Value::from(rows)));
    }
    let cell = |value: &Value| match value {
        Value::Null => "-".into(),
        Value::String(text) => strip_controls(text),
        other => other.to_string(),
    };
    let columns = || columns.split(' ');
    let mut lines = vec![Vec::from_iter(columns().map(str::to_uppercase))];
    let cells = |row: &Value| columns().map(|name| cell(&row[name])).collect();
    lines.extend(rows.iter().map(cells));
    aligned(&lines)
        .iter()
        .for_each(|line| print(line.trim_end()));
}
