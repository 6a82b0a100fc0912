//! `hybrid-agent status`.

use crate::{console, store::Store};
use hybrid_core::finding::Code;
use hybrid_core::status::{State, Status};
use hybrid_core::stored;
use serde::Serialize;
use std::process::ExitCode;

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    status: Status,
    running: bool,
}

pub fn show(store: &Store, json: bool) -> ExitCode {
    let report = Report {
        status: store.load(stored::STATUS).unwrap_or_else(|| no_pass(store)),
        running: store.agent_is_running(),
    };
    console::print(&if json {
        serde_json::to_string_pretty(&report).unwrap_or_default()
    } else {
        for_people(&report)
    });
    ExitCode::from(u8::from(report.status.state != State::Configured))
}

fn no_pass(store: &Store) -> Status {
    let mut status = Status::default();
    let cause = "the agent has recorded no pass here";
    let remedy = "check that its host container is enabled and its image can be pulled";
    let finding = Code::NoStatus.at(&store.directory, cause, remedy);
    status.report(State::Waiting, &finding);
    status
}

fn for_people(Report { status, running }: &Report) -> String {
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
    rows.extend(status.warnings.iter().map(|w| ("warning", w.clone())));
    let lines = rows
        .iter()
        .map(|(name, value)| format!("{name:<12} {value}"));
    lines.collect::<Vec<_>>().join("\n")
}
