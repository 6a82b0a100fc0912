//! `hybrid-agent doctor`. It changes nothing.

pub mod after_boot;
mod gather;

use crate::api::{Api, OF_AGENT};
use crate::console;
use crate::host::{Host, lock};
use hybrid_engine::doctor::{Check, Survey, Verdict, diagnose};
use hybrid_engine::report::recorded::recorded_status;
use hybrid_engine::store::Store;
use serde::{Deserialize, Serialize};
use std::{process::ExitCode, time::Duration};

/// With two rounds of calls and one of connections after it, all ends within 10 s.
const API_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Diagnosis {
    checks: Vec<Check>,
}

impl Diagnosis {
    fn first_failure(&self) -> Option<&Check> {
        self.checks
            .iter()
            .find(|check| check.result == Verdict::Fail)
    }
}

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
    };
    console::print(&if json {
        serde_json::to_string_pretty(&report)?
    } else {
        for_people(&report)
    });
    Ok(ExitCode::from(u8::from(report.first_failure().is_some())))
}

fn for_people(report: &Diagnosis) -> String {
    let mut text = String::new();
    for check in &report.checks {
        text += &format!("{}  {:<23} {}\n", check.result, check.name, check.detail);
        if !check.remedy.is_empty() {
            text += &format!("{:30}remedy: {}\n", "", check.remedy);
        }
    }
    match report.first_failure() {
        Some(check) => format!("{text}\nThe first failure is the cause: {}.", check.name),
        None => format!("{text}\nNo check fails."),
    }
}
