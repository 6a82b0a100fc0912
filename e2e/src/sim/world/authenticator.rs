//! `aws-iam-authenticator` and the signing helper behind it.

use super::World;
use crate::cloud::Session;
use crate::pki::strict_blocks;
use crate::sim::render::{AWS_CONFIG, AWS_CREDENTIALS};
use jiff::Timestamp;
use std::collections::BTreeMap;

pub fn default_profile(file: &str) -> BTreeMap<&str, &str> {
    let mut section = "";
    let mut profile = BTreeMap::new();
    for line in file.lines().map(str::trim) {
        if line.starts_with('[') {
            section = line;
        } else if let ("[default]", Some((name, value))) = (section, line.split_once('=')) {
            profile.insert(name.trim(), value.trim());
        }
    }
    profile
}

impl World {
    /// The session whose keys are in a credentials file's text, expired or not.
    pub fn session_in(&self, file: &str) -> Option<&Session> {
        let profile = default_profile(file);
        self.cloud.session(
            profile.get("aws_access_key_id")?,
            profile.get("aws_secret_access_key")?,
            profile.get("aws_session_token")?,
        )
    }

    /// The session name that the cluster would see. Static keys win, even expired ones.
    pub fn authenticate(&self) -> Result<String, String> {
        let has_shell = self.store.os.at_least("1.37.0");
        if !has_shell && !self.store.os.is_ec2() {
            return Err("aws-iam-authenticator: no such file".into());
        }
        let [file, config] =
            [AWS_CREDENTIALS, AWS_CONFIG].map(|path| self.read(path).unwrap_or_default());
        if let Some(source) = default_profile(&config).get("source_profile")
            && !format!("{file}{config}").contains(&format!("{source}]"))
        {
            return Err(
                "failed to load assume role: the source profile has no shared credentials".into(),
            );
        }
        if default_profile(&file).contains_key("aws_access_key_id") {
            let session = self
                .session_in(&file)
                .filter(|s| s.expires_at > Timestamp::now());
            return Ok(session.ok_or("STS refuses the static keys")?.name.clone());
        }
        if !has_shell {
            return Err("sh: no such file".into());
        }
        self.run_helper()
    }

    pub fn helper_arguments(&self) -> Option<Vec<String>> {
        shlex::split(default_profile(&self.read(AWS_CONFIG)?).get("credential_process")?)
    }

    pub fn helper_flag(&self, name: &str) -> Option<String> {
        let arguments = self.helper_arguments()?;
        let joined = arguments
            .iter()
            .find_map(|word| word.strip_prefix(&format!("{name}=")));
        let apart = arguments.iter().skip_while(|word| *word != name).nth(1);
        joined.map(Into::into).or(apart.cloned())
    }

    fn run_helper(&self) -> Result<String, String> {
        let arguments = self.helper_arguments().ok_or("no credentials")?;
        if !arguments.starts_with(&["aws_signing_helper".into(), "credential-process".into()]) {
            return Err("sh: not allowed".into());
        }
        if self.store.text("network.https-proxy").is_some()
            && !arguments.contains(&"--with-proxy".into())
        {
            return Err("no direct route to AWS".into());
        }
        for flag in ["--trust-anchor-arn", "--profile-arn", "--role-arn"] {
            self.helper_flag(flag)
                .ok_or(format!("{flag} is required"))?;
        }
        let blocks = |flag: &str, label: &str| {
            let text = self.helper_flag(flag).and_then(|path| self.read(&path));
            let mut blocks = text
                .and_then(|text| strict_blocks(&text))
                .unwrap_or_default();
            blocks.retain(|block| block.tag().ends_with(label));
            (!blocks.is_empty())
                .then_some(blocks)
                .ok_or(format!("{flag}: no strict PEM"))
        };
        // The helper drops a chain that follows the leaf.
        let leaf = blocks("--certificate", "CERTIFICATE")?.remove(0);
        let named = self.helper_flag("--private-key").unwrap_or_default();
        let key = match named.strip_prefix("handle:") {
            Some(handle) => self.tpm.get(handle).ok_or("no such handle")?.clone(),
            None => pem::encode(&blocks("--private-key", "PRIVATE KEY")?[0]),
        };
        let key = rcgen::KeyPair::from_pem(&key).map_err(|error| error.to_string())?;
        let public_key = key.public_key_raw();
        if !leaf
            .contents()
            .windows(public_key.len())
            .any(|bytes| bytes == public_key)
        {
            return Err("Invalid signature".into());
        }
        let chain = match self.helper_flag("--intermediates") {
            Some(_) => blocks("--intermediates", "CERTIFICATE")?,
            None => Vec::new(),
        };
        let chain: Vec<Vec<u8>> = chain.into_iter().map(pem::Pem::into_contents).collect();
        let name = self.helper_flag("--role-session-name");
        self.cloud
            .admit_certificate(leaf.contents(), &chain, name.as_deref())
    }
}
