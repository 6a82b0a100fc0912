//! `agent.enroll`, by which a node makes its own key and has Vault sign it.

use super::{Context, Draft};
use crate::bottlerocket::settings::NODE_NAME;
use crate::document::tree::{Element, Place};
use crate::finding::{Code, Finding, Findings};
use crate::identity::helper::{self, Helper};
use crate::identity::roles_anywhere::same_region;
use crate::names::{is_instance_id, is_node_name, made_of};
use crate::pki;
use crate::secret::Secret;
use crate::spec::{Enroll, PairPaths, Provider, Role};
use crate::vault::Vault;
use url::Url;

pub fn read(given: &Element, findings: &mut Findings) -> Option<Enroll> {
    given.allow_keys(&["url", "ca", "token", "vault"], findings);
    let form =
        "Vault's address, such as https://vault.corp.example:8200, with no login, query or /v1";
    let url = findings.keep(
        given
            .require("url")
            .and_then(|url| url.parsed(form, address)),
    );
    let mut vault = Vault::at(url.clone().unwrap_or_default());
    if let Some(ca) = given.get("ca") {
        let read = ca
            .text()
            .and_then(|text| pki::certificates(text.as_bytes(), &ca.place.to_string()));
        vault.authorities = findings.keep(read).map(|all| pki::certificates_pem(&all));
    }
    if let Some(paths) = given.get("vault") {
        let known = vault.paths().map(|(key, _)| key).chain(["namespace"]);
        paths.allow_keys(&Vec::from_iter(known), findings);
        let mut path = |key| {
            findings.keep(
                paths
                    .get(key)?
                    .parsed("a name or a path in Vault, such as pki/sign/node", path),
            )
        };
        vault.namespace = path("namespace");
        vault.auth_mount = path("authMount").map_or(vault.auth_mount, |mount| {
            mount.trim_start_matches("auth/").into()
        });
        vault.role = path("role").unwrap_or(vault.role);
        vault.sign_path = path("signPath").unwrap_or(vault.sign_path);
        vault.login_sign_path = path("loginSignPath").unwrap_or(vault.login_sign_path);
    }
    let token = given.get("token").and_then(|token| {
        findings.keep(token.checked(
            "a Vault token by itself, as `hybridctl pki token` writes it",
            crate::names::is_vault_token,
        ))
    });
    url.map(|_| Enroll {
        vault,
        token: token.map(Secret::new),
    })
}

fn address(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let is_bare = url.username().is_empty()
        && url.password().is_none()
        && url.query().is_none()
        && url.fragment().is_none();
    let text = url.as_str().trim_end_matches('/');
    (url.scheme() == "https" && is_bare && !text.ends_with("/v1")).then(|| text.into())
}

/// Vault's own tools print a mount with a `/` at its end.
fn path(text: &str) -> Option<String> {
    let text = text.trim_matches('/');
    let is_name = |name: &str| made_of(name, "._-", 1..=255) && !name.starts_with('.');
    text.split('/').all(is_name).then(|| text.into())
}

/// Points the node's role at the pair that the agent will make.
pub fn settle(place: &Place, draft: &mut Draft, context: &Context) {
    let refuse = |cause: &str, remedy: &str| Code::BadValue.at(place, cause, remedy);
    if draft.spec.provider != Provider::RolesAnywhere {
        return draft.findings.error(refuse(
            "only Roles Anywhere needs a certificate",
            "add hybrid.iamRolesAnywhere or `iamra: true`, or remove this",
        ));
    }
    if draft.spec.pair.is_some() {
        draft.findings.error(refuse(
            "a node that enrolls makes its own key, and is given a pair as well",
            "remove the certificate and the key, or this",
        ));
    }
    // A NodeConfig whose role is at fault has been reported.
    if draft.spec.role.is_none() && draft.findings.errors.is_empty() {
        draft.spec.role = draft.findings.keep(role_of_helper(place, context));
    }
    if let Some(role) = &mut draft.spec.role {
        role.paths = PairPaths::enrolled(context.container);
    }
    // A running node that has enrolled needs none.
    if context.host.is_none() && draft.spec.enrolls() && draft.spec.options.token().is_none() {
        let cause = "there is no token here, so only a node that has enrolled already can work";
        draft
            .findings
            .warn(Code::NoToken.at(place, cause, "mint one with `hybridctl pki token`"));
    }
}

fn role_of_helper(place: &Place, context: &Context) -> Result<Role, Finding> {
    let missing = |what: &str| {
        let remedy = "add a NodeConfig with hybrid.iamRolesAnywhere";
        Code::MissingKey.at(place, format!("nothing gives {what}"), remedy)
    };
    let helper = Helper::configured(context.settings)?
        .ok_or_else(|| missing("the three ARNs of Roles Anywhere"))?;
    let name = helper
        .value(helper::SESSION_NAME)
        .or(context.settings.text(NODE_NAME));
    let name = name.filter(|name| is_node_name(name) && !is_instance_id(name));
    let (trust_anchor, profile) = (
        helper.required(helper::TRUST_ANCHOR)?,
        helper.required(helper::PROFILE)?,
    );
    same_region(trust_anchor, profile, helper::PLACE)?;
    Ok(Role {
        node_name: name.ok_or_else(|| missing("the node's name"))?.into(),
        trust_anchor_arn: trust_anchor.into(),
        profile_arn: profile.into(),
        role_arn: helper.required(helper::ROLE)?.into(),
        paths: PairPaths::default(),
    })
}
