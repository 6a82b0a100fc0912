//! `hybrid-agent doctor`. It changes nothing.

mod gather;

use crate::api::{Api, OF_AGENT};
use crate::console;
use crate::host::{Host, lock};
use hybrid_core::protocol::diagnosis::{Check, Diagnosis};
use hybrid_engine::doctor::{Survey, diagnose};
use hybrid_engine::report::recorded::recorded_status;
use hybrid_engine::store::Store;
use std::{path::Path, process::ExitCode, time::Duration};

/// With two rounds of calls and one of connections after it, all ends within 10 s.
const API_DEADLINE: Duration = Duration::from_secs(2);
const LONGEST_RUN: Duration = Duration::from_secs(25);

pub async fn run(host: &Host, container: &str, json: bool) -> anyhow::Result<ExitCode> {
    let api = Api::new(host, API_DEADLINE, OF_AGENT)?;
    let store = Store::read(container, host);
    let answers = tokio::try_join!(api.os(), api.settings());
    let api = answers
        .as_ref()
        .map(|(os, live)| (os, live))
        .map_err(Clone::clone);
    let now = jiff::Timestamp::now();
    let survey = Survey::new(&store, api, host, now);
    let mut evidence = gather::evidence(&survey, host).await;
    evidence.agent = lock::is_held(host, container).then(|| recorded_status(container, host, now));
    let report = Diagnosis {
        checks: diagnose(&survey, &evidence),
        log: Vec::new(),
    };
    console::print(&if json {
        serde_json::to_string_pretty(&report)?
    } else {
        let lines = Vec::from_iter(report.checks.iter().flat_map(Check::lines));
        format!("{}\n\n{}", lines.join("\n"), report.conclusion())
    });
    Ok(ExitCode::from(u8::from(report.failures().next().is_some())))
}

/// In a process of its own, so that the agent keeps none of its memory and shares none of its risks.
pub async fn run_apart(container: &str, host_root: Option<&Path>) -> Diagnosis {
    let run = async {
        let mut command = tokio::process::Command::new(std::env::current_exe()?);
        command
            .args(["doctor", "--json", "--name", container])
            .kill_on_drop(true);
        command.args(
            host_root
                .into_iter()
                .flat_map(|root| [Path::new("--host-root"), root]),
        );
        let output = tokio::time::timeout(LONGEST_RUN, command.output()).await??;
        anyhow::Ok(serde_json::from_slice(&output.stdout)?)
    };
    run.await.unwrap_or_else(|why| {
        Diagnosis::of_failure(
            "doctor",
            format!("it could not be run ({why})"),
            "check that the node has free memory",
        )
    })
}
