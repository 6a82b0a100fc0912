//! `hybrid-agent status`.

use crate::console;
use crate::host::{Host, lock};
use hybrid_core::protocol::status::{State, Status};
use hybrid_engine::report::recorded::recorded_status;

use serde::Serialize;
use std::process::ExitCode;

#[derive(Serialize)]
struct LiveStatus {
    #[serde(flatten)]
    status: Status,
    running: bool,
}

pub fn show(host: &Host, container: &str, json: bool) -> ExitCode {
    let report = LiveStatus {
        status: recorded_status(container, host, jiff::Timestamp::now()),
        running: lock::is_held(host, container),
    };
    console::print(&if json {
        serde_json::to_string_pretty(&report).unwrap_or_default()
    } else {
        for_people(&report)
    });
    ExitCode::from(u8::from(report.status.state != State::Configured))
}

fn for_people(LiveStatus { status, running }: &LiveStatus) -> String {
    let mut rows = vec![("state", status.state.to_string())];
    rows.extend(status.reason.lines().map(|line| ("reason", line.into())));
    let agent = if *running {
        "running"
    } else {
        "not running, so this may be out of date"
    };
    rows.push(("agent", agent.into()));
    rows.extend(status.provider.map(|p| ("provider", p.label().into())));
    rows.extend(status.node_name.clone().map(|name| ("node name", name)));
    let until = |name, at: Option<_>| at.map(|at: jiff::Timestamp| (name, format!("until {at}")));
    rows.extend(until("credentials", status.credentials_expire_at));
    rows.extend(until("certificate", status.certificate_expires_at));
    if let Some(renewal) = &status.renewal {
        rows.extend(renewal.due_at.map(|at| ("renewal", format!("due at {at}"))));
        rows.extend(until("recoverable", renewal.recoverable_until));
    }
    rows.extend(status.warnings.iter().map(|w| ("warning", w.clone())));
    let lines = rows
        .iter()
        .map(|(name, value)| format!("{name:<12} {value}"));
    lines.collect::<Vec<_>>().join("\n")
}
