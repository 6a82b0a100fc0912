//! cloud-init's `write_files`.

use super::{Draft, MAX_FILES};
use crate::bottlerocket::host::{FileData, Owner};
use crate::bottlerocket::path::HostPath;
use crate::document::layers::{MAX_EXPANDED_BYTES, Unpacker, too_large};
use crate::document::tree::{Element, Place, Spelling};
use crate::finding::{Code, Finding, Findings};
use crate::pki::holds_private_key;
use crate::secret::Secret;
use crate::spec::FileSpec;
use crate::text;
use std::collections::BTreeMap;

const KEYS: [&str; 8] = [
    "path",
    "content",
    "encoding",
    "owner",
    "permissions",
    "append",
    "defer",
    "source",
];

/// What JSON generators write for the usual modes. Any other number is read as octal.
const DECIMAL_MODES: [u32; 12] = [256, 288, 292, 320, 365, 384, 416, 420, 448, 488, 493, 511];

pub struct Entry {
    pub place: Place,
    /// `None` if it could not be read, which has been reported.
    pub content: Option<Vec<u8>>,
    pub mode: Option<u32>,
    pub owner: Option<Owner>,
    pub append: bool,
}

impl Entry {
    pub fn of(element: &Element) -> Self {
        Self {
            place: element.place.clone(),
            content: element.text().ok().map(Vec::from),
            mode: None,
            owner: None,
            append: false,
        }
    }
}

#[derive(Default)]
pub struct Files {
    /// Filled by [`Files::settle`].
    pub by_path: BTreeMap<HostPath, Entry>,
    /// Each with its `defer`.
    pub listed: Vec<(bool, HostPath, Entry)>,
    count: usize,
    bytes: usize,
}

pub fn read(list: &Element, draft: &mut Draft) {
    let (files, findings) = (&mut draft.files, &mut draft.findings);
    let (unsupported, unpacker) = (&mut draft.unsupported, &mut draft.unpacker);
    let items = list.items(findings);
    files.count += items.len();
    if files.count > MAX_FILES {
        let cause = format!("this is past the limit of {MAX_FILES} files");
        return findings.error(Code::Limit.at(&list.place, cause, "write fewer"));
    }
    for item in items {
        item.allow_keys(&KEYS, findings);
        if let Some(source) = item.get("source") {
            let cause = "the agent downloads no file from a `source`";
            unsupported.error(Code::Unsupported.at(
                &source.place,
                cause,
                "give the file as `content`",
            ));
            // cloud-init falls back to the content, if there is any.
            if item.get("content").is_none() {
                continue;
            }
        }
        let path = findings.keep(item.require("path").and_then(HostPath::writable_at));
        let entry = Entry {
            place: item.place.clone(),
            content: findings.keep(content(item, unpacker)),
            mode: item.get("permissions").and_then(|n| findings.keep(mode(n))),
            owner: item.get("owner").and_then(|n| unsupported.keep(owner(n))),
            append: item.flag("append", findings).unwrap_or(false),
        };
        files.bytes += entry.content.as_ref().map_or(0, Vec::len);
        if files.bytes > MAX_EXPANDED_BYTES {
            return findings.error(too_large(&item.place));
        }
        let deferred = item.flag("defer", findings).unwrap_or(false);
        files
            .listed
            .extend(path.map(|path| (deferred, path, entry)));
    }
}

impl Files {
    /// Plays the entries in cloud-init's order, which leaves one for each path.
    pub fn settle(&mut self, findings: &mut Findings) {
        self.listed.sort_by_key(|(deferred, ..)| *deferred);
        for (_, path, mut entry) in self.listed.drain(..) {
            match self.by_path.remove(&path) {
                Some(earlier) if entry.append => {
                    entry.content = earlier.content.zip(entry.content).map(|(mut all, more)| {
                        all.extend(more);
                        all
                    });
                    entry.mode = entry.mode.or(earlier.mode);
                    entry.owner = entry.owner.or(earlier.owner);
                    entry.append = earlier.append;
                }
                Some(earlier) => {
                    let cause = format!("a later entry replaces {path}");
                    let remedy = "keep one, or give the later one `append: true`";
                    findings.warn(Code::Overridden.at(earlier.place, cause, remedy));
                }
                None => {}
            }
            self.by_path.insert(path, entry);
        }
    }

