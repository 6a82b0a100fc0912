//! Makes an [`Outline`], and keeps each secret out of it.

use super::keys;
use super::outline::{
    CERTIFICATE, DIGEST, ENROLL, FILES, IMAGE, INTERFACES, INVALID, Outline, PROVIDER, ROLE,
    UPDATE_TIMEOUT, UPDATES, VARIANT,
};
use crate::bottlerocket::model;
use crate::bottlerocket::netdog::STORE_COMMAND;
use crate::bottlerocket::public::is_public;
use crate::bottlerocket::settings::{
    NODE_NAME, PROVIDER_ID, PROXY, Settings, comparable, container_key, segments,
};
use crate::document::toml;
use crate::pki::Certificate;
use crate::secret::fingerprint;
use crate::spec::{Enroll, Provider, Spec};
use crate::text;
use crate::vault::Vault;
use aws_lc_rs::hmac;
use jiff::SignedDuration;
use serde_json::Value;

/// A longer value is known by its digest.
const LONGEST_VALUE: usize = 300;

pub struct Source<'a> {
    pub settings: &'a Settings,
    pub spec: &'a Spec,

    /// The name of the agent's host container.
    pub container: &'a str,
    pub variant: Option<&'a str>,
    pub seal_key: &'a str,
}

struct Outliner {
    outline: Outline,
    key: hmac::Key,
}

impl Outline {
    pub fn of_file(source: &Source) -> Self {
        Outliner::outline(source, |_| true)
    }

    pub fn of_host(source: &Source, has_valid_user_data: bool) -> Self {
        let mapped = source.spec.settings.clone().unwrap_or_default();
        let is_given = |key: &str| {
            // The OS has no default for these, so they show even if they were set by hand.
            let is_never_default =
                key.starts_with("pki.") || (keys::can_stop_pulls(key) && !key.starts_with("dns."));
            is_never_default
                || source.spec.options.fleet_settings.contains(key)
                || mapped.get(key).is_some()
        };
        let mut outline = Outliner::outline(source, is_given);
        let unstored = mapped
            .keys()
            .filter(|key| source.settings.get(key).is_none());
        outline.unstored = unstored.map(Into::into).collect();
        if !has_valid_user_data {
            outline.given.insert(INVALID.into(), "invalid".into());
        }
        outline
    }
}

pub fn certificate_item(leaf: &Certificate, chain: &[Certificate]) -> (String, String) {
    let all = Vec::from_iter(
        [leaf]
            .into_iter()
            .chain(chain)
            .flat_map(|its| its.der.iter().copied()),
    );
    let date = leaf.not_after.strftime("%F");
    (CERTIFICATE.into(), format!("expires {date}{}", digest(all)))
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{DIGEST}{:.16}", fingerprint(bytes))
}

