//! Which user-data a node runs on: the current one if it is valid, else the last that was.

use super::{Checked, Context, read};
use crate::finding::{Code, Finding, Findings};
use crate::secret::Secret;
use crate::spec::Spec;

pub struct Sources {
    /// Empty if none was ever set.
    pub current: Result<Secret<Vec<u8>>, Finding>,
    pub last_valid: Option<Secret<Vec<u8>>>,
}

pub struct Adopted {
    pub spec: Option<Spec>,
    pub findings: Findings,
    /// User-data to store as the last valid copy.
    pub to_keep: Option<Secret<Vec<u8>>>,
}

impl Sources {
    pub fn adopt(&self, mut context: Context) -> Adopted {
        let in_use = self.current.as_ref().ok() == self.last_valid.as_ref();
        let mut checked = match &self.current {
            Ok(bytes) => read(bytes.expose(), &Context { in_use, ..context }),
            Err(finding) => Checked::refused(finding.clone()),
        };
        let is_new = checked.spec.is_some() && !in_use;
        if let (None, Some(earlier)) = (&checked.spec, &self.last_valid) {
            context.in_use = true;
            checked.spec = read(earlier.expose(), &context).spec;
            if checked.spec.is_some() {
                let cause = "it is invalid, so the agent carries on with the last valid copy";
                let warning =
                    Code::UsingLastValid.at(context.origin, cause, "set corrected user-data");
                checked.findings.warn(warning);
            }
        }
        Adopted {
            spec: checked.spec,
            findings: checked.findings,
            to_keep: self.current.clone().ok().filter(|_| is_new),
        }
    }
}

impl Adopted {
    /// Whether to read the user-data again at the next pass: NTP may since have corrected the clock.
    pub fn depends_on_the_clock(&self) -> bool {
        let mut errors = self.findings.errors.iter();
        errors.any(|error| error.is(Code::CertificateExpired))
    }
}
