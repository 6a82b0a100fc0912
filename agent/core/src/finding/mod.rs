//! Problems, each with a code for scripts and a place, cause and remedy for people.

mod code;

pub use code::{Code, Severity};

use derive_more::{Display, Error};
use serde::Serialize;
use std::fmt;

/// More than anyone reads, and a bound on the memory that hostile input can claim.
const MOST_OF_A_KIND: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display, Error)]
#[display("{code}: {place}: {cause}; {remedy}")]
pub struct Finding {
    pub code: Code,
    pub place: String,
    pub cause: String,
    pub remedy: String,
}

impl Code {
    pub fn at(
        self,
        place: impl fmt::Display,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding {
            code: self,
            place: place.to_string(),
            cause: cause.into(),
            remedy: remedy.into(),
        }
    }
}

impl Finding {
    pub fn is(&self, code: Code) -> bool {
        self.code == code
    }

    /// Its place and its cause, for use inside another message.
    pub fn problem(&self) -> String {
        format!("{}: {}", self.place, self.cause)
    }

    pub fn severity(&self) -> Severity {
        self.code.severity()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings {
    pub errors: Vec<Finding>,
    pub warnings: Vec<Finding>,
}

impl Findings {
    /// Files it by its code's severity.
    pub fn add(&mut self, finding: Finding) {
        match finding.severity() {
            Severity::Error => self.error(finding),
            Severity::Wait | Severity::Warning => self.warn(finding),
        }
    }

    pub fn add_all(&mut self, all: impl IntoIterator<Item = Finding>) {
        all.into_iter().for_each(|finding| self.add(finding));
    }

    pub fn error(&mut self, finding: Finding) {
        add(&mut self.errors, finding);
    }

    pub fn warn(&mut self, finding: Finding) {
        add(&mut self.warnings, finding);
    }

    /// Notes a failure and lets the caller go on to find the next.
    pub fn keep<T>(&mut self, result: Result<T, Finding>) -> Option<T> {
        result.map_err(|finding| self.error(finding)).ok()
    }

    pub fn absorb(&mut self, other: Findings) {
        other.errors.into_iter().for_each(|f| self.error(f));
        other.warnings.into_iter().for_each(|f| self.warn(f));
    }
}

fn add(list: &mut Vec<Finding>, finding: Finding) {
    if list.len() < MOST_OF_A_KIND {
        if !list.contains(&finding) {
            list.push(finding);
        }
    } else if list.len() == MOST_OF_A_KIND {
        let cause = format!("only the first {MOST_OF_A_KIND} findings are listed");
        let remedy = "mend those and check again";
        list.push(Code::TooManyFindings.at(finding.place, cause, remedy));
    }
}
