//! All that is around the operator: the cluster, AWS, vCenter, Vault and the registry.

use super::operator::Operator;
use super::{NEW, OLD};
use crate::control_plane::ControlPlane;
use crate::hypervisor::Hypervisor;
use crate::programs::{attempt, put, work};
use crate::vault::{URL, Vault};
use crate::vcenter::{PASSWORD, SERVER, Vcenter};
use hybrid_e2e::ADMIN_TOKEN;
use hybrid_e2e::pki::Authority;
use hybrid_e2e::sim::ImageFault;
use hybrid_e2e::{base64, poll, repository};
use jiff::SignedDuration;
use serde_json::Value;
use std::sync::Arc;

pub struct Scene {
    pub plane: ControlPlane,
    pub hypervisor: Arc<Hypervisor>,
    next_ca: Authority,
    _servers: (Vcenter, Vault),
}

impl Scene {
    pub fn start() -> (Self, Operator) {
        let (plane, next_ca, mut vault) = (
            ControlPlane::start(),
            Authority::root("kubernetes"),
            Vault::start(),
        );
        vault.set_up_for(30 * 24 * 3600);
        let mut hypervisor = Hypervisor::new(plane.machine.clone());
        hypervisor.next_ca = next_ca.certificate.clone();
        let hypervisor = Arc::new(hypervisor);
        let vcenter = Vcenter::start(hypervisor.clone(), 1);
        vcenter.import(&[OLD, NEW]);

        let mut world = plane.machine.world();
        let registry = world.network().registry.address.to_string();
        world.cloud.activations.clear();
        world.images = [
            ("0.3.0", ImageFault::Runs("last-release")),
            ("0.40", ImageFault::Missing),
        ]
        .map(|(tag, fault)| (format!("{registry}/hybrid-agent:{tag}"), fault))
        .into();
        drop(world);
        let names = [
            ("registry.example", &*registry),
            ("https://vault.corp.example:8200", URL),
            ("vc.example", SERVER),
            ("datacenter: europe", "datacenter: DC0"),
            ("cluster-1", "DC0_C0"),
            ("ssd-1", "LocalDS_0"),
            ("[servers]", "[DC0_DVPG0]"),
        ];
        let environment = vec![
            ("GOVC_USERNAME", "user".into()),
            ("GOVC_PASSWORD", PASSWORD.into()),
            ("VAULT_TOKEN", vault.operators_token.clone()),
            ("SSL_CERT_FILE", work("ca.crt").display().to_string()),
        ];
        let operator = Operator::new(
            names.map(|(shown, real)| (shown, real.into())).into(),
            environment,
        );
        operator.write("vc.pem", std::fs::read(work("vcenter.pem")).unwrap());
        operator.write("vault-tls.pem", &vault.authority);
        operator.write("anchor.pem", &vault.issuer);
        operator.write(
            "update-job.yaml",
            std::fs::read(repository().join("settings-examples/update-job.yaml")).unwrap(),
        );
        (
            Self {
                plane,
                hypervisor,
                next_ca,
                _servers: (vcenter, vault),
            },
            operator,
        )
    }

    /// What `aws eks describe-cluster` prints.
    pub fn description(&self, version: &str) -> String {
        let example =
            std::fs::read_to_string(repository().join("settings-examples/fleet/lab.json"));
        let (mut described, world) = (
            example.unwrap().parse::<Value>().unwrap(),
            self.plane.machine.world(),
        );
        described["cluster"]["version"] = version.into();
        described["cluster"]["endpoint"] = world.cloud.cluster_url.as_str().into();
        described["cluster"]["certificateAuthority"]["data"] =
            base64(&world.cloud.cluster_certificate).into();
        described.to_string()
    }

    pub fn add_trust_anchor(&self, certificate: &str) {
        self.plane
            .machine
            .world()
            .cloud
            .add_trust_anchor(certificate);
    }

    /// AWS is away until the credentials of the SSM nodes have run out, and their control containers have backed off.
    pub fn outage(&self) {
        let mut by_ssm = self.hypervisor.hosts();
        by_ssm.retain(|host| host.world().instance_id().is_some());
        for host in &by_ssm {
            host.settings_at_rest();
            host.world().cloud.session_life = SignedDuration::from_secs(20);
            host.rotate();
            let mut world = host.world();
            world.cloud.session_life = SignedDuration::from_hours(1);
            (world.cloud.reachable, world.control.backing_off) = (false, true);
        }
        self.plane.machine.world().cloud.reachable = false;
        by_ssm
            .iter()
            .for_each(|host| drop(host.until_state("degraded", "credentials-expired")));
        by_ssm
            .iter()
            .chain([&self.plane.machine])
            .for_each(|host| host.world().cloud.reachable = true);
        by_ssm.iter().for_each(|host| drop(host.joined()));
    }

    /// EKS lists both CAs, and then signs with the new one.
    pub fn rotate_cluster_ca(&self) {
        let both = self.plane.machine.world().cloud.cluster_certificate.clone()
            + &self.next_ca.certificate;
        self.publish(&both);
        let serving = self.next_ca.issue_server(&["127.0.0.1"]);
        put("server.key", serving.key);
        put("server.crt", serving.certificate);
        put("next-ca.crt", &self.next_ca.certificate);
        poll(|| attempt("kubectl get --raw /readyz --certificate-authority next-ca.crt").ok())
            .expect("the API server takes its new certificate");
        for host in self.hypervisor.hosts() {
            host.world().cloud.cluster_authority = self.next_ca.clone();
        }
        self.publish(&self.next_ca.certificate);
    }

    /// A node asks EKS daily and at each start, so a restart stands for the day.
    fn publish(&self, authorities: &str) {
        let mut world = self.plane.machine.world();
        world.cloud.cluster_certificate = authorities.into();
        put(".kube/config", world.kubeconfig(ADMIN_TOKEN));
        drop(world);
        let hosts = self.hypervisor.hosts();
        for host in &hosts {
            host.until_no_trial();
            host.world().agent.terminate();
        }
        for host in &hosts {
            host.until("it has followed EKS", |world| {
                world.store.decoded("kubernetes.cluster-certificate") == Some(authorities.into())
            });
        }
    }
}