impl Outliner {
    fn outline(source: &Source, is_given: impl Fn(&str) -> bool) -> Outline {
        let mut outliner = Self {
            outline: Outline::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, source.seal_key.as_bytes()),
        };
        let known = source.spec.over(source.settings);
        for (key, value) in known.iter() {
            let is_replaced = key == PROVIDER_ID && source.spec.provider == Provider::Ssm;
            if !is_replaced
                && !keys::is_derived(key, value, source.container)
                && let Some((name, shown)) = outliner.setting(key, value, &known, source)
            {
                let outline = &mut outliner.outline;
                let items = if name == IMAGE || is_given(key) {
                    &mut outline.given
                } else {
                    &mut outline.other
                };
                items.insert(name, shown);
            }
        }
        outliner.user_data(source.spec, &known);
        outliner
            .outline
            .given
            .extend(interfaces(&known).into_iter().flatten());
        outliner
            .outline
            .other
            .extend(source.variant.map(|name| (VARIANT.into(), name.into())));
        outliner.outline
    }

    fn seal(&mut self, name: &str, secret: &[u8]) {
        // With the name, so that two items with one value do not show it.
        let tag = hmac::sign(&self.key, &[name.as_bytes(), b"\0", secret].concat());
        self.outline
            .seals
            .insert(name.into(), format!("{:.32}", hex::encode(tag)));
    }

    /// The item's name, and what may be shown of it.
    fn setting(
        &mut self,
        key: &str,
        value: &Value,
        known: &Settings,
        source: &Source,
    ) -> Option<(String, String)> {
        let (path, text) = (segments(key), comparable(value).join(", "));
        let shown = match (&path[..], keys::operators_part(key, known)) {
            _ if key == container_key(source.container, "source") => {
                return Some((IMAGE.into(), text));
            }
            (["pki", name, member], _) => {
                let entry = format!("pki.{name}");
                let is_trusted = known.is_true(&format!("{entry}.trusted"));
                let trust = if is_trusted { "trusted" } else { "distrusted" };
                return (*member == "data" && !text.is_empty())
                    .then(|| (entry, format!("{trust}{}", digest(text))));
            }
            (_, Some(part)) => {
                self.seal(
                    key,
                    Some(part.expose())
                        .filter(|part| !part.is_empty())?
                        .as_bytes(),
                );
                String::new()
            }
            // Only what is shown can be held back for a new machine, and the Node shows these anyway.
            _ if keys::needs_new_machine(key) => text,
            _ if !is_public(key, value) || source.spec.options.secret_settings.contains(key) => {
                self.seal(key, text.as_bytes());
                let host = text.rsplit_once('@').filter(|_| key == PROXY);
                host.map_or(String::new(), |(_, host)| {
                    format!("…@{}", host.split(['/', '?']).next().unwrap_or_default())
                })
            }
            (["kubernetes", "node-taints", _], _) => text,
            _ if text.len() > LONGEST_VALUE || model::is_base64(&path) => digest(text),
            _ => text,
        };
        Some((key.into(), shown))
    }

    fn user_data(&mut self, spec: &Spec, known: &Settings) {
        let options = &spec.options;
        let provider = match spec.provider {
            Provider::Ssm => "ssm",
            Provider::RolesAnywhere => "iamRolesAnywhere",
        };
        let timeout = SignedDuration::try_from(options.update_timeout).unwrap_or_default();
        let mut items = vec![
            (PROVIDER.to_owned(), provider.to_owned()),
            (
                "agent.pod_identity".into(),
                spec.options.pod_identity.to_string(),
            ),
            (
                "agent.restart_control".into(),
                spec.options.restart_control.to_string(),
            ),
            ("agent.report".into(), options.report.to_string()),
            (UPDATES.into(), options.updates.to_string()),
            (UPDATE_TIMEOUT.into(), format!("{timeout:#}")),
        ];
        let metrics_file = spec.options.metrics_file.iter();
        items.extend(metrics_file.map(|path| ("agent.metrics_file".into(), path.as_str().into())));
        items.extend(
            spec.pair
                .iter()
                .map(|pair| certificate_item(&pair.leaf, &pair.chain)),
        );
        let leaf = spec.pair.as_ref().map(|pair| &pair.leaf);
        self.outline.certificate_life = leaf.map(|leaf| (leaf.not_before, leaf.not_after));
        let node_name = spec
            .role
            .as_ref()
            .map(|role| &*role.node_name)
            .or(known.text(NODE_NAME));
        let node_name = node_name.filter(|_| spec.provider == Provider::RolesAnywhere);
        let role = spec.role.iter().flat_map(|role| {
            [
                ("trustAnchorArn", &*role.trust_anchor_arn),
                ("profileArn", &role.profile_arn),
                ("roleArn", &role.role_arn),
                ("certificatePath", role.paths.certificate.as_str()),
                ("privateKeyPath", role.paths.key.as_str()),
            ]
        });
        let role = role.filter(|(field, _)| !(spec.enrolls() && field.ends_with("Path")));
        if let Some(Enroll { vault, .. }) = &options.enroll {
            let usual = Vault::at(String::new());
            let paths = vault
                .paths()
                .filter(|path| !usual.paths().any(|its| its == *path));
            items.extend(paths.map(|(key, text)| (format!("{ENROLL}vault.{key}"), text.into())));
            items.extend(
                vault
                    .authorities
                    .iter()
                    .map(|pem| (format!("{ENROLL}caFile"), digest(pem))),
            );
            items.push((format!("{ENROLL}url"), vault.url.clone()));
        }
        let role = role.chain(node_name.map(|name| ("nodeName", name)));
        items.extend(role.map(|(field, text)| (format!("{ROLE}{field}"), text.into())));
        for file in &spec.files {
            let (name, data) = (format!("{FILES}{}", file.path.as_str()), &file.data);
            self.seal(&name, data.content.expose());
            let append = if file.append { ", appended" } else { "" };
            items.push((
                name,
                format!(
                    "mode {:04o}, owner {}:{}{append}",
                    data.mode, data.owner.user, data.owner.group
                ),
            ));
        }
        self.outline.given.extend(items);
    }
}

/// From the `net.toml` that the first boot stored.
fn interfaces(known: &Settings) -> Option<Vec<(String, String)>> {
    let words = comparable(known.get(&format!("{STORE_COMMAND}.commands"))?);
    let file = text::from_strict_base64(words.last()?.strip_prefix("base64:")?)?;
    let tables = toml::parse(&text::decode(&file)?, "").ok()?.to_json();
    let item = |(name, table): (&String, &Value)| {
        let addresses = table["static4"].get("addresses").map(comparable);
        let dhcp = if comparable(&table["dhcp4"]) == ["true"] {
            "dhcp"
        } else {
            "no address"
        };
        let shown = addresses.map_or(dhcp.into(), |all| all.join(", "));
        (
            format!("{INTERFACES}{name}"),
            shown + &digest(table.to_string()),
        )
    };
    Some(
        tables
            .as_object()?
            .iter()
            .filter(|(_, table)| table.is_object())
            .map(item)
            .collect(),
    )
}
