//! Rows, as people read them.

use super::row::{Row, State};
use crate::wording::{aligned, counted, tallied};
use jiff::Timestamp;

const HEADINGS: [&str; 7] = [
    "NAME",
    "NODE",
    "READY",
    "STATE",
    "AGENT",
    "OS",
    "CERTIFICATE",
];
/// The columns that a narrow terminal goes without, in turn: OS, AGENT and NODE.
const LEAST_NEEDED: [usize; 3] = [5, 4, 1];
/// With less room than this, a reason goes on a line of its own.
const NARROWEST_REASON: usize = 30;
const LONGEST_VERSION: usize = 12;
const LONGEST_NODE_NAME: usize = 24;

fn cut(text: &str, width: usize) -> String {
    // No font is narrower than a column, and none is wider than two.
    let columns = |c: char| if c.is_ascii() { 1 } else { 2 };
    if text.chars().map(columns).sum::<usize>() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += columns(*c);
        used + 3 <= width
    };
    text.chars().take_while(fits).chain("...".chars()).collect()
}

fn yes_or_no(answer: bool) -> String {
    if answer { "yes" } else { "no" }.into()
}

/// The first thing that is wrong.
fn headline(row: &Row) -> &str {
    let is_well = row.state == State::Configured && row.ready;
    let first = if is_well {
        row.warnings.first().map(String::as_str)
    } else {
        row.reason.lines().next()
    };
    first.unwrap_or_default()
}

pub fn lines(rows: &[Row], width: usize) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    let or_dash = |text: &Option<String>, width| cut(text.as_deref().unwrap_or("-"), width);
    let cells = rows.iter().map(|row| {
        vec![
            cut(&row.name, width / 2),
            or_dash(&row.node_name, LONGEST_NODE_NAME),
            yes_or_no(row.ready),
            row.state.to_string(),
            or_dash(&row.agent_version, LONGEST_VERSION),
            or_dash(&row.os_version, LONGEST_VERSION),
            row.certificate_expires_at
                .map_or("-".into(), |at| at.strftime("%F").to_string()),
        ]
    });
    let mut cells = Vec::from_iter([HEADINGS.map(Into::into).into()].into_iter().chain(cells));
    if rows.iter().any(|row| row.power.is_some()) {
        let of_vms = rows.iter().map(|row| {
            [
                or_dash(&row.power.map(|power| power.to_string()), width),
                or_dash(&row.esxi_host, LONGEST_NODE_NAME),
            ]
        });
        cells
            .iter_mut()
            .zip(
                [["POWER", "ESXI"].map(Into::into)]
                    .into_iter()
                    .chain(of_vms),
            )
            .for_each(|(line, more)| line.extend(more));
    }
    let mut starts = aligned(&cells);
    for column in LEAST_NEEDED {
        if starts[0].trim_end().len() > width {
            cells.iter_mut().for_each(|line| drop(line.remove(column)));
            starts = aligned(&cells);
        }
    }
    let room = width.saturating_sub(starts[0].len());
    let mut lines = Vec::new();
    for (at, (start, reason)) in starts
        .iter()
        .zip(["REASON"].into_iter().chain(rows.iter().map(headline)))
        .enumerate()
    {
        if room >= NARROWEST_REASON {
            lines.push(format!("{start}{}", cut(reason, room)).trim_end().into());
            continue;
        }
        lines.push(start.trim_end().into());
        if at > 0 && !reason.is_empty() {
            lines.push(cut(&format!("  {reason}"), width));
        }
    }
    lines
}

/// `expiring` counts the certificates that match `--expiring`.
pub fn summary(rows: &[Row], expiring: usize) -> String {
    let count = |is_such: fn(&&Row) -> bool| rows.iter().filter(is_such).count();
    let not_ready = count(|row| row.node_name.is_some() && !row.ready);
    let warned = count(|row| !row.warnings.is_empty());
    let others = [
        (not_ready, "not Ready"),
        (warned, "with warnings"),
        (expiring, "expiring"),
        (count(|row| row.is_outdated), "outdated"),
    ];
    let others = others.into_iter().filter(|(count, _)| *count > 0);
    let others = String::from_iter(others.map(|(count, what)| format!("; {count} {what}")));
    let colon = if rows.is_empty() { "" } else { ": " };
    let states = tallied(rows.iter().map(|row| row.state));
    format!("{}{colon}{states}{others}", counted(rows.len(), "node"))
}

pub fn in_full(row: &Row) -> Vec<String> {
    let until = |at: Option<Timestamp>| at.map(|at| format!("until {at:.0}"));
    let facts = [
        ("name", Some(row.name.clone())),
        ("Node", row.node_name.clone()),
        ("address", row.address.clone()),
        ("BIOS UUID", row.machine.clone()),
        ("power", row.power.map(|power| power.to_string())),
        ("ESXi host", row.esxi_host.clone()),
        ("Ready", Some(yes_or_no(row.ready))),
        ("agent", row.agent_version.clone()),
        ("OS", row.os_version.clone()),
        ("credentials", until(row.credentials_expire_at)),
        ("certificate", until(row.certificate_expires_at)),
        (
            "renewal",
            row.renewal
                .as_ref()
                .and_then(|renewal| Some(format!("due at {:.0}", renewal.due_at?))),
        ),
        (
            "recoverable",
            until(
                row.renewal
                    .as_ref()
                    .and_then(|renewal| renewal.recoverable_until),
            ),
        ),
        ("reported", row.reported_at.map(|at| format!("{at:.0}"))),
        (
            "update",
            row.update.as_ref().map(|update| {
                update.result.map_or(update.reason.clone(), |result| {
                    format!("{result}: {}", update.reason)
                })
            }),
        ),
        (
            "last apply",
            row.last_apply.as_ref().map(ToString::to_string),
        ),
        ("state", Some(row.state.to_string())),
    ];
    let facts = facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)));
    let reasons = row.reason.lines().map(|line| ("reason", line.into()));
    let warnings = row.warnings.iter().map(|line| ("warning", line.clone()));
    facts
        .chain(reasons)
        .chain(warnings)
        .map(|(name, value)| format!("{name:<12} {value}"))
        .collect()
}
