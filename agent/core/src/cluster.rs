//! What a hybrid node must know of its cluster, and what VMware variants do not default to.

use crate::settings::{self, Settings};
use ipnet::IpNet;
use serde_json::json;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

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
    ];
    Settings::of(
        ECR_PROVIDER,
        json!({"enabled": true, "cache-duration": "12h", "image-patterns": patterns}),
    )
}
