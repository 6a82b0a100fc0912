//! What the host alone tells, and so what the network should be asked.

use super::checks::{Check, Checks, Premise, Verdict, pass};
use crate::store::Store;
use hybrid_core::aws::Service;
use hybrid_core::aws::session::SessionRequest;
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::host::{HostView, Os};
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::{self, Settings};
use hybrid_core::bottlerocket::variant::Build;
use hybrid_core::check::advice;
use hybrid_core::finding::{Finding, Findings};
use hybrid_core::http::Request;
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::spec::{Provider, Spec, activation};
use hybrid_core::{cluster, identity};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Destination {
    #[display("{_0}")]
    Aws(Service, String),
    #[display("cluster")]
    Cluster,
}

pub struct Survey<'a> {
    pub(super) store: &'a Store,
    findings: Findings,
    pub(super) os: Result<&'a Os, Finding>,
    pub(super) host: &'a dyn HostView,
    pub(super) now: Timestamp,
    pub(super) spec: Spec,
    /// `None` if a check of the host fails first.
    pub(super) claim: Option<Claim>,
    problem: Option<Finding>,
    /// The host's settings, with the NodeConfig's over them.
    pub known: Settings,
    pub node_name: Option<String>,
    pub region: Option<String>,
    /// Each service with its region. Empty if a check of the host fails first.
    pub targets: Vec<Destination>,
    /// The static keys that kubelet would use or, until it has any, the control container's.
    pub keys: Option<Keys>,
    pub session: Option<SessionRequest>,
}

impl<'a> Survey<'a> {
    /// `api` is what Bottlerocket's API said.
    pub fn new(
        store: &'a Store,
        api: Result<(&'a Os, &Settings), Finding>,
        host: &'a dyn HostView,
        now: Timestamp,
    ) -> Self {
        let (os, live) = api.clone().ok().unzip();
        let live = live
            .map(|live| store.record.with_removed_helper(live))
            .unwrap_or_default();
        let adopted = store.adopt(&live, os, host, now);
        let mut survey = Self {
            store,
            findings: adopted.findings,
            os: api.map(|(os, _)| os),
            host,
            now,
            spec: adopted.spec.unwrap_or_default(),
            claim: None,
            problem: None,
            known: live.clone(),
            node_name: None,
            region: None,
            targets: Vec::new(),
            keys: None,
            session: None,
        };
        if os.is_some() && survey.findings.errors.is_empty() {
            survey.problem = survey.look(&live).err();
        }
        // The agent has changed these on purpose.
        store.authorities.refresh(&mut survey.known);
        for label in store.record.dropped_labels.keys() {
            let dropped = settings::key(settings::LABELS, label);
            survey.known.retain(|key| key != dropped);
        }
        survey
    }

    /// The request for Vault's health, if the node enrolls.
    pub fn vault_health(&self) -> Option<Request> {
        Some(self.spec.options.enroll.as_ref()?.vault.health())
    }

    pub fn provider(&self) -> Provider {
        self.spec.provider
    }

    /// Empty until the node has one.
    pub(super) fn name(&self) -> &str {
        self.node_name.as_deref().unwrap_or_default()
    }

    /// The credentials that the control container holds.
    pub(super) fn controls_keys(&self) -> Option<&Issued> {
        match &self.claim.as_ref()?.proof {
            Proof::Ssm(issued) => issued.as_ref(),
            Proof::Certificate(_) => None,
        }
    }

    fn look(&mut self, live: &Settings) -> Result<(), Finding> {
        self.known = self.spec.over(live);
        // The pair that kubelet uses is examined. The agent's own check says why another is held back.
        let in_use =
            Claim::in_use(live, self.host).filter(|claim| claim.provider() == self.provider());
        let claim = in_use.map_or_else(|| Claim::wanted(&self.spec, live, self.host), Ok)?;
        self.node_name = claim.name.clone().ok();
        self.keys = Keys::read(self.host.file(&HostPath::known(AWS_CREDENTIALS)).text());
        let service = match &claim.proof {
            Proof::Ssm(issued) => {
                self.require_control(&claim, live)?;
                self.keys = self
                    .keys
                    .take()
                    .or(issued.clone().map(|issued| issued.keys));
                Service::Ssm
            }
            Proof::Certificate(certified) => {
                certified.command.clone()?;
                let has_shell = self.os.as_ref().is_ok_and(|os| os.has_shell());
                certified
                    .setup
                    .faults(self.name(), has_shell)
                    .into_iter()
                    .next()
                    .map_or(Ok(()), Err)?;
                self.session = certified.request.clone().ok();
                // The keys of an earlier provider say nothing about this one.
                self.keys
                    .take_if(|_| live.text(settings::NODE_NAME) != self.node_name.as_deref());
                Service::RolesAnywhere
            }
        };
        let region = self
            .known
            .text(settings::REGION)
            .or(claim.region.as_deref());
        identity::named(&self.spec, live, "", region)?;
        let region = region.unwrap_or_default().to_owned();
        let of_provider = self.session.as_ref().map(|request| request.region.clone());
        let of_provider = of_provider.or(claim.region.clone());
        self.targets = vec![
            Destination::Aws(service, of_provider.unwrap_or(region.clone())),
            Destination::Aws(Service::Sts, region.clone()),
            Destination::Aws(Service::Eks, region.clone()),
        ];
        if !cluster::is_unknown(&self.known) {
            self.targets.push(Destination::Cluster);
        }
        (self.region, self.claim) = (Some(region), Some(claim));
        Ok(())
    }

    fn require_control(&self, claim: &Claim, live: &Settings) -> Result<(), Finding> {
        let will_be_enabled = claim.name.is_err() && self.spec.activation.is_some();
        if !live.is_true(settings::CONTROL_ENABLED) && !will_be_enabled {
            return Err(advice::control_disabled());
        }
        if claim.name.is_err() {
            activation::control_user_data(live)?;
        }
        Ok(())
    }

    /// Gives the last of the checks, on which all others depend.
    pub(super) fn check(&self, checks: &mut Checks) -> Premise {
        let worst = |outcomes: Vec<Check>, fine: &str| {
            let first = outcomes
                .into_iter()
                .min_by_key(|outcome| outcome.result != Verdict::Fail);
            Ok(first.unwrap_or(pass(fine)))
        };
        let findings = &self.findings;
        let user_data = checks.run("user-data", &[], |_, _| {
            let warnings = findings
                .warnings
                .iter()
                .map(|warning| Check::from(warning).at_most_a_warning());
            worst(
                findings
                    .errors
                    .iter()
                    .map(Check::from)
                    .chain(warnings)
                    .collect(),
                "it is valid",
            )
        });
        let os_version = checks.run("os-version", &[], |_, _| {
            let os = self.os.as_ref()?;
            let fine = format!("Bottlerocket {} ({})", os.version_id, os.variant_id);
            worst(
                advice::unsupported_os(os).iter().map(Check::from).collect(),
                &fine,
            )
        });
        checks.run("settings", &[&user_data, &os_version], |_, _| {
            let build = self.os.clone().map(Build::of).unwrap_or_default();
            let advice = advice::on_machine(&self.spec, &self.known, build);
            // Whatever its code, nothing further could be looked at.
            let problem = self
                .problem
                .iter()
                .map(|problem| Check::from(problem).failed());
            worst(
                problem.chain(advice.iter().map(Check::from)).collect(),
                "they suit a hybrid node",
            )
        })
    }
}
