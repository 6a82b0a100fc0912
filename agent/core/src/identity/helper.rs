//! The `aws_signing_helper` command line that `credential_process` runs.

use crate::aws_profile as profile;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{CONFIG, Settings};
use crate::finding::{Code, Finding};
use crate::names;
use crate::secret::Secret;
use crate::spec::{PairPaths, Role};
use crate::text::{nearest, redacted, split_off, to_base64};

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

/// The flags that the agent gives it for a role.
const OF_A_ROLE: [&str; 7] = [
    CERTIFICATE,
    PRIVATE_KEY,
    INTERMEDIATES,
    SESSION_NAME,
    TRUST_ANCHOR,
    PROFILE,
    ROLE,
];
/// Its other flags that take a value, and its switches. It exits on any other flag.
const OTHER_FLAGS: &str =
    "--session-duration --region --endpoint --pkcs8-password --pkcs11-lib --tpm-key-password";
const SWITCHES: &str = "--with-proxy --no-verify-ssl --reuse-pin --no-tpm-key-password";

/// One of the three ARNs that a session needs.
pub struct Arn {
    flag: &'static str,
    /// Its name in a NodeConfig.
    pub field: &'static str,
    service: &'static str,
    kind: &'static str,
}

#[rustfmt::skip]
pub const ARNS: [Arn; 3] = [
    Arn { flag: TRUST_ANCHOR, field: "trustAnchorArn", service: "rolesanywhere", kind: "trust-anchor" },
    Arn { flag: PROFILE, field: "profileArn", service: "rolesanywhere", kind: "profile" },
    Arn { flag: ROLE, field: "roleArn", service: "iam", kind: "role" },
];

impl Arn {
    pub fn fits(&self, text: &str) -> bool {
        names::is_arn(text, self.service, self.kind)
    }

    pub fn form(&self) -> String {
        format!(
            "an ARN of the form arn:aws:{}:…:ACCOUNT:{}/…",
            self.service, self.kind
        )
    }
}

/// Its words may include a key's password.
#[derive(Clone, Debug, PartialEq)]
pub struct Helper(Secret<Vec<String>>);

impl Helper {
    /// The command in the host's `aws.config`, if there is one.
    pub fn configured(settings: &Settings) -> Result<Option<Self>, Finding> {
        let command = command_in(settings);
        let helper = command.map(|line| Self::parse(line.expose())).transpose()?;
        let config = settings.decoded(CONFIG);
        let later_lines = config
            .expose()
            .lines()
            .skip_while(|line| !line.trim_start().starts_with(CREDENTIAL_PROCESS))
            .skip(1);
        let stray = Vec::from_iter(
            later_lines
                .map(str::trim_start)
                .take_while(|line| line.starts_with("--")),
        );
        let is_stray = |flag: &&str| {
            helper.as_ref().is_some_and(|helper| !helper.has(flag))
                && stray.iter().any(|line| line.contains(flag))
        };
        match [CERTIFICATE, PRIVATE_KEY, TRUST_ANCHOR, PROFILE, ROLE]
            .into_iter()
            .find(is_stray)
        {
            Some(flag) => Err(Code::BadHelper.at(
                PLACE,
                format!("{flag} is on a later line, but AWS's config file has no continued lines"),
                "write the whole command on one line",
            )),
            None => Ok(helper),
        }
    }

    /// The same, if it is one that Bottlerocket runs.
    pub fn in_use(settings: &Settings) -> Option<Self> {
        Self::configured(settings).ok().flatten()
    }

