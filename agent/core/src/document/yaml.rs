//! YAML and JSON text as [`Element`] trees.

use crate::document::tree::{Element, Place, Spelling, Value};
use crate::finding::{Code, Finding};
use crate::secret::Secret;
use crate::text::{paste_damage, redacted};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::ErrorKind;
use serde_saphyr::{Error, ExternalMessageSource, NonFiniteFloatPolicy, Spanned, Tagged};
use std::fmt;

const MAX_DEPTH: usize = 32;

/// What parsing may still spend, aliases expanded. One allowance serves all parts of an input.
pub struct Allowance {
    limits: (usize, usize),
    values: usize,
    bytes: usize,
}

/// Enough for any user-data within its limits.
impl Default for Allowance {
    fn default() -> Self {
        Self::new(50_000, crate::document::layers::MAX_EXPANDED_BYTES)
    }
}

impl Allowance {
    pub fn new(values: usize, bytes: usize) -> Self {
        Self {
            limits: (values, bytes),
            values,
            bytes,
        }
    }

    fn spend(&mut self, text: &str) {
        self.bytes = self.bytes.saturating_sub(text.len());
    }
}

/// JSON's text, with an escape for each character that YAML refuses or reads as a line break.
pub fn of_json(value: &serde_json::Value) -> String {
    let needs_escape = |c| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    let escaped = |part: &str| match part.chars().next_back().filter(|last| needs_escape(*last)) {
        Some(last) => format!("{}\\u{:04x}", part.trim_end_matches(last), u32::from(last)),
        None => part.into(),
    };
    value
        .to_string()
        .split_inclusive(needs_escape)
        .map(escaped)
        .collect()
}

/// The stream's documents, less the empty ones.
pub fn parse(text: &str, origin: &str, allowance: &mut Allowance) -> Result<Vec<Element>, Finding> {
    let options = serde_saphyr::options! {
        // A snippet would put the lines around a typo, keys included, on the console.
        with_snippet: false,
        ignore_binary_tag_for_string: true,
        reject_unsupported_tags: true,
        strict_booleans: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: allowance.values,
            max_total_scalar_bytes: allowance.bytes,
            max_recorded_anchor_events: allowance.values.saturating_mul(2),
            max_recorded_anchor_bytes: allowance.bytes,
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Parsed> = serde_saphyr::from_str_multiple_with_options(text, options)
        .map_err(|error| {
            let mut finding = explain(&error, origin, allowance);
            let line = error
                .location()
                .filter(|_| finding.is(Code::BadYaml))
                .map(|at| at.line());
            if let Some(damage) = line.and_then(|line| paste_damage(text, line)) {
                finding.cause = format!("{}, and {damage}", finding.cause);
            }
            finding
        })?;
    let elements = documents
        .into_iter()
        .map(|document| build(document, Place::root(origin), text, allowance));
    Ok(elements
        .filter(|element| !matches!(element.value, Value::Null))
        .collect())
}

/// The library's own messages may quote values, so only its scanner's are passed on.
fn explain(error: &Error, origin: &str, allowance: &Allowance) -> Finding {
    let place = match error.location() {
        Some(at) => format!("{origin} line {}, column {}", at.line(), at.column()),
        None => origin.to_owned(),
    };
    let limit = |cause: String| Code::Limit.at(&place, cause, "make the document smaller");
    let syntax = |cause: String, remedy| Code::BadYaml.at(&place, cause, remedy);
    let too_deep = || limit(format!("nesting is past the limit of {MAX_DEPTH} levels"));
    match error {
        Error::AliasError { error, .. } => explain(error, origin, allowance),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::ExternalMessage { source, .. } if is_too_deep(source) => too_deep(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => limit(format!(
            "with its aliases expanded, the YAML is past the limit of {} values, {} MiB or 1024 documents",
            allowance.limits.0,
            allowance.limits.1 >> 20
        )),
        Error::DuplicateMappingKey { key, .. } => syntax(
            format!(
                "the key `{}` is given twice",
                redacted(key.as_deref().unwrap_or("?"))
            ),
            "keep one, or put `---` between documents",
        ),
        Error::UnknownAnchor { .. } => syntax(
            "an alias names no anchor".into(),
            "quote a value that starts with `*`",
        ),
        Error::UnsupportedTag { .. } => syntax(
            "this tag is not known".into(),
            "quote a value that starts with `!`",
        ),
        Error::ExternalMessage { msg, .. } => syntax(
            format!("this is not valid YAML ({})", redacted(msg)),
            "indent with plain spaces, keep a block's lines aligned, and close every quote; a value with brackets needs quotes",
        ),
        _ => syntax(
            "this is not valid YAML".into(),
            "check the indentation and quoting here",
        ),
    }
}

fn is_too_deep(source: &ExternalMessageSource) -> bool {
    matches!(source, ExternalMessageSource::Parser(error) if *error.kind() == ErrorKind::RecursionLimitExceeded)
}

fn build(parsed: Parsed, place: Place, source: &str, allowance: &mut Allowance) -> Element {
    allowance.values = allowance.values.saturating_sub(1);
    let Tagged(raw, tag) = parsed.value;
    let value = match raw {
        Raw::Null => Value::Null,
        Raw::Text(text) => {
            allowance.spend(&text);
            let spelling = match tag {
                Some(tag) if tag.ends_with("binary") => Spelling::Binary,
                _ => Spelling::Text,
            };
            Value::Scalar(Secret::new(text), spelling)
        }
        Raw::Typed(spelling) => {
            let span = parsed.defined.span();
            let start = span.byte_offset().unwrap_or(0) as usize;
            let end = start + span.byte_len().unwrap_or(0) as usize;
            let typed = source.get(start..end).unwrap_or_default();
            allowance.spend(typed);
            Value::Scalar(
                Secret::new(typed.trim_matches(['"', '\'']).into()),
                spelling,
            )
        }
        Raw::List(items) => {
            let items = items.into_iter().enumerate().map(|(index, item)| {
                let place = place.item(index, Some(item.referenced.line()));
                build(item, place, source, allowance)
            });
            Value::List(items.collect())
        }
        Raw::Map(entries) => {
            let entries = entries.into_iter().map(|(key, item)| {
                allowance.spend(&key.value);
                let place = place.key(&key.value, Some(key.referenced.line()));
                (key.value, build(item, place, source, allowance))
            });
            Value::Map(entries.collect())
        }
    };
    Element { place, value }
}

type Parsed = Spanned<Tagged<Raw>>;

enum Raw {
    Null,
    Text(String),
    /// Its text is taken from the source, so that `0644` and `1.10` stay as typed.
    Typed(Spelling),
    List(Vec<Parsed>),
    Map(Vec<(Spanned<String>, Parsed)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! typed {
    ($($method:ident($type:ty) => $spelling:ident),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Raw, E> {
            Ok(Raw::Typed(Spelling::$spelling))
        }
    )*};
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    typed!(visit_bool(bool) => Boolean, visit_f64(f64) => Number,
        visit_i64(i64) => Number, visit_u64(u64) => Number,
        visit_i128(i128) => Number, visit_u128(u128) => Number);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.into()))
    }

    fn visit_string<E>(self, text: String) -> Result<Raw, E> {
        Ok(Raw::Text(text))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Raw, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = seq.next_element()? {
            items.push(item);
        }
        items.shrink_to_fit();
        Ok(Raw::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        entries.shrink_to_fit();
        Ok(Raw::Map(entries))
    }
}
