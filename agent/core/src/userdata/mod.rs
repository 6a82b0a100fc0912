//! User-data, in any spelling, as one checked [`Spec`].

mod adopt;
mod native;
mod pair;
mod write_files;

pub use adopt::{Adopted, Sources};

use crate::finding::{Finding, Findings};
use crate::host::HostView;
use crate::path::forbidden;
use crate::settings::Settings;
use crate::spec::{Provider, Spec};
use crate::{text, yaml};
use jiff::Timestamp;

pub const MAX_BYTES: usize = 2 << 20;
pub const MAX_EXPANDED_BYTES: usize = 16 << 20;
pub const MAX_FILES: usize = 1000;
const MAX_YAML_VALUES: usize = 50_000;

/// What is known of the host that the user-data is for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// What messages call the input.
    pub origin: &'a str,
    pub settings: &'a Settings,
    pub host: Option<&'a dyn HostView>,
    pub now: Timestamp,
    /// It was accepted before, so its pair is not new and may since have expired.
    pub in_use: bool,
}

#[derive(Debug)]
pub struct Checked {
    /// `None` exactly when there are errors.
    pub spec: Option<Spec>,
    pub findings: Findings,
}

impl Checked {
    fn refused(finding: Finding) -> Self {
        let mut findings = Findings::default();
        findings.error(finding);
        Self {
            spec: None,
            findings,
        }
    }
}

/// What the documents read so far have asked for.
#[derive(Default)]
struct Draft {
    iamra: Option<bool>,
    files: write_files::Files,
    findings: Findings,
}

pub fn read(bytes: &[u8], context: &Context) -> Checked {
    let mut draft = Draft::default();
    if let Err(finding) = gather(bytes, context.origin, &mut draft) {
        draft.findings.error(finding);
    }
    draft.finish(context)
}

fn gather(bytes: &[u8], origin: &str, draft: &mut Draft) -> Result<(), Finding> {
    if bytes.len() > MAX_BYTES {
        let cause = "this is past the limit of 2 MiB";
        return Err(Finding::new("limit", origin, cause, "make it smaller"));
    }
    let text = text::decode(bytes)
        .ok_or_else(|| Finding::new("not-text", origin, "this is not UTF-8", "save it as UTF-8"))?;
    let mut allowance = yaml::Allowance::new(MAX_YAML_VALUES, MAX_EXPANDED_BYTES);
    for document in yaml::parse(&text, origin, &mut allowance)? {
        native::read(&document, draft);
    }
    Ok(())
}

impl Draft {
    fn finish(mut self, context: &Context) -> Checked {
        let mut spec = Spec::default();
        if self.iamra == Some(true) {
            spec.provider = Provider::RolesAnywhere;
            spec.pair = pair::take(&mut self, context);
        } else {
            pair::warn_if_unused(&mut self, context);
        }
        let mut findings = self.findings;
        for (file, place) in self.files.finish(&mut findings) {
            let lands_at = context.host.map(|host| host.destination(&file.path));
            if let Some(cause) = lands_at.and_then(|path| path.refusal()) {
                let cause = format!("a link leads {} elsewhere, and {cause}", file.path);
                findings.error(forbidden(place, cause));
            }
            spec.files.push(file);
        }
        Checked {
            spec: findings.errors.is_empty().then_some(spec),
            findings,
        }
    }
}
