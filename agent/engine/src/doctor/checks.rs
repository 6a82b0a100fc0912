//! The list of checks, in which one whose premise failed is skipped.

use super::{Evidence, Survey};
use derive_more::Display;
use hybrid_core::finding::{Finding, Severity};
use serde::{Deserialize, Serialize};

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

/// Either side is the check, which has no name yet. `Err` lets a judge end early with `?`.
pub type Judged = Result<Check, Check>;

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

pub fn answered<T>(asked: &Option<Result<T, Finding>>) -> Result<&T, Check> {
    let answer = asked
        .as_ref()
        .ok_or_else(|| skip("there is nothing to ask with"))?;
    answer.as_ref().map_err(Check::from)
}

/// A check that has run, for later ones to depend on.
#[derive(Clone, Default)]
pub struct Premise {
    /// The check whose failure made this one fail or be skipped.
    failed: Option<String>,
}

pub struct Checks<'a> {
    pub survey: &'a Survey<'a>,
    pub evidence: &'a Evidence,
    pub done: Vec<Check>,
}

impl Checks<'_> {
    pub fn run(
        &mut self,
        name: &str,
        premises: &[&Premise],
        judge: impl FnOnce(&Survey, &Evidence) -> Judged,
    ) -> Premise {
        let cause = premises.iter().find_map(|premise| premise.failed.clone());
        let mut check = match &cause {
            Some(cause) => skip(format!("the check `{cause}` failed")),
            None => judge(self.survey, self.evidence).unwrap_or_else(|early| early),
        };
        let failed = cause.or((check.result == Verdict::Fail).then(|| name.into()));
        check.name = name.into();
        self.done.push(check);
        Premise { failed }
    }
}