    fn parse(command: &str) -> Result<Self, Finding> {
        let refuse = |cause: &str| {
            let remedy = "write `aws_signing_helper credential-process` and its flags on one line";
            Code::BadHelper.at(PLACE, cause, remedy)
        };
        if command.ends_with('\\') {
            return Err(refuse(
                "this line ends in a backslash, but AWS's config file has no continued lines",
            ));
        }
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

    /// What makes the host's shell, the helper or AWS refuse this command.
    pub fn faults(&self) -> Vec<Finding> {
        let mut faults = self.faults_of_flags();
        let mut require = |holds: bool, cause: &str, remedy: &str| {
            faults.extend((!holds).then(|| Code::BadHelper.at(PLACE, cause, remedy)))
        };
        let program = self.0.expose().first();
        let is_there = |(directory, _): (&str, _)| {
            ["/usr/bin", "/bin"].contains(&directory) || directory.ends_with("/sys-root/usr/bin")
        };
        require(
            program
                .and_then(|program| program.rsplit_once('/'))
                .is_none_or(is_there),
            "the helper is in /usr/bin, and nothing is at this path",
            "write `aws_signing_helper` with no directory",
        );
        for arn in &ARNS {
            let fits = self.value(arn.flag).is_none_or(|text| arn.fits(text));
            let cause = format!("{} is not the kind of ARN that AWS takes there", arn.flag);
            require(fits, &cause, &format!("give {}", arn.form()));
        }
        let is_allowed = |text: &str| text.parse().is_ok_and(|n: u32| (900..=43_200).contains(&n));
        require(
            self.value("--session-duration").is_none_or(is_allowed),
            "Roles Anywhere refuses this --session-duration",
            "give 900 to 43200 seconds",
        );
        let is_handle = |text: &str| u32::from_str_radix(text.trim_start_matches("0x"), 16).is_ok();
        require(
            self.tpm_handle().is_none_or(is_handle),
            "this is no TPM handle",
            "give --private-key as in handle:0x81000001",
        );
        faults
    }

    fn faults_of_flags(&self) -> Vec<Finding> {
        let (mut words, mut faults) = (self.0.expose().iter().skip(1), Vec::new());
        let mut fault = |cause, remedy: &str| faults.push(Code::BadHelper.at(PLACE, cause, remedy));
        let with_value = || OF_A_ROLE.into_iter().chain(OTHER_FLAGS.split(' '));
        let is_boolean = |value: &str| ["true", "false", "t", "f", "1", "0"].contains(&value);
        while let Some(word) = words.next() {
            let (flag, value) = split_off(word, '=');
            if with_value().any(|known| known == flag) {
                if value.is_none() && words.next().is_none_or(|next| next.starts_with("--")) {
                    fault(
                        format!("{flag} has no value"),
                        "give one, or remove the flag",
                    );
                }
            } else if SWITCHES.split(' ').any(|known| known == flag) {
                if value.is_some_and(|value| !is_boolean(&value.to_lowercase())) {
                    fault(format!("{flag} is a switch"), "give it with no value");
                }
            } else if flag.starts_with('-') {
                let known = nearest(flag, with_value().chain(SWITCHES.split(' ')));
                let remedy =
                    known.map_or("remove it".into(), |known| format!("did you mean {known}?"));
                let cause = format!("the helper exits on the flag {}", redacted(flag));
                fault(cause, &remedy);
            }
        }
        faults
    }

    /// Where the machine's TPM keeps the key, if it does.
    pub fn tpm_handle(&self) -> Option<&str> {
        self.value(PRIVATE_KEY)?.strip_prefix("handle:")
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
        let mut helper = Self::in_use(live).unwrap_or_else(bare);
        // The pair in use needs its chain until the helper is pointed away from it.
        if helper
            .pair_paths()
            .is_ok_and(|old| old != role.paths && (old.are_enrolled() || role.paths.are_enrolled()))
        {
            helper = helper.without(INTERMEDIATES);
        }
        helper
            .set(CERTIFICATE, role.paths.certificate.as_str())
            .set(PRIVATE_KEY, role.paths.key.as_str())
            .set(TRUST_ANCHOR, &role.trust_anchor_arn)
            .set(PROFILE, &role.profile_arn)
            .set(ROLE, &role.role_arn)
            .set(SESSION_NAME, &role.node_name)
    }

    /// Its words besides the program, and besides the flags that the agent gives it for a role.
    pub fn operators_words(self) -> Secret<Vec<String>> {
        let words = OF_A_ROLE
            .into_iter()
            .fold(self, Self::without)
            .0
            .into_exposed();
        Secret::new(
            words
                .into_iter()
                .skip(2)
                .filter(|word| word != WITH_PROXY)
                .collect(),
        )
    }

    /// `aws.config` with this command in it.
    pub fn settings(&self, live: &Settings) -> Settings {
        with_command(live, Some(self.command_line().expose()))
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

/// The `credential_process` of the settings, whatever it runs.
pub fn command_in(settings: &Settings) -> Option<Secret> {
    let config = settings.decoded(CONFIG);
    profile::get(config.expose(), CREDENTIAL_PROCESS).map(|line| Secret::new(line.into()))
}

/// `aws.config` with this command, or with none.
pub fn with_command(settings: &Settings, command: Option<&str>) -> Settings {
    let config = settings.decoded(CONFIG);
    let config = profile::set(config.expose(), CREDENTIAL_PROCESS, command);
    Settings::of(CONFIG, to_base64(config))
}
