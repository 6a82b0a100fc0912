//! What `apply` says at its end.

use crate::{output, plan};
use hybrid_fleet::plan::entry::{Action, Entry};
use hybrid_fleet::rollout::Ending;
use hybrid_fleet::wording::{counted, tallied};
use serde::Serialize;
use serde_json::json;
use std::process::ExitCode;

#[derive(Serialize)]
pub struct Row<'a> {
    #[serde(flatten)]
    entry: &'a Entry<'a>,
    result: Ending,
    reason: &'a str,
}

/// `results` is empty for a cluster whose roll-out never began.
pub fn rows<'a>(
    entries: &'a [Entry<'a>],
    results: &'a [(Ending, String)],
) -> impl Iterator<Item = Row<'a>> {
    let own = entries
        .iter()
        .enumerate()
        .filter(|(_, entry)| !entry.is_stranger);
    own.map(|(at, entry)| {
        let (result, reason) = match results.get(at) {
            Some((ending, reason)) => (*ending, &**reason),
            None if entry.action == Action::None => (Ending::Unchanged, ""),
            None => (
                Ending::NotStarted,
                "the roll-out stopped before its cluster",
            ),
        };
        Row {
            entry,
            result,
            reason,
        }
    })
}

pub fn exit_code(rows: &[Row]) -> ExitCode {
    if rows
        .iter()
        .any(|row| row.result.is_failure() || row.result == Ending::NotStarted)
    {
        ExitCode::FAILURE
    } else if rows.iter().any(|row| row.result == Ending::Skipped) {
        ExitCode::from(plan::EXIT_DIFFERS)
    } else {
        ExitCode::SUCCESS
    }
}

pub fn print(rows: &[Row], is_json: bool) {
    if is_json {
        return output::print(format_args!("{:#}", json!({"nodes": rows})));
    }
    for Row {
        entry,
        result,
        reason,
    } in rows
    {
        if result.is_failure() || *result == Ending::Skipped {
            output::print(format_args!("{} {result}: {reason}", entry.name));
        }
    }
    let counts = tallied(rows.iter().map(|row| row.result));
    output::print(format_args!(
        "Done with {}: {counts}.",
        counted(rows.len(), "node")
    ));
}
