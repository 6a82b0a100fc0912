//! What a hybrid node must know of its cluster, and what VMware variants do not default to.

mod authorities;

pub use authorities::{Authorities, Rotation};

use crate::bottlerocket::settings::{self, Settings, items};
use crate::finding::{Code, Finding};
use crate::names::made_of;
use crate::{pki, text};
use ipnet::IpNet;
use serde_json::{Value, json};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// What a NodeConfig may leave to `DescribeCluster`.
pub const DISCOVERED: [&str; 3] = [
    settings::API_SERVER,
    settings::CLUSTER_CERTIFICATE,
    settings::CLUSTER_DNS,
];
const ECR_PROVIDER: &str = "kubernetes.credential-providers.ecr-credential-provider";

/// EKS puts cluster DNS at address 10 of the service CIDR.
pub fn dns_address(service_cidr: &str) -> Option<String> {
    let network: IpNet = service_cidr.parse().ok()?;
    let address: IpAddr = match network.network() {
        IpAddr::V4(first) => Ipv4Addr::from_bits(first.to_bits() | 10).into(),
        IpAddr::V6(first) => Ipv6Addr::from_bits(first.to_bits() | 10).into(),
    };
    network.contains(&address).then(|| address.to_string())
}

/// A cluster, as `DescribeCluster` tells of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Described {
    pub endpoint: String,
    /// Base64 of PEM.
    pub authority: String,
    pub service_cidr: Option<String>,
    pub node_networks: Vec<IpNet>,
}

impl Described {
    pub fn read(cluster: &Value, place: impl std::fmt::Display) -> Result<Self, Finding> {
        let endpoint = cluster["endpoint"].as_str().filter(|url| is_endpoint(url));
        let authority = cluster["certificateAuthority"]["data"]
            .as_str()
            .and_then(authority);
        let (endpoint, authority) = endpoint.zip(authority).ok_or_else(|| {
            let cause = "the cluster's description has no valid endpoint and CA";
            Code::ClusterIncomplete.at(place, cause, "wait until the cluster is ACTIVE")
        })?;
        let network = &cluster["kubernetesNetworkConfig"];
        let cidr = network["serviceIpv4Cidr"]
            .as_str()
            .or(network["serviceIpv6Cidr"].as_str());
        let remote = items(&cluster["remoteNetworkConfig"]["remoteNodeNetworks"]);
        let cidrs = remote.flat_map(|network| items(&network["cidrs"]));
        Ok(Self {
            endpoint: endpoint.into(),
            authority,
            service_cidr: cidr.map(Into::into),
            node_networks: cidrs
                .filter_map(|cidr| cidr.as_str()?.parse().ok())
                .collect(),
        })
    }

    pub fn settings(&self) -> Settings {
        let mut found = Settings::of(settings::API_SERVER, &*self.endpoint);
        found.set(settings::CLUSTER_CERTIFICATE, &*self.authority);
        found.set(
            settings::CLUSTER_DNS,
            self.service_cidr.as_deref().and_then(dns_address),
        );
        found
    }

    /// How the CA in the settings compares with the cluster's bundle, certificate by certificate.
    pub fn compare_authority(&self, known: &Settings) -> Trust {
        let given = known
            .text(settings::CLUSTER_CERTIFICATE)
            .unwrap_or_default();
        if given == self.authority {
            return Trust::Whole;
        }
        let [own, bundle] = [given, &self.authority]
            .map(|base64| authorities::fingerprints(&authorities::certificates(base64)));
        if own.is_disjoint(&bundle) {
            Trust::Nothing
        } else if own == bundle {
            Trust::Whole
        } else if own.is_superset(&bundle) {
            Trust::More
        } else {
            Trust::Part
        }
    }

    /// Whether the endpoint in the settings is this cluster's, or one that EKS gave to another.
    pub fn is_reached_directly(&self, known: &Settings) -> bool {
        let url = known.text(settings::API_SERVER).unwrap_or_default();
        self.has_endpoint(url) || url.contains(".eks.amazonaws.com") || url.contains(".api.aws")
    }

    fn has_endpoint(&self, url: &str) -> bool {
        url.trim_end_matches('/')
            .eq_ignore_ascii_case(&self.endpoint)
    }

