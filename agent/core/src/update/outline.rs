//! A machine's settings and user-data as a list of items with no secret in it. The node makes one from
//! what it has and `hybridctl` one from the fleet file, by the same code, so that they can be compared.

use super::keys::{self, container_key};
use crate::bottlerocket::model;
use crate::bottlerocket::netdog::STORE_COMMAND;
use crate::bottlerocket::public::is_public;
use crate::bottlerocket::settings::{
    LABELS, NODE_NAME, PROVIDER_ID, PROXY, Settings, TAINTS, comparable, segments,
};
use crate::document::toml;
use crate::pki::Certificate;
use crate::secret::fingerprint;
use crate::spec::{Enroll, LaterOptions, Provider, Spec, Vault};
use crate::{stored, text};
use aws_lc_rs::hmac;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// A longer value is known by its digest.
const LONGEST_VALUE: usize = 300;

/// The items that are no settings, or are not named by their keys.
pub const CERTIFICATE: &str = "certificate";
pub const IMAGE: &str = "image";
pub const PROVIDER: &str = "hybrid";
pub const ROLE: &str = "hybrid.iamRolesAnywhere.";
pub const ENROLL: &str = "hybrid.iamRolesAnywhere.enroll.";
const TOKEN: &str = "hybrid.iamRolesAnywhere.enroll.token";
pub const FILES: &str = "write_files.";
pub const INTERFACES: &str = "network.interfaces.";
pub const VARIANT: &str = "os.variant";
pub const INVALID: &str = "user-data";
pub const UPDATES: &str = "agent.updates";
const UPDATE_TIMEOUT: &str = "agent.update_timeout";
/// Stands between what is shown of a value, and the digest by which it is compared.
pub const DIGEST: &str = " sha256:";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outline {
    /// What the fleet file or user-data asks for, as far as it may be shown.
    pub(crate) given: BTreeMap<String, String>,
    /// The host's other settings, such as the OS's defaults.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) other: BTreeMap<String, String>,
    /// What user-data asks for, and the agent has not stored. It goes away with that user-data.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) unstored: BTreeSet<String>,
    seals: BTreeMap<String, String>,
}

pub struct Source<'a> {
    pub settings: &'a Settings,
    pub spec: &'a Spec,
    pub options: &'a LaterOptions,
    /// The name of the agent's host container.
    pub container: &'a str,
    pub variant: Option<&'a str>,
    pub seal_key: &'a str,
}

struct Writer {
    outline: Outline,
    key: hmac::Key,
}

impl Outline {
    pub(crate) fn of_file(source: &Source) -> Self {
        Writer::outline(source, |_| true)
    }

    pub(crate) fn of_host(source: &Source, has_valid_user_data: bool) -> Self {
        let mapped = source.spec.settings.clone().unwrap_or_default();
        let is_given = |key: &str| {
            // The OS has no default for these, so they show even if they were set by hand.
            let is_never_default =
                key.starts_with("pki.") || (keys::can_stop_pulls(key) && !key.starts_with("dns."));
            is_never_default
                || source.options.fleet_settings.contains(key)
                || mapped.get(key).is_some()
        };
        let mut outline = Writer::outline(source, is_given);
        let unstored = mapped
            .keys()
            .filter(|key| source.settings.get(key).is_none());
        outline.unstored = unstored.map(Into::into).collect();
        if !has_valid_user_data {
            outline.given.insert(INVALID.into(), "invalid".into());
        }
        outline
    }

    /// `None` if the text is no outline, or one of a later format.
    pub fn read(text: &str) -> Option<Self> {
        stored::decode::<Self>(text.as_bytes())
            .filter(|outline| outline.given.contains_key(PROVIDER))
    }

    pub(crate) fn text(&self) -> String {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        json["format"] = stored::FORMAT.into();
        json.to_string()
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.given
            .get(name)
            .or(self.other.get(name))
            .map(String::as_str)
    }

