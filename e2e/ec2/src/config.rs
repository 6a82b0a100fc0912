//! The suite's configuration file.

use anyhow::{Context, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub const MACHINES: [&str; 4] = ["ssm-x86_64", "ssm-arm64", "iam-ra-x86_64", "iam-ra-arm64"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub region: String,
    pub cluster: String,
    pub image: String,
    pub control_image: String,
    pub subnet_id: String,
    pub security_group_id: String,
    pub ssm: Ssm,
    pub roles_anywhere: RolesAnywhere,
    #[serde(default)]
    defaults: Overrides,
    #[serde(default)]
    machines: BTreeMap<String, Overrides>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ssm {
    pub role: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RolesAnywhere {
    pub trust_anchor_arn: String,
    pub profile_arn: String,
    pub role_arn: String,
    pub ca_certificate_file: PathBuf,
    pub ca_key_file: PathBuf,
}

#[derive(Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Overrides {
    instance_type: Option<String>,
    metadata_http_tokens: Option<String>,
    metadata_http_endpoint: Option<String>,
    metadata_http_put_response_hop_limit: Option<i32>,
}

pub struct Machine {
    pub name: &'static str,
    pub provider: &'static str,
    pub architecture: &'static str,
    pub instance_type: String,
    pub http_tokens: String,
    pub http_endpoint: String,
    pub hop_limit: i32,
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let mut config: Self =
            toml::from_str(&read(path)?).with_context(|| path.display().to_string())?;
        for name in config.machines.keys() {
            ensure!(
                MACHINES.contains(&name.as_str()),
                "machines.{name} is not one of {}",
                MACHINES.join(", ")
            );
        }
        for machine in MACHINES.map(|name| config.machine(name)) {
            let name = machine.name;
            ensure!(
                ["required", "optional"].contains(&&*machine.http_tokens),
                "{name}: metadata_http_tokens must be required or optional"
            );
            ensure!(
                ["enabled", "disabled"].contains(&&*machine.http_endpoint),
                "{name}: metadata_http_endpoint must be enabled or disabled"
            );
            ensure!(
                (1..=64).contains(&machine.hop_limit),
                "{name}: the hop limit must be from 1 to 64"
            );
        }
        let roles = &mut config.roles_anywhere;
        for file in [&mut roles.ca_certificate_file, &mut roles.ca_key_file] {
            *file = path.with_file_name("").join(&file);
        }
        Ok(config)
    }

    pub fn machine(&self, name: &'static str) -> Machine {
        let (provider, architecture) = name.rsplit_once('-').unwrap_or_default();
        let (own, all) = (
            self.machines.get(name).cloned().unwrap_or_default(),
            self.defaults.clone(),
        );
        let usual_type = if architecture == "arm64" {
            "t4g.large"
        } else {
            "t3.large"
        };
        Machine {
            name,
            provider,
            architecture,
            instance_type: own
                .instance_type
                .or(all.instance_type)
                .unwrap_or(usual_type.into()),
            http_tokens: own
                .metadata_http_tokens
                .or(all.metadata_http_tokens)
                .unwrap_or("required".into()),
            http_endpoint: own
                .metadata_http_endpoint
                .or(all.metadata_http_endpoint)
                .unwrap_or("enabled".into()),
            hop_limit: own
                .metadata_http_put_response_hop_limit
                .or(all.metadata_http_put_response_hop_limit)
                .unwrap_or(1),
        }
    }
}
