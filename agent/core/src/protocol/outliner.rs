//! Makes an [`Outline`], and keeps each secret out of it.

use super::keys;
use super::outline::{DIGEST, Outline};
use crate::bottlerocket::host::Owner;
use crate::bottlerocket::model;
use crate::bottlerocket::netdog::STORE_COMMAND;
use crate::bottlerocket::public::is_public;
use crate::bottlerocket::settings::{
    NODE_NAME, PROVIDER_ID, PROXY, Settings, comparable, container_key, segments,
};
use crate::document::toml;
use crate::pki::{Certificate, Pair};
use crate::protocol::item::Item;
use crate::protocol::outline::TRUSTED;
use crate::secret::fingerprint;
use crate::spec::{Enroll, FileSpec, Options, Provider, Spec};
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
    pub hash_key: &'a str,
}

struct Outliner {
    outline: Outline,
    key: hmac::Key,
}

impl Outline {
    pub fn of_file(source: &Source) -> Self {
        Self {
            foreign: Some(Default::default()),
            ..Outliner::outline(source, |_| true)
        }
    }

    pub fn of_host(source: &Source, has_valid_user_data: bool) -> Self {
        let mapped = source.spec.settings.clone().unwrap_or_default();
        let mut outline = Outliner::outline(source, |key| source.spec.gives(key));
        let unstored = mapped
            .keys()
            .filter(|key| source.settings.get(key).is_none());
        outline.unstored = unstored.map(Item::of_setting).collect();
        if !has_valid_user_data {
            outline
                .given
                .insert(Item::InvalidUserData, "invalid".into());
        }
        outline
    }
}

pub fn certificate_item(leaf: &Certificate, chain: &[Certificate]) -> (Item, String) {
    let all = Vec::from_iter(
        [leaf]
            .into_iter()
            .chain(chain)
            .flat_map(|certificate| certificate.der.iter().copied()),
    );
    let date = leaf.not_after.strftime("%F");
    (Item::Certificate, format!("expires {date}{}", digest(all)))
}

fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("{DIGEST}{:.16}", fingerprint(bytes))
}

