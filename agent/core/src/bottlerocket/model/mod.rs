//! Bottlerocket's settings: which keys exist, since when, and what each takes.
//!
//! In `settings.tsv`, `*` is a name that the user chooses and `[]` a list of tables.

mod kinds;
mod respell;
mod rules;

use crate::bottlerocket::host::Version;
use crate::bottlerocket::settings::{self, Settings, segments};
use crate::document::tree::{self, Element};
use crate::finding::{Code, Finding, Findings};
use crate::text::{nearest, redacted};
use kinds::Kind;
pub use kinds::quantity;
pub use respell::mirror_endpoint;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The last release that `settings.tsv` covers.
pub const NEWEST: Version = Version(1, 68, 0);

struct Row {
    pattern: Vec<&'static str>,
    kind: Kind,
    since: Option<Version>,
    /// `aws` or `nvidia` for a key that only those variants have.
    variants: &'static str,
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let row = |line: &'static str| {
        let mut columns = line.split('\t');
        let names = segments(columns.next()?).into_iter();
        let pattern = names.flat_map(|name| match name.strip_suffix("[]") {
            Some(list) => vec![list, "[]"],
            None => vec![name],
        });
        Some(Row {
            pattern: pattern.collect(),
            kind: Kind::parse(columns.next()?)?,
            since: columns.next()?.parse().ok(),
            variants: columns.next()?,
        })
    };
    include_str!("settings.tsv")
        .lines()
        .skip(1)
        .filter_map(row)
        .collect()
});

fn rows_below<'r>(rows: &[&'r Row], depth: usize, name: &str) -> Vec<&'r Row> {
    let named = |name: &str| {
        let rows = rows
            .iter()
            .filter(|row| row.pattern.get(depth) == Some(&name));
        rows.copied().collect::<Vec<_>>()
    };
    match named(name) {
        exact if exact.is_empty() && name != "[]" => named("*"),
        exact => exact,
    }
}

fn rows_at(path: &[&str]) -> Vec<&'static Row> {
    let all = Vec::from_iter(ROWS.iter());
    let names = path.iter().enumerate();
    names.fold(all, |rows, (depth, name)| rows_below(&rows, depth, name))
}

/// Turns a document's values into settings.
#[derive(Clone, Copy, Default)]
pub struct Reader {
    /// `None` for the newest.
    pub os_version: Option<Version>,
    pub allow_unknown: bool,
    /// Bottlerocket itself will read the document, so `1` is no string and `"1"` no number.
    /// Otherwise we write the settings, and give each value the spelling that works.
    pub strict_types: bool,
}

impl Reader {
    /// What is valid of the value or table for `key`. An empty key stands for all settings.
    pub fn read(&self, key: &str, element: &Element, findings: &mut Findings) -> Option<Value> {
        let mut path = segments(key);
        path.retain(|name| !name.is_empty());
        self.walk(&rows_at(&path), &path, element, findings)
    }

