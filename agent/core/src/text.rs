//! Users' bytes as text, and users' text in messages.

use crate::finding::{Code, Finding};
use base64::{Engine, prelude::BASE64_STANDARD};
use std::borrow::Cow;

/// The one way in which bytes become text: UTF-8, or what a byte-order mark says. Damaged
/// characters are replaced, and the flag tells whether there were any.
fn read(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, is_damaged)
}

/// `None` unless all of it is text.
pub fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, is_damaged) = read(bytes);
    (!is_damaged).then_some(text)
}

/// For a file that Bottlerocket reads or writes, which is never UTF-16.
pub fn decode_utf8(bytes: &[u8]) -> Option<&str> {
    match decode(bytes)? {
        Cow::Borrowed(text) => Some(text),
        Cow::Owned(_) => None,
    }
}

/// For bytes that are searched or shown, so that damage in one place hides nothing in another.
pub fn searchable(bytes: &[u8]) -> String {
    read(bytes).0.replace('\0', "")
}

/// With U+FFFD in place of whatever is no text.
pub fn decode_lossily(bytes: &[u8]) -> Cow<'_, str> {
    read(bytes).0
}

pub fn not_text(origin: &str) -> Finding {
    Code::NotText.at(origin, "this is not UTF-8 text", "save it as UTF-8")
}

/// What a paste from a web page or a chat left in the first `lines` lines, and is hard to see.
pub fn paste_damage(text: &str, lines: u64) -> Option<String> {
    text.lines().zip(1..=lines).find_map(|(line, number)| {
        let what = match line.trim_start_matches(' ') {
            line if line.starts_with('#') => return None,
            line if line.starts_with("```") => "a Markdown fence",
            line if line.starts_with("//") => "a // comment",
            line if line.contains('\u{a0}') => "a no-break space",
            line if line.contains(['“', '”', '‘', '’']) => "a curly quote",
            line if line.starts_with('\t') && number == lines => "a tab in its indentation",
            _ => return None,
        };
        Some(format!("line {number} has {what}"))
    })
}

pub fn to_base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

/// Base64 as Bottlerocket's API takes it: padded, with no line breaks.
pub fn from_strict_base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text).ok()
}

/// Base64 as tools print it, wrapped or not.
pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    let joined: String = text.split_whitespace().collect();
    base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT
        .decode(joined)
        .ok()
}

/// A user's name or path, fit for a message. One slip of indentation turns a line of a key into
/// a name, so whatever looks like key material is withheld.
pub fn redacted(text: &str) -> &str {
    let looks_random = |word: &str| {
        let upper = word.bytes().filter(u8::is_ascii_uppercase).count();
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let dense = upper * 10 > word.len() * 3 || (upper > 0 && (upper + digits) * 3 > word.len());
        word.len() >= 16 && ((dense && !is_file_name(word)) || word.contains(['+', '=', ':']))
    };
    if text.len() > 255 || text.contains(char::is_control) || text.split(' ').any(looks_random) {
        "(not shown)"
    } else {
        text
    }
}

/// Base64 has no `.` or `_`, and mixes its cases.
fn is_file_name(word: &str) -> bool {
    let is_one_case =
        |part: &str| !(part.contains(char::is_uppercase) && part.contains(char::is_lowercase));
    ["/etc/", "/var/", "/opt/", "/mnt/", "/local/"]
        .iter()
        .any(|top| word.starts_with(top))
        || (word.contains(['.', '_']) && word.split(['/', '.', '_', '-']).all(is_one_case))
}

/// The known name that `given` is most likely a typo of.
pub fn nearest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |name: &str| name.to_lowercase().replace(['-', '_'], "");
    let given = fold(redacted(given));
    known
        .into_iter()
        .map(|name| (strsim::osa_distance(&given, &fold(name)), name))
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| *distance <= given.len().div_ceil(3))
        .map(|(_, name)| name)
}

/// Someone else's text, with nothing in it that moves the cursor, hides text or turns it round.
pub fn strip_controls(text: &str) -> String {
    let is_unseen = |c: char| c.is_control() || (!c.is_ascii() && c.escape_debug().len() > 1);
    text.replace(is_unseen, " ")
}

/// The first `most` of the names, and how many others there are. `None` if there is no name.
pub fn first_few(names: impl IntoIterator<Item = impl ToString>, most: usize) -> Option<String> {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(most).map(|name| name.to_string()));
    match names.count() {
        0 => (!first.is_empty()).then(|| first.join(", ")),
        more => Some(format!("{} and {more} more", first.join(", "))),
    }
}

/// The text before the first `separator`, and any after it.
pub fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    let parts = text.split_once(separator);
    parts.map_or((text, None), |(before, after)| (before, Some(after)))
}
