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
    pub fn adopt(&self, context: Context) -> Adopted {
        let in_use = self.current.as_ref().ok() == self.last_valid.as_ref();
        let Checked {
            mut spec,
            mut findings,
        } = match &self.current {
            Ok(bytes) => read(bytes.expose(), &Context { in_use, ..context }),
            Err(finding) => Checked::refused(finding.clone()),
        };
        let to_keep = self
            .current
            .clone()
            .ok()
            .filter(|_| spec.is_some() && !in_use);
        if let (None, Some(earlier)) = (&spec, &self.last_valid) {
            spec = read(
                earlier.expose(),
                &Context {
                    in_use: true,
                    ..context
                },
            )
            .spec;
            if spec.is_some() {
                findings.warn(Code::UsingLastValid.at(
                    context.origin,
                    "it is invalid, so the agent carries on with the last valid copy",
                    "set corrected user-data",
                ));
            }
        }
        Adopted {
            spec,
            findings,
            to_keep,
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
