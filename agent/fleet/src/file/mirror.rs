//! `registryMirror`, as entries of `settings.container-registry`.

use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::bottlerocket::{model, registry};
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::text::to_base64;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

/// `host` has the host containers' images.
pub fn read(
    mirror: &Element,
    host: &Settings,
    findings: &mut Findings,
) -> Result<Settings, Finding> {
    mirror.allow_keys(
        &[
            "endpoint",
            "registries",
            "caFile",
            "username",
            "password",
            "passwordFile",
        ],
        findings,
    );
    let endpoint = mirror.require("endpoint")?;
    let own_name = endpoint.parsed("a URL such as https://mirror.example", |text| {
        // `Url::parse` accepts these characters, but the host cannot.
        if text.contains(['@', '?', '#', '"', '\\']) || text.contains(char::is_whitespace) {
            return None;
        }
        let url = url::Url::parse(text).ok().filter(url::Url::has_host)?;
        Some(url.authority().to_owned())
    })?;
    let has_login = mirror.get("username").or(mirror.get("password")).is_some();
    let mut registries = registries(mirror, host, has_login, &own_name, findings)?;
    registries.remove(&own_name);
    let endpoint = model::mirror_endpoint(endpoint.text()?.trim());
    let mirrors = registries
        .iter()
        .map(|registry| json!({"registry": registry, "endpoint": [endpoint]}));
    let mut settings = Settings::of(registry::MIRRORS, Vec::from_iter(mirrors));
    if has_login {
        let login = login(mirror)?;
        // host-ctr looks under the upstream registry's name, and containerd under the mirror's.
        let names = [&own_name].into_iter().chain(&registries);
        let mut served = BTreeSet::from(["*"]);
        let entries = names
            .filter(|name| served.insert(registry::served_by(name)))
            .map(|name| {
                let mut entry = login.clone();
                entry["registry"] = name.as_str().into();
                entry
            });
        settings.set(registry::LOGINS, Vec::from_iter(entries));
    }
    Ok(settings)
}

/// Puts a table of mirrors in the form that the API reads back, and that [`read`] gives.
pub fn respell_as_list(given: &mut Settings) {
    let entry = |(registry, endpoint)| json!({"registry": registry, "endpoint": endpoint});
    let mirrors = Vec::from_iter(given.table(registry::MIRRORS).map(entry));
    if !mirrors.is_empty() {
        given.retain(|key| !key.starts_with(registry::MIRRORS));
        given.set(registry::MIRRORS, mirrors);
    }
}

fn registries(
    mirror: &Element,
    host: &Settings,
    has_login: bool,
    own_name: &str,
    findings: &mut Findings,
) -> Result<BTreeSet<String>, Finding> {
    let pulled_from = registry::of_host_containers(host);
    let usual = pulled_from
        .iter()
        .chain([&registry::DEFAULT_REGISTRY])
        .map(|name| name.to_string());
    let Some(list) = mirror.get("registries") else {
        return Ok(usual.collect());
    };
    let mut listed = BTreeSet::new();
    for item in list.items(findings) {
        listed.insert(item.checked("a registry's host name", |name| {
            !name.contains(['/', ' ', '\n'])
        })?);
    }
    if listed.contains("*") {
        // A login is found by a registry's name, never by `*`.
        listed.extend(usual.filter(|_| has_login));
    } else if let Some(name) = pulled_from
        .iter()
        .find(|name| **name != own_name && !listed.contains(**name))
    {
        let cause = format!(
            "a host container's image is in {name}, which is not listed, so it is pulled without the mirror"
        );
        findings.warn(Code::MirrorUnused.at(
            &list.place,
            cause,
            format!("add {name}, unless the nodes can reach it"),
        ));
    }
    Ok(listed)
}

fn login(mirror: &Element) -> Result<Json, Finding> {
    let [username, password] = ["username", "password"].map(|key| {
        mirror
            .require(key)?
            .checked("one line", |line| !line.contains(char::is_control))
    });
    let (username, password) = (username?, password?);
    let joined = format!("{username}:{password}");
    // Bottlerocket copies the two unescaped into TOML files. As base64, they survive.
    Ok(if joined.contains(['"', '\\']) && !username.contains(':') {
        json!({"auth": to_base64(joined)})
    } else {
        json!({"username": username, "password": password})
    })
}
