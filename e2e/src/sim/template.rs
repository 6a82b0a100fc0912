//! How Bottlerocket's templates write a value.

use super::datastore::Datastore;
use serde_json::Value;

pub fn words(value: Option<&Value>) -> Vec<String> {
    match value {
        None => Vec::new(),
        Some(Value::Array(items)) => items.iter().flat_map(|item| words(Some(item))).collect(),
        Some(Value::String(text)) => vec![text.clone()],
        Some(other) => vec![other.to_string()],
    }
}

/// Nothing if the setting is unset. Values go in escaped and unquoted, as on the real host.
pub fn line(store: &Datastore, key: &str, before: &str, after: &str) -> String {
    let values = words(store.get(key));
    values
        .iter()
        .map(|value| format!("{before}{}{after}", escaped(value)))
        .collect()
}

/// The templates escape a plain substitution as if for HTML.
pub fn escaped(value: &str) -> String {
    let entities = [
        ("&", "&amp;"),
        ("<", "&lt;"),
        (">", "&gt;"),
        ("\"", "&quot;"),
        ("'", "&#x27;"),
        ("`", "&#x60;"),
        ("=", "&#x3D;"),
    ];
    entities
        .iter()
        .fold(value.into(), |text, (from, to)| text.replace(from, to))
}

/// For each table in `table`: its name, and its key.
pub fn entries(store: &Datastore, table: &str) -> Vec<(String, String)> {
    let names = store.table(table).into_iter().map(|(name, _)| name);
    names
        .map(|name| (name.clone(), format!("{table}.\"{name}\"")))
        .collect()
}
