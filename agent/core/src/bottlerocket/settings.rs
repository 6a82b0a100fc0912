//! Bottlerocket settings as a flat map, keyed as the API spells keys, less `settings.`.

use crate::secret::Secret;
use crate::text;
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub const API_SERVER: &str = "kubernetes.api-server";
pub const AUTHENTICATION_MODE: &str = "kubernetes.authentication-mode";
pub const CLOUD_PROVIDER: &str = "kubernetes.cloud-provider";
pub const CLUSTER_CERTIFICATE: &str = "kubernetes.cluster-certificate";
pub const CLUSTER_DNS: &str = "kubernetes.cluster-dns-ip";
pub const CLUSTER_NAME: &str = "kubernetes.cluster-name";
pub const CONFIG: &str = "aws.config";
pub const CONTROL_ENABLED: &str = "host-containers.control.enabled";
pub const CONTROL_SOURCE: &str = "host-containers.control.source";
pub const CONTROL_USER_DATA: &str = "host-containers.control.user-data";
pub const CREDENTIALS: &str = "aws.credentials";
pub const HOSTNAME: &str = "network.hostname";
pub const LABELS: &str = "kubernetes.node-labels";
pub const NAME_SERVERS: &str = "dns.name-servers";
pub const NODE_IP: &str = "kubernetes.node-ip";
pub const NODE_NAME: &str = "kubernetes.hostname-override";
pub const NO_PROXY: &str = "network.no-proxy";
pub const PROVIDER_ID: &str = "kubernetes.provider-id";
pub const PROXY: &str = "network.https-proxy";
pub const REGION: &str = "aws.region";
pub const SEARCH_LIST: &str = "dns.search-list";
pub const SERVER_TLS_BOOTSTRAP: &str = "kubernetes.server-tls-bootstrap";
pub const TAINTS: &str = "kubernetes.node-taints";

/// The key of `name` in `table`; a name with dots is quoted.
pub fn key(table: &str, name: &str) -> String {
    let quote = if name.contains('.') { "\"" } else { "" };
    let dot = if table.is_empty() { "" } else { "." };
    [table, dot, quote, name, quote].concat()
}

pub fn container_key(container: &str, name: &str) -> String {
    format!("host-containers.{container}.{name}")
}

/// The host container that this key belongs to.
pub fn container_of(key: &str) -> Option<&str> {
    match segments(key)[..] {
        ["host-containers", name, _] => Some(name),
        _ => None,
    }
}

/// Whether the key is `table` itself, or lies below it.
pub fn is_within(key: &str, table: &str) -> bool {
    key.strip_prefix(table)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The reverse of [`segments`].
pub fn joined(names: &[&str]) -> String {
    names
        .iter()
        .fold(String::new(), |table, name| key(&table, name))
}

pub fn segments(key: &str) -> Vec<&str> {
    let mut quoted = false;
    let parts = key.split(|c| {
        quoted ^= c == '"';
        c == '.' && !quoted
    });
    parts.map(|part| part.trim_matches('"')).collect()
}

/// Some values are secrets, so `Debug` shows only keys. A clone shares the map until it is changed.
#[derive(Clone, Default, PartialEq, derive_more::Debug)]
#[debug("{:?}", _0.keys())]
pub struct Settings(Arc<BTreeMap<String, Value>>);

impl Settings {
    pub fn from_nested(nested: Value) -> Self {
        let mut settings = Self::default();
        settings.set("", nested);
        settings
    }

    pub fn of(key: &str, value: impl Into<Value>) -> Self {
        let mut settings = Self::default();
        settings.set(key, value);
        settings
    }

    pub fn to_nested(&self) -> Secret<Value> {
        let mut nested = Value::Object(Map::new());
        for (key, value) in self.iter() {
            let mut slot = &mut nested;
            for segment in segments(key) {
                if !slot.is_object() {
                    *slot = Value::Object(Map::new());
                }
                slot = &mut slot[segment];
            }
            *slot = value.clone();
        }
        Secret::new(nested)
    }

    /// A table merges entry by entry, as in the API.
    pub fn set(&mut self, at: &str, value: impl Into<Value>) {
        flatten(at.into(), value.into(), Arc::make_mut(&mut self.0));
    }

    /// A copy with `more` over it.
    pub fn with(&self, more: &Settings) -> Settings {
        let mut merged = self.clone();
        merged.overlay(more);
        merged
    }

    pub fn overlay(&mut self, other: &Settings) {
        for (key, value) in other.iter() {
            if self.get(key) != Some(value) {
                Arc::make_mut(&mut self.0).insert(key.into(), value.clone());
            }
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value != "")
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some(&Value::Bool(true))
    }

    /// A base64 setting's text; empty if it is unset.
    pub fn decoded(&self, key: &str) -> Secret {
        Secret::new(text::searchable(self.bytes(key).expose()))
    }

    /// A base64 setting's bytes; empty if it is unset.
    pub fn bytes(&self, key: &str) -> Secret<Vec<u8>> {
        let bytes = self.text(key).and_then(text::from_strict_base64);
        Secret::new(bytes.unwrap_or_default())
    }

    /// The entries of a table of plain values, such as the labels.
    pub fn table<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.below(table)
            .map(|(key, value)| (key[table.len() + 1..].trim_matches('"'), value))
    }

    fn below<'a>(&'a self, table: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        // A slash sorts just after a dot.
        let range = self.0.range(format!("{table}.")..format!("{table}/"));
        range.map(|(key, value)| (key.as_str(), value))
    }

    /// The keys of the tables in `table`, such as `host-containers.admin`.
    pub fn entries<'a>(&'a self, table: &str) -> BTreeSet<&'a str> {
        let parents = self.below(table).filter_map(|(key, _)| {
            let (name, _) = key[table.len() + 1..].split_once('.')?;
            key.get(..table.len() + 1 + name.len())
        });
        parents.collect()
    }

    /// Those of [`Settings::entries`] whose `enabled` is true.
    pub fn enabled_entries<'a>(&'a self, table: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.entries(table)
            .into_iter()
            .filter(|entry| self.is_true(&format!("{entry}.enabled")))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        Arc::make_mut(&mut self.0).retain(|key, _| keep(key));
    }

    /// Those of these settings that `live` lacks. The API counts an equal value as a change and
    /// restarts kubelet for it.
    pub fn differing_from(&self, live: &Settings) -> Settings {
        let differs = |(key, wanted): &(&String, &Value)| {
            let same = |live: &Value| live == *wanted || comparable(live) == comparable(wanted);
            !live.get(key).is_some_and(same)
        };
        let differing = self.0.iter().filter(differs);
        Self(Arc::new(
            differing.map(|(k, v)| (k.clone(), v.clone())).collect(),
        ))
    }
}

fn flatten(at: String, value: Value, flat: &mut BTreeMap<String, Value>) {
    match value {
        Value::Null => {}
        Value::Object(table) => {
            for (name, value) in table {
                flatten(key(&at, &name), value, flat);
            }
        }
        value => drop(flat.insert(at, value)),
    }
}

/// Nothing, unless the value is a list.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// A value as a list of words. The API reads an empty `cloud-provider` back as two quotes and one
/// taint as a list, and it keeps `80` and `"80"` apart though they mean the same.
pub fn comparable(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(comparable).collect(),
        Value::String(text) if text == "\"\"" => vec![String::new()],
        Value::String(text) => vec![text.clone()],
        other => vec![other.to_string()],
    }
}