    /// For each item with a secret in it, a value that changes when the secret does. A node's seals
    /// are made with a key that only it has. A fleet file's are plain digests, and so are secrets too.
    pub fn seals(&self) -> &BTreeMap<String, String> {
        &self.seals
    }

    pub fn labels(&self) -> BTreeMap<&str, &str> {
        let entries = self.given.iter();
        entries
            .filter_map(|(name, value)| Some((entry_of(LABELS, name)?, &**value)))
            .collect()
    }

    /// Those that kubelet registers with, each as `key=value:Effect`.
    pub fn taints(&self) -> BTreeSet<String> {
        let all = self.given.iter().chain(&self.other);
        all.flat_map(|(name, values)| taints_in(name, values))
            .collect()
    }

    /// Those that say where the node enrolls.
    pub(crate) fn enrollment(&self) -> Vec<(&String, &String)> {
        self.given
            .iter()
            .filter(|(item, _)| item.starts_with(ENROLL))
            .collect()
    }

    /// `tried` is the fingerprint of the last token that the node has sent. A token is random, and that one is spent.
    pub(crate) fn ask_for_token(&mut self, tried: Option<&str>) {
        self.other
            .insert(TOKEN.into(), tried.unwrap_or_default().into());
    }

    /// What [`Self::ask_for_token`] was given, if the node asks for one.
    pub(crate) fn tried_token(&self) -> Option<&str> {
        self.get(TOKEN)
    }

    pub fn takes_updates(&self) -> bool {
        self.get(UPDATES) == Some("true")
    }

    pub fn update_timeout(&self) -> Option<SignedDuration> {
        self.get(UPDATE_TIMEOUT)?.parse().ok()
    }

    pub(crate) fn provider(&self) -> Provider {
        match self.get(PROVIDER) {
            Some("ssm") => Provider::Ssm,
            _ => Provider::RolesAnywhere,
        }
    }
}

/// The name of a label or a taint, if this is the key of one.
pub(super) fn entry_of<'a>(table: &str, key: &'a str) -> Option<&'a str> {
    Some(
        key.strip_prefix(table)?
            .strip_prefix('.')?
            .trim_matches('"'),
    )
}

pub(super) fn taints_in(name: &str, values: &str) -> BTreeSet<String> {
    let each = |key| {
        values
            .split(", ")
            .map(move |value| format!("{key}={value}"))
    };
    entry_of(TAINTS, name).into_iter().flat_map(each).collect()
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

impl Writer {
    fn outline(source: &Source, is_given: impl Fn(&str) -> bool) -> Outline {
        let mut writer = Self {
            outline: Outline::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, source.seal_key.as_bytes()),
        };
        let known = source.spec.over(source.settings);
        for (key, value) in known.iter() {
            let is_replaced = key == PROVIDER_ID && source.spec.provider == Provider::Ssm;
            if !is_replaced
                && !keys::is_derived(key, value, source.container)
                && let Some((name, shown)) = writer.setting(key, value, &known, source)
            {
                let outline = &mut writer.outline;
                let items = if name == IMAGE || is_given(key) {
                    &mut outline.given
                } else {
                    &mut outline.other
                };
                items.insert(name, shown);
            }
        }
        writer.user_data(source, &known);
        writer
            .outline
            .given
            .extend(interfaces(&known).into_iter().flatten());
        writer
            .outline
            .other
            .extend(source.variant.map(|name| (VARIANT.into(), name.into())));
        writer.outline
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
            _ if !is_public(key, value) || source.options.secret_settings.contains(key) => {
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

    fn user_data(&mut self, Source { spec, options, .. }: &Source, known: &Settings) {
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
        items.extend(metrics_file.map(|path| ("agent.metrics_file".into(), path.to_string())));
        items.extend(
            spec.pair
                .iter()
                .map(|pair| certificate_item(&pair.leaf, &pair.chain)),
        );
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
