//! The list of checks, in which one whose premise failed is skipped.

use crate::finding::{Finding, Severity};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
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

pub struct Outcome(pub Verdict, pub String, pub String);

/// Either side is the check's outcome. `Err` lets a judge end early with `?`.
pub type Judged = Result<Outcome, Outcome>;

pub fn pass(detail: impl Into<String>) -> Outcome {
    Outcome(Verdict::Pass, detail.into(), String::new())
}

pub fn skip(detail: impl Into<String>) -> Outcome {
    Outcome(Verdict::Skip, detail.into(), String::new())
}

pub fn warn(detail: impl Into<String>, remedy: impl Into<String>) -> Outcome {
    Outcome(Verdict::Warn, detail.into(), remedy.into())
}

pub fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Outcome {
    Outcome(Verdict::Fail, detail.into(), remedy.into())
}

impl Outcome {
    pub fn at_most_a_warning(self) -> Self {
        match self {
            Outcome(Verdict::Fail, detail, remedy) => warn(detail, remedy),
            milder => milder,
        }
    }
}

/// A busy AWS has told us nothing about the node.
impl From<&Finding> for Outcome {
    fn from(finding: &Finding) -> Self {
        let detail = format!("{}: {}: {}", finding.code, finding.place, finding.cause);
        match finding.severity() {
            Severity::Warning => warn(detail, &finding.remedy),
            Severity::Error | Severity::Wait => fail(detail, &finding.remedy),
        }
    }
}

pub fn answered<T>(asked: &super::Asked<T>) -> Result<&T, Outcome> {
    let answer = asked
        .as_ref()
        .ok_or_else(|| skip("there is nothing to ask with"))?;
    answer.as_ref().map_err(Outcome::from)
}

#[derive(Default)]
pub struct Checks {
    pub done: Vec<Check>,
    /// For each check that failed or was skipped for a failure, the one that failed.
    causes: BTreeMap<String, String>,
}

impl Checks {
    pub fn run(&mut self, name: &str, premises: &[&str], judge: impl FnOnce() -> Judged) {
        let mut cause = premises
            .iter()
            .find_map(|premise| self.causes.get(*premise))
            .cloned();
        let Outcome(result, detail, remedy) = match &cause {
            Some(cause) => skip(format!("the check `{cause}` failed")),
            None => judge().unwrap_or_else(|early| early),
        };
        if result == Verdict::Fail {
            cause = Some(name.into());
        }
        self.causes.extend(cause.map(|cause| (name.into(), cause)));
        self.done.push(Check {
            name: name.into(),
            result,
            detail,
            remedy,
        });
    }
}
