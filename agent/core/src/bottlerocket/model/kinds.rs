//! The types that `settings.tsv` names.

use crate::document::tree::{self, Element, Spelling};
use crate::{names, text};
use derive_more::Display;
use serde_json::Value;
use std::net::IpAddr;

const LINE_BREAKS: [char; 7] = [
    '\n', '\r', '\u{b}', '\u{c}', '\u{85}', '\u{2028}', '\u{2029}',
];

/// A setting's type.
#[derive(Debug, PartialEq, Display)]
pub enum Kind {
    #[display("true or false, without quotes")]
    Bool,
    #[display("a whole number, without quotes or a leading zero")]
    Int,
    #[display("a number, without quotes")]
    Float,
    #[display("text, in quotes")]
    Text,
    #[display("one line of text, in quotes")]
    Line,
    #[display("padded base64 on one line, as `base64 -w0` prints it")]
    Base64,
    #[display("an IP address")]
    Ip,
    #[display("a host name in lower case")]
    Hostname,
    #[display("a URL or an image name, with no blank or placeholder")]
    Url,
    #[display("a percentage below 100, such as \"10%\"")]
    Percent,
    #[display("a quantity, such as \"500Mi\" or \"1\"")]
    Quantity,
    #[display("a duration in h, m, s and ms, such as \"1m30s\"")]
    Duration,
    #[display("one of {}", _0.join(", ").trim_end_matches(", "))]
    OneOf(Vec<&'static str>),
    #[display("a list, each item {_0}")]
    List(Box<Kind>),
    #[display("{_0}, or {_1}")]
    Either(Box<Kind>, Box<Kind>),
}

impl Kind {
    pub fn parse(text: &'static str) -> Option<Self> {
        let outside_brackets = |(at, _): &(usize, &str)| {
            text[..*at].matches('(').count() == text[..*at].matches(')').count()
        };
        let inside = |opening| text.strip_prefix(opening)?.strip_suffix(')');
        let boxed = |text| Self::parse(text).map(Box::new);
        if let Some((at, word)) = text.match_indices(" or ").find(outside_brackets) {
            let (one, other) = (&text[..at], &text[at + word.len()..]);
            return Some(Self::Either(boxed(one)?, boxed(other)?));
        }
        if let Some(item) = inside("list(") {
            return boxed(item).map(Self::List);
        }
        Some(match text {
            "bool" => Self::Bool,
            "int" => Self::Int,
            "float" => Self::Float,
            "string" => Self::Text,
            "line" => Self::Line,
            "base64" => Self::Base64,
            "ip" => Self::Ip,
            "hostname" => Self::Hostname,
            "url" => Self::Url,
            "percent" => Self::Percent,
            "quantity" => Self::Quantity,
            "duration" => Self::Duration,
            _ => Self::OneOf(inside("enum(")?.split('|').collect()),
        })
    }

    /// Whether its values are numbers, addresses or one of a few words.
    pub fn is_plain(&self) -> bool {
        match self {
            Self::Text | Self::Line | Self::Base64 | Self::Url => false,
            Self::List(item) => item.is_plain(),
            // Where text may stand for a number, it must be one.
            Self::Either(one, _) => one.is_plain(),
            _ => true,
        }
    }

    /// With `strict`, the document's own syntax must give the value this type too.
    pub fn read(&self, element: &Element, strict: bool) -> Option<Value> {
        let spelt = |spelling| {
            let fits = !strict || element.spelling() == Some(spelling);
            element.text().ok().filter(|_| fits)
        };
        let text_that = |is_valid: &dyn Fn(&str) -> bool| {
            spelt(Spelling::Text)
                .filter(|text| is_valid(text))
                .map(Into::into)
        };
        match self {
            Self::Bool => spelt(Spelling::Boolean).and(element.boolean().ok().map(Into::into)),
            Self::Int => integer(spelt(Spelling::Number)?, strict).map(Into::into),
            Self::Float => {
                let number = spelt(Spelling::Number)?.parse().ok()?;
                serde_json::Number::from_f64(number).map(Into::into)
            }
            Self::Text => text_that(&|_| true),
            Self::Line => text_that(&|text| !text.contains(LINE_BREAKS)),
            Self::Base64 => text_that(&|text| text::from_strict_base64(text).is_some()),
            Self::Ip => text_that(&|text| text.parse::<IpAddr>().is_ok()),
            Self::Hostname => text_that(&names::is_hostname),
            Self::Url => text_that(&is_url),
            Self::Percent => text_that(&is_percent),
            Self::Quantity => text_that(&|text| quantity(text).is_some()),
            Self::Duration => text_that(&is_duration),
            Self::OneOf(choices) => text_that(&|text| choices.contains(&text)),
            Self::List(kind) => match &element.value {
                tree::Value::List(items) => {
                    items.iter().map(|item| kind.read(item, strict)).collect()
                }
                _ => None,
            },
            Self::Either(one, other) => one
                .read(element, strict)
                .or_else(|| other.read(element, strict)),
        }
    }
}

fn integer(text: &str, strict: bool) -> Option<i64> {
    // YAML readers disagree on whether 010 is ten or eight.
    if text.len() > 1 && text.starts_with('0') {
        return None;
    }
    let digits = if strict {
        text
    } else {
        text.strip_suffix(".0").unwrap_or(text)
    };
    digits.parse().ok()
}

fn is_percent(text: &str) -> bool {
    let number = text.strip_suffix('%').and_then(decimal);
    // The API compares it in single precision.
    number.is_some_and(|number| (number as f32) < 100.0)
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

/// The value of a Kubernetes quantity. The API takes a bare `K` too, and kubelet does not.
pub fn quantity(text: &str) -> Option<f64> {
    let split = text
        .find(|c: char| c.is_ascii_alphabetic())
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(split);
    let power = |suffixes: &'static str| {
        suffixes
            .split(' ')
            .zip(0..)
            .find(|(known, _)| *known == suffix)
    };
    let factor = if let Some((_, power)) = power("n u m  k M G T P E") {
        1000f64.powi(power - 3)
    } else if let Some((_, power)) = power("Ki Mi Gi Ti Pi Ei") {
        1024f64.powi(power + 1)
    } else {
        let exponent = suffix.strip_prefix('e').filter(|n| !n.starts_with('+'))?;
        10f64.powi(exponent.parse::<u8>().ok()?.into())
    };
    Some(decimal(number)? * factor)
}

fn is_duration(text: &str) -> bool {
    let mut rest = text;
    for unit in ["h", "m", "s", "ms"] {
        if let Some((number, after)) = rest.split_once(unit)
            && decimal(number).is_some()
            && number.split('.').all(|digits| !digits.is_empty())
            && !after.starts_with('s')
        {
            rest = after;
        }
    }
    rest.is_empty() && !text.is_empty()
}
