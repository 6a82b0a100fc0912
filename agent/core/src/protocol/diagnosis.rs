//! What `doctor` finds. `hybridctl` asks for it in one annotation of the Node, and the agent answers in another.

use super::format;
use super::report::shortened;
use crate::finding::{Finding, Severity};
use crate::text::strip_controls;
use derive_more::Display;
use serde::{Deserialize, Serialize};

/// The agent takes this off as it answers. Its value does not matter.
pub const QUESTION_ANNOTATION: &str = "hybrid-agent/doctor-request";
pub const ANSWER_ANNOTATION: &str = "hybrid-agent/doctor";
/// Beside the outline and the report, this fits in the 256 KiB that a Node's annotations may have.
const LARGEST: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "kebab-case")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
    Skip,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub result: Verdict,
    pub detail: String,
    /// Empty unless the check warns or fails.
    pub remedy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub checks: Vec<Check>,
    /// The agent's last lines on the console.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
}

fn outcome(result: Verdict, detail: impl Into<String>, remedy: impl Into<String>) -> Check {
    Check {
        name: String::new(),
        result,
        detail: detail.into(),
        remedy: remedy.into(),
    }
}

pub fn pass(detail: impl Into<String>) -> Check {
    outcome(Verdict::Pass, detail, "")
}

pub fn skip(detail: impl Into<String>) -> Check {
    outcome(Verdict::Skip, detail, "")
}

pub fn warn(detail: impl Into<String>, remedy: impl Into<String>) -> Check {
    outcome(Verdict::Warn, detail, remedy)
}

pub fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Check {
    outcome(Verdict::Fail, detail, remedy)
}

impl Check {
    pub fn failed(self) -> Self {
        Self {
            result: Verdict::Fail,
            ..self
        }
    }

    pub fn at_most_a_warning(mut self) -> Self {
        if self.result == Verdict::Fail {
            self.result = Verdict::Warn;
        }
        self
    }
}

impl From<&Finding> for Check {
    fn from(finding: &Finding) -> Self {
        let detail = format!("{}: {}", finding.code, finding.problem());
        match finding.severity() {
            Severity::Warning => warn(detail, &finding.remedy),
            Severity::Error | Severity::Wait => fail(detail, &finding.remedy),
        }
    }
}

impl Check {
    pub fn lines(&self) -> Vec<String> {
        let remedy = (!self.remedy.is_empty()).then(|| format!("{:30}remedy: {}", "", self.remedy));
        [format!(
            "{}  {:<23} {}",
            self.result, self.name, self.detail
        )]
        .into_iter()
        .chain(remedy)
        .collect()
    }
}

impl Diagnosis {
    /// For when no check could be run.
    pub fn of_failure(name: &str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            checks: vec![Check {
                name: name.into(),
                ..fail(detail, remedy)
            }],
            log: Vec::new(),
        }
    }

    pub fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.result == Verdict::Fail)
    }

    pub fn conclusion(&self) -> String {
        match self.failures().next() {
            Some(check) => format!("The first failure is the cause: {}.", check.name),
            None => "No check fails.".into(),
        }
    }

    /// With every text cut to one short line.
    fn plain(mut self) -> Self {
        let of_checks = self
            .checks
            .iter_mut()
            .flat_map(|check| [&mut check.name, &mut check.detail, &mut check.remedy]);
        for text in of_checks.chain(&mut self.log) {
            *text = strip_controls(shortened(text));
        }
        self
    }

    /// The oldest lines of the log give way if it would be too large.
    pub fn text(self) -> String {
        let mut plain = self.plain();
        while format::line(&plain).len() > LARGEST && !plain.log.is_empty() {
            plain.log.remove(0);
        }
        format::line(&plain)
    }

    /// `None` if the text is no diagnosis, or one of a later format.
    pub fn read(text: &str) -> Option<Self> {
        format::decode::<Self>(text.as_bytes())
            .filter(|read| !read.checks.is_empty())
            .map(Self::plain)
    }
}
