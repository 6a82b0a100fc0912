//! `originals.json`: what the host was like before the fleet file changed it. Only a node that takes
//! updates has one. Add fields with defaults, and change nothing else.

use hybrid_core::bottlerocket::host::{FileData, Owner};
use hybrid_core::secret::Secret;
use hybrid_core::spec::Spec;
use hybrid_core::text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// It has no `Debug`, since a file may hold a secret.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Originals {
    /// The fingerprints of each default that the node has seen. An OS update leaves the old one in force.
    pub defaults: BTreeMap<String, BTreeSet<String>>,
    /// For each strong generator, the fingerprint of each value that it gave.
    pub generated: BTreeMap<String, BTreeMap<String, String>>,
    /// By their keys, the kernel's values from before an update first set them.
    pub sysctls: BTreeMap<String, String>,
    /// The sysctls that were taken away with no such value, each with the ID of that boot.
    pub lingering: BTreeMap<String, String>,
    /// The keys of the taints that the agent committed after the node had joined.
    pub late_taints: BTreeSet<String>,
    /// By their paths.
    pub files: BTreeMap<String, WrittenFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct WrittenFile {
    pub original: Original,
    pub ours: Content,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Original {
    Missing,
    File(SavedFile),
    /// An earlier release wrote over it, or it was too large to keep.
    Unknown,
}

/// What the agent has put in a file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    /// By its fingerprint.
    Whole(String),
    /// In base64.
    Appended(String),
}

impl Originals {
    /// The paths that still have content of earlier user-data.
    pub fn dropped_files(&self, spec: &Spec) -> impl Iterator<Item = &String> {
        let wanted = BTreeSet::from_iter(spec.files.iter().map(|file| file.path.as_str()));
        self.files
            .keys()
            .filter(move |path| !wanted.contains(path.as_str()))
    }
}

impl WrittenFile {
    /// Whether the file can be made as it was.
    pub fn can_be_undone(&self) -> bool {
        self.original != Original::Unknown || matches!(self.ours, Content::Appended(_))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SavedFile {
    /// Base64.
    content: String,
    mode: u32,
    owner: (u32, u32),
}

impl SavedFile {
    /// What it takes up in the JSON.
    pub fn size(&self) -> usize {
        self.content.len()
    }

    pub fn of(data: &FileData) -> Self {
        Self {
            content: text::to_base64(data.content.expose()),
            mode: data.mode,
            owner: (data.owner.user, data.owner.group),
        }
    }

    pub fn data(&self) -> FileData {
        let (user, group) = self.owner;
        FileData {
            content: Secret::new(text::from_strict_base64(&self.content).unwrap_or_default()),
            mode: self.mode,
            owner: Owner { user, group },
        }
    }
}
