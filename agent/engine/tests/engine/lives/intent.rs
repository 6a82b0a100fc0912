//! What the operator asks for.

use crate::certificates::issue;
use crate::disk::cluster_settings;
use crate::input::{case, helper_config, role};
use fastrand::Rng;
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::text::to_base64;
use serde_json::json;
use std::sync::LazyLock;

const PKI: &str = "/var/lib/eks-hybrid/roles-anywhere/pki";
/// The pair whose certificate comes with a chain.
pub const CHAINED: usize = 1;
/// The pair that is well formed, and that AWS never takes.
pub const UNTRUSTED: usize = 2;
/// Stands for any value on which kubelet exits, and which no rule foresees.
pub const FATAL_MAX_PODS: u8 = 200;

/// Certificates and their keys.
pub static PAIRS: LazyLock<[(String, String); 3]> = LazyLock::new(|| {
    let file = |name| case(&format!("pki/{name}"));
    [
        (file("node.crt"), file("node.key")),
        (
            file("site-node.crt") + &file("site-issuer.crt"),
            file("site-node.key"),
        ),
        issue(-1_000_000..100_000_000, |_| {}),
    ]
});

/// The CAs that the cluster `lab` has, one after the other, and the one of `prod`.
pub static LAB_CAS: LazyLock<[String; 3]> = LazyLock::new(|| [0, 1, 2].map(authority));
pub static PROD_CA: LazyLock<String> = LazyLock::new(|| authority(0));
const FIRST_ADDRESS: &str = "10.0.0.10";

/// In a rotation, each CA is made later than the one before it.
fn authority(generation: i64) -> String {
    issue(generation * 86_400 - 1_000_000..100_000_000, |_| {}).0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Intent {
    pub by_ssm: bool,
    pub has_node_config: bool,
    pub discovers: bool,
    /// Its NodeConfig has the cluster's first CA, however old that is.
    pub gives_ca: bool,
    pub gives_address: bool,
    pub name: &'static str,
    pub cluster: &'static str,
    pub pod_identity: bool,
    pub pair: usize,
    pub max_pods: u8,
    pub is_broken: bool,
    pub takes_updates: bool,
    /// An update leaves it out.
    pub has_activation: bool,
    pub has_extra_file: bool,
}

impl Intent {
    pub fn new(rng: &mut Rng) -> Self {
        let has_node_config = rng.bool();
        Self {
            by_ssm: rng.bool(),
            has_node_config,
            discovers: has_node_config && rng.bool(),
            gives_ca: has_node_config && rng.bool(),
            gives_address: has_node_config && rng.u8(..4) == 0,
            name: "node-01",
            cluster: "lab",
            pod_identity: rng.bool(),
            pair: rng.usize(..2),
            max_pods: 10,
            is_broken: false,
            takes_updates: rng.bool(),
            has_activation: true,
            has_extra_file: false,
        }
    }

    pub fn can_work(&self) -> bool {
        !self.is_broken && self.pair != UNTRUSTED && self.max_pods != FATAL_MAX_PODS
    }

    /// The name may be right from the start, but never the provider ID.
    pub fn first_boot_settings(&self) -> Settings {
        let mut live = cluster_settings();
        live.set(CLUSTER_CERTIFICATE, to_base64(&LAB_CAS[0]));
        live.set(NODE_IP, FIRST_ADDRESS);
        live.set(NODE_NAME, "node-01");
        live.set(PROVIDER_ID, "aws:///us-west-2a/i-0123");
        live.set(CONTROL_ENABLED, !self.has_node_config);
        live.set("host-containers.hybrid-setup", json!({"source": "registry.example/agent:1", "enabled": true, "superpowered": true, "user-data": to_base64(self.user_data())}));
        if self.discovers {
            live.retain(|key| ![API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS].contains(&key));
        }
        // Without a NodeConfig the operator has set up both providers, so that either can be chosen.
        if !self.has_node_config {
            let flags = format!(
                "--certificate {PKI}/node.crt --private-key {PKI}/node.key --role-session-name node-01"
            );
            live.set(CONTROL_USER_DATA, to_base64("{}"));
            live.set(CONFIG, helper_config(&flags));
        }
        live
    }

    pub fn user_data(&self) -> String {
        let mut files = vec![
            json!({"path": "/etc/site", "content": "a"}),
            json!({"path": "/var/log/site", "content": "b", "append": true}),
        ];
        let mut hybrid = json!({"ssm": {
            "activationId": "0a1b2c3d-1111-4222-8333-444455556666",
            "activationCode": "s3cr3t-activation-code",
        }});
        if !self.has_activation {
            hybrid = json!({});
        }
        files.extend(
            self.has_extra_file
                .then(|| json!({"path": "/opt/extra", "content": "c"})),
        );
        if !self.by_ssm {
            let (certificate, key) = &PAIRS[self.pair];
            files.extend(
                [("crt", certificate), ("key", key)].map(
                    |(name, pem)| json!({"path": format!("{PKI}/node.{name}"), "content": pem}),
                ),
            );
            hybrid = json!({"iamRolesAnywhere": role(self.name)});
        }
        let mut text = json!({
            "iamra": !self.by_ssm,
            "write_files": files,
            "agent": {"pod_identity": self.pod_identity, "updates": self.takes_updates},
        })
        .to_string();
        if self.has_node_config {
            let mut cluster = json!({"name": self.cluster, "region": "us-west-2"});
            if self.gives_ca {
                let is_lab = self.cluster == "lab";
                let first = if is_lab { &LAB_CAS[0] } else { &*PROD_CA };
                cluster["certificateAuthority"] = to_base64(first).into();
            }
            let flags = Vec::from_iter(
                self.gives_address
                    .then(|| format!("--node-ip={FIRST_ADDRESS}")),
            );
            text += &format!(
                "\n---\n{}",
                json!({"spec": {
                    "cluster": cluster,
                    "hybrid": hybrid,
                    "kubelet": {"config": {"maxPods": self.max_pods}, "flags": flags},
                }})
            );
        }
        text.truncate(text.len() - usize::from(self.is_broken));
        text
    }
}
