//! The status as a Prometheus textfile. It holds no time of writing, so an idle node rewrites nothing.

use crate::status::{State, Status};
use jiff::Timestamp;

/// The counters run from the agent's start.
#[derive(Default)]
pub struct Metrics {
    pub failures: u64,
    rotations: u64,
    last_expiry: Option<Timestamp>,
}

impl Metrics {
    pub fn text(&mut self, status: &Status) -> String {
        if let Some(expiry) = status.credentials_expire_at {
            let earlier = self.last_expiry.replace(expiry);
            self.rotations += u64::from(earlier.is_some_and(|earlier| earlier != expiry));
        }
        let states = [
            State::Configured,
            State::Waiting,
            State::Degraded,
            State::Invalid,
        ];
        let states = states
            .map(|state| format!("{{state=\"{state}\"}} {}", u8::from(state == status.state)));
        let time =
            |at: Option<Timestamp>| at.iter().map(|at| format!(" {}", at.as_second())).collect();
        let count = |count: u64| vec![format!(" {count}")];
        let families: [(&str, &str, Vec<String>); 6] = [
            (
                "state",
                "1 for the state that the agent is in.",
                states.into(),
            ),
            (
                "warnings",
                "Warnings in the status.",
                count(status.warnings.len() as u64),
            ),
            (
                "credentials_expiry_timestamp_seconds",
                "When the AWS credentials expire.",
                time(status.credentials_expire_at),
            ),
            (
                "certificate_expiry_timestamp_seconds",
                "When the certificate expires.",
                time(status.certificate_expires_at),
            ),
            (
                "rotations_total",
                "Times that the credentials were replaced.",
                count(self.rotations),
            ),
            (
                "failures_total",
                "Writes and calls that failed.",
                count(self.failures),
            ),
        ];
        let family = |(name, help, samples): &(&str, &str, Vec<String>)| {
            let kind = if name.ends_with("_total") {
                "counter"
            } else {
                "gauge"
            };
            let name = format!("hybrid_agent_{name}");
            let samples: String = samples
                .iter()
                .map(|sample| format!("{name}{sample}\n"))
                .collect();
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{samples}")
        };
        families.iter().map(family).collect()
    }
}
