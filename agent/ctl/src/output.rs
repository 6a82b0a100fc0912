//! What people read. Colour shows only on a terminal, and a reader that has gone is no error.

use anstyle::{AnsiColor, Style};
use hybrid_core::finding::{Finding, Findings};
use std::io::Write;

pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();

pub fn print(text: impl std::fmt::Display) {
    let _ = writeln!(anstream::stdout(), "{text}");
}

pub fn describe(findings: &Findings) -> impl Iterator<Item = String> {
    let line = |style: Style, level: &'static str| {
        move |Finding {
                  code,
                  place,
                  cause,
                  remedy,
              }: &Finding| {
            format!("{style}{level}[{code}]{style:#} {place}\n  {cause}\n  remedy: {remedy}")
        }
    };
    let errors = findings.errors.iter().map(line(BAD, "error"));
    errors.chain(findings.warnings.iter().map(line(DOUBTFUL, "warning")))
}