    pub fn finish(self, findings: &mut Findings) -> Vec<(FileSpec, Place)> {
        for (path, entry) in &self.by_path {
            let inside = path.join("");
            let next = self.by_path.range(inside..).next();
            if let Some((other, _)) = next.filter(|(other, _)| other.is_inside(path.as_str())) {
                let cause = format!("{path} is a file here, and the directory of {other}");
                findings.error(Code::BadPath.at(&entry.place, cause, "rename one"));
            }
        }
        let file = |(path, entry): (HostPath, Entry)| {
            let content = entry.content.unwrap_or_default();
            let default_mode = if holds_private_key(&content) {
                0o600
            } else {
                0o644
            };
            let data = FileData {
                content: Secret::new(content),
                mode: entry.mode.unwrap_or(default_mode),
                owner: entry.owner.unwrap_or_default(),
            };
            let append = entry.append;
            (FileSpec { path, data, append }, entry.place)
        };
        self.by_path.into_iter().map(file).collect()
    }
}

fn mode(element: &Element) -> Result<u32, Finding> {
    element.parsed("an octal mode, such as '0644'", |text| {
        let bare = element.spelling() == Some(Spelling::Number) && !text.starts_with('0');
        let decimal = text
            .parse()
            .ok()
            .filter(|n| bare && DECIMAL_MODES.contains(n));
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let octal = u32::from_str_radix(digits, 8).ok();
        decimal.or(octal.filter(|mode| *mode <= 0o7777 && !digits.starts_with('+')))
    })
}

fn content(item: &Element, unpacker: &mut Unpacker) -> Result<Vec<u8>, Finding> {
    let steps = |name: &str| match &*name.to_lowercase() {
        "" | "text/plain" => Some((false, false)),
        "b64" | "base64" => Some((true, false)),
        "gz" | "gzip" => Some((false, true)),
        "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => Some((true, true)),
        _ => None,
    };
    let (is_base64, is_gzip) = match item.get("encoding") {
        Some(element) => element.parsed("one of b64, gzip, gz+b64 and text/plain", steps)?,
        None => (false, false),
    };
    let Some(element) = item.get("content") else {
        return Ok(Vec::new());
    };
    let mut bytes = Vec::from(element.text()?);
    let is_binary = element.spelling() == Some(Spelling::Binary);
    for _ in 0..usize::from(is_binary) + usize::from(is_base64) {
        bytes = text::decode(&bytes)
            .and_then(|text| text::from_base64(&text))
            .ok_or_else(|| {
                let cause = "this is not base64";
                Code::BadEncoding.at(&element.place, cause, "encode it, or remove `encoding`")
            })?;
    }
    if is_gzip {
        unpacker.gunzip(&bytes, &element.place)
    } else {
        Ok(bytes)
    }
}

fn owner(element: &Element) -> Result<Owner, Finding> {
    let id = |name: &str| match name.trim() {
        "" | "root" | "none" | "-1" => Some(0),
        number => number.parse().ok().filter(|id| *id != u32::MAX),
    };
    let text = element.text()?;
    let (user, group) = text.split_once(':').unwrap_or((text, ""));
    let ids = id(user).zip(id(group));
    ids.map(|(user, group)| Owner { user, group })
        .ok_or_else(|| {
            let cause = "this owner is not root, and Bottlerocket has no accounts for people";
            Code::Unsupported.at(&element.place, cause, "give numbers, such as '1000:1000'")
        })
}
