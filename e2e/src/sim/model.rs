//! The settings model: which keys exist, and which values the API lets through.

use crate::{fixture, unbase64};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::LazyLock;

pub type Key = Vec<String>;
pub type Flat = BTreeMap<Key, Value>;

pub fn parse_key(dotted: &str) -> Key {
    let mut key = vec![String::new()];
    let mut quoted = false;
    for character in dotted.chars() {
        match character {
            '"' => quoted = !quoted,
            '.' if !quoted => key.push(String::new()),
            other => key.last_mut().unwrap().push(other),
        }
    }
    key
}

pub fn full_name(key: &Key) -> String {
    let quote = |s: &String| {
        if s.contains('.') {
            format!(".\"{s}\"")
        } else {
            format!(".{s}")
        }
    };
    format!("settings{}", key.iter().map(quote).collect::<String>())
}

pub fn nest<'a>(entries: impl IntoIterator<Item = (&'a Key, &'a Value)>) -> Value {
    let mut nested = json!({});
    for (key, value) in entries {
        *key.iter().fold(&mut nested, |table, name| &mut table[name]) = value.clone();
    }
    nested
}

struct Row {
    pattern: Key,
    kind: String,
    since: Vec<u32>,
    variants: String,
}

fn numbers(version: &str) -> Vec<u32> {
    version.split('.').filter_map(|n| n.parse().ok()).collect()
}

static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let row = |line: &str| {
        let columns: Vec<&str> = line.split('\t').collect();
        Row {
            pattern: parse_key(&columns[0].replace("[]", ".[]")),
            kind: columns[1].into(),
            since: numbers(columns[2]),
            variants: columns[3].into(),
        }
    };
    fixture("settings-model.tsv")
        .lines()
        .skip(1)
        .map(row)
        .collect()
});

#[derive(Clone)]
pub struct Os {
    pub variant: String,
    pub version: String,
}

impl Os {
    pub fn at_least(&self, version: &str) -> bool {
        numbers(&self.version) >= numbers(version)
    }

    pub fn is_ec2(&self) -> bool {
        self.variant.starts_with("aws-")
    }

    /// The values that a PATCH of `body` stages, or the server's complaint.
    pub fn accept(&self, body: &Value) -> Result<Flat, String> {
        let version = numbers(&self.version);
        let known = |row: &&Row| row.since <= version && self.variant.starts_with(&row.variants);
        let rows: Vec<&Row> = ROWS.iter().filter(known).collect();
        let mut flat = Flat::new();
        walk(&rows, Vec::new(), body, &mut flat)?;
        Ok(flat)
    }
}

fn walk(rows: &[&Row], key: Key, value: &Value, flat: &mut Flat) -> Result<(), String> {
    let depth = key.len();
    let below = |name: &str| -> Vec<&Row> {
        let fits = |part: &String| part == name || (part == "*" && name != "[]");
        let below = rows
            .iter()
            .filter(|row| row.pattern.get(depth).is_some_and(fits));
        below.copied().collect()
    };
    let child = |name: &str| [key.clone(), vec![name.into()]].concat();
    let leaf = rows.iter().find(|row| row.pattern.len() == depth);
    let names: Vec<&str> = key.iter().map(String::as_str).collect();
    match (value, leaf) {
        (Value::Null, Some(row)) if row.pattern[depth - 1] == "*" => {
            return Err("invalid type: null, expected a string".into());
        }
        (Value::Null, _) => {}
        (_, Some(row)) if fits(&row.kind, value) => {
            flat.insert(key.clone(), stored_form(&names, value)?);
        }
        (Value::Object(table), None) => {
            if let ["kubernetes", "credential-providers", _] = names[..]
                && let Some(field) = ["image-patterns", "enabled"]
                    .iter()
                    .find(|f| !table.contains_key(**f))
            {
                return Err(format!("missing field `{field}`"));
            }
            for (name, value) in table {
                let rows = below(name);
                if rows.is_empty() {
                    return Err(format!("unknown field `{name}`"));
                }
                check_name(&names, name)?;
                let stored = match (&names[..], &**name) {
                    (["boot"], "kernel-parameters") => "kernel",
                    (["boot"], "init-parameters") => "init",
                    _ => name,
                };
                walk(&rows, child(stored), value, flat)?;
            }
        }
        (Value::Array(tables), None) if !below("[]").is_empty() => {
            for table in tables {
                walk(&below("[]"), child("[]"), table, &mut Flat::new())?;
            }
            flat.insert(key.clone(), value.clone());
        }
        (_, Some(row)) if row.kind == "base64" => return Err("Invalid base64 input".into()),
        _ => return Err(format!("Unable to deserialize: invalid input {value}")),
    }
    Ok(())
}

