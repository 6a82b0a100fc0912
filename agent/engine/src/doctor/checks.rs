//! The list of checks, in which one whose premise failed is skipped.

use hybrid_core::finding::{Finding, Severity};
use serde::{Deserialize, Serialize};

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

pub struct Outcome {
    pub result: Verdict,
    detail: String,
    remedy: String,
}

/// Either side is the check's outcome. `Err` lets a judge end early with `?`.
pub type Judged = Result<Outcome, Outcome>;

fn outcome(result: Verdict, detail: impl Into<String>, remedy: impl Into<String>) -> Outcome {
    Outcome {
        result,
        detail: detail.into(),
        remedy: remedy.into(),
    }
}

pub fn pass(detail: impl Into<String>) -> Outcome {
    outcome(Verdict::Pass, detail, "")
}

pub fn skip(detail: impl Into<String>) -> Outcome {
    outcome(Verdict::Skip, detail, "")
}

pub fn warn(detail: impl Into<String>, remedy: impl Into<String>) -> Outcome {
    outcome(Verdict::Warn, detail, remedy)
}

pub fn fail(detail: impl Into<String>, remedy: impl Into<String>) -> Outcome {
    outcome(Verdict::Fail, detail, remedy)
}

impl Outcome {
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

impl From<&Finding> for Outcome {
    fn from(finding: &Finding) -> Self {
        let detail = format!("{}: {}", finding.code, finding.problem());
        match finding.severity() {
            Severity::Warning => warn(detail, &finding.remedy),
            Severity::Error | Severity::Wait => fail(detail, &finding.remedy),
        }
    }
}

pub fn answered<T>(asked: &Option<Result<T, Finding>>) -> Result<&T, Outcome> {
    let answer = asked
        .as_ref()
        .ok_or_else(|| skip("there is nothing to ask with"))?;
    answer.as_ref().map_err(Outcome::from)
}

/// A check that has run, for later ones to depend on.
#[derive(Clone, Default)]
pub struct Premise {
    /// The check whose failure made this one fail or be skipped.
    failed: Option<String>,
}

#[derive(Default)]
pub struct Checks {
    pub done: Vec<Check>,
}

impl Checks {
    pub fn run(
        &mut self,
        name: &str,
        premises: &[&Premise],
        judge: impl FnOnce() -> Judged,
    ) -> Premise {
        let cause = premises.iter().find_map(|premise| premise.failed.clone());
        let Outcome {
            result,
            detail,
            remedy,
        } = match &cause {
            Some(cause) => skip(format!("the check `{cause}` failed")),
            None => judge().unwrap_or_else(|early| early),
        };
        self.done.push(Check {
            name: name.into(),
            result,
            detail,
            remedy,
        });
        Premise {
            failed: cause.or((result == Verdict::Fail).then(|| name.into())),
        }
    }
}