impl Outliner {
    fn outline(source: &Source, is_given: impl Fn(&str) -> bool) -> Outline {
        let mut outliner = Self {
            outline: Outline::default(),
            key: hmac::Key::new(hmac::HMAC_SHA256, source.hash_key.as_bytes()),
        };
        let known = source.spec.over(source.settings);
        for (key, value) in known.iter() {
            let is_replaced = key == PROVIDER_ID && source.spec.provider == Provider::Ssm;
            if !is_replaced
                && !keys::is_derived(key, value, source.container)
                && let Some((name, shown)) = outliner.setting(key, value, &known, source)
            {
                let outline = &mut outliner.outline;
                let items = if name == Item::Image || is_given(key) {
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
            .extend(source.variant.map(|name| (Item::Variant, name.into())));
        outliner.outline
    }

    fn hash_secret(&mut self, item: &Item, secret: &[u8]) {
        // With the name, so that two items with one value do not show it.
        let tag = hmac::sign(
            &self.key,
            &[item.to_string().as_bytes(), b"\0", secret].concat(),
        );
        self.outline
            .secret_hashes
            .insert(item.clone(), format!("{:.32}", hex::encode(tag)));
    }

    /// The item's name, and what may be shown of it.
    fn setting(
        &mut self,
        key: &str,
        value: &Value,
        known: &Settings,
        source: &Source,
    ) -> Option<(Item, String)> {
        let (item, text) = (Item::of_setting(key), comparable(value).join(", "));
        let shown = match (&item, keys::operators_part(key, known)) {
            _ if key == container_key(source.container, "source") => {
                return Some((Item::Image, text));
            }
            (Item::CaBundle(_), _) if !key.ends_with(".data") || text.is_empty() => return None,
            (Item::CaBundle(_), _) if known.is_true(&format!("{item}.trusted")) => {
                format!("{TRUSTED}{}", digest(text))
            }
            (Item::CaBundle(_), _) => format!("distrusted{}", digest(text)),
            (_, Some(part)) if part.expose().is_empty() => return None,
            (_, Some(part)) => {
                self.hash_secret(&item, part.expose().as_bytes());
                String::new()
            }
            // Only what is shown can be held back for a new machine, and the Node shows these anyway.
            _ if item.needs_new_machine() => text,
            _ if !is_public(key, value) || source.spec.options.secret_settings.contains(key) => {
                self.hash_secret(&item, text.as_bytes());
                let host = text.rsplit_once('@').filter(|_| key == PROXY);
                host.map_or(String::new(), |(_, host)| {
                    format!("…@{}", host.split(['/', '?']).next().unwrap_or_default())
                })
            }
            (Item::Taint(_), _) => text,
            _ if text.len() > LONGEST_VALUE || model::is_base64(&segments(key)) => digest(text),
            _ => text,
        };
        Some((item, shown))
    }

    fn user_data(&mut self, spec: &Spec, known: &Settings) {
        let given = &mut self.outline.given;
        given.extend(agent_options(&spec.options));
        given.extend(provider(spec, known));
        if let Some(Pair { leaf, chain, .. }) = &spec.pair {
            given.extend([certificate_item(leaf, chain)]);
            self.outline.certificate_life = Some((leaf.not_before, leaf.not_after));
        }
        for FileSpec { path, data, append } in &spec.files {
            let item = Item::File(path.as_str().into());
            self.hash_secret(&item, data.content.expose());
            let append = if *append { ", appended" } else { "" };
            let Owner { user, group } = data.owner;
            self.outline.given.insert(
                item,
                format!("mode {:04o}, owner {user}:{group}{append}", data.mode),
            );
        }
    }
}

fn agent_options(options: &Options) -> impl Iterator<Item = (Item, String)> {
    let timeout = SignedDuration::try_from(options.update_timeout).unwrap_or_default();
    let always = [
        ("pod_identity", options.pod_identity.to_string()),
        ("restart_control", options.restart_control.to_string()),
        ("report", options.report.to_string()),
        ("updates", options.updates.to_string()),
        ("update_timeout", format!("{timeout:#}")),
    ];
    let metrics_file = options
        .metrics_file
        .as_ref()
        .map(|path| ("metrics_file", path.as_str().into()));
    always
        .into_iter()
        .chain(metrics_file)
        .map(|(key, value)| (Item::AgentOption(key.into()), value))
}

fn provider(spec: &Spec, known: &Settings) -> Vec<(Item, String)> {
    if spec.provider == Provider::Ssm {
        return vec![(Item::Provider, "ssm".into())];
    }
    let mut items = vec![(Item::Provider, "iamRolesAnywhere".into())];
    let of_role = |key: &str, text: &str| (Item::Role(key.into()), text.to_owned());
    let node_name = spec.role.as_ref().map(|role| &*role.node_name);
    items.extend(
        node_name
            .or(known.text(NODE_NAME))
            .map(|name| of_role("nodeName", name)),
    );
    let Some(role) = &spec.role else {
        return items;
    };
    items.push(of_role("trustAnchorArn", &role.trust_anchor_arn));
    items.push(of_role("profileArn", &role.profile_arn));
    items.push(of_role("roleArn", &role.role_arn));
    if let Some(Enroll { vault, .. }) = &spec.options.enroll {
        items.extend(vault_items(vault));
    } else {
        items.push(of_role("certificatePath", role.paths.certificate.as_str()));
        items.push(of_role("privateKeyPath", role.paths.key.as_str()));
    }
    items
}

/// The usual paths are left out.
pub fn vault_items(vault: &Vault) -> Vec<(Item, String)> {
    let usual = Vault::at(String::new());
    let unusual = vault
        .paths()
        .filter(|path| !usual.paths().any(|usual| usual == *path));
    let mut items =
        Vec::from_iter(unusual.map(|(key, text)| (format!("vault.{key}"), text.into())));
    items.extend(
        vault
            .authorities
            .iter()
            .map(|pem| ("caFile".into(), digest(pem))),
    );
    items.push(("url".into(), vault.url.clone()));
    items
        .into_iter()
        .map(|(key, text)| (Item::Enroll(key), text))
        .collect()
}

/// From the `net.toml` that the first boot stored.
fn interfaces(known: &Settings) -> Option<Vec<(Item, String)>> {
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
            Item::Interface(name.clone()),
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
