//! The types that `settings.tsv` names.

use crate::document::tree::{self, Node, Spelling};
use crate::{names, text};
use serde_json::Value;
use std::net::IpAddr;

fn alternatives(kind: &str) -> Option<(&str, &str)> {
    let outside_brackets = |(at, _): &(usize, &str)| {
        kind[..*at].matches('(').count() == kind[..*at].matches(')').count()
    };
    let (at, word) = kind.match_indices(" or ").find(outside_brackets)?;
    Some((&kind[..at], &kind[at + word.len()..]))
}

fn inside<'a>(kind: &'a str, opening: &str) -> Option<&'a str> {
    kind.strip_prefix(opening)?.strip_suffix(')')
}

pub fn read(kind: &str, node: &Node, strict: bool) -> Option<Value> {
    if let Some((one, other)) = alternatives(kind) {
        return read(one, node, strict).or_else(|| read(other, node, strict));
    }
    if let Some(kind) = inside(kind, "list(") {
        let tree::Value::List(items) = &node.value else {
            return None;
        };
        return items.iter().map(|item| read(kind, item, strict)).collect();
    }
    let spelling = match kind {
        "bool" => Spelling::Boolean,
        "int" | "float" => Spelling::Number,
        _ => Spelling::Text,
    };
    let text = node
        .text()
        .ok()
        .filter(|_| !strict || node.spelling() == Some(spelling))?;
    match kind {
        "bool" => node.boolean().ok().map(Into::into),
        // YAML readers disagree on whether 010 is ten or eight.
        "int" if text.len() > 1 && text.starts_with('0') => None,
        "int" if !strict => text
            .trim_end_matches(".0")
            .parse::<i64>()
            .ok()
            .map(Into::into),
        "int" => text.parse::<i64>().ok().map(Into::into),
        "float" => serde_json::Number::from_f64(text.parse().ok()?).map(Into::into),
        _ => is_valid(kind, text).then(|| text.into()),
    }
}

fn is_valid(kind: &str, text: &str) -> bool {
    match kind {
        "string" => true,
        "line" => !text.contains([
            '\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}',
        ]),
        "base64" => text::from_strict_base64(text).is_some(),
        "ip" => text.parse::<IpAddr>().is_ok(),
        "hostname" => names::is_hostname(text),
        "url" => is_url(text),
        "percent" => text
            .strip_suffix('%')
            .and_then(decimal)
            .is_some_and(|n| n < 100.0),
        "quantity" => is_quantity(text),
        "duration" => is_duration(text),
        _ => inside(kind, "enum(").is_some_and(|all| all.split('|').any(|one| one == text)),
    }
}

/// Stricter than the API, which lets a line break through into kubelet's YAML.
fn is_url(text: &str) -> bool {
    let parses = |text: &str| url::Url::parse(text).is_ok();
    text.bytes()
        .all(|b| b.is_ascii_graphic() && !b"\"\\<>{}".contains(&b))
        && (parses(text) || parses(&format!("http://{text}")))
}

fn decimal(text: &str) -> Option<f64> {
    let plain = text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    text.parse().ok().filter(|_| plain)
}

/// Without a bare `K`, which the API takes and kubelet does not.
fn is_quantity(text: &str) -> bool {
    let split = text
        .find(|c: char| c.is_ascii_alphabetic())
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(split);
    let is_exponent = suffix
        .strip_prefix('e')
        .is_some_and(|n| n.parse::<u8>().is_ok());
    let suffixes = " n u m k M G T P E Ki Mi Gi Ti Pi Ei";
    decimal(number).is_some() && (is_exponent || suffixes.split(' ').any(|s| s == suffix))
}

fn is_duration(text: &str) -> bool {
    let mut rest = text;
    for unit in ["h", "m", "s", "ms"] {
        if let Some((number, after)) = rest.split_once(unit)
            && decimal(number).is_some()
            && !after.starts_with('s')
        {
            rest = after;
        }
    }
    rest.is_empty() && !text.is_empty()
}

pub fn describe(kind: &str) -> String {
    if let Some((one, other)) = alternatives(kind) {
        return format!("{}, or {}", describe(one), describe(other));
    }
    if let Some(item) = inside(kind, "list(") {
        return format!("a list, each item {}", describe(item));
    }
    if let Some(all) = inside(kind, "enum(") {
        return format!("one of {}", all.trim_end_matches('|').replace('|', ", "));
    }
    match kind {
        "bool" => "true or false, without quotes",
        "int" => "a whole number, without quotes or a leading zero",
        "float" => "a number, without quotes",
        "line" => "one line of text, in quotes",
        "base64" => "padded base64 on one line, as `base64 -w0` prints it",
        "ip" => "an IP address",
        "hostname" => "a host name in lower case",
        "url" => "a URL or an image name, with no blank or placeholder",
        "percent" => "a percentage below 100, such as \"10%\"",
        "quantity" => "a quantity, such as \"500Mi\" or \"1\"",
        "duration" => "a duration in h, m, s and ms, such as \"1m30s\"",
        _ => "text, in quotes",
    }
    .into()
}
