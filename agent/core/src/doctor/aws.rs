//! Whether AWS knows the node, and by the right name.

use super::checks::{Checks, Outcome, answered, fail, pass, skip, warn};
use super::{Evidence, Survey};
use crate::bottlerocket::settings::API_SERVER;
use crate::cluster;
use crate::spec::Provider;
use crate::text::shown;

const REGISTER_AGAIN: &str = "replace the machine, or disable control, empty /local/host-containers/control/ssm, and enable it with a new activation";

pub fn check(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    match survey.provider() {
        Provider::Ssm => activation(survey, evidence, checks),
        Provider::RolesAnywhere => certificate(survey, evidence, checks),
    }
    checks.run("identity", &["credentials", "tls-sts"], || {
        let arn = answered(&evidence.caller_arn)?;
        let (session, name) = (
            arn.rsplit('/').next().unwrap_or_default(),
            survey.node_name.as_deref().unwrap_or_default(),
        );
        let remedy = match survey.provider() {
            Provider::Ssm => "remove any other keys from settings.aws.credentials".into(),
            Provider::RolesAnywhere => {
                format!("give the helper --role-session-name {name}, and let the profile accept it")
            }
        };
        Ok(match session == name {
            true => pass(arn),
            false => fail(
                format!(
                    "AWS knows the node as {}, but its name is {name}",
                    shown(session)
                ),
                remedy,
            ),
        })
    });
    if survey.provider() == Provider::Ssm {
        checks.run("ssm-ping", &["identity"], || {
            // The node works without the permission to ask.
            let status = answered(&evidence.ping).map_err(Outcome::at_most_a_warning)?;
            Ok(match status.as_deref() {
                Some("Online") => pass("SSM sees the instance online"),
                Some(other) => warn(format!("SSM's ping status is {}", shown(other)), "check that the control container runs"),
                None => fail("the instance is not registered with SSM, so its credentials will not be renewed", REGISTER_AGAIN),
            })
        });
    }
    checks.run("cluster-details", &["identity", "tls-eks"], || {
        let described =
            answered(&evidence.described).map_err(|outcome| {
                match cluster::is_unknown(&survey.known) {
                    true => outcome,
                    false => outcome.at_most_a_warning(),
                }
            })?;
        let differs = |url: &&str| {
            !url.trim_end_matches('/')
                .eq_ignore_ascii_case(&described.endpoint)
        };
        Ok(if survey.known.text(API_SERVER).filter(differs).is_some() {
            warn(
                format!("the cluster's endpoint is {}", described.endpoint),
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
    });
}

fn activation(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    checks.run("activation", &["settings", "clock", "tls-ssm"], || {
        let remedy = "check the activation's ID, code, region, expiry and limit: the control container's errors are on the console";
        let unregistered = || fail("the control container has never registered", remedy);
        Ok(pass(format!("registered as {}", survey.node_name.as_ref().ok_or_else(unregistered)?)))
    });
    checks.run("credentials", &["activation"], || {
        let remedy = format!(
            "if `aws ssm describe-instance-information` does not list the node, {REGISTER_AGAIN}"
        );
        let expired = matches!(&evidence.caller_arn, Some(Err(refusal)) if refusal.code == "credentials-expired");
        Ok(if survey.keys.is_none() {
            fail("SSM has supplied no credentials", remedy)
        } else if expired && survey.has_undelivered_keys {
            let stopped = "the agent is not running: check that it is enabled and its image can be pulled";
            let why = evidence.agent.as_ref().map_or(stopped, |status| &status.reason);
            fail("SSM has renewed them, but the host still has expired ones", why.replace('\n', "; "))
        } else if expired {
            fail("they have expired, and SSM has not renewed them", remedy)
        } else {
            pass("SSM has supplied them")
        })
    });
}

fn certificate(survey: &Survey, evidence: &Evidence, checks: &mut Checks) {
    checks.run("certificate", &["settings", "clock"], || {
        let pair = answered(&survey.pair)?;
        let place = survey
            .setup
            .as_ref()
            .map(|setup| setup.paths.certificate.to_string())
            .unwrap_or_default();
        if let Some(finding) = pair
            .expired(survey.now, &place)
            .or(pair.not_yet_valid(survey.now, &place))
        {
            return Err((&finding).into());
        }
        let doubts = pair.doubts(survey.node_name.as_deref().unwrap_or_default(), &place);
        let doubt = pair
            .expiring(survey.now, &place)
            .or(doubts.into_iter().next());
        Ok(doubt.map_or(
            pass(format!("valid until {}", pair.leaf.not_after)),
            |doubt| Outcome::from(&doubt).at_most_a_warning(),
        ))
    });
    checks.run(
        "certificate-chain",
        &["certificate", "tls-rolesanywhere"],
        || match &evidence.session {
            Some(Err(refusal)) if refusal.code == "certificate-untrusted" => Err(refusal.into()),
            Some(Ok(_)) => Ok(pass("it leads to the trust anchor")),
            _ => Ok(skip("Roles Anywhere did not say")),
        },
    );
    checks.run("credentials", &["certificate-chain"], || {
        answered(&evidence.session)?;
        Ok(pass("Roles Anywhere grants a session"))
    });
}
