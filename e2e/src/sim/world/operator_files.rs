//! What an operator would write to use this machine's cluster and proxy.

use super::World;
use super::network::PROXY_PASSWORD;
use crate::base64;
use crate::settings_file::{ACTIVATION_ID, PROFILE, ROLE, TRUST_ANCHOR};
use serde_json::{Value, json};

impl World {
    /// The settings that point at this machine's own cluster and registry.
    pub fn cluster_settings(&self) -> Value {
        let authority = base64(&self.cloud.cluster_certificate);
        let image = format!(
            "{}/hybrid-agent:0.1.0",
            self.network.as_ref().unwrap().registry.address
        );
        json!({
        "kubernetes": {"api-server": self.cloud.cluster_url, "cluster-certificate": authority},
        "host-containers": {"hybrid-setup": {"source": image}},
        })
    }

    pub fn kubeconfig(&self, token: &str) -> String {
        let cluster = json!({"server": self.cloud.cluster_url, "certificate-authority-data": base64(&self.cloud.cluster_certificate)});
        json!({
         "clusters": [{"name": "lab", "cluster": cluster}],
         "users": [{"name": "lab", "user": {"token": token}}],
         "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
         "current-context": "lab",
        })
        .to_string()
    }

    /// A fleet file for this cluster. `ssm` and `certified` list each provider's nodes.
    pub fn fleet_file(&self, ssm: &[&str], certified: &[&str]) -> String {
        let cluster = json!({"name": "lab", "region": "us-west-2", "apiServerEndpoint": self.cloud.cluster_url, "certificateAuthority": base64(&self.cloud.cluster_certificate)});
        let role = json!({"trustAnchorArn": TRUST_ANCHOR, "profileArn": PROFILE, "roleArn": ROLE, "certificateFile": "{node}.crt", "privateKeyFile": "{node}.key"});
        json!({
            "defaults": {"image": "registry.example/hybrid-agent:0.2.0", "cluster": cluster},
            "pools": {
                "web": {"nodes": ssm, "hybrid": {"ssm": {"activationId": ACTIVATION_ID, "activationCode": {"fromEnv": "CODE"}}}},
                "db": {"nodes": certified, "hybrid": {"iamRolesAnywhere": role}},
            },
        })
        .to_string()
    }

    pub fn proxy_settings(&mut self) -> Value {
        json!({"network": {"https-proxy": format!("http://node:{PROXY_PASSWORD}@{}", self.network().proxy.address)}})
    }
}
