//! Whether AWS knows the node, and by the right name.

use super::checks::{Check, Checks, Judged, Premise, answered, fail, pass, skip, warn};
use super::network::Ways;
use super::{Asked, Evidence, START_THE_AGENT, Survey};
use hybrid_core::cluster;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::claim::Claim;
use hybrid_core::identity::ssm;
use hybrid_core::spec::Provider;
use hybrid_core::text::redacted;

const REGISTER_AGAIN: &str = "replace the machine, or disable control, \
    empty /local/host-containers/control/ssm, and enable it with a new activation";

/// Gives the last of the checks, on which those of the cluster depend.
pub fn check(settings: &Premise, ways: &Ways, checks: &mut Checks) -> Premise {
    let by_ssm = checks.survey.provider() == Provider::Ssm;
    let credentials = if by_ssm {
        let registered = checks.run(
            "activation",
            &[settings, &ways.clock, &ways.provider],
            activation,
        );
        let same_machine = checks.run("ssm-fingerprint", &[&registered], fingerprint);
        checks.run("credentials", &[&same_machine], ssm_credentials)
    } else {
        let valid = checks.run("certificate", &[settings, &ways.clock], certificate);
        let trusted = checks.run("certificate-chain", &[&valid, &ways.provider], chain);
        checks.run("credentials", &[&trusted], |_, evidence| {
            answered(&evidence.session).map(|_| pass("Roles Anywhere grants a session"))
        })
    };
    let named = checks.run("identity", &[&credentials], identity);
    if by_ssm {
        checks.run("ssm-ping", &[&named], ping);
    }
    checks.run("cluster-details", &[&named, &ways.eks], cluster_details)
}

fn activation(survey: &Survey, _: &Evidence) -> Judged {
    let remedy = "check the activation's ID, code, region, expiry and limit: \
                  the control container's errors are on the console";
    Ok(match &survey.node_name {
        Some(name) => pass(format!("registered as {name}")),
        None => fail("the control container has never registered", remedy),
    })
}

fn fingerprint(survey: &Survey, _: &Evidence) -> Judged {
    let Some(at) = ssm::fingerprint_changed_at(survey.host) else {
        return Ok(pass("the SSM agent has found no change of hardware"));
    };
    // The times of files prove little after a restore or a wrong clock. A later fetch settles it.
    if survey
        .controls_keys()
        .is_some_and(|issued| issued.retrieved_at > at)
    {
        return Ok(pass(
            "SSM has accepted the machine since its fingerprint was written",
        ));
    }
    let detail = format!(
        "the SSM agent made a new hardware fingerprint at {at:.0}, after it had registered, so SSM \
         refuses to renew the credentials (MachineFingerprintDoesNotMatch)"
    );
    Err(fail(
        detail,
        format!("undoing the change does not help: {REGISTER_AGAIN}"),
    ))
}

fn ssm_credentials(survey: &Survey, evidence: &Evidence) -> Judged {
    let remedy = format!(
        "read the control container's errors on the console; if they say MachineFingerprintDoesNotMatch \
         (a changed hardware fingerprint), or `aws ssm describe-instance-information` does not list the node, {REGISTER_AGAIN}"
    );
    let Some(keys) = &survey.keys else {
        return Err(fail("SSM has supplied no credentials", remedy));
    };
    let controls = survey.controls_keys();
    // Any one service may be closed to the node.
    fn says_expired<T>(asked: &Asked<T>) -> bool {
        matches!(asked, Some(Err(failure)) if failure.is(Code::CredentialsExpired))
    }
    let expired = says_expired(&evidence.caller_arn)
        || says_expired(&evidence.ping)
        || says_expired(&evidence.described)
        || controls.is_some_and(|issued| issued.keys == *keys && issued.expires_at <= survey.now);
    let has_newer =
        controls.is_some_and(|issued| issued.keys != *keys && issued.expires_at > survey.now);
    Ok(if expired && has_newer {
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

fn certificate(survey: &Survey, _: &Evidence) -> Judged {
    let certified = survey.claim.as_ref().and_then(Claim::certified);
    let certified = certified.ok_or_else(|| skip("there is no pair to look at"))?;
    if survey.spec.enrolls() && certified.pair.is_err() {
        return Err(fail(
            "the node has not enrolled yet",
            "see the checks `ca` and `renewal`",
        ));
    }
    match certified
        .findings(&survey.spec, &survey.known, survey.name(), survey.now)
        .first()
    {
        Some(worst) => Ok(worst.into()),
        None if certified.setup.has_tpm_key() => Err(skip(
            "it is in date, but its key is in the TPM, so only kubelet can try it with AWS",
        )),
        None => Ok(pass(format!(
            "valid until {}",
            certified.request.as_ref()?.pair.leaf.not_after
        ))),
    }
}

fn chain(_: &Survey, evidence: &Evidence) -> Judged {
    match &evidence.session {
        Some(Err(refusal)) if refusal.is(Code::CertificateUntrusted) => Err(refusal.into()),
        Some(Ok(_)) => Ok(pass("it leads to the trust anchor")),
        _ => Ok(skip("Roles Anywhere did not say")),
    }
}

fn identity(survey: &Survey, evidence: &Evidence) -> Judged {
    if matches!(&evidence.caller_arn, Some(Err(failure)) if !is_about_the_keys(failure)) {
        return Ok(skip(
            "STS does not say, so `cluster-authentication` checks the name",
        ));
    }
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

/// STS lets anyone ask who they are, so any other failure is on the way to it.
fn is_about_the_keys(failure: &Finding) -> bool {
    [Code::AwsRefused, Code::CredentialsExpired, Code::ClockSkew]
        .into_iter()
        .any(|code| failure.is(code))
}

fn ping(_: &Survey, evidence: &Evidence) -> Judged {
    // The node works without the permission to ask.
    let status = answered(&evidence.ping).map_err(Check::at_most_a_warning)?;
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
    Ok(if described.node_networks.is_empty() {
        fail(
            "the cluster has no remote node networks",
            "enable hybrid nodes on it, with the nodes' CIDR",
        )
    } else if let Some(difference) = described.differences(&survey.known).first() {
        difference.into()
    } else {
        pass("the cluster takes hybrid nodes, and the node has its endpoint and CA")
    })
}
