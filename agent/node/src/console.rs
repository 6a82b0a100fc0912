//! Output. The log goes to stderr, which on a node is the VM's console.

use hybrid_core::status::{State, Status};
use std::io::Write;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

pub fn start() {
    // Only our own lines: a library's could hold a request.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), LevelFilter::INFO);
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(lines.log_internal_errors(false))
        .with(ours)
        .init();
}

/// One line for each thing that differs.
pub fn announce(before: Option<&Status>, status: &Status) {
    let verdict = |status: &Status| (status.state, status.reason.clone());
    if before.map(verdict) != Some(verdict(status)) {
        let state = status.state;
        let name = status.node_name.as_deref().unwrap_or_default();
        for reason in status.reason.lines() {
            match state {
                State::Configured => tracing::info!("hybrid-agent {state}: {name}: {reason}"),
                State::Waiting => tracing::info!("hybrid-agent {state}: {reason}"),
                _ => tracing::error!("hybrid-agent {state}: {reason}"),
            }
        }
    }
    for warning in &status.warnings {
        if before.is_none_or(|before| !before.warnings.contains(warning)) {
            tracing::warn!("hybrid-agent: {warning}");
        }
    }
}

/// Unlike `println!`, survives a reader that has gone.
pub fn print(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}
