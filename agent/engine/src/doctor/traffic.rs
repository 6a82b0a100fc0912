//! Whether pods' traffic, `kubectl logs` and `exec` will work on a node that has joined.

use super::checks::{Judged, answered, fail, pass, skip, warn};
use super::{Evidence, Survey};
use hybrid_core::bottlerocket::kubelet::SERVING_CERTIFICATE;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{CLUSTER_CERTIFICATE, NODE_IP, SERVER_TLS_BOOTSTRAP};
use hybrid_core::pki;
use std::net::IpAddr;

fn address(survey: &Survey) -> Option<IpAddr> {
    survey.known.text(NODE_IP)?.parse().ok()
}

/// The name of the network interface that has the node's address.
fn interface(survey: &Survey) -> Option<String> {
    let (wanted, all) = (address(survey)?, survey.host.addresses()?);
    let found = all.into_iter().find(|own| own.network.addr() == wanted);
    found.map(|own| own.interface)
}

pub fn node_ip(survey: &Survey, evidence: &Evidence) -> Judged {
    let address = address(survey).ok_or_else(|| skip("it is not set"))?;
    survey
        .host
        .addresses()
        .ok_or_else(|| skip("the machine's addresses cannot be listed"))?;
    let networks = answered(&evidence.described).map_or(&[][..], |cluster| &cluster.node_networks);
    Ok(if interface(survey).is_none() {
        fail(
            format!("{address} is no longer an address of this machine"),
            "the agent takes a new address from DHCP within five minutes; if it warns with address-lost instead, do as that says",
        )
    } else if !networks.is_empty() && !networks.iter().any(|network| network.contains(&address)) {
        fail(
            format!("{address} is outside the cluster's remote node networks"),
            "add its network to them, or move the node",
        )
    } else {
        pass(address.to_string())
    })
}

pub fn mtu(survey: &Survey, _: &Evidence) -> Judged {
    let interface = &interface(survey).unwrap_or_default();
    let path = HostPath::known("/sys/class/net")
        .join(interface)
        .join("mtu");
    let mtu = survey.host.file(&path).text().trim().parse();
    let mtu: u32 = mtu.map_err(|_| skip("it cannot be read"))?;
    let detail = format!("{interface} has an MTU of {mtu}");
    Ok(match mtu {
        68..=1500 | 8000..=9001 => pass(detail),
        _ => warn(
            detail,
            "have DHCP give one of at most 1500, or of 8000 to 9001",
        ),
    })
}

pub fn vpc_routes(_: &Survey, evidence: &Evidence) -> Judged {
    let addresses = &evidence.server_addresses;
    Ok(match addresses.iter().find(|(_, connected)| !connected) {
        Some((address, _)) => warn(
            format!(
                "{address}, the API server in the VPC, does not answer, so pods cannot reach it"
            ),
            "route the VPC's CIDR from the node's network, \
             and allow it in the cluster's security group",
        ),
        None if addresses.is_empty() => skip("the cluster lists no addresses"),
        None => pass("the API server answers in the VPC"),
    })
}

pub fn serving_certificate(survey: &Survey, _: &Evidence) -> Judged {
    let known = &survey.known;
    if !known.is_true(SERVER_TLS_BOOTSTRAP) || known.has("kubernetes.server-certificate") {
        return Err(skip("kubelet does not get one from the cluster"));
    }
    let certificates = |pem: &[u8]| pki::certificates(pem, "").unwrap_or_default();
    let file = survey.host.file(&HostPath::known(SERVING_CERTIFICATE));
    let Some(certificate) = certificates(file.bytes()).into_iter().next() else {
        let remedy = format!(
            "look for {} in `kubectl get csr`: \
             EKS approves only a hybrid Node with addresses in the remote node networks",
            survey.name()
        );
        let detail = "kubelet has none yet, so `kubectl logs` and `exec` fail";
        return Err(warn(detail, remedy));
    };
    let authorities = certificates(known.decoded(CLUSTER_CERTIFICATE).expose().as_bytes());
    let (from, to) = (certificate.not_before, certificate.not_after);
    let renew = format!(
        "replace the VM, or delete {SERVING_CERTIFICATE} from the admin container and reboot"
    );
    Ok(if !certificate.is_valid_at(survey.now) {
        fail(format!("it is valid only from {from} to {to}"), renew)
    } else if !authorities.iter().any(|ca| certificate.is_signed_by(ca)) {
        fail("it is from another cluster", renew)
    } else {
        pass(format!("valid until {to}"))
    })
}
