//! What the operator asks for, and what goes wrong.

use self::Fault::*;
use super::agent::LAST_VALID;
use super::host::World;
use super::{MINUTE, SECOND};
use crate::fake_host::cluster_settings;
use crate::input::case;
use fastrand::Rng;
use hybrid_core::bottlerocket::path::CONTROL_SSM_DIR;
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::text::to_base64;
use serde_json::json;
use std::sync::LazyLock;

const ARN: &str = "arn:aws:rolesanywhere:us-west-2:111122223333";
const PKI: &str = "/var/lib/eks-hybrid/roles-anywhere/pki";

/// Certificates and their keys. The second has a chain.
pub static PAIRS: LazyLock<[(String, String); 2]> = LazyLock::new(|| {
    let file = |name| case(&format!("pki/{name}"));
    [
        (file("node.crt"), file("node.key")),
        (
            file("site-node.crt") + &file("site-issuer.crt"),
            file("site-node.key"),
        ),
    ]
});

#[derive(Clone, Copy, Debug)]
enum Fault {
    LostApplies,
    SlowApplies,
    ApiOutage,
    UnansweredChanges,
    FullDisk,
    ControlRestart,
    Kill,
    KillBetweenSteps,
    Reboot,
    NewPair,
    NewOptions,
    BrokenUserData,
    NetworkOutage,
    ClockJump,
    NewName,
    OtherOs,
}

const MILD: [Fault; 12] = [
    LostApplies,
    SlowApplies,
    ApiOutage,
    UnansweredChanges,
    FullDisk,
    ControlRestart,
    Kill,
    KillBetweenSteps,
    Reboot,
    NewPair,
    NewOptions,
    BrokenUserData,
];
/// These excuse credentials that expire.
const SEVERE: [Fault; 4] = [NetworkOutage, ClockJump, NewName, OtherOs];

pub struct Wishes {
    pub by_ssm: bool,
    has_node_config: bool,
    discovers: bool,
    /// No outage, wrong clock or new name: so nothing excuses credentials that expire.
    pub aws_is_always_there: bool,
    pub name: &'static str,
    pub pod_identity: bool,
    pub pair: usize,
    max_pods: u8,
    pub is_broken: bool,
}

impl Wishes {
    pub fn new(rng: &mut Rng) -> Self {
        let has_node_config = rng.bool();
        Self {
            by_ssm: rng.bool(),
            has_node_config,
            discovers: has_node_config && rng.bool(),
            aws_is_always_there: rng.bool(),
            name: "node-01",
            pod_identity: rng.bool(),
            pair: rng.usize(..2),
            max_pods: 10,
            is_broken: false,
        }
    }

