//! The `[default]` profile of AWS's config and credentials files, the only one kubelet uses.
//!
//! Edits go line by line. An INI library would write the operator's file anew, losing its
//! comments and flattening AWS's indented sub-settings.

use crate::secret::{Secret, fingerprint};
use jiff::Timestamp;

const KEY_FIELDS: [&str; 3] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];

enum Line<'a> {
    DefaultHeader,
    DefaultSetting(&'a str, &'a str),
    Other,
}

fn classify(file: &str) -> impl Iterator<Item = (&str, Line<'_>)> {
    let mut in_default = false;
    // The indent of a key with no value, below which AWS reads deeper lines as its sub-settings.
    let mut parent = None;
    file.lines().map(move |line| {
        let (trimmed, indent) = (line.trim(), line.len() - line.trim_start().len());
        if trimmed.is_empty()
            || trimmed.starts_with(['#', ';'])
            || (parent.is_some_and(|parent| indent > parent) && !trimmed.starts_with('['))
        {
            return (line, Line::Other);
        }
        parent = trimmed
            .split_once('=')
            .filter(|(_, value)| value.is_empty())
            .map(|_| indent);
        if let Some((header, _)) = trimmed.strip_prefix('[').and_then(|h| h.split_once(']')) {
            let words: Vec<&str> = header.split_whitespace().collect();
            in_default = matches!(words[..], ["default"] | ["profile", "default"]);
            if in_default {
                return (line, Line::DefaultHeader);
            }
        }
        match trimmed.split_once('=') {
            Some((name, value)) if in_default => {
                (line, Line::DefaultSetting(name.trim(), value.trim()))
            }
            _ => (line, Line::Other),
        }
    })
}

pub fn get<'a>(file: &'a str, name: &str) -> Option<&'a str> {
    let values = classify(file).filter_map(|(_, line)| match line {
        Line::DefaultSetting(key, value) if key.eq_ignore_ascii_case(name) => Some(value),
        _ => None,
    });
    values.last().filter(|value| !value.is_empty())
}

/// Sets a value in the default profile, or with `None` removes it.
pub fn set(file: &str, name: &str, value: Option<&str>) -> String {
    if value.is_some() && get(file, name) == value {
        return file.into();
    }
    let mut lines = Vec::new();
    // Beside a neighbour and indented like it, or the SDKs may take it for a continuation.
    let mut slot = None;
    for (text, line) in classify(file) {
        let indent = &text[..text.len() - text.trim_start().len()];
        match line {
            Line::DefaultSetting(key, _) if key.eq_ignore_ascii_case(name) => {
                slot = Some((lines.len(), indent));
                continue;
            }
            Line::DefaultSetting(..) if slot == Some((lines.len(), "")) => {
                slot = Some((lines.len(), indent));
            }
            Line::DefaultHeader if slot.is_none() => slot = Some((lines.len() + 1, "")),
            _ => {}
        }
        lines.push(text.to_owned());
    }
    match (value, slot) {
        (Some(value), Some((at, indent))) => lines.insert(at, format!("{indent}{name} = {value}")),
        (Some(value), None) => lines.push(format!("[default]\n{name} = {value}")),
        (None, _) => {}
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

/// Temporary AWS credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub id: Secret,
    pub secret: Secret,
    pub token: Secret,
}

impl Keys {
    /// Refuses values that would not stay one word in a file or a header.
    pub fn new(id: &str, secret: &str, token: &str) -> Option<Self> {
        let word = |text: &str| {
            let plain = !text.is_empty() && text.bytes().all(|b| b.is_ascii_graphic());
            plain.then(|| Secret::new(text.to_owned()))
        };
        Some(Self {
            id: word(id)?,
            secret: word(secret)?,
            token: word(token)?,
        })
    }

    pub fn read(file: &str) -> Option<Self> {
        let [id, secret, token] = KEY_FIELDS.map(|field| get(file, field));
        Self::new(id?, secret?, token?)
    }

    /// `file` with these keys as its default profile's.
    pub fn written_into(&self, file: &str) -> Secret {
        let values = [&self.id, &self.secret, &self.token];
        let fields = KEY_FIELDS.into_iter().zip(values).rev();
        Secret::new(fields.fold(file.into(), |file: String, (field, value)| {
            set(&file, field, Some(value.expose()))
        }))
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(self.written_into("").expose())
    }
}

/// Credentials, and when they were issued and will end.
#[derive(Clone, Debug, PartialEq)]
pub struct Issued {
    pub keys: Keys,
    pub retrieved_at: Timestamp,
    pub expires_at: Timestamp,
}

/// Any key ID counts, even without a token: it would outrank `credential_process`.
pub fn has_keys(file: &str) -> bool {
    get(file, KEY_FIELDS[0]).is_some()
}

/// `file` less its default keys; empty, unless it holds something of the operator's.
pub fn without_keys(file: &str) -> Secret {
    let rest = KEY_FIELDS
        .into_iter()
        .fold(file.into(), |file: String, field| set(&file, field, None));
    Secret::new(if rest.contains('=') { rest } else { "".into() })
}
