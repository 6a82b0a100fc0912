//! The list of checks, in which one whose premise failed is skipped.

use super::{Evidence, Survey};
use hybrid_core::finding::Finding;
pub use hybrid_core::protocol::diagnosis::{Check, Verdict, fail, pass, skip, warn};

/// Either side is the check, which has no name yet. `Err` lets a judge end early with `?`.
pub type Judged = Result<Check, Check>;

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
