//! The clock, and the way to each endpoint.

use super::checks::{Checks, Judged, Outcome, Verdict, fail, pass, skip, warn};
use super::{Evidence, Survey, Target};
use crate::aws::Service;
use crate::cluster;
use jiff::SignedDuration;

/// What AWS allows between a signature's time and its own.
const FATAL_SKEW: SignedDuration = SignedDuration::from_mins(5);
const DOUBTFUL_SKEW: SignedDuration = SignedDuration::from_mins(1);
const NTP: &str = "set settings.ntp.time-servers to servers that the node can reach";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Proxy,
    Dns,
    Tcp,
    Tls,
}

#[derive(Clone, Debug)]
pub struct Probe {
    /// The host and port.
    pub address: String,
    /// The same of the proxy, if the way leads through it.
    pub proxy: Option<String>,
    /// How far the node's clock is ahead of the server's, or where and why the attempt ended.
    pub result: Result<Option<SignedDuration>, (Stage, String)>,
}

pub fn check(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    let ways = || survey.targets.iter().zip(&evidence.probes);
    let worst_at = |stage| {
        let stops = ways().filter_map(|(target, probe)| stopped_at(stage, survey, target, probe));
        stops.min_by_key(|outcome| outcome.0 != Verdict::Fail)
    };
    checks.run("clock", &["settings"], || clock(&evidence.probes));
    checks.run("proxy", &["settings"], || {
        let fine = match ways().find_map(|(_, probe)| probe.proxy.as_ref()) {
            Some(proxy) => format!("{proxy} passes requests on"),
            None => "none is used".into(),
        };
        Ok(worst_at(Stage::Proxy).unwrap_or(pass(fine)))
    });
    checks.run("dns", &["proxy"], || {
        Ok(worst_at(Stage::Dns).unwrap_or(pass("every name resolves")))
    });
    for (target, probe) in ways() {
        let judge = |stage, fine: &str| {
            let otherwise = match probe.result {
                Ok(_) | Err((Stage::Tls, _)) => pass(format!("{} {fine}", probe.address)),
                Err(_) => skip("the connection did not get this far"),
            };
            Ok(stopped_at(stage, survey, target, probe).unwrap_or(otherwise))
        };
        let [tcp, tls] = ["tcp", "tls"].map(|layer| format!("{layer}-{}", target.name()));
        checks.run(&tcp, &["dns"], || judge(Stage::Tcp, "takes connections"));
        checks.run(&tls, &[&tcp], || judge(Stage::Tls, "is trusted"));
    }
}

fn clock(probes: &[Probe]) -> Judged {
    let skew = probes.iter().find_map(|probe| probe.result.clone().ok()?);
    let skew = skew.ok_or_else(|| skip("no server told its time"))?;
    let side = if skew.is_negative() {
        "behind"
    } else {
        "ahead"
    };
    let minutes = (skew.abs().as_secs() + 30) / 60;
    let detail = format!("the node's clock is about {minutes} min {side}");
    Ok(match skew.abs() {
        skew if skew > FATAL_SKEW => fail(detail, NTP),
        skew if skew > DOUBTFUL_SKEW => warn(detail, NTP),
        _ => pass("it is within a minute of the server's"),
    })
}

/// `None` unless the way to `target` ended at this stage.
fn stopped_at(stage: Stage, survey: &Survey, target: &Target, probe: &Probe) -> Option<Outcome> {
    let (_, why) = probe.result.as_ref().err().filter(|(at, _)| *at == stage)?;
    let outcome = fail(
        format!("{}: {why}", probe.address),
        remedy(stage, target, why),
    );
    // Only discovery depends on the EKS API.
    let is_eks = matches!(target, Target::Aws(Service::Eks, _));
    Some(match is_eks && !cluster::is_unknown(&survey.known) {
        true => outcome.at_most_a_warning(),
        false => outcome,
    })
}

fn remedy(stage: Stage, target: &Target, why: &str) -> &'static str {
    match (stage, target) {
        (Stage::Proxy, _) => {
            "check settings.network.https-proxy and its password, \
             and that the proxy allows this host"
        }
        (Stage::Dns, _) => "check the name, and the servers from DHCP or settings.dns.name-servers",
        (Stage::Tcp, _) => "open the route and firewall to it, or set settings.network.https-proxy",
        _ if why.contains("expired") || why.contains("not valid yet") => NTP,
        _ if !why.contains("certificate") => "check for a firewall or a low MTU on the way",
        (Stage::Tls, Target::Cluster) => {
            "set settings.kubernetes.cluster-certificate to this cluster's CA"
        }
        (Stage::Tls, Target::Aws(..)) => {
            "if a proxy inspects TLS, add its CA to settings.pki with trusted = true"
        }
    }
}
