//! The status as a Prometheus textfile. It holds no time of writing, so an idle node rewrites nothing.

use crate::health::Health;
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
        let families: [Family; 6] = [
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
        families.iter().map(family).collect()
    }

    /// The same, with the families that a [`Status`] has no field for.
    pub(crate) fn text_of(&mut self, health: &Health) -> String {
        let renewal = health.renewal.as_ref();
        let families: [Family; 4] = [
            (
                "certificate_start_timestamp_seconds",
                "When the certificate became valid.",
                time(health.certificate_starts_at),
            ),
            (
                "renewal_due_timestamp_seconds",
                "When the next renewal begins.",
                time(renewal.and_then(|its| its.due_at)),
            ),
            (
                "recoverable_until_timestamp_seconds",
                "After this, a node that has not renewed needs a new token.",
                time(renewal.and_then(|its| its.recoverable_until)),
            ),
            (
                "renewal_failing",
                "1 while the status says why the certificate is not renewed.",
                renewal.map_or(Vec::new(), |its| count(its.failing.into())),
            ),
        ];
        let present = families.iter().filter(|(.., samples)| !samples.is_empty());
        self.text(&health.status()) + &String::from_iter(present.map(family))
    }
}

/// A name, its help, and what follows the name in each sample.
type Family = (&'static str, &'static str, Vec<String>);

fn time(at: Option<Timestamp>) -> Vec<String> {
    at.iter().map(|at| format!(" {}", at.as_second())).collect()
}

fn count(count: u64) -> Vec<String> {
    vec![format!(" {count}")]
}

fn family((name, help, samples): &Family) -> String {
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
}
