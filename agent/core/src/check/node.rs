//! The agent's own rules, applied to user-data and to the settings around it.

use super::{Report, advice, containers, summary};
use crate::aws::{Endpoints, Service};
use crate::bottlerocket::host::NoHost;
use crate::bottlerocket::settings::{self, Settings};
use crate::bottlerocket::variant::Build;
use crate::cluster;
use crate::finding::Finding;
use crate::finding::{Code, Findings};
use crate::identity::claim::Claim;
use crate::identity::{self, helper};
use crate::spec::{Provider, Spec};
use crate::text::redacted;
use crate::userdata::{Checked, Context};

/// `is_whole` says that the context's settings are all that the machine will get.
pub fn check(
    checked: Checked,
    context: &Context,
    build: Build,
    is_whole: bool,
    report: &mut Report,
) {
    let findings = &mut report.findings;
    findings.absorb(checked.findings);
    let Some(spec) = checked.spec else {
        return;
    };
    let given = context.settings;
    let claim = findings.keep(Claim::wanted(&spec, given, &NoHost));
    let name = claim
        .as_ref()
        .and_then(|claim| roles_anywhere(&spec, claim, context, is_whole, findings));
    let region = claim.and_then(|claim| claim.region);
    if let Some(activation) = &spec.activation {
        containers::compare_region(activation, &spec.over(given), context.origin, findings);
    }
    if is_whole {
        containers::check_beside(&spec, given, findings);
        cluster(&spec, given, build, findings);
        findings.keep(fips(&spec, given, build, region.as_deref()));
        provider_id(&spec, given, name.as_deref(), region.as_deref(), findings);
    } else {
        findings.add_all(advice::on_user_data(&spec, given, build));
    }
    report
        .summary
        .extend(summary::of(&spec, given, name.as_deref()));
}

/// Gives the node's name, if it joins by Roles Anywhere and that can be told.
fn roles_anywhere(
    spec: &Spec,
    claim: &Claim,
    context: &Context,
    is_whole: bool,
    findings: &mut Findings,
) -> Option<String> {
    let (given, certified) = (context.settings, claim.certified()?);
    let setup = &certified.setup;
    if setup.has_tpm_key() {
        findings.keep(certified.command.clone());
        let name = findings.keep(claim.name.clone())?;
        let of_certificate = certified.findings(spec, &spec.over(given), &name, context.now);
        findings.add_all(setup.faults(&name, true));
        findings.add_all(setup.warnings(&name));
        findings.add_all(of_certificate);
        return Some(name);
    }
    // With neither a pair nor a helper, both may come with other settings, as for a pool.
    if (is_whole && spec.pair.is_some()) || setup.helper.is_some() {
        findings.keep(certified.command.clone());
    }
    if spec.pair.is_none() && !spec.enrolls() {
        let cause = format!(
            "there is no certificate and key here, so the node waits for {}",
            setup.paths.key
        );
        let remedy = "add them to write_files at the paths that the helper or NodeConfig names, unless something else puts them on the host";
        findings.warn(Code::NoPair.at(context.origin, cause, remedy));
    } else if !setup.paths.survive_reboots() {
        let cause = "a reboot empties the pair's directory, so the node stays out until the agent's image is pulled";
        findings.warn(Code::PairInMemory.at(helper::PLACE, cause, "name paths under /var/lib"));
    }
    let name = claim.name.clone();
    // The name may come with a pair that is not here, or with settings that are not.
    let is_certain =
        setup.flag(helper::SESSION_NAME).is_some() || (is_whole && spec.pair.is_some());
    let name = if is_certain {
        findings.keep(name)?
    } else {
        name.ok()?
    };
    if let Some(pair) = &spec.pair {
        findings.add_all(pair.warnings(&name, context.origin));
        findings.add_all(pair.leaf.not_yet_valid(context.now, context.origin));
        // Nothing renews it, so a short life is no excuse.
        findings.add_all(pair.leaf.ends_within_a_month(context.now, context.origin));
    }
    findings.add_all(setup.warnings(&name));
    findings.add_all(setup.faults(&name, true));
    if let Some(other) = given
        .text(settings::NODE_NAME)
        .filter(|other| *other != name)
    {
        let cause = format!(
            "the agent replaces `{}` with the session name, {name}",
            redacted(other)
        );
        let place = format!("settings.{}", settings::NODE_NAME);
        findings.warn(Code::NameMismatch.at(place, cause, "make them equal"));
    }
    Some(name)
}

