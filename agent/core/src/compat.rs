//! Methods of earlier releases that the programs no longer call.

use crate::aws::{Endpoints, Service, session::SessionRequest};
use crate::bottlerocket::host::Observed;
use crate::document::tree::Element;
use crate::finding::Finding;
use crate::pki::Pair;
use crate::provider::roles_anywhere::Setup;
use crate::spec::Spec;
use crate::status::{State, Status};
use crate::userdata::Adopted;

impl Service {
    pub fn default_url(self, region: &str) -> String {
        Endpoints::default().url(self, region)
    }
}

impl Element {
    /// [`Code::at`](crate::finding::Code::at), for a code that is given as text.
    #[expect(clippy::disallowed_methods, reason = "the caller's code is text")]
    pub fn finding(
        &self,
        code: &'static str,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding::new(code, &self.place, cause, remedy)
    }
}

impl Pair {
    /// What may make AWS refuse the pair.
    pub fn doubts(&self, node_name: &str, place: &str) -> Vec<Finding> {
        self.warnings(node_name, place)
    }
}

impl Setup {
    /// What the helper would ask AWS for with this pair.
    pub fn session_request(
        &self,
        spec: &Spec,
        seen: &Observed,
        pair: &Pair,
    ) -> Result<SessionRequest, Finding> {
        self.request(spec, seen.settings, seen.host, pair)
    }

    /// What may make AWS or EKS refuse the helper's sessions.
    pub fn doubts(&self, node_name: &str) -> Vec<Finding> {
        self.warnings(node_name)
    }
}

impl Status {
    pub fn warn(&mut self, finding: &Finding) {
        let warning = finding.to_string();
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// What was last known of the node, without the verdict.
    pub fn facts(&self) -> Self {
        let Self { state, reason, .. } = Self::default();
        Self {
            state,
            reason,
            ..self.clone()
        }
    }
}

impl Adopted {
    pub fn report_errors(&self, status: &mut Status) {
        for error in &self.findings.errors {
            status.report(State::Invalid, error);
        }
    }

    pub fn report(&self, status: &mut Status) {
        if !self.findings.errors.is_empty() && status.state > State::Configured {
            status
                .warnings
                .extend(status.reason.lines().map(String::from));
        }
        self.report_errors(status);
        self.findings.warnings.iter().for_each(|w| status.warn(w));
    }
}