    fn walk(
        &self,
        rows: &[&Row],
        path: &[&str],
        element: &Element,
        findings: &mut Findings,
    ) -> Option<Value> {
        if let Some(row) = rows.iter().find(|row| row.pattern.len() == path.len()) {
            return findings.keep(self.leaf(row, path, element));
        }
        let listed = rows_below(rows, path.len(), "[]");
        let only_listed = listed.len() == rows.len();
        // The older form of the mirrors is a table too, but of registries.
        let is_one_entry = only_listed || element.get("endpoint").is_some();
        if !listed.is_empty() && is_one_entry && matches!(element.value, tree::Value::Map(_)) {
            return findings.keep(Err(self.not_a_list(path, element)));
        }
        if !listed.is_empty() && (only_listed || matches!(element.value, tree::Value::List(_))) {
            let path = [path, &["[]"]].concat();
            let items = element.items(findings).iter();
            return Some(
                items
                    .filter_map(|item| self.walk(&listed, &path, item, findings))
                    .collect(),
            );
        }
        let mut table = Map::new();
        for (name, child) in element.entries(findings) {
            let below = rows_below(rows, path.len(), name);
            let value = if let (["boot", _], Some((parameter, _))) = (path, name.split_once('=')) {
                let parameter = redacted(parameter);
                let cause = format!(
                    "the name of the parameter `{parameter}` has its value in it, after `=`"
                );
                findings.keep(Err(Code::BadName.at(
                    &element.place,
                    cause,
                    format!("give `{parameter}` as the key, and a list with its value"),
                )))
            } else if let Some(form) = rules::name(path, name) {
                let cause = "this name is not allowed";
                let remedy = format!("use {form}");
                findings.keep(Err(Code::BadName.at(&child.place, cause, remedy)))
            } else if is_split(rows, path.len(), name, child) {
                findings.keep(Err(split_name(name, child)))
            } else if below.is_empty() || name == "[]" {
                self.unknown(rows, path.len(), name, child, findings)
            } else {
                self.walk(&below, &[path, &[name]].concat(), child, findings)
            };
            table.extend(value.map(|value| (name.clone(), value)));
        }
        for key in rules::required(path) {
            findings.keep(element.require(key));
        }
        for [one, other] in rules::SYNONYMS {
            if table.contains_key(one) && table.contains_key(other) {
                let cause = format!("`{one}` and `{other}` are one setting");
                findings.error(Code::BadValue.at(&element.place, cause, "keep one"));
            }
        }
        Some(table.into())
    }

    fn not_a_list(&self, path: &[&str], element: &Element) -> Finding {
        let remedy = if self.strict_types {
            let key = path.join(".");
            format!("write each entry's header with double brackets, as [[settings.{key}]]")
        } else {
            "start each entry with `- `".into()
        };
        let cause = "this is one table, and Bottlerocket wants a list of them";
        Code::BadValue.at(&element.place, cause, remedy)
    }

    fn leaf(&self, row: &Row, path: &[&str], element: &Element) -> Result<Value, Finding> {
        let respelt = (!self.strict_types).then(|| respell::element(path, element));
        let element = respelt.as_ref().unwrap_or(element);
        let expected = || element.expected(&row.kind.to_string());
        let value = row
            .kind
            .read(element, self.strict_types)
            .ok_or_else(expected)?;
        if let Some(form) = rules::value(path, &value) {
            return Err(element.expected(form));
        }
        match row
            .since
            .max(rules::value_since(path, &value))
            .zip(self.os_version)
        {
            Some((since, version)) if version < since => Err(Code::SettingTooNew.at(
                &element.place,
                format!(
                    "Bottlerocket {version} does not know settings.{}",
                    path.join(".")
                ),
                format!("remove it, or use {since} or later"),
            )),
            _ => Ok(rules::stored_form(path, value)),
        }
    }

    fn unknown(
        &self,
        rows: &[&Row],
        depth: usize,
        name: &str,
        element: &Element,
        findings: &mut Findings,
    ) -> Option<Value> {
        let siblings = rows
            .iter()
            .filter_map(|row| row.pattern.get(depth).copied());
        let elsewhere = || {
            ROWS.iter()
                .find(|row| row.pattern.last() == Some(&name) && name != "*")
        };
        let remedy = match (nearest(name, siblings), elsewhere()) {
            (Some(known), _) => format!("did you mean `{known}`?"),
            (None, Some(row)) => format!("did you mean settings.{}?", row.pattern.join(".")),
            (None, None) => "remove it".into(),
        };
        let cause = format!("Bottlerocket up to {NEWEST} has no such setting");
        let finding = Code::UnknownKey.at(&element.place, cause, remedy);
        if !self.allow_unknown {
            return findings.keep(Err(finding));
        }
        findings.warn(finding);
        Some(element.to_json())
    }
}

/// Whether this is the first part of a name with dots, which TOML reads as tables inside tables.
fn is_split(rows: &[&Row], depth: usize, name: &str, element: &Element) -> bool {
    let takes_dots = |row: &&Row| match &row.pattern[depth..] {
        ["*"] => true,
        [last] => last
            .strip_prefix(name)
            .is_some_and(|rest| rest.starts_with('.')),
        _ => false,
    };
    matches!(&element.value, tree::Value::Map(entries) if !entries.is_empty())
        && rows.iter().any(takes_dots)
}

