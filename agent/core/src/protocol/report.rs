//! What the agent says of itself on its Node, as JSON in an annotation.

use super::status::Status;
use crate::bottlerocket::host::Version;
use crate::names::is_uuid;
use derive_more::Display;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const ANNOTATION: &str = "hybrid-agent/status";
/// Holds the hash of the update that waits for the node.
pub const OFFER_ANNOTATION: &str = "hybrid-agent/offer";
/// Holds the node's settings in outline.
pub const SETTINGS_ANNOTATION: &str = "hybrid-agent/settings";
/// The reason for an update that was `applied` with no trial.
pub const NOTHING_DIFFERS: &str = "nothing differs";
/// Keys may be added to a format, since readers pass over those that they do not know.
const FORMAT: u32 = 1;
/// With these, a report stays far below the 256 KiB that a Node's annotations may have.
const MOST_LINES: usize = 20;
const LONGEST_LINE: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Default)]
pub struct Report {
    format: u32,
    #[serde(flatten)]
    pub status: Status,
    /// Always true. The report has every key of `hybrid-agent status --json`.
    #[serde(default)]
    running: bool,
    /// The agent's.
    pub version: String,
    /// The BIOS UUID.
    pub machine: Option<String>,
    pub at: Timestamp,
    #[serde(default)]
    pub update: Option<UpdateReport>,
    /// Only from an agent that can update the OS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub os: Option<OsReport>,

    /// When the certificate in use became valid. Release 0.3.0 does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate_starts_at: Option<Timestamp>,
    /// A random value, from a machine that may be a clone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub challenge: Option<String>,
    /// The challenges that the original has seen.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub echoes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OsReport {
    pub version: Version,
    /// The version that is in the spare bank, ready to be tried.
    pub staged: Option<Version>,
}

/// The update that is under way, or else the last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UpdateReport {
    /// The hash by which it was offered.
    pub offer: String,
    /// `None` until it has ended.
    pub result: Option<Outcome>,
    /// Why it ended so, or what it is waiting for.
    pub reason: String,
    /// It is under way and takes a reboot, so the Node must stay cordoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reboots: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Outcome {
    Applied,
    RolledBack,
    Refused,
}

impl UpdateReport {
    pub fn new(offer: &str, result: Option<Outcome>, reason: &str) -> Self {
        Self {
            offer: shortened(offer).into(),
            result,
            reason: shortened(reason).into(),
            reboots: false,
        }
    }
}

pub fn shortened(line: &str) -> &str {
    &line[..line.floor_char_boundary(LONGEST_LINE)]
}

impl Report {
    pub fn new(mut status: Status, at: Timestamp) -> Self {
        status.reason =
            Vec::from_iter(status.reason.lines().take(MOST_LINES).map(shortened)).join("\n");
        status.warnings = status
            .warnings
            .iter()
            .take(MOST_LINES)
            .map(|line| shortened(line).into())
            .collect();
        Self {
            format: FORMAT,
            status,
            running: true,
            version: env!("CARGO_PKG_VERSION").into(),
            at,
            ..Self::default()
        }
    }

    /// An error says why the text is no report.
    pub fn read(text: &str) -> Result<Self, &'static str> {
        const JUNK: &str = "it is not in the form that the agent writes";
        let given: Value = text.parse().map_err(|_| JUNK)?;
        match given["format"]
            .as_u64()
            .map(|format| format.cmp(&FORMAT.into()))
        {
            Some(std::cmp::Ordering::Greater) => Err("it is in the format of a later release"),
            // A status with no state would read as `configured`.
            Some(std::cmp::Ordering::Equal) if given["state"].is_string() => {
                let mut report: Self = serde_json::from_value(given).map_err(|_| JUNK)?;
                report.machine.take_if(|uuid| !is_uuid(uuid));
                report.challenge.take_if(|challenge| challenge.len() > 64);
                Ok(report)
            }
            _ => Err(JUNK),
        }
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Whether it has more to say than the routine passing of time and of credentials.
    pub fn is_news_after(&self, earlier: &Self) -> bool {
        let mut same = self.clone();
        same.at = earlier.at;
        same.status.credentials_expire_at = earlier.status.credentials_expire_at;
        same != *earlier
    }
}
