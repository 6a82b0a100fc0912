//! Where a Roles Anywhere node's pair lives, what the node is called, and how the helper is run.

use super::helper::{self, Helper};
use crate::aws::session::SessionRequest;
use crate::aws_profile as profile;
use crate::bottlerocket::host::{HostView, Seen};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{self, Settings};
use crate::finding::{Code, Finding};
use crate::names;
use crate::pki::{self, Certificate, Pair};
use crate::spec::{FileSpec, PairPaths, Spec};
use crate::text::redacted;

const HELPERS_DEFAULT_SECONDS: u32 = 3600;

/// Where the node's private key comes from.
#[derive(Clone)]
pub enum KeySource {
    UserData(Box<Pair>),
    /// Something else keeps the pair on the host, and the agent only reads it.
    Host,
    /// The agent makes it. Until it has stored a pair, any that is on the host serves.
    Enrolled(Option<Box<Pair>>),
    /// The host's helper signs with it and the agent cannot. It is in no file, so the certificate's path stands for both.
    Tpm,
}

pub struct Setup {
    pub source: KeySource,
    pub helper: Option<Helper>,
    pub paths: PairPaths,
    pub region: Option<String>,
}

impl Setup {
    pub fn new(spec: &Spec, live: &Settings) -> Result<Self, Finding> {
        let live = &spec.over(live);
        let helper = match &spec.role {
            Some(role) => Some(Helper::of_role(role, live)),
            None => Helper::configured(live)?,
        };
        let source = match &spec.pair {
            _ if helper.as_ref().and_then(Helper::tpm_handle).is_some() => KeySource::Tpm,
            _ if spec.enrolls() => KeySource::Enrolled(None),
            Some(pair) => KeySource::UserData(pair.clone().into()),
            None => KeySource::Host,
        };
        let paths = match (&helper, &source) {
            (Some(helper), KeySource::Tpm) => {
                PairPaths::in_one_file(helper.path(helper::CERTIFICATE)?)
            }
            (Some(helper), _) => helper.pair_paths()?,
            (None, _) => PairPaths::default(),
        };
        let config = live.decoded(settings::CONFIG);
        let anchor = helper.as_ref().and_then(|h| h.value(helper::TRUST_ANCHOR));
        let region = live
            .text(settings::REGION)
            .or(profile::get(config.expose(), "region"))
            .or(anchor.and_then(names::arn_region));
        Ok(Self {
            source,
            region: region.map(Into::into),
            helper,
            paths,
        })
    }

    pub fn flag(&self, flag: &str) -> Option<&str> {
        self.helper.as_ref()?.value(flag)
    }

    pub fn has_tpm_key(&self) -> bool {
        matches!(self.source, KeySource::Tpm)
    }

    /// The pair that the agent writes to the host, if it does.
    pub fn own_pair(&self) -> Option<&Pair> {
        match &self.source {
            KeySource::UserData(pair) | KeySource::Enrolled(Some(pair)) => Some(pair),
            _ => None,
        }
    }

    pub fn node_name(
        &self,
        live: &Settings,
        leaf: Option<&Certificate>,
    ) -> Result<String, Finding> {
        let common_name = leaf.and_then(|leaf| leaf.common_name.as_deref());
        let sources = [
            (self.flag(helper::SESSION_NAME), helper::PLACE),
            (
                // An mi- name is left over from SSM.
                live.text(settings::NODE_NAME)
                    .filter(|name| !names::is_instance_id(name)),
                "settings.kubernetes.hostname-override",
            ),
            (common_name, "the certificate's CN"),
        ];
        let first = sources
            .into_iter()
            .find_map(|(name, place)| Some((name?, place)));
        let (name, place) = first.unwrap_or(("", helper::PLACE));
        if names::is_node_name(name) {
            return Ok(name.into());
        }
        let cause = format!("`{}` cannot be the node's name", redacted(name));
        let remedy = format!("give --role-session-name {}", names::NODE_NAME_FORM);
        Err(Code::BadNodeName.at(place, cause, remedy))
    }

    /// The operator's `--intermediates`, unless user-data fills that file itself.
    pub fn chain_path(&self, spec: &Spec) -> HostPath {
        let named = self
            .helper
            .as_ref()
            .and_then(|h| h.path(helper::INTERMEDIATES).ok());
        let is_free = |path: &HostPath| {
            let taken = spec.files.iter().map(|file| &file.path);
            let mut taken = taken.chain([&self.paths.certificate, &self.paths.key]);
            !taken.any(|other| other == path)
        };
        named.filter(is_free).unwrap_or_else(|| self.paths.chain())
    }

