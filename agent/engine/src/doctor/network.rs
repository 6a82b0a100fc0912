//! The clock, and the way to each endpoint.

use super::checks::{Check, Checks, Judged, Premise, Verdict, fail, pass, skip, warn};
use super::{Destination, Evidence, Survey};
use crate::calls::obstacle::Obstacle;
use hybrid_core::aws::Service;
use hybrid_core::cluster;
use hybrid_core::http::CallError;
use hybrid_core::pki::MOST_SKEW;
use jiff::SignedDuration;

const DOUBTFUL_SKEW: SignedDuration = SignedDuration::from_mins(1);
const NTP: &str = "set settings.ntp.time-servers to servers that the node can reach";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hop {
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
    pub result: Result<Option<SignedDuration>, (Hop, Obstacle)>,
}

/// The checks of the clock, and of the way to each endpoint.
#[derive(Default)]
pub struct Ways {
    pub clock: Premise,
    pub provider: Premise,
    pub eks: Premise,
    pub cluster: Premise,
}

struct Way<'a> {
    target: &'a Destination,
    probe: &'a Probe,
}

pub fn check(settings: &Premise, checks: &mut Checks) -> Ways {
    let (survey, evidence) = (checks.survey, checks.evidence);
    let probed = survey.targets.iter().zip(&evidence.probes);
    let all = Vec::from_iter(probed.map(|(target, probe)| Way { target, probe }));
    let worst_at = |stage| {
        let stops = all.iter().filter_map(|way| way.stopped_at(stage, survey));
        let stops = stops.filter(|outcome| outcome.result != Verdict::Skip);
        stops.min_by_key(|outcome| outcome.result != Verdict::Fail)
    };
    let mut ways = Ways {
        clock: checks.run("clock", &[settings], clock),
        ..Ways::default()
    };
    let proxy = checks.run("proxy", &[settings], |_, _| {
        let fine = match all.iter().find_map(|way| way.probe.proxy.as_ref()) {
            Some(proxy) => format!("{proxy} passes requests on"),
            None => "none is used".into(),
        };
        Ok(worst_at(Hop::Proxy).unwrap_or(pass(fine)))
    });
    let dns = checks.run("dns", &[&proxy], |_, _| {
        Ok(worst_at(Hop::Dns).unwrap_or(pass("every name that the node needs resolves")))
    });
    for way in &all {
        let judge = |stage, fine: &str| {
            let otherwise = match way.probe.result {
                Ok(_) | Err((Hop::Tls, _)) => pass(format!("{} {fine}", way.probe.address)),
                Err(_) => skip("the connection did not get this far"),
            };
            Ok(way.stopped_at(stage, survey).unwrap_or(otherwise))
        };
        let name = |layer| format!("{layer}-{}", way.target);
        let tcp = checks.run(&name("tcp"), &[&dns], |_, _| {
            judge(Hop::Tcp, "takes connections")
        });
        let tls = checks.run(&name("tls"), &[&tcp], |_, _| judge(Hop::Tls, "is trusted"));
        match way.target {
            Destination::Aws(Service::Ssm | Service::RolesAnywhere, _) => ways.provider = tls,
            Destination::Aws(Service::Eks, _) => ways.eks = tls,
            Destination::Aws(Service::Sts, _) => {}
            Destination::Cluster => ways.cluster = tls,
        }
    }
    ways
}

/// Bottlerocket pulls each image anew at every start, so a container that runs proves nothing.
pub fn registry(_: &Survey, evidence: &Evidence) -> Judged {
    let remedy = "the container cannot start again, nor after a reboot; check the image's name, the registry or its mirror, and its login and CA";
    let failures = evidence
        .images
        .iter()
        .filter_map(|found| found.as_ref().err());
    Ok(
        match failures.min_by_key(|error| matches!(error, CallError::Busy(_))) {
            Some(CallError::Busy(why)) => warn(why.problem(), "run doctor again"),
            Some(error) => fail(error.finding().problem(), remedy),
            None if evidence.images.is_empty() => skip("no image comes from outside private ECR"),
            None => pass("it has the image of every host container"),
        },
    )
}

fn clock(_: &Survey, evidence: &Evidence) -> Judged {
    let mut probes = evidence.probes.iter();
    let skew = probes.find_map(|probe| probe.result.clone().ok()?);
    let skew = skew.ok_or_else(|| skip("no server told its time"))?;
    let side = if skew.is_negative() {
        "behind"
    } else {
        "ahead"
    };
    let minutes = (skew.abs().as_secs() + 30) / 60;
    let detail = format!("the node's clock is about {minutes} min {side}");
    Ok(match skew.abs() {
        skew if skew > MOST_SKEW => fail(detail, NTP),
        skew if skew > DOUBTFUL_SKEW => warn(detail, NTP),
        _ => pass("it is within a minute of the server's"),
    })
}

impl Way<'_> {
    /// `None` unless the way ended at this stage.
    fn stopped_at(&self, stage: Hop, survey: &Survey) -> Option<Check> {
        let (_, why) = self
            .probe
            .result
            .as_ref()
            .err()
            .filter(|(at, _)| *at == stage)?;
        let address = &self.probe.address;
        let detail = match self.probe.proxy.as_ref().filter(|_| stage == Hop::Proxy) {
            Some(proxy) => {
                format!("{address}: the proxy at {proxy} does not pass the request on ({why})")
            }
            None => format!("{address}: {why}"),
        };
        Some(match self.target {
            // Kubelet signs its token offline, and it is the cluster that calls STS.
            Destination::Aws(Service::Sts, _) => {
                skip(format!("a node needs no way to STS ({detail})"))
            }
            Destination::Aws(Service::Eks, _) if !cluster::is_unknown(&survey.known) => {
                warn(detail, self.remedy(stage, why))
            }
            _ => fail(detail, self.remedy(stage, why)),
        })
    }

    fn remedy(&self, stage: Hop, why: &Obstacle) -> &'static str {
        match (stage, why, self.target) {
            (Hop::Proxy, Obstacle::ProxyRefusal(403), _) => {
                "have the proxy allow this host, and check the user name and password in settings.network.https-proxy"
            }
            (Hop::Proxy, ..) => {
                "check settings.network.https-proxy and its password, and that the proxy allows this host"
            }
            (Hop::Dns, ..) => {
                "check the name, and the servers from DHCP or settings.dns.name-servers"
            }
            (Hop::Tcp, ..) => {
                "open the route and firewall to it, or set settings.network.https-proxy"
            }
            (_, Obstacle::CertificateExpired | Obstacle::CertificateNotYetValid, _) => NTP,
            _ if !why.is_about_a_certificate() => "check for a firewall or a low MTU on the way",
            (Hop::Tls, _, Destination::Cluster) => {
                "set settings.kubernetes.cluster-certificate to this cluster's CA"
            }
            (Hop::Tls, _, Destination::Aws(..)) => {
                "if a proxy inspects TLS, add its CA to settings.pki with trusted = true"
            }
        }
    }
}
