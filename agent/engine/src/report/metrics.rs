//! A node's health as a Prometheus textfile. It holds no time of writing, so an idle node rewrites nothing.

use crate::health::Health;
use hybrid_core::protocol::status::State;
use jiff::Timestamp;

const STATES: [State; 4] = [
    State::Configured,
    State::Waiting,
    State::Degraded,
    State::Invalid,
];

/// The counters run from the agent's start.
#[derive(Default)]
pub struct Metrics {
    pub failures: u64,
    rotations: u64,
    last_expiry: Option<Timestamp>,
}

impl Metrics {
    pub fn text(&mut self, health: &Health) -> String {
        if let Some(expiry) = health.credentials_expire_at {
            let earlier = self.last_expiry.replace(expiry);
            self.rotations += u64::from(earlier.is_some_and(|earlier| earlier != expiry));
        }
        let mut text = header("state", "1 for the state that the agent is in.");
        for state in STATES {
            let value = u8::from(state == health.state);
            text += &format!("hybrid_agent_state{{state=\"{state}\"}} {value}\n");
        }
        let renewal = health.renewal.as_ref();
        let time = |at: Option<Timestamp>| at.map(Timestamp::as_second);
        #[rustfmt::skip]
        let samples = [
            ("warnings", "Warnings in the status.", Some(health.warnings.len() as i64)),
            ("credentials_expiry_timestamp_seconds", "When the AWS credentials expire.", time(health.credentials_expire_at)),
            ("certificate_expiry_timestamp_seconds", "When the certificate expires.", time(health.certificate_expires_at)),
            ("rotations_total", "Times that the credentials were replaced.", Some(self.rotations as i64)),
            ("failures_total", "Writes and calls that failed.", Some(self.failures as i64)),
            ("certificate_start_timestamp_seconds", "When the certificate became valid.", time(health.certificate_starts_at)),
            ("renewal_due_timestamp_seconds", "When the next renewal begins.", time(renewal.and_then(|renewal| renewal.due_at))),
            ("recoverable_until_timestamp_seconds", "After this, a node that has not renewed needs a new token.", time(renewal.and_then(|renewal| renewal.recoverable_until))),
            ("renewal_failing", "1 while the status says why the certificate is not renewed.", renewal.map(|renewal| renewal.failing.into())),
        ];
        for (name, help, value) in samples {
            text.extend(
                value.map(|value| format!("{}hybrid_agent_{name} {value}\n", header(name, help))),
            );
        }
        text
    }
}

fn header(name: &str, help: &str) -> String {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    format!("# HELP hybrid_agent_{name} {help}\n# TYPE hybrid_agent_{name} {kind}\n")
}
