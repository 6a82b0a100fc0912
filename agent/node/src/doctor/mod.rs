//! `hybrid-agent doctor`. It changes nothing.

pub mod after_boot;
mod gather;

use crate::{api::Api, console, host::Host, host::lock};
use futures_util::future::OptionFuture;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::doctor::{Check, RenewalSurvey, Survey, Verdict, diagnose_with};
use hybrid_core::machine::{Directory, recorded_status};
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

pub async fn run(host: &Host, container: &str, json: bool) -> anyhow::Result<ExitCode> {
    let (api, directory) = (
        Api::new(host, API_DEADLINE)?,
        Directory::read(container, host),
    );
    let answers = tokio::try_join!(api.os(), api.settings());
    let answers = answers.map(|(os, live)| (os, directory.settings_for_user_data(&live)));
    let api = answers
        .as_ref()
        .map(|(os, live)| (os, live))
        .map_err(Clone::clone);
    let (unknown, now) = (Settings::default(), jiff::Timestamp::now());
    let (os, live) = api
        .clone()
        .map_or((None, &unknown), |(os, live)| (Some(os), live));
    let adopted = directory.adopt(live, os, host, now);
    let survey = Survey::new(&adopted, api, host, now).with_agents_changes(&directory);
    let renewal = RenewalSurvey::new(&directory, live, host, now);
    let of_ca = OptionFuture::from(
        renewal
            .as_ref()
            .map(|its| gather::ask_ca(its.question(), live, host)),
    );
    let ((mut evidence, obstacles), of_ca) = tokio::join!(gather::evidence(&survey, host), of_ca);
    evidence.agent = lock::is_held(host, container).then(|| recorded_status(container, host, now));
    let mut checks = diagnose_with(&survey, &evidence, &obstacles);
    if let Some((renewal, answer)) = renewal.zip(of_ca) {
        renewal.check(answer, evidence.agent.as_ref(), &mut checks);
    }
    let report = Report { checks };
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