    /// Where the settings have fallen behind the cluster, or are for another one.
    pub fn differences(&self, known: &Settings) -> Vec<Finding> {
        let mut findings = Vec::new();
        let place = |key| format!("settings.{key}");
        let remedy = |field| {
            format!(
                "set it, or the NodeConfig's {field}, to what `aws eks describe-cluster` prints now"
            )
        };
        let endpoint = &self.endpoint;

        if known
            .text(settings::API_SERVER)
            .is_some_and(|url| !self.has_endpoint(url))
        {
            let cause = format!("EKS says that the cluster's endpoint is {endpoint}");
            findings.push(Code::ClusterMismatch.at(
                place(settings::API_SERVER),
                cause,
                remedy("apiServerEndpoint"),
            ));
        }
        let at = place(settings::CLUSTER_CERTIFICATE);
        match self.compare_authority(known) {
            Trust::Part => findings.push(Code::ClusterCaBehind.at(
                at,
                "the cluster has a new CA that the node has not learnt yet",
                "the agent learns it within a day, or when it restarts",
            )),
            Trust::Nothing if known.has(settings::CLUSTER_CERTIFICATE) => {
                let cause = "EKS lists none of these CAs for the cluster";
                findings.push(Code::ClusterMismatch.at(at, cause, remedy("certificateAuthority")));
            }
            _ => {}
        }
        findings
    }
}

/// How much of the cluster's bundle of CAs a node trusts.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Whole,
    /// All of it, and other CAs besides.
    More,
    Part,
    Nothing,
}

/// It goes unquoted into kubelet's YAML.
pub fn is_endpoint(url: &str) -> bool {
    url.strip_prefix("https://")
        .is_some_and(|rest| made_of(rest, ".-_:/[]", 1..=300) && !rest.ends_with(':'))
}

/// A CA as base64 of strict PEM, from base64 or from PEM itself.
pub fn authority(given: &str) -> Option<String> {
    let pem = text::from_base64(given).unwrap_or_else(|| given.into());
    let certificates = pki::certificates(&pem, "").ok()?;
    Some(text::to_base64(pki::certificates_pem(&certificates)))
}

/// Whether kubelet could not even find the cluster.
pub fn is_unknown(known: &Settings) -> bool {
    !(known.has(settings::API_SERVER) && known.has(settings::CLUSTER_CERTIFICATE))
}

/// Whether `DescribeCluster` has anything to add.
pub fn is_incomplete(known: &Settings) -> bool {
    is_unknown(known) || !known.has(settings::CLUSTER_DNS)
}

pub fn hybrid_defaults() -> Settings {
    let mut defaults = Settings::of(settings::AUTHENTICATION_MODE, "aws");
    defaults.set(settings::CLOUD_PROVIDER, "");
    defaults.set(settings::SERVER_TLS_BOOTSTRAP, true);
    defaults
}

/// Nothing if the operator has configured the provider, or turned it off.
pub fn ecr_provider(known: &Settings) -> Settings {
    if known.has(&format!("{ECR_PROVIDER}.enabled")) {
        return Settings::default();
    }
    let patterns = [
        "*.dkr.ecr.*.amazonaws.com",
        "*.dkr.ecr.*.amazonaws.com.cn",
        "*.dkr.ecr.*.amazonaws.eu",
        "*.dkr.ecr-fips.*.amazonaws.com",
        "*.dkr.ecr-fips.*.amazonaws.eu",
        "public.ecr.aws",
        // Dual-stack.
        "*.dkr-ecr.*.on.aws",
        "*.dkr-ecr.*.on.amazonwebservices.com.cn",
        "*.dkr-ecr-fips.*.on.aws",
        // The isolated partitions.
        "*.dkr.ecr.*.c2s.ic.gov",
        "*.dkr.ecr.*.sc2s.sgov.gov",
        "*.dkr.ecr.*.cloud.adc-e.uk",
        "*.dkr.ecr.*.csp.hci.ic.gov",
    ];
    Settings::of(
        ECR_PROVIDER,
        json!({"enabled": true, "cache-duration": "12h", "image-patterns": patterns}),
    )
}
