//! What a pass found, as `hybrid-agent status` reports it.

use crate::finding::Finding;
use crate::spec::Provider;
use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// How a node that enrolls stands with its CA.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Renewal {
    /// When the next one begins. `None` while the node has no valid certificate from Vault as it is now set up.
    pub due_at: Option<Timestamp>,
    /// A node that is off, or cut off, for longer needs a new token.
    pub recoverable_until: Option<Timestamp>,
    /// It is failing, and the status says why.
    pub failing: bool,
}

/// From best to worst.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Configured,
    Waiting,
    Degraded,
    Invalid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    /// One line for each cause of the state.
    pub reason: String,
    pub provider: Option<Provider>,
    pub node_name: Option<String>,
    pub credentials_expire_at: Option<Timestamp>,
    pub certificate_expires_at: Option<Timestamp>,
    pub warnings: Vec<String>,
    /// Only on a node that enrolls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renewal: Option<Renewal>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            state: State::Configured,
            reason: "the node's name and credentials are in place".into(),
            provider: None,
            node_name: None,
            credentials_expire_at: None,
            certificate_expires_at: None,
            warnings: Vec::new(),
            renewal: None,
        }
    }
}

impl Status {
    /// The worst state wins, with all of its reasons.
    pub fn report(&mut self, state: State, finding: &Finding) {
        let line = finding.to_string();
        if state > self.state {
            self.state = state;
            self.reason = line;
        } else if state == self.state && !self.reason.contains(&line) {
            self.reason = format!("{}\n{line}", self.reason);
        }
    }
}
