//! What the host alone tells, and so what the network should be asked.

use super::checks::{Checks, Outcome, pass};
use crate::aws::profile::Keys;
use crate::aws::{Service, session::SessionRequest};
use crate::bottlerocket::host::{HostView, Observed, Os};
use crate::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use crate::bottlerocket::settings::{self, Settings};
use crate::finding::Finding;
use crate::pki::Pair;
use crate::provider::roles_anywhere::Setup;
use crate::provider::ssm::{self, Registration};
use crate::spec::activation;
use crate::spec::{Provider, Spec};
use crate::userdata::Adopted;
use crate::{advice, cluster, identity, plan};
use jiff::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Aws(Service, String),
    Cluster,
}

impl Target {
    pub fn name(&self) -> &'static str {
        match self {
            Target::Aws(service, _) => service.name(),
            Target::Cluster => "cluster",
        }
    }
}

pub struct Survey<'a> {
    pub(super) adopted: &'a Adopted,
    pub(super) os: Result<&'a Os, Finding>,
    pub(super) host: &'a dyn HostView,
    pub(super) now: Timestamp,
    pub(super) spec: Spec,
    pub(super) setup: Option<Setup>,
    pub(super) pair: Option<Result<Pair, Finding>>,
    pub(super) has_undelivered_keys: bool,
    problems: Vec<Finding>,
    /// The host's settings, with the NodeConfig's over them.
    pub known: Settings,
    pub node_name: Option<String>,
    pub region: Option<String>,
    /// Each service with its region. Empty if a check of the host fails first.
    pub targets: Vec<Target>,
    /// The static keys that kubelet would use or, until it has any, the control container's.
    pub keys: Option<Keys>,
    pub session: Option<SessionRequest>,
}

impl<'a> Survey<'a> {
    /// `api` is what Bottlerocket's API said.
    pub fn new(
        adopted: &'a Adopted,
        api: Result<(&'a Os, &'a Settings), Finding>,
        host: &'a dyn HostView,
        now: Timestamp,
    ) -> Self {
        let mut survey = Self {
            adopted,
            os: api.clone().map(|(os, _)| os),
            host,
            now,
            spec: adopted.spec.clone().unwrap_or_default(),
            setup: None,
            pair: None,
            has_undelivered_keys: false,
            problems: Vec::new(),
            known: Settings::default(),
            node_name: None,
            region: None,
            targets: Vec::new(),
            keys: None,
            session: None,
        };
        if let (Ok((os, settings)), true) = (api, adopted.findings.errors.is_empty()) {
            let looked = survey.look(&Observed { settings, os, host });
            survey.problems.extend(looked.err());
        }
        survey
    }

    pub fn provider(&self) -> Provider {
        self.spec.provider
    }

    /// Empty until the node has one.
    pub(super) fn name(&self) -> &str {
        self.node_name.as_deref().unwrap_or_default()
    }

    fn look(&mut self, seen: &Observed) -> Result<(), Finding> {
        self.known = self.spec.over(seen.settings);
        let file = self.host.file(&HostPath::known(AWS_CREDENTIALS));
        self.keys = Keys::read(file.text());
        let provider = match self.spec.provider {
            Provider::Ssm => self.look_at_ssm(seen.settings)?,
            Provider::RolesAnywhere => self.look_at_roles_anywhere(seen)?,
        };
        let region = self
            .known
            .text(settings::REGION)
            .map(String::from)
            .or(self.region.take());
        identity::named(&self.spec, seen.settings, "", region.as_deref())?;
        let region = region.unwrap_or_default();
        let provider_region = provider.1.unwrap_or(region.clone());
        self.targets = vec![
            Target::Aws(provider.0, provider_region),
            Target::Aws(Service::Sts, region.clone()),
            Target::Aws(Service::Eks, region.clone()),
        ];
        if !cluster::is_unknown(&self.known) {
            self.targets.push(Target::Cluster);
        }
        self.region = Some(region);
        Ok(())
    }

    /// Gives the provider's service, and its region if that is known.
    fn look_at_ssm(&mut self, live: &Settings) -> Result<(Service, Option<String>), Finding> {
        let registration = Registration::read(self.host);
        let will_be_enabled = registration.is_none() && self.spec.activation.is_some();
        if !live.is_true(settings::CONTROL_ENABLED) && !will_be_enabled {
            return Err(advice::control_disabled());
        }
        self.region = match registration {
            Some(Registration {
                instance_id,
                region,
            }) => {
                let controls = ssm::credentials(self.host, &instance_id);
                self.has_undelivered_keys = controls.as_ref().is_some_and(|issued| {
                    issued.expires_at > self.now && Some(&issued.keys) != self.keys.as_ref()
                });
                self.keys = self.keys.take().or(controls.map(|issued| issued.keys));
                self.node_name = Some(instance_id);
                Some(region)
            }
            None => {
                let user_data = activation::control_user_data(live)?;
                user_data
                    .get("ssm")
                    .and_then(|ssm| ssm["region"].as_str())
                    .map(Into::into)
            }
        };
        Ok((Service::Ssm, self.region.clone()))
    }

    fn look_at_roles_anywhere(
        &mut self,
        seen: &Observed,
    ) -> Result<(Service, Option<String>), Finding> {
        if let Some(held_back) = plan::without_early_pair(&self.spec, seen, self.now) {
            self.spec = held_back;
        }
        let setup = Setup::new(&self.spec, seen.settings)?;
        setup.command(&self.spec, seen.settings)?;
        let pair = setup
            .pair_on_host(self.host)
            .or_else(|(_, finding)| self.spec.pair.clone().ok_or(finding));
        let request = pair
            .clone()
            .and_then(|pair| setup.session_request(&self.spec, seen, &pair));
        self.node_name = setup.node_name(seen.settings, pair.as_ref().ok()).ok();
        self.region = setup.region.clone();
        self.session = request.clone().ok();
        self.pair = Some(request.and(pair));
        self.setup = Some(setup);
        Ok((
            Service::RolesAnywhere,
            self.session.as_ref().map(|request| request.region.clone()),
        ))
    }

    pub(super) fn check(&self, checks: &mut Checks) {
        let worst = |errors: &[Finding], warnings: &[Finding], fine: &str| {
            let warning = || {
                warnings
                    .first()
                    .map(|w| Outcome::from(w).at_most_a_warning())
            };
            Ok(errors
                .first()
                .map(Outcome::from)
                .or_else(warning)
                .unwrap_or(pass(fine)))
        };
        let findings = &self.adopted.findings;
        checks.run("user-data", &[], || {
            worst(&findings.errors, &findings.warnings, "it is valid")
        });
        checks.run("os-version", &[], || {
            let os = self.os.as_ref()?;
            let fine = format!("Bottlerocket {} ({})", os.version_id, os.variant_id);
            worst(advice::unsupported_os(os).as_slice(), &[], &fine)
        });
        checks.run("settings", &["user-data", "os-version"], || {
            let is_fatal = |f: &Finding| {
                matches!(
                    f.code,
                    "cluster-incomplete"
                        | "authentication-mode"
                        | "kubelet-conflict"
                        | "standalone-mode"
                )
            };
            let (fatal, doubtful): (Vec<_>, Vec<_>) = advice::on_settings(&self.spec, &self.known)
                .into_iter()
                .partition(is_fatal);
            worst(
                &[self.problems.clone(), fatal].concat(),
                &doubtful,
                "they suit a hybrid node",
            )
        });
    }
}
