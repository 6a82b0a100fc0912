//! The `aws_signing_helper` command line that `credential_process` runs.

use crate::aws::profile;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{CONFIG, Settings};
use crate::finding::{Code, Finding};
use crate::secret::Secret;
use crate::spec::{PairPaths, Role};
use crate::text::to_base64;

pub const CREDENTIAL_PROCESS: &str = "credential_process";
pub const PLACE: &str = "settings.aws.config, credential_process";
pub const CERTIFICATE: &str = "--certificate";
pub const PRIVATE_KEY: &str = "--private-key";
pub const INTERMEDIATES: &str = "--intermediates";
pub const SESSION_NAME: &str = "--role-session-name";
pub const TRUST_ANCHOR: &str = "--trust-anchor-arn";
pub const PROFILE: &str = "--profile-arn";
pub const ROLE: &str = "--role-arn";
pub const WITH_PROXY: &str = "--with-proxy";

/// Its words may include a key's password.
#[derive(Clone, Debug, PartialEq)]
pub struct Helper(Secret<Vec<String>>);

impl Helper {
    /// The command in the host's `aws.config`, if there is one.
    pub fn configured(settings: &Settings) -> Result<Option<Self>, Finding> {
        profile::get(settings.decoded(CONFIG).expose(), CREDENTIAL_PROCESS)
            .map(Self::parse)
            .transpose()
    }

    fn parse(command: &str) -> Result<Self, Finding> {
        let refuse = |cause: &str| {
            let remedy = "write `aws_signing_helper credential-process` and its flags on one line";
            Code::BadHelper.at(PLACE, cause, remedy)
        };
        let words = shlex::split(command).ok_or_else(|| refuse("a quote is not closed"))?;
        let program = words.first().and_then(|word| word.rsplit('/').next());
        if !matches!(program, Some("aws_signing_helper" | "aws-signing-helper"))
            || words.get(1).is_none_or(|word| word != "credential-process")
        {
            return Err(refuse("Bottlerocket runs no other command here"));
        }
        if words.iter().any(|word| word == "--debug") {
            return Err(refuse("Bottlerocket refuses the helper's --debug flag"));
        }
        Ok(Self(Secret::new(words)))
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        let words = self.0.expose();
        words
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, word)| match word.strip_prefix(flag)? {
                "" => words.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            })
    }

    pub fn has(&self, flag: &str) -> bool {
        let named = |word: &String| word.split('=').next() == Some(flag);
        self.0.expose().iter().any(named)
    }

    pub fn required(&self, flag: &str) -> Result<&str, Finding> {
        self.value(flag)
            .ok_or_else(|| Code::BadHelper.at(PLACE, format!("{flag} is missing"), "add it"))
    }

    pub fn path(&self, flag: &str) -> Result<HostPath, Finding> {
        HostPath::parse(self.required(flag)?, format!("{PLACE} {flag}"))
    }

    pub fn pair_paths(&self) -> Result<PairPaths, Finding> {
        Ok(PairPaths {
            certificate: self.path(CERTIFICATE)?,
            key: self.path(PRIVATE_KEY)?,
        })
    }

    /// Gives a flag this value, and leaves the command alone if it has it.
    pub fn set(self, flag: &str, value: &str) -> Self {
        if self.value(flag) == Some(value) {
            self
        } else {
            self.without(flag).with(&[flag, value])
        }
    }

    /// Flags that the role says nothing about stay as the operator has them.
    pub fn of_role(role: &Role, live: &Settings) -> Self {
        let bare = || Self(Secret::default()).with(&["aws_signing_helper", "credential-process"]);
        (Self::configured(live).ok().flatten().unwrap_or_else(bare))
            .set(CERTIFICATE, role.paths.certificate.as_str())
            .set(PRIVATE_KEY, role.paths.key.as_str())
            .set(TRUST_ANCHOR, &role.trust_anchor_arn)
            .set(PROFILE, &role.profile_arn)
            .set(ROLE, &role.role_arn)
            .set(SESSION_NAME, &role.node_name)
    }

    /// `aws.config` with this command in it.
    pub fn settings(&self, live: &Settings) -> Settings {
        let (config, line) = (live.decoded(CONFIG), self.command_line());
        let config = profile::set(config.expose(), CREDENTIAL_PROCESS, Some(line.expose()));
        Settings::of(CONFIG, to_base64(config))
    }

    pub fn with(self, extra: &[&str]) -> Self {
        let mut words = self.0.into_exposed();
        words.extend(extra.iter().map(|word| word.to_string()));
        Self(Secret::new(words))
    }

    /// Drops a flag that takes a value.
    pub fn without(self, flag: &str) -> Self {
        let mut words = self.0.into_exposed();
        let mut after_flag = false;
        words.retain(|word| {
            let is_value = std::mem::replace(&mut after_flag, word == flag);
            !is_value && word.split('=').next() != Some(flag)
        });
        Self(Secret::new(words))
    }

    /// One line, in which each word stays one argument.
    fn command_line(&self) -> Secret {
        let words = self.0.expose().iter();
        let quoted = words.filter_map(|word| shlex::try_quote(word).ok());
        Secret::new(quoted.collect::<Vec<_>>().join(" "))
    }
}
