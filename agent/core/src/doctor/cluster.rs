//! Whether the cluster knows the node, and as it should.

use super::checks::{Checks, Outcome, answered, fail, pass, skip, warn};
use super::{Asked, Evidence, Survey};
use crate::aws::Reply;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{self, items};
use crate::identity;
use crate::provider::pki;
use crate::status::State;
use serde_json::Value;
use std::net::IpAddr;

const SERVING_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-server-current.pem";
const MOST_MINOR_VERSIONS_BEHIND: u32 = 3;

pub fn check(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    let name = survey.node_name.as_deref().unwrap_or_default();
    checks.run("agent", &["identity", "cluster-details"], || {
        let stopped = || {
            warn(
                "it is not running, so nothing is renewed",
                "check that its host container is enabled and its image can be pulled",
            )
        };
        let status = evidence.agent.as_ref().ok_or_else(stopped)?;
        Ok(match status.state {
            State::Configured => pass("it is running, and the node is configured"),
            state => fail(format!("it is {state}"), status.reason.replace('\n', "; ")),
        })
    });
    checks.run("cluster-authentication", &["agent", "tls-cluster"], || {
        let remedy = "create an access entry of type HYBRID_LINUX for the node's role, and check settings.kubernetes.cluster-name";
        if answered(&evidence.self_review)?.status == 401 {
            return Err(fail("the cluster does not accept the node's role", remedy));
        }
        let user = &body(&evidence.self_review)?["status"]["userInfo"];
        let expected = format!("system:node:{name}");
        Ok(match user["username"] == *expected && items(&user["groups"]).any(|group| group == "system:nodes") {
            true => pass(expected),
            false => fail(format!("the cluster knows the node as {}, not as {expected} in system:nodes", user["username"]), remedy),
        })
    });
    node(survey, evidence, name, checks);
    addresses(survey, evidence, checks);
    checks.run("serving-certificate", &["node", "node-ip"], || {
        serving_certificate(survey, name)
    });
    checks.run("version-skew", &["cluster-authentication"], || {
        let minor = |text: &str| {
            text.split(|c: char| !c.is_ascii_digit())
                .next()?
                .parse::<u32>()
                .ok()
        };
        let server = body(&evidence.server_version)?["minor"]
            .as_str()
            .and_then(minor);
        let kubelet = survey
            .os
            .as_ref()?
            .variant_id
            .split_once("k8s-1.")
            .and_then(|(_, rest)| minor(rest));
        let (server, kubelet) = server
            .zip(kubelet)
            .ok_or_else(|| skip("a version is not known"))?;
        let detail = format!("kubelet is 1.{kubelet}, and the cluster 1.{server}");
        Ok(match server.checked_sub(kubelet) {
            Some(0..=MOST_MINOR_VERSIONS_BEHIND) => pass(detail),
            _ => warn(
                detail,
                format!("move to a k8s-1.{server} variant of Bottlerocket"),
            ),
        })
    });
}

fn body(asked: &Asked<Reply>) -> Result<Value, Outcome> {
    match answered(asked)? {
        reply if reply.status < 300 => Ok(reply.json()),
        reply => Err(warn(
            format!("the cluster answered {}", reply.status),
            "run doctor again",
        )),
    }
}

fn node(survey: &Survey, evidence: &Evidence, name: &str, checks: &mut Checks) {
    checks.run("node", &["cluster-authentication"], || {
        if answered(&evidence.node)?.status == 404 {
            let remedy = "reboot, since kubelet registers only when it starts; then read `journalctl -u kubelet` from the admin container";
            return Err(fail(format!("there is no Node {name}"), remedy));
        }
        body(&evidence.node).map(|_| pass(format!("Node {name} exists")))
    });
    checks.run("node-ready", &["node"], || {
        let node = body(&evidence.node)?;
        let ready = items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready");
        let remedy = "install a CNI such as Cilium; if one runs, read `journalctl -u kubelet` from the admin container";
        Ok(match ready.unwrap_or(&Value::Null) {
            ready if ready["status"] == "True" => pass("the Node is Ready"),
            ready => fail(format!("the Node is not Ready: {}", ready["message"]), remedy),
        })
    });
    let recreate = format!("drain the node, run `kubectl delete node {name}`, and reboot it");
    checks.run("provider-id", &["node"], || {
        let found = &body(&evidence.node)?["spec"]["providerID"];
        let wanted = identity::named(&survey.spec, &survey.known, name, survey.region.as_deref())
            .map_err(|f| Outcome::from(&f))?;
        let wanted = wanted.text(settings::PROVIDER_ID).unwrap_or_default();
        let usual = identity::usual_provider_id(&survey.known, name, survey.region.as_deref());
        Ok(match usual {
            _ if found != wanted => fail(
                format!(
                    "the Node has the provider ID {found}, not {wanted}, and keeps it for good"
                ),
                &recreate,
            ),
            Ok(usual) if usual != wanted => warn(
                format!("the Node has {found}, and EKS expects {usual}"),
                format!("set that in settings.kubernetes.provider-id, then {recreate}"),
            ),
            _ => pass(wanted),
        })
    });
    checks.run("labels", &["node"], || {
        let found = &body(&evidence.node)?["metadata"]["labels"];
        // The Node keeps the OS version that it registered with, and only the label's presence counts.
        let has = |key: &str, value: &Value| {
            &found[key] == value
                || (key.starts_with("os.bottlerocket.aws/") && found[key].is_string())
        };
        let lacking: Vec<_> = survey
            .known
            .table(settings::LABELS)
            .filter(|(key, value)| !has(key, value))
            .collect();
        let list: Vec<String> = lacking
            .iter()
            .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
            .collect();
        let outcome = fail(
            format!("the Node lacks {}", list.join(", ")),
            format!(
                "run `kubectl label --overwrite node {name} {}`",
                list.join(" ")
            ),
        );
        Ok(
            match lacking
                .iter()
                .any(|(key, _)| key.starts_with("eks.amazonaws.com/"))
            {
                true => outcome,
                false if lacking.is_empty() => pass("the Node has every label"),
                false => outcome.at_most_a_warning(),
            },
        )
    });
}