fn split_name(first: &str, mut element: &Element) -> Finding {
    let (place, mut name) = (&element.place, first.to_owned());
    while let tree::Value::Map(entries) = &element.value
        && let Some((part, inner)) = entries.first()
    {
        (name, element) = (format!("{name}.{part}"), inner);
    }
    let cause = "this is a table, as it is when a name with a dot in it has no quotes";
    let remedy = format!("write the whole name in quotes, as \"{}\"", redacted(&name));
    Code::BadValue.at(place, cause, remedy)
}

/// The tables that only some variants have, each with `aws` or `nvidia`.
pub fn tables_of_some_variants() -> &'static BTreeMap<&'static str, &'static str> {
    static TABLES: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
        let rows = ROWS.iter().filter(|row| !row.variants.is_empty());
        rows.map(|row| (row.pattern[0], row.variants)).collect()
    });
    &TABLES
}

/// The key in the spelling that the API reads back.
pub fn stored_key(key: &str) -> String {
    let mut names = segments(key);
    let at = match names[..] {
        ["boot" | "container-registry" | "container-runtime", _, ..] => 1,
        ["container-runtime-plugins", "soci-snapshotter", _, _] => 3,
        ["image-verifier-plugins", _, _] => 2,
        _ => 0,
    };
    if let Some([stored, _]) = rules::SYNONYMS
        .iter()
        .find(|[_, other]| at > 0 && *other == names[at])
    {
        names[at] = stored;
    }
    settings::joined(&names)
}

pub fn has_key(path: &[&str]) -> bool {
    !rows_at(path).is_empty()
}

/// Whether this release of Bottlerocket is too old to have the setting.
pub fn is_newer_than(key: &str, version: Version) -> bool {
    let rows = rows_at(&segments(key));
    !rows.is_empty() && rows.iter().all(|row| row.since > Some(version))
}

fn kind_at(path: &[&str]) -> Option<&'static Kind> {
    let mut rows = rows_at(path).into_iter();
    Some(&rows.find(|row| row.pattern.len() == path.len())?.kind)
}

pub fn is_base64(path: &[&str]) -> bool {
    kind_at(path) == Some(&Kind::Base64)
}

/// Whether the setting is of a type that cannot hold a secret.
pub fn has_plain_type(path: &[&str]) -> bool {
    kind_at(path).is_some_and(Kind::is_plain)
}

/// The settings, at or under `key`, whose values in `element` came from a variable.
pub fn from_variables(key: &str, element: &Element) -> Vec<String> {
    match &element.value {
        _ if element.place.is_variable => vec![stored_key(key)],
        tree::Value::List(items)
            if items
                .iter()
                .any(|item| !from_variables(key, item).is_empty()) =>
        {
            vec![stored_key(key)]
        }
        tree::Value::Map(entries) => entries
            .iter()
            .flat_map(|(name, child)| from_variables(&settings::key(key, name), child))
            .collect(),
        _ => Vec::new(),
    }
}

/// The keys that the API wants in any change to `key`, changed or not.
pub fn companions(key: &str) -> Vec<String> {
    let path = segments(key);
    let table = path.get(..3).unwrap_or_default();
    let keys = rules::required(table).iter();
    keys.map(|name| format!("{}.{name}", table.join(".")))
        .collect()
}

/// The changes with those keys added, at the values that they have in `rest`.
pub fn with_companions(changes: &Settings, rest: &Settings) -> Settings {
    let mut whole = changes.clone();
    for key in changes
        .keys()
        .flat_map(companions)
        .filter(|key| changes.get(key).is_none())
    {
        whole.set(&key, rest.get(&key).cloned());
    }
    whole
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_line_of_the_table_is_read() {
        let lines = include_str!("settings.tsv").lines().skip(1);
        assert_eq!(super::ROWS.len(), lines.count());
    }
}
