//! The checks that need all the documents, and the [`Spec`] that comes of them.

use super::draft::Draft;
use super::{Checked, Context, enroll, node_config, pair};
use crate::bottlerocket::host::Version;
use crate::bottlerocket::path::{HostPath, forbidden};
use crate::bottlerocket::settings::container_key;
use crate::document::tree::Place;
use crate::finding::{Code, Findings};
use crate::spec::{FileSpec, Provider, Spec};

impl Draft {
    /// Only a warning, since a tag is whatever its owner makes it. An agent that runs knows better.
    fn warn_of_an_older_image(&mut self, context: &Context) {
        let image = context
            .settings
            .text(&container_key(context.container, "source"));
        let tagged = image.filter(|_| context.host.is_none()).and_then(|image| {
            image
                .split('@')
                .next()?
                .rsplit_once("hybrid-agent:")?
                .1
                .parse::<Version>()
                .ok()
        });
        for (place, release) in &self.later_keys {
            if let Some(tagged) = tagged.filter(|tagged| tagged < release) {
                let cause = format!(
                    "by its tag the agent's image is release {tagged}, which refuses this key, and the node would not join"
                );
                let remedy = format!(
                    "use release {release} or later, or give this key only to the nodes that do"
                );
                self.findings
                    .warn(Code::UnknownKey.at(place, cause, remedy));
            }
        }
    }

    pub fn finish(mut self, context: &Context) -> Checked {
        self.warn_of_an_older_image(context);
        self.files.settle(&mut self.findings);
        if let Some(fields) = self.node_config.take() {
            node_config::read(&fields, &mut self, context);
        }
        if let Some(mapped) = &mut self.spec.settings {
            mapped.retain(|key| !self.spec.options.held_settings.contains(key));
        }
        match self.spec.provider {
            Provider::RolesAnywhere => pair::take(&mut self, context),
            Provider::Ssm => pair::warn_if_unused(&mut self, context),
        }
        if let Some(place) = self.enroll_place.take() {
            enroll::settle(&place, &mut self, context);
        }
        let (mut spec, mut findings) = (self.spec, self.findings);
        spec.options
            .metrics_file
            .take_if(|path| is_rendered(path, "agent.metrics_file", context, &mut findings));
        for (file, place) in self.files.finish(&mut findings) {
            if is_rendered(&file.path, &place, context, &mut findings) {
                continue;
            }
            check_file(&file, &place, &spec, context, &mut findings);
            spec.files.push(file);
        }
        for mut finding in self.unsupported.errors {
            if self.ignore_unsupported {
                finding.cause += ", so it is ignored";
                findings.warn(finding);
            } else {
                finding.remedy += " (`agent: {ignore_unsupported: true}` goes on without it)";
                findings.error(finding);
            }
        }
        if self.allows_unknown {
            findings
                .errors
                .retain(|error| !error.is(Code::UnknownKey) && !error.is(Code::Unsupported));
        }
        Checked {
            spec: findings.errors.is_empty().then_some(spec),
            findings,
        }
    }
}

fn check_file(file: &FileSpec, at: &Place, spec: &Spec, context: &Context, found: &mut Findings) {
    let lands_at = context.host.map(|host| host.destination(&file.path));
    if let Some(cause) = lands_at.and_then(|path| path.refusal()) {
        let cause = format!("a link leads {} elsewhere, and {cause}", file.path);
        found.error(forbidden(at, cause));
    }
    if spec.options.metrics_file.as_ref() == Some(&file.path) {
        let cause = "agent.metrics_file has the same path";
        found.error(Code::BadPath.at(at, cause, "keep one"));
    }
    let content = file.data.content.expose();
    if memchr::memmem::find(content, node_config::API_VERSION.as_bytes()).is_some() {
        let cause = "this writes a NodeConfig to a file, where nothing on Bottlerocket reads it";
        found.warn(Code::Unsupported.at(
            at,
            cause,
            "give it as a YAML document or MIME part of its own",
        ));
    }
}

/// Reports a path that Bottlerocket renders. An earlier release took these, so in user-data that
/// is already in use only this one file is held back.
fn is_rendered(
    path: &HostPath,
    place: impl std::fmt::Display,
    context: &Context,
    findings: &mut Findings,
) -> bool {
    let lands_at = context.host.map(|host| host.destination(path));
    let Some(finding) = lands_at.as_ref().unwrap_or(path).rendered_by_host(place) else {
        return false;
    };
    findings.add(if context.in_use {
        let cause = format!("{}, so the agent does not write it", finding.cause);
        Code::HeldBack.at(finding.place, cause, finding.remedy)
    } else {
        finding
    });
    true
}