fn addresses(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    checks.run("node-ip", &["settings"], || {
        let address = survey
            .known
            .text(settings::NODE_IP)
            .and_then(|ip| ip.parse::<IpAddr>().ok());
        let address = address.ok_or_else(|| skip("it is not set"))?;
        let networks =
            answered(&evidence.described).map_or(&[][..], |cluster| &cluster.node_networks);
        Ok(if evidence.interface.is_none() {
            let remedy =
                "reserve the machine's address in DHCP, and set settings.kubernetes.node-ip to it";
            fail(
                format!("{address} is no longer an address of this machine"),
                remedy,
            )
        } else if !networks.is_empty() && !networks.iter().any(|network| network.contains(&address))
        {
            fail(
                format!("{address} is outside the cluster's remote node networks"),
                "add its network to them, or move the node",
            )
        } else {
            pass(address.to_string())
        })
    });
    checks.run("mtu", &["node-ip"], || {
        let interface = evidence.interface.as_deref().unwrap_or_default();
        let file = survey.host.file(
            &HostPath::known("/sys/class/net")
                .join(interface)
                .join("mtu"),
        );
        let mtu: u32 = file
            .text()
            .trim()
            .parse()
            .map_err(|_| skip("it cannot be read"))?;
        let detail = format!("{interface} has an MTU of {mtu}");
        Ok(match mtu {
            68..=1500 | 8000..=9001 => pass(detail),
            _ => warn(
                detail,
                "have DHCP give one of at most 1500, or of 8000 to 9001",
            ),
        })
    });
    checks.run("vpc-routes", &["cluster-authentication"], || {
        Ok(match evidence.server_addresses.iter().find(|(_, connected)| !connected) {
            Some((address, _)) => warn(format!("{address}, the API server in the VPC, does not answer, so pods cannot reach it"), "route the VPC's CIDR from the node's network, and allow it in the cluster's security group"),
            None if evidence.server_addresses.is_empty() => skip("the cluster lists no addresses"),
            None => pass("the API server answers in the VPC"),
        })
    });
}

fn serving_certificate(survey: &Survey, name: &str) -> Result<Outcome, Outcome> {
    if !survey.known.is_true(settings::SERVER_TLS_BOOTSTRAP)
        || survey.known.has("kubernetes.server-certificate")
    {
        return Err(skip("kubelet does not get one from the cluster"));
    }
    let file = survey.host.file(&HostPath::known(SERVING_CERTIFICATE));
    let found = pki::certificates(file.bytes(), "").unwrap_or_default();
    let certificate = found.first().ok_or_else(|| {
        let remedy = format!("look for {name} in `kubectl get csr`: EKS approves only a hybrid Node with addresses in the remote node networks");
        warn("kubelet has none yet, so `kubectl logs` and `exec` fail", remedy)
    })?;
    let authorities = pki::certificates(
        survey
            .known
            .decoded(settings::CLUSTER_CERTIFICATE)
            .expose()
            .as_bytes(),
        "",
    )
    .unwrap_or_default();
    let renew = format!("delete {SERVING_CERTIFICATE} from the admin container, and reboot");
    Ok(
        if !(certificate.not_before..certificate.not_after).contains(&survey.now) {
            fail(
                format!(
                    "it is valid only from {} to {}",
                    certificate.not_before, certificate.not_after
                ),
                renew,
            )
        } else if !authorities
            .iter()
            .any(|authority| certificate.is_signed_by(authority))
        {
            fail("it is from another cluster", renew)
        } else {
            pass(format!("valid until {}", certificate.not_after))
        },
    )
}
