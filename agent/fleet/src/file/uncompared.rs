//! What `plan` cannot compare for lack of a secret. That is no difference, and the plan names it.

use super::secrets::Absent;
use hybrid_core::bottlerocket::model::stored_key;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::registry::LOGINS;
use hybrid_core::bottlerocket::settings::{self, PROXY, is_within};
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::outline::Outline;

#[derive(Default)]
pub struct Uncompared {
    /// The variables and files, with `{node}` for the node's name, so that a plan says each once.
    pub names: Vec<String>,
    /// The keys and tables of settings.
    keys: Vec<String>,
    files: Vec<HostPath>,
    lacks_pair: bool,
}

impl Uncompared {
    /// `None` if what is absent could bear on any item.
    pub(super) fn of(absent: &Absent, node: &str) -> Option<Self> {
        let mut keys = Vec::new();
        for path in &absent.paths {
            match Vec::from_iter(path.iter().map(String::as_str))[..] {
                ["settings", ref rest @ ..] => keys.push(stored_key(&settings::joined(rest))),
                ["proxy", "url"] => keys.push(PROXY.into()),
                ["registryMirror"]
                | ["registryMirror", "username" | "password" | "passwordFile"] => {
                    keys.push(LOGINS.into())
                }
                ["write_files", "content"]
                | ["hybrid", "iamRolesAnywhere"]
                | [
                    "hybrid",
                    "iamRolesAnywhere",
                    "certificateFile" | "privateKeyFile",
                ] => {}
                _ => return None,
            }
        }
        Some(Self {
            names: absent
                .names
                .iter()
                .map(|name| super::tally::with_placeholder(name, node))
                .collect(),
            keys,
            files: absent
                .files
                .iter()
                .filter_map(|path| HostPath::parse(path.trim(), "").ok())
                .collect(),
            lacks_pair: absent.lacks_pair,
        })
    }

    /// `wanted` is the file's outline, which has the certificate if only its key is absent.
    pub fn covers(&self, item: &Item, wanted: &Outline) -> bool {
        match item {
            Item::File(path) => self.files.iter().any(|file| file.as_str() == path),
            Item::Certificate => self.lacks_pair && wanted.get(item).is_none(),
            Item::Role(key) => self.lacks_pair && key.ends_with("Path"),
            _ => item.keys().iter().any(|key| {
                self.keys
                    .iter()
                    .any(|other| is_within(key, other) || is_within(other, key))
            }),
        }
    }
}