/// What is unset has its variant's default, or else VMware's.
fn cluster(spec: &Spec, given: &Settings, build: Build, findings: &mut Findings) {
    let mut known = Settings::of(settings::CLOUD_PROVIDER, "external");
    if build.is_aws() {
        known.set(settings::CONTROL_ENABLED, true);
    } else {
        known.set(settings::AUTHENTICATION_MODE, "tls");
        known.set(settings::SERVER_TLS_BOOTSTRAP, false);
    }
    known.overlay(&spec.over(given));
    findings.add_all(advice::on_machine(spec, &known, build));
    if spec.settings.is_none() && !build.is_aws() && !cluster::ecr_provider(given).is_empty() {
        findings.warn(Code::NoImageProvider.at(
            "settings.kubernetes.credential-providers",
            "VMware variants set up no ECR credential provider, so pods cannot pull from private ECR, where EKS's add-ons are",
            "add ecr-credential-provider with enabled = true and image-patterns = [\"*.dkr.ecr.*.amazonaws.com\"], or give the agent a NodeConfig",
        ));
    }
}

/// A FIPS variant asks for those endpoints unless `aws.config` is given.
fn fips(spec: &Spec, given: &Settings, build: Build, region: Option<&str>) -> Result<(), Finding> {
    let known = spec.over(given);
    // A pool's settings have no way to join, and its nodes' own may have that file.
    let is_whole =
        spec.activation.is_some() || spec.role.is_some() || known.has(settings::CONTROL_USER_DATA);
    let is_asked_for = Endpoints::of(&known).fips
        || (is_whole && build.has_fips() && !known.has(settings::CONFIG));
    let service = match spec.provider {
        Provider::Ssm => Service::Ssm,
        Provider::RolesAnywhere => Service::RolesAnywhere,
    };
    match known.text(settings::REGION).or(region) {
        Some(region) if is_asked_for && !service.has_fips_in(region) => {
            let cause = format!(
                "the node would ask for the FIPS endpoint of {service}, and {} has none",
                redacted(region)
            );
            Err(Code::NoFips.at(
                format!("settings.{}", settings::REGION),
                cause,
                "use a variant without FIPS, or give settings.aws.config use_fips_endpoint=false",
            ))
        }
        _ => Ok(()),
    }
}

fn provider_id(
    spec: &Spec,
    given: &Settings,
    name: Option<&str>,
    region: Option<&str>,
    findings: &mut Findings,
) {
    let known = spec.over(given);
    let usual = identity::usual_provider_id(&known, name.unwrap_or_default(), region);
    let cause = match (spec.provider, known.text(settings::PROVIDER_ID), usual) {
        // Under SSM, the registration supplies a missing region.
        (provider, _, Err(missing))
            if provider != Provider::Ssm || identity::cluster_name(&known).is_err() =>
        {
            return findings.error(missing);
        }
        (Provider::Ssm, Some(_), _) => {
            "the agent replaces this with one that ends in the mi- ID".into()
        }
        (_, Some(id), Ok(usual)) if id != usual && name.is_some() => {
            format!("EKS expects {usual}, and a Node keeps its provider ID for good")
        }
        _ => return,
    };
    let place = format!("settings.{}", settings::PROVIDER_ID);
    findings.warn(Code::ProviderId.at(place, cause, "remove it, and the agent sets it"));
}