    /// The name may be right from the start, but never the provider ID.
    pub fn first_boot_settings(&self) -> Settings {
        let mut live = cluster_settings();
        live.set(NODE_NAME, "node-01");
        live.set(PROVIDER_ID, "aws:///us-west-2a/i-0123");
        live.set(CONTROL_ENABLED, self.by_ssm && !self.has_node_config);
        if self.discovers {
            live.retain(|key| ![API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS].contains(&key));
        }
        if !self.has_node_config {
            let helper = format!(
                "[default]\ncredential_process = aws_signing_helper credential-process --certificate {PKI}/node.crt --private-key {PKI}/node.key \
                 --trust-anchor-arn {ARN}:trust-anchor/a --profile-arn {ARN}:profile/a --role-arn a --role-session-name node-01\n"
            );
            match self.by_ssm {
                true => live.set(CONTROL_USER_DATA, to_base64("{}")),
                false => live.set(CONFIG, to_base64(helper)),
            }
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
        if !self.by_ssm {
            let (certificate, key) = &PAIRS[self.pair];
            files.extend(
                [("crt", certificate), ("key", key)].map(
                    |(name, pem)| json!({"path": format!("{PKI}/node.{name}"), "content": pem}),
                ),
            );
            hybrid = json!({"iamRolesAnywhere": {
                "nodeName": self.name,
                "trustAnchorArn": format!("{ARN}:trust-anchor/a"),
                "profileArn": format!("{ARN}:profile/a"),
                "roleArn": "arn:aws:iam::111122223333:role/a",
            }});
        }
        let mut text = json!({
            "iamra": !self.by_ssm,
            "write_files": files,
            "agent": {"pod_identity": self.pod_identity},
        })
        .to_string();
        if self.has_node_config {
            let cluster = json!({"name": "lab", "region": "us-west-2"});
            text += &format!(
                "\n---\n{}",
                json!({"spec": {
                    "cluster": cluster,
                    "hybrid": hybrid,
                    "kubelet": {"config": {"maxPods": self.max_pods}},
                }})
            );
        }
        text.truncate(text.len() - usize::from(self.is_broken));
        text
    }
}

impl World {
    pub fn suffer(&mut self) {
        let until = self.now + self.rng.u64(..5 * MINUTE);
        let severe = if self.wishes.aws_is_always_there {
            &[][..]
        } else {
            &SEVERE
        };
        let fault = self.rng.choice([&MILD, severe].concat()).unwrap();
        self.tell(fault);
        // With no valid copy stored, there would be nothing to carry on with.
        let has_fallback = self.disk.files.contains_key(LAST_VALID);
        match fault {
            LostApplies => self.faults.applies_to_lose = self.rng.u32(1..=2),
            SlowApplies => {
                self.faults.apply_delay = self.rng.choice([1, 50, 5 * SECOND, 25 * SECOND]).unwrap()
            }
            ApiOutage => self.faults.api_down_until = until,
            UnansweredChanges => self.faults.unanswered = vec![self.rng.bool(), self.rng.bool()],
            FullDisk => self.faults.disk_full_until = until,
            ControlRestart => self.restart_control(),
            Kill => self.restart_agent(),
            KillBetweenSteps => self.faults.kill_after = Some(self.rng.u32(..6)),
            Reboot => self.reboot(),
            NewPair => self.change_user_data(|wishes| wishes.pair = 1 - wishes.pair),
            NewOptions => self.change_user_data(|wishes| {
                (wishes.max_pods, wishes.pod_identity) = (wishes.max_pods + 1, !wishes.pod_identity)
            }),
            BrokenUserData if has_fallback => {
                self.wishes.is_broken = true;
                self.restart_agent();
            }
            NetworkOutage => {
                self.faults.network_down_until = self.now + self.rng.u64(..120 * MINUTE)
            }
            ClockJump => {
                self.faults.clock_error =
                    self.rng.choice([0, 2, -2, 200, -200]).unwrap() * MINUTE as i64
            }
            NewName if self.wishes.by_ssm => {
                self.instance = None;
                self.disk
                    .files
                    .retain(|path, _| !path.starts_with(CONTROL_SSM_DIR));
                self.restart_control();
            }
            NewName if self.wishes.has_node_config => self.change_user_data(|wishes| {
                wishes.name = match wishes.name {
                    "node-01" => "node-02",
                    _ => "node-01",
                }
            }),
            OtherOs => {
                let version = if self.os.has_shell() {
                    "1.36.0"
                } else {
                    "1.50.0"
                };
                self.os.version_id = version.into();
                self.reboot();
            }
            BrokenUserData | NewName => {}
        }
    }

    fn change_user_data(&mut self, change: impl FnOnce(&mut Wishes)) {
        self.wishes.is_broken = false;
        change(&mut self.wishes);
        self.restart_agent();
    }

    pub fn end_faults(&mut self) {
        self.tell("the faults end");
        self.faults = super::host::Faults {
            apply_delay: 50,
            ..Default::default()
        };
        if self.wishes.is_broken {
            self.change_user_data(|_| {});
        }
    }
}
