//! The output while it is being made, and its move into place.

use super::guestinfo::{encode, to_toml};
use super::handover;
use super::layout::{DIRECTORIES, GUESTINFO, IMAGES, NODES};
use crate::files::git::Untracked;
use crate::scratch::{Interruption, Scratch};
use anyhow::Context;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::guestinfo_size;
use hybrid_core::finding::Finding;
use hybrid_fleet::file::Node;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

const SECRET: u32 = 0o600;
const PUBLIC: u32 = 0o644;

pub struct Stage {
    scratch: Scratch,
    /// The whole of the next output, inside the scratch directory.
    new: PathBuf,
    secrets: Untracked,
    guestinfo: BTreeMap<String, String>,
    images: BTreeSet<String>,
}

impl Stage {
    pub fn new(out: &Path) -> anyhow::Result<Self> {
        let scratch = Scratch::alone_inside(out)?;
        handover::settle(out, &scratch)
            .with_context(|| format!("cannot write in {}", out.display()))?;
        let new = scratch.path("new");
        DIRECTORIES
            .iter()
            .try_for_each(|name| fs::create_dir_all(new.join(name)))?;
        Ok(Self {
            scratch,
            new,
            secrets: Untracked::inside(out, &[NODES, GUESTINFO])?,
            guestinfo: BTreeMap::new(),
            images: BTreeSet::new(),
        })
    }

    fn create(&self, name: &str, mode: u32) -> io::Result<File> {
        self.scratch.go_on()?;
        crate::platform::creating_with(mode)
            .write(true)
            .create_new(true)
            .open(self.new.join(name))
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>, mode: u32) -> io::Result<()> {
        self.create(name, mode)?.write_all(content.as_ref())
    }

    pub fn node(&mut self, node: &Node) -> anyhow::Result<()> {
        let name = &node.name;
        let first_boot = to_toml(&node.settings)?;
        let guestinfo = encode(name, &first_boot)?;
        self.write(&format!("nodes/{name}.toml"), first_boot, SECRET)?;
        self.write(&format!("nodes/{name}.guestinfo"), &guestinfo, SECRET)?;
        self.write(
            &format!("nodes/{name}.update.toml"),
            to_toml(&node.update())?,
            SECRET,
        )?;
        self.guestinfo.insert(name.into(), guestinfo);
        self.images.extend(node.images());
        Ok(())
    }

    pub fn pool(&self, name: &str, settings: &Settings) -> anyhow::Result<()> {
        Ok(self.write(&format!("pools/{name}.toml"), to_toml(settings)?, PUBLIC)?)
    }

    pub fn interruption(&self) -> Interruption {
        self.scratch.interruption.clone()
    }

    /// A warning, if it is too large.
    pub fn largest_guestinfo(&self) -> Option<Finding> {
        let (name, value) = self.guestinfo.iter().max_by_key(|(_, value)| value.len())?;
        guestinfo_size(value.len(), name)
    }

    fn write_guestinfo(&self) -> anyhow::Result<()> {
        let mut guestinfo = io::BufWriter::new(self.create(GUESTINFO, SECRET)?);
        serde_json::to_writer_pretty(&mut guestinfo, &self.guestinfo)?;
        Ok(guestinfo.flush()?)
    }

    fn hand_over(self, out: &Path) -> anyhow::Result<()> {
        let images = String::from_iter(self.images.iter().flat_map(|image| [image, "\n"]));
        self.write(IMAGES, images, PUBLIC)?;
        self.secrets.ignore()?;
        Ok(handover::replace(out, &self.new, &self.scratch)?)
    }

    /// Leaves nothing of an earlier render.
    pub fn replace(self, out: &Path) -> anyhow::Result<()> {
        self.write_guestinfo()?;
        self.hand_over(out)
    }

    /// Leaves every other node's output as it is.
    pub fn update(mut self, out: &Path) -> anyhow::Result<()> {
        let earlier = |name| match fs::read_to_string(out.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some),
        };
        // Terraform takes this list for the whole fleet, so only a whole render begins one.
        if let Some(text) = earlier(GUESTINFO)? {
            let mut all: BTreeMap<String, String> = serde_json::from_str(&text).ok().context(
                "guestinfo.json is damaged, so it cannot be added to; render the whole fleet",
            )?;
            all.append(&mut self.guestinfo);
            self.guestinfo = all;
            self.write_guestinfo()?;
        }
        self.images
            .extend(earlier(IMAGES)?.unwrap_or_default().lines().map(Into::into));
        for directory in DIRECTORIES.iter().filter(|name| out.join(name).exists()) {
            carry_over(&out.join(directory), &self.new.join(directory))?;
        }
        self.hand_over(out)
    }
}

/// Gives `new` each file of `old` that it lacks.
fn carry_over(old: &Path, new: &Path) -> io::Result<()> {
    for entry in fs::read_dir(old)? {
        let name = entry?.file_name();
        let (from, to) = (old.join(&name), new.join(&name));
        if !to.exists() {
            fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))?;
        }
    }
    Ok(())
}
