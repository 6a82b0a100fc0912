//! The clock, and the way to each endpoint.

use super::checks::{Checks, Outcome, fail, pass, skip, warn};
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
    let probes = || survey.targets.iter().zip(&evidence.probes);
    // Only discovery depends on the EKS API.
    let weigh = |target: &Target, outcome: Outcome| match target {
        Target::Aws(Service::Eks, _) if !cluster::is_unknown(&survey.known) => {
            outcome.at_most_a_warning()
        }
        _ => outcome,
    };
    let stopped_at = |stage, remedy: &str| {
        let outcomes = probes().filter_map(|(target, probe)| match &probe.result {
            Err((at, why)) if *at == stage => Some(weigh(
                target,
                fail(format!("{}: {why}", probe.address), remedy),
            )),
            _ => None,
        });
        outcomes.min_by_key(|outcome| outcome.0 != super::Verdict::Fail)
    };

    checks.run("clock", &["settings"], || {
        let skew = evidence
            .probes
            .iter()
            .find_map(|probe| probe.result.clone().ok()?);
        let skew = skew.ok_or_else(|| skip("no server told its time"))?;
        let side = if skew.is_negative() {
            "behind"
        } else {
            "ahead"
        };
        let detail = format!(
            "the node's clock is about {} min {side}",
            (skew.abs().as_secs() + 30) / 60
        );
        Ok(match skew.abs() {
            skew if skew > FATAL_SKEW => fail(detail, NTP),
            skew if skew > DOUBTFUL_SKEW => warn(detail, NTP),
            _ => pass("it is within a minute of the server's"),
        })
    });
    checks.run("proxy", &["settings"], || {
        let remedy = "check settings.network.https-proxy and its password, and that the proxy allows this host";
        let proxy = evidence.probes.iter().find_map(|probe| probe.proxy.as_ref());
        let fine = proxy.map_or("none is used".into(), |proxy| format!("{proxy} passes requests on"));
        Ok(stopped_at(Stage::Proxy, remedy).unwrap_or(pass(fine)))
    });
    checks.run("dns", &["proxy"], || {
        let remedy = "check the name, and the servers from DHCP or settings.dns.name-servers";
        Ok(stopped_at(Stage::Dns, remedy).unwrap_or(pass("every name resolves")))
    });
    for (target, probe) in probes() {
        let judge = |stage, fine: &str, remedy: &dyn Fn(&str) -> &'static str| match &probe.result {
            Err((at, why)) if *at == stage => Ok(weigh(
                target,
                fail(format!("{}: {why}", probe.address), remedy(why)),
            )),
            Err((at, _)) if *at != Stage::Tls => Err(skip("the connection did not get this far")),
            _ => Ok(pass(format!("{} {fine}", probe.address))),
        };
        let tcp = format!("tcp-{}", target.name());
        checks.run(&tcp, &["dns"], || {
            judge(
                Stage::Tcp,
                "takes connections",
                &|_| "open the route and firewall to it, or set settings.network.https-proxy",
            )
        });
        checks.run(&format!("tls-{}", target.name()), &[&tcp], || {
            judge(Stage::Tls, "is trusted", &|why| match target {
                _ if why.contains("expired") || why.contains("not valid yet") => NTP,
                _ if !why.contains("certificate") => "check for a firewall or a low MTU on the way",
                Target::Cluster => {
                    "set settings.kubernetes.cluster-certificate to this cluster's CA"
                }
                Target::Aws(..) => {
                    "if a proxy inspects TLS, add its CA to settings.pki with trusted = true"
                }
            })
        });
    }
}
