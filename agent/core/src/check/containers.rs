//! The host containers of a settings file.

use crate::bottlerocket::host::DEFAULT_CONTAINER;
use crate::bottlerocket::registry;
use crate::bottlerocket::settings::{
    CONTROL_ENABLED, CONTROL_SOURCE, CONTROL_USER_DATA, REGION, Settings, segments,
};
use crate::document::yaml;
use crate::finding::{Code, Finding, Findings};
use crate::spec::activation::{Activation, control_user_data};
use crate::spec::{Provider, Spec};
use std::collections::BTreeSet;

/// The name of the agent's container.
pub fn agent(given: &Settings) -> Result<String, Finding> {
    let names = given.keys().filter_map(|key| match segments(key)[..] {
        ["host-containers", name, _] if name != "admin" && name != "control" => Some(name),
        _ => None,
    });
    let names: BTreeSet<&str> = names.collect();
    let runs_our_image = |name: &&&str| {
        given
            .text(&format!("host-containers.{name}.source"))
            .is_some_and(|image| image.contains("hybrid-agent"))
    };
    let only = names.first().filter(|_| names.len() == 1);
    let found = names
        .get(DEFAULT_CONTAINER)
        .or(names.iter().find(runs_our_image))
        .or(only);
    found.map(|name| name.to_string()).ok_or_else(|| {
        let place = "settings.host-containers";
        let remedy =
            format!("add [{place}.{DEFAULT_CONTAINER}] with source, enabled and superpowered");
        Code::NoAgent.at(place, "none of these is the agent", remedy)
    })
}

pub fn check(given: &Settings, table: &str, is_update: bool, findings: &mut Findings) {
    let mut require = |holds: bool, code: Code, key: &str, cause: &str, remedy: &str| {
        if !holds {
            findings.error(code.at(format!("settings.{key}"), cause, remedy));
        }
    };
    let [source, enabled, superpowered] =
        ["source", "enabled", "superpowered"].map(|key| format!("{table}.{key}"));
    if !is_update {
        require(
            given.has(&source),
            Code::NoAgent,
            &source,
            "the agent has no image",
            "set it",
        );
        require(
            given.is_true(&enabled),
            Code::NoAgent,
            &enabled,
            "the agent is not enabled",
            "set it to true",
        );
        let cause = "the agent cannot reach the host's files";
        require(
            given.is_true(&superpowered),
            Code::NotSuperpowered,
            &superpowered,
            cause,
            "set it to true",
        );
    }
    let admin = "host-containers.admin.user-data";
    let is_json = serde_json::from_slice::<serde_json::Value>(given.bytes(admin).expose()).is_ok();
    require(
        is_json || !given.has(admin),
        Code::BadJson,
        admin,
        "this is not base64 of JSON",
        "correct it, and encode it once",
    );
    let images = [&source, CONTROL_SOURCE].into_iter();
    images
        .filter_map(|key| registry::private_ecr(given, key))
        .for_each(|finding| findings.error(finding));
}

/// What depends on the agent's user-data.
pub fn check_beside(spec: &Spec, given: &Settings, findings: &mut Findings) {
    for (key, _) in given
        .table("bootstrap-containers")
        .filter(|(key, _)| key.ends_with(".user-data"))
    {
        let table = format!(
            "bootstrap-containers.{}",
            key.trim_end_matches(".user-data")
        );
        let joins_too = given
            .decoded(&format!("{table}.user-data"))
            .expose()
            .contains("eks-hybrid-");
        if joins_too
            && given
                .text(&format!("{table}.mode"))
                .is_some_and(|mode| mode != "off")
        {
            let cause = "AWS's bootstrap script would take charge of the credentials";
            let remedy = "move its user-data to the agent, and set its mode to \"off\"";
            findings.warn(Code::CredentialsLinked.at(format!("settings.{table}"), cause, remedy));
        }
    }
    let Some(user_data) = findings.keep(control_user_data(given)) else {
        return;
    };
    let place = format!("settings.{CONTROL_USER_DATA}");
    if spec.provider != Provider::Ssm || spec.activation.is_some() {
        return;
    }
    if !user_data.contains_key("ssm") {
        if given.is_true(CONTROL_ENABLED) {
            let cause = "there is no activation here or in the agent's user-data";
            let remedy =
                "add one, unless the machine gets it from other settings or has registered";
            findings.warn(Code::NoActivation.at(place, cause, remedy));
        }
        return;
    }
    let parsed = yaml::parse(
        given.decoded(CONTROL_USER_DATA).expose(),
        &place,
        &mut Default::default(),
    );
    let documents = findings.keep(parsed).unwrap_or_default();
    let activation = documents.first().and_then(|document| {
        let ssm = findings.keep(document.require("ssm"))?;
        Activation::read(
            ["activation-id", "activation-code", "region"].map(|key| ssm.require(key)),
            findings,
        )
    });
    if let Some(activation) = activation {
        compare_region(&activation, &spec.over(given), &place, findings);
    }
}

pub fn compare_region(
    activation: &Activation,
    known: &Settings,
    place: &str,
    findings: &mut Findings,
) {
    if let Some(region) = known
        .text(REGION)
        .filter(|region| *region != activation.region)
    {
        let cause = format!(
            "the activation is for {}, and the cluster is in {region}",
            activation.region
        );
        findings.warn(Code::RegionMismatch.at(place, cause, "check that both are meant"));
    }
}
