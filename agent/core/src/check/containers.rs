//! The host containers of a settings file.

use crate::bottlerocket::host::DEFAULT_CONTAINER;
use crate::bottlerocket::registry;
use crate::bottlerocket::settings::{
    CONTROL_ENABLED, CONTROL_SOURCE, CONTROL_USER_DATA, REGION, Settings, container_key, segments,
};
use crate::document::yaml;
use crate::finding::{Code, Finding, Findings};
use crate::spec::activation::{Activation, control_user_data};
use crate::spec::{Provider, Spec};
use serde_json::Value;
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
            .text(&container_key(name, "source"))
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
        match aws_bootstrap_containers(given).next() {
            Some(table) => Code::NoAgent.at(
                format!("settings.{table}"),
                "this file is set up for AWS's bootstrap container, and has no agent",
                format!("{remedy}, move this user-data there, and remove the bootstrap container"),
            ),
            None => Code::NoAgent.at(place, "none of these is the agent", remedy),
        }
    })
}

/// Those that run AWS's own script for hybrid nodes.
fn aws_bootstrap_containers(given: &Settings) -> impl Iterator<Item = &str> {
    running_bootstrap_containers(given).filter(|table| {
        given
            .decoded(&format!("{table}.user-data"))
            .expose()
            .contains("eks-hybrid-")
    })
}

fn running_bootstrap_containers(given: &Settings) -> impl Iterator<Item = &str> {
    let runs = |table: &&str| {
        given
            .text(&format!("{table}.mode"))
            .is_some_and(|mode| mode != "off")
    };
    given
        .entries("bootstrap-containers")
        .into_iter()
        .filter(runs)
}

fn check_admin(given: &Settings, findings: &mut Findings) {
    let key = "host-containers.admin.user-data";
    let place = format!("settings.{key}");
    let Ok(data) = serde_json::from_slice::<Value>(given.bytes(key).expose()) else {
        if given.has(key) {
            let cause = "this is not base64 of JSON";
            let remedy = "correct it, and encode it once";
            findings.error(Code::BadJson.at(place, cause, remedy));
        }
        return;
    };
    let lists = [
        "authorized-keys",
        "authorized_keys",
        "trusted-user-ca-keys",
        "trusted_user_ca_keys",
    ];
    let has_a_way_in = lists.iter().any(|name| data["ssh"][name][0].is_string())
        || data["ssh"]["authorized-keys-command"].is_string()
        || data["password-hash"].is_string();
    if !has_a_way_in {
        let remedy = r#"give {"ssh": {"authorized-keys": ["KEY"]}}, with the keys in a list"#;
        findings.warn(Code::NoSshKey.at(
            place,
            "the admin container finds no key here, so it will refuse SSH",
            remedy,
        ));
    }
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
    check_admin(given, findings);
    let images = [&source, CONTROL_SOURCE].into_iter();
    images
        .filter_map(|key| registry::private_ecr(given, key))
        .for_each(|finding| findings.error(finding));
    for table in running_bootstrap_containers(given) {
        let Some(finding) = registry::private_ecr(given, &format!("{table}.source")) else {
            continue;
        };
        if given.is_true(&format!("{table}.essential")) {
            findings.error(finding);
        } else {
            let cause = format!(
                "{}, so the boot goes on without this container",
                finding.cause
            );
            findings.warn(Code::NoEffect.at(finding.place, cause, finding.remedy));
        }
    }
}

/// What depends on the agent's user-data.
pub fn check_beside(spec: &Spec, given: &Settings, findings: &mut Findings) {
    for table in aws_bootstrap_containers(given) {
        let cause = "AWS's bootstrap script would take charge of the credentials";
        let remedy = "move its user-data to the agent, and set its mode to \"off\"";
        findings.warn(Code::CredentialsLinked.at(format!("settings.{table}"), cause, remedy));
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
