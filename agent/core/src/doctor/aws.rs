//! Whether AWS knows the node, and by the right name.

use super::checks::{Checks, Judged, Outcome, answered, fail, pass, skip, warn};
use super::{Evidence, START_THE_AGENT, Survey};
use crate::bottlerocket::settings::API_SERVER;
use crate::cluster;
use crate::finding::Code;
use crate::spec::Provider;
use crate::text::redacted;

const REGISTER_AGAIN: &str = "replace the machine, or disable control, \
    empty /local/host-containers/control/ssm, and enable it with a new activation";

pub fn check(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    let by_ssm = survey.provider() == Provider::Ssm;
    if by_ssm {
        checks.run("activation", &["settings", "clock", "tls-ssm"], || {
            activation(survey)
        });
        checks.run("credentials", &["activation"], || {
            ssm_credentials(survey, evidence)
        });
    } else {
        checks.run("certificate", &["settings", "clock"], || {
            certificate(survey)
        });
        checks.run(
            "certificate-chain",
            &["certificate", "tls-rolesanywhere"],
            || chain(evidence),
        );
        checks.run("credentials", &["certificate-chain"], || {
            answered(&evidence.session).map(|_| pass("Roles Anywhere grants a session"))
        });
    }
    checks.run("identity", &["credentials", "tls-sts"], || {
        identity(survey, evidence)
    });
    if by_ssm {
        checks.run("ssm-ping", &["identity"], || ping(evidence));
    }
    checks.run("cluster-details", &["identity", "tls-eks"], || {
        cluster_details(survey, evidence)
    });
}

fn activation(survey: &Survey) -> Judged {
    let remedy = "check the activation's ID, code, region, expiry and limit: \
                  the control container's errors are on the console";
    Ok(match &survey.node_name {
        Some(name) => pass(format!("registered as {name}")),
        None => fail("the control container has never registered", remedy),
    })
}

fn ssm_credentials(survey: &Survey, evidence: &Evidence) -> Judged {
    let remedy = format!(
        "if `aws ssm describe-instance-information` does not list the node, {REGISTER_AGAIN}"
    );
    let refusal = evidence
        .caller_arn
        .as_ref()
        .and_then(|arn| arn.as_ref().err());
    let expired = refusal.is_some_and(|refusal| refusal.is(Code::CredentialsExpired));
    Ok(if survey.keys.is_none() {
        fail("SSM has supplied no credentials", remedy)
    } else if expired && survey.has_undelivered_keys {
        let why = match &evidence.agent {
            Some(status) => status.reason.replace('\n', "; "),
            None => format!("the agent is not running: {START_THE_AGENT}"),
        };
        fail(
            "SSM has renewed them, but the host still has expired ones",
            why,
        )
    } else if expired {
        fail("they have expired, and SSM has not renewed them", remedy)
    } else {
        pass("SSM has supplied them")
    })
}

fn certificate(survey: &Survey) -> Judged {
    let (pair, now) = (answered(&survey.pair)?, survey.now);
    let path = survey.setup.as_ref().map(|setup| &setup.paths.certificate);
    let place = &path.map(ToString::to_string).unwrap_or_default();
    if let Some(finding) = pair.expired(now, place).or(pair.not_yet_valid(now, place)) {
        return Err((&finding).into());
    }
    let doubts = pair.warnings(survey.name(), place);
    Ok(
        match pair.expiring(now, place).as_ref().or(doubts.first()) {
            Some(doubt) => Outcome::from(doubt).at_most_a_warning(),
            None => pass(format!("valid until {}", pair.leaf.not_after)),
        },
    )
}

fn chain(evidence: &Evidence) -> Judged {
    match &evidence.session {
        Some(Err(refusal)) if refusal.is(Code::CertificateUntrusted) => Err(refusal.into()),
        Some(Ok(_)) => Ok(pass("it leads to the trust anchor")),
        _ => Ok(skip("Roles Anywhere did not say")),
    }
}

fn identity(survey: &Survey, evidence: &Evidence) -> Judged {
    let (arn, name) = (answered(&evidence.caller_arn)?, survey.name());
    let session = arn.rsplit('/').next().unwrap_or_default();
    if session == name {
        return Ok(pass(arn));
    }
    let remedy = match survey.provider() {
        Provider::Ssm => "remove any other keys from settings.aws.credentials".into(),
        Provider::RolesAnywhere => {
            format!("give the helper --role-session-name {name}, and let the profile accept it")
        }
    };
    let session = redacted(session);
    let detail = format!("AWS knows the node as {session}, but its name is {name}");
    Err(fail(detail, remedy))
}

fn ping(evidence: &Evidence) -> Judged {
    // The node works without the permission to ask.
    let status = answered(&evidence.ping).map_err(Outcome::at_most_a_warning)?;
    Ok(match status.as_deref() {
        Some("Online") => pass("SSM sees the instance online"),
        Some(other) => warn(
            format!("SSM's ping status is {}", redacted(other)),
            "check that the control container runs",
        ),
        None => fail(
            "the instance is not registered with SSM, so its credentials will not be renewed",
            REGISTER_AGAIN,
        ),
    })
}

fn cluster_details(survey: &Survey, evidence: &Evidence) -> Judged {
    let described = match answered(&evidence.described) {
        Err(outcome) if !cluster::is_unknown(&survey.known) => Err(outcome.at_most_a_warning()),
        answer => answer,
    }?;
    let endpoint = &described.endpoint;
    let differs = |url: &str| !url.trim_end_matches('/').eq_ignore_ascii_case(endpoint);
    Ok(if survey.known.text(API_SERVER).is_some_and(differs) {
        warn(
            format!("the cluster's endpoint is {endpoint}"),
            "set settings.kubernetes.api-server to it",
        )
    } else if described.node_networks.is_empty() {
        fail(
            "the cluster has no remote node networks",
            "enable hybrid nodes on it, with the nodes' CIDR",
        )
    } else {
        pass("the cluster takes hybrid nodes")
    })
}
