//! First-boot settings for scenarios.

use crate::pki::Identity;
use crate::{base64, fixture};
use serde_json::{Value, json};

pub const PKI: &str = "/var/lib/eks-hybrid/roles-anywhere/pki";
pub const ACTIVATION_ID: &str = "0a1b2c3d-1111-4222-8333-444455556666";
pub use crate::leaks::ACTIVATION_CODE;
pub const TRUST_ANCHOR: &str = "arn:aws:rolesanywhere:us-west-2:111122223333:trust-anchor/11111111-2222-4333-8444-555555555555";
pub const PROFILE: &str =
    "arn:aws:rolesanywhere:us-west-2:111122223333:profile/66666666-7777-4888-8999-000000000000";
pub const ROLE: &str = "arn:aws:iam::111122223333:role/HybridNode";

/// The content of a `settings.toml`, below its `settings` key.
#[derive(Clone)]
pub struct SettingsFile(pub Value);

impl SettingsFile {
    /// The agent's container and nothing else.
    pub fn agent_only() -> Self {
        let agent = json!({
            "enabled": true,
            "superpowered": true,
            "source": "registry.example/hybrid-agent:0.1.0",
        });
        Self(json!({"host-containers": {"hybrid-setup": agent}}))
    }

    /// All that a node of the cluster `lab` needs, but for its name and provider.
    pub fn cluster() -> Self {
        Self::agent_only().with(json!({
            "aws": {"region": "us-west-2"},
            "kubernetes": {
                "cluster-name": "lab",
                "api-server": "https://0123abcd.gr7.us-west-2.eks.example",
                "cluster-certificate": base64(fixture("cases/pki/cluster-ca.crt")),
                "cluster-dns-ip": "172.16.0.10",
                "authentication-mode": "aws",
                "cloud-provider": "",
                "server-tls-bootstrap": true,
                "credential-providers": {"ecr-credential-provider": {"enabled": true, "image-patterns": ["*.dkr.ecr.*.amazonaws.com"]}},
            },
        }))
    }

    pub fn ssm() -> Self {
        Self::cluster().with_activation()
    }

    pub fn roles_anywhere(identity: &Identity) -> Self {
        Self::cluster()
            .with_helper(&format!("{PKI}/node.crt"), &format!("{PKI}/node.key"))
            .with_user_data(native_user_data(identity))
    }

    pub fn with_activation(self) -> Self {
        let ssm = json!({"ssm": {
            "activation-id": ACTIVATION_ID,
            "activation-code": ACTIVATION_CODE,
            "region": "us-west-2",
        }});
        let control = json!({"enabled": true, "user-data": base64(ssm.to_string())});
        self.with(json!({"host-containers": {"control": control}}))
    }

    pub fn with_helper(self, certificate: &str, key: &str) -> Self {
        self.with(json!({"aws": {"config": base64(helper_config(certificate, key, "node-01"))}}))
    }

    pub fn with_user_data(self, user_data: impl AsRef<[u8]>) -> Self {
        self.with(user_data_change(user_data))
    }

    pub fn with(mut self, more: Value) -> Self {
        merge(&mut self.0, more);
        self
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(&json!({"settings": self.0})).unwrap()
    }
}

pub fn user_data_change(user_data: impl AsRef<[u8]>) -> Value {
    json!({"host-containers": {"hybrid-setup": {"user-data": base64(user_data)}}})
}

pub fn helper_config(certificate: &str, key: &str, session: &str) -> String {
    format!(
        "[default]\nregion = us-west-2\ncredential_process = aws_signing_helper credential-process \
         --certificate {certificate} --private-key {key} --trust-anchor-arn {TRUST_ANCHOR} \
         --profile-arn {PROFILE} --role-arn {ROLE} --role-session-name {session}\n"
    )
}

pub fn native_user_data(identity: &Identity) -> String {
    format!(
        "iamra: true\nwrite_files:\n{}{}",
        file_entry("/etc/roles-anywhere/pki/node.crt", &identity.certificate),
        file_entry("/etc/roles-anywhere/pki/node.key", &identity.key)
    )
}

pub fn file_entry(path: &str, content: &str) -> String {
    let indented: String = content
        .lines()
        .map(|line| format!("      {line}\n"))
        .collect();
    format!("  - path: {path}\n    content: |\n{indented}")
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (key, value) in more {
                if value.is_null() {
                    base.remove(&key);
                } else {
                    merge(base.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, more) => *base = more,
    }
}
