//! Which user-data a node runs on: the current one if it is valid, else the last that was.

use super::{Checked, Context, read_whole};
use crate::finding::{Code, Finding, Findings};
use crate::secret::Secret;
use crate::spec::{LaterOptions, Spec};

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
        self.adopt_whole(context).0
    }

    pub(crate) fn adopt_whole(&self, context: Context) -> (Adopted, LaterOptions) {
        let in_use = self.current.as_ref().ok() == self.last_valid.as_ref();
        let (Checked { spec, mut findings }, options) = match &self.current {
            Ok(bytes) => read_whole(bytes.expose(), &Context { in_use, ..context }),
            Err(finding) => (Checked::refused(finding.clone()), LaterOptions::default()),
        };
        if spec.is_some() {
            let to_keep = self.current.clone().ok().filter(|_| !in_use);
            return (
                Adopted {
                    spec,
                    findings,
                    to_keep,
                },
                options,
            );
        }
        let context = Context {
            in_use: true,
            ..context
        };
        let earlier = self
            .last_valid
            .as_ref()
            .map(|old| read_whole(old.expose(), &context));
        let (spec, options) = earlier.map_or((None, options), |(checked, options)| {
            (checked.spec, options)
        });
        if spec.is_some() {
            findings.warn(Code::UsingLastValid.at(
                context.origin,
                "it is invalid, so the agent carries on with the last valid copy",
                "set corrected user-data",
            ));
        }
        (
            Adopted {
                spec,
                findings,
                to_keep: None,
            },
            options,
        )
    }
}

impl Adopted {
    /// Whether to read the user-data again at the next pass: NTP may since have corrected the clock.
    pub fn depends_on_the_clock(&self) -> bool {
        let mut errors = self.findings.errors.iter();
        errors.any(|error| error.is(Code::CertificateExpired))
    }
}
