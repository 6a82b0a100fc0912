//! `hybrid-agent doctor`. It changes nothing.

mod gather;
pub mod unasked;

use crate::{agent, api::Api, console, store::Store};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::doctor::{Check, Survey, Verdict, diagnose};
use serde::{Deserialize, Serialize};
use std::{process::ExitCode, time::Duration};

/// With two rounds of calls and one of connections after it, all ends within 10 s.
const API_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Report {
    checks: Vec<Check>,
}

impl Report {
    fn first_failure(&self) -> Option<&Check> {
        self.checks
            .iter()
            .find(|check| check.result == Verdict::Fail)
    }
}

pub async fn run(store: &Store<'_>, json: bool) -> anyhow::Result<ExitCode> {
    let api = Api::new(store.host, API_DEADLINE)?;
    let answers = tokio::try_join!(api.os(), api.settings());
    let api = answers
        .as_ref()
        .map(|(os, settings)| (os, settings))
        .map_err(Clone::clone);
    let unknown = Settings::default();
    let (os, live) = api
        .clone()
        .map_or((None, &unknown), |(os, live)| (Some(os), live));
    let adopted = agent::adopt(&agent::sources(store), store, live, os);
    let survey = Survey::new(&adopted, api, store.host, jiff::Timestamp::now());
    let report = Report {
        checks: diagnose(&survey, &gather::evidence(&survey, store).await),
    };
    console::print(&if json {
        serde_json::to_string_pretty(&report)?
    } else {
        for_people(&report)
    });
    Ok(ExitCode::from(u8::from(report.first_failure().is_some())))
}

fn for_people(report: &Report) -> String {
    let mut text = String::new();
    for check in &report.checks {
        let result = format!("{:?}", check.result).to_lowercase();
        text += &format!("{result}  {:<23} {}\n", check.name, check.detail);
        if !check.remedy.is_empty() {
            text += &format!("{:30}remedy: {}\n", "", check.remedy);
        }
    }
    match report.first_failure() {
        Some(check) => format!("{text}\nThe first failure is the cause: {}.", check.name),
        None => format!("{text}\nNo check fails."),
    }
}