    /// The `write_files` entry that the helper's `--intermediates` names, if user-data has the pair too.
    pub fn chain_file<'a>(&self, spec: &'a Spec) -> Option<&'a FileSpec> {
        let path = self.helper.as_ref()?.path(helper::INTERMEDIATES).ok()?;
        let mut files = spec.files.iter().filter(|_| self.own_pair().is_some());
        files.find(|file| file.path == path && !file.append)
    }

    /// The helper's command, with the flags that the pair and the host call for.
    pub fn command(&self, spec: &Spec, live: &Settings) -> Result<Helper, Finding> {
        let mut command = self.helper.clone().ok_or_else(no_helper)?;
        command.required(helper::ROLE)?;
        same_region(
            command.required(helper::TRUST_ANCHOR)?,
            command.required(helper::PROFILE)?,
            helper::PLACE,
        )?;
        let named = command.path(helper::INTERMEDIATES).ok();
        if self.own_pair().is_some_and(|pair| !pair.chain.is_empty()) {
            command = command.set(helper::INTERMEDIATES, self.chain_path(spec).as_str());
        } else if self.own_pair().is_some() && named == Some(self.paths.chain()) {
            command = command.without(helper::INTERMEDIATES);
        }
        if live.has(settings::PROXY) && !command.has(helper::WITH_PROXY) {
            command = command.with(&[helper::WITH_PROXY]);
        }
        Ok(command)
    }

    /// The pair where the helper looks.
    pub fn pair_on_host(&self, host: &dyn HostView) -> Result<Pair, Finding> {
        let [certificate, key] = [&self.paths.certificate, &self.paths.key].map(|path| {
            let cause = match host.watched_file(path) {
                Seen::File(data, _) => return Ok(data.content),
                Seen::Missing => {
                    "user-data has no certificate and key, and this file is missing".into()
                }
                Seen::Unreadable(why) => format!("this cannot be read ({why})"),
            };
            let remedy =
                "put the pair in write_files, or at the paths that credential_process names";
            Err(Code::NoPair.at(path, cause, remedy))
        });
        Pair::parse(
            (certificate?.expose(), &self.paths.certificate.to_string()),
            (key?.expose(), &self.paths.key.to_string()),
        )
    }

    pub fn request(
        &self,
        spec: &Spec,
        live: &Settings,
        host: &dyn HostView,
        pair: &Pair,
    ) -> Result<SessionRequest, Finding> {
        let command = self.command(spec, live)?;
        let mut pair = pair.clone();
        if self.own_pair() != Some(&pair) || pair.chain.is_empty() {
            pair.chain = match (command.path(helper::INTERMEDIATES), self.chain_file(spec)) {
                (Ok(path), Some(file)) => {
                    pki::certificates(file.data.content.expose(), &path.to_string())?
                }
                (Ok(path), None) => {
                    pki::certificates(host.watched_file(&path).bytes(), &path.to_string())?
                }
                (Err(_), _) => Vec::new(),
            };
        }
        let trust_anchor_arn = command.required(helper::TRUST_ANCHOR)?;
        let region = command
            .value("--region")
            .filter(|region| names::is_region(region));
        let duration = command
            .value("--session-duration")
            .and_then(|seconds| seconds.parse().ok());
        Ok(SessionRequest {
            pair,
            region: region
                .or(names::arn_region(trust_anchor_arn))
                .unwrap_or_default()
                .into(),
            endpoint: command.value("--endpoint").map(Into::into),
            trust_anchor_arn: trust_anchor_arn.into(),
            profile_arn: command.required(helper::PROFILE)?.into(),
            role_arn: command.required(helper::ROLE)?.into(),
            session_name: command.value(helper::SESSION_NAME).map(Into::into),
            duration_seconds: duration.unwrap_or(HELPERS_DEFAULT_SECONDS),
        })
    }

    /// What stops the join, though the agent can carry on. `runs_helper` is false on a host with no `sh`.
    pub fn faults(&self, node_name: &str, runs_helper: bool) -> Vec<Finding> {
        let helper = self.helper.iter().filter(|_| runs_helper);
        let mut faults = Vec::from_iter(helper.flat_map(Helper::faults));
        if !names::is_label_value(node_name) {
            let cause = "kubelet copies the node's name into a label, which cannot hold it, so no Node is made";
            faults.push(Code::BadNodeName.at(
                helper::PLACE,
                cause,
                format!("give a name of {}", names::NODE_NAME_FORM),
            ));
        }
        faults
    }

    pub fn warnings(&self, node_name: &str) -> Vec<Finding> {
        let mut warnings = Vec::new();
        if self.helper.is_some() && self.flag(helper::SESSION_NAME).is_none() {
            let cause = "with no session name AWS uses the certificate's serial, and EKS refuses a node of any other name";
            let remedy = format!("add --role-session-name {node_name}");
            warnings.push(Code::SessionName.at(helper::PLACE, cause, remedy));
        }
        let anchor = self.flag(helper::TRUST_ANCHOR).and_then(names::arn_region);
        if let Some((anchor, region)) = anchor.zip(self.region.as_deref()).filter(|(a, b)| a != b) {
            let cause = format!(
                "the trust anchor is in {anchor}, and the cluster in {}",
                redacted(region)
            );
            warnings.push(Code::RegionMismatch.at(
                helper::PLACE,
                cause,
                "check that both are meant",
            ));
        }
        warnings
    }
}

pub fn same_region(
    trust_anchor: &str,
    profile: &str,
    place: impl std::fmt::Display,
) -> Result<(), Finding> {
    let cause = match [trust_anchor, profile].map(names::arn_region) {
        [Some(anchor), Some(profile)] if anchor == profile => return Ok(()),
        [Some(anchor), Some(profile)] => {
            format!("the trust anchor is in {anchor}, and the profile in {profile}")
        }
        _ => "the trust anchor's or the profile's ARN names no region".into(),
    };
    Err(Code::RegionMismatch.at(place, cause, "give the whole ARNs of two in one region"))
}

fn no_helper() -> Finding {
    Code::NoHelper.at(
        "settings.aws.config",
        "its [default] profile has no credential_process, so kubelet cannot use the certificate",
        "add one that runs `aws_signing_helper credential-process`",
    )
}