fn only(text: &str, extra: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn is_label_name(text: &str) -> bool {
    let end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63 && only(text, "._-") && text.starts_with(end) && text.ends_with(end)
}

fn check_name(table: &[&str], name: &str) -> Result<(), String> {
    let valid = match table {
        ["kubernetes", "node-labels" | "node-taints"] => match name.split_once('/') {
            Some((prefix, rest)) => {
                (1..=253).contains(&prefix.len()) && only(prefix, ".-") && is_label_name(rest)
            }
            None => is_label_name(name),
        },
        ["host-containers" | "bootstrap-containers" | "bootstrap-commands" | "pki"]
        | ["kubernetes", "credential-providers" | "static-pods"] => {
            name.len() <= 76 && only(name, "-")
        }
        _ => true,
    };
    valid.then_some(()).ok_or(format!("invalid name: {name}"))
}

fn stored_form(key: &[&str], value: &Value) -> Result<Value, String> {
    let text = value.as_str().unwrap_or_default();
    let stored = match key {
        ["kubernetes", "cloud-provider"] if text.is_empty() => Some(json!("\"\"")),
        ["oci-defaults", "resource-limits", ..] if text == "unlimited" => Some(json!(-1)),
        ["kubernetes", "cluster-name"] => is_label_name(text).then(|| value.clone()),
        ["kubernetes", "node-labels", _] => {
            (text.is_empty() || is_label_name(text)).then(|| value.clone())
        }
        ["kubernetes", "memory-manager-policy"] if !text.is_empty() => {
            Some(json!(text[..1].to_uppercase() + &text[1..]))
        }
        ["kubernetes", "node-taints", _] => {
            let list = value.as_array().cloned().unwrap_or(vec![value.clone()]);
            let is_taint = |taint: &Value| {
                taint
                    .as_str()
                    .and_then(|t| t.split_once(':'))
                    .is_some_and(|(value, effect)| {
                        (value.is_empty() || is_label_name(value))
                            && !effect.is_empty()
                            && only(effect, "")
                    })
            };
            (!list.is_empty() && list.iter().all(is_taint)).then(|| json!(list))
        }
        _ => Some(value.clone()),
    };
    stored.ok_or(format!("given invalid input: {value}"))
}

fn fits(kind: &str, value: &Value) -> bool {
    let mut depth = 0;
    for (at, character) in kind.char_indices() {
        depth += i32::from(character == '(') - i32::from(character == ')');
        if let (0, Some(rest)) = (depth, kind[at..].strip_prefix(" or ")) {
            return fits(&kind[..at], value) || fits(rest, value);
        }
    }
    let inner = |prefix| {
        kind.strip_prefix(prefix)
            .and_then(|k: &str| k.strip_suffix(')'))
    };
    if let Some(item) = inner("list(") {
        return value
            .as_array()
            .is_some_and(|list| list.iter().all(|v| fits(item, v)));
    }
    let Some(text) = value.as_str() else {
        return matches!(
            (kind, value.is_boolean(), value.is_i64(), value.is_number()),
            ("bool", true, ..) | ("int", _, true, _) | ("float", .., true)
        );
    };
    let number =
        |text: &str| text.starts_with(|c: char| c.is_ascii_digit()) && text.parse::<f64>().is_ok();
    match kind {
        "string" => true,
        "line" => !text.contains(['\n', '\r']),
        "base64" => unbase64(text).is_some(),
        "ip" => text.parse::<std::net::IpAddr>().is_ok(),
        "url" => url::Url::parse(text)
            .or(url::Url::parse(&format!("http://{text}")))
            .is_ok(),
        "hostname" => {
            let part = |p: &str| (1..=63).contains(&p.len()) && !p.starts_with('-') && only(p, "-");
            text.len() <= 253 && text == text.to_lowercase() && text.split('.').all(part)
        }
        "percent" => text
            .strip_suffix('%')
            .and_then(|n| n.parse().ok())
            .is_some_and(|n: f64| (0.0..100.0).contains(&n)),
        "quantity" => number(text.trim_end_matches(|c| "EPTGMKinumk".contains(c))),
        "duration" => {
            let parts = text.replace("ms", "s");
            let part = |part: &str| part.strip_suffix(['h', 'm', 's']).is_some_and(number);
            !text.is_empty() && parts.split_inclusive(['h', 'm', 's']).all(part)
        }
        _ => inner("enum(").is_some_and(|choices| choices.split('|').any(|choice| choice == text)),
    }
}
