//! cloud-init's `write_files`.

use super::MAX_FILES;
use crate::finding::{Finding, Findings};
use crate::host::{FileData, Owner};
use crate::path::HostPath;
use crate::pki::holds_private_key;
use crate::secret::Secret;
use crate::spec::FileSpec;
use crate::tree::{Node, Place, Spelling};
use std::collections::BTreeMap;

const KEYS: [&str; 3] = ["path", "content", "permissions"];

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

#[derive(Default)]
pub struct Files {
    pub by_path: BTreeMap<HostPath, Entry>,
    count: usize,
}

impl Files {
    pub fn read(&mut self, list: &Node, findings: &mut Findings) {
        let items = list.items(findings);
        self.count += items.len();
        if self.count > MAX_FILES {
            let cause = format!("this is past the limit of {MAX_FILES} files");
            return findings.error(list.finding("limit", cause, "write fewer"));
        }
        for item in items {
            item.allow_keys(&KEYS, findings);
            let path = item.require("path").and_then(|node| {
                HostPath::parse(node.text()?.trim_matches(' '), &node.place)?.writable(&node.place)
            });
            let path = findings.keep(path);
            let content = item.get("content").map_or(Ok(""), Node::text);
            let entry = Entry {
                place: item.place.clone(),
                content: findings.keep(content).map(Vec::from),
                mode: item.get("permissions").and_then(|n| findings.keep(mode(n))),
                owner: None,
                append: false,
            };
            if let Some(path) = path {
                self.by_path.insert(path, entry);
            }
        }
    }

    pub fn finish(self, findings: &mut Findings) -> Vec<(FileSpec, Place)> {
        for (path, entry) in &self.by_path {
            let inside = path.join("");
            let next = self.by_path.range(inside..).next();
            if let Some((other, _)) = next.filter(|(other, _)| other.is_inside(path.as_str())) {
                let cause = format!("{path} is a file here, and the directory of {other}");
                findings.error(Finding::new("bad-path", &entry.place, cause, "rename one"));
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

fn mode(node: &Node) -> Result<u32, Finding> {
    node.parsed("an octal mode, such as '0644'", |text| {
        let bare = node.spelling() == Some(Spelling::Number) && !text.starts_with('0');
        let decimal = text
            .parse()
            .ok()
            .filter(|n| bare && DECIMAL_MODES.contains(n));
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let octal = u32::from_str_radix(digits, 8).ok();
        decimal.or(octal.filter(|mode| *mode <= 0o7777 && !digits.starts_with('+')))
    })
}
