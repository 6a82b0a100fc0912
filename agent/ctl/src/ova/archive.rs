//! An OVA: a tar of the descriptor, the manifest, and the files that the descriptor lists, in that order.

use super::bad_base;
use crate::{files, output, scratch::Scratch};
use anyhow::Context;
use aws_lc_rs::digest;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

const LARGEST_TEXT: usize = 4 << 20;
const MOST_MEMBERS: usize = 64;

pub struct Ova {
    descriptor_name: String,
    descriptor: String,
    /// Each with the place in the descriptor of its size.
    listed: Vec<(String, Option<Range<usize>>)>,
}

/// Where a member lies while it is unpacked.
pub fn member(scratch: &Scratch, name: &str) -> PathBuf {
    scratch.path("members").join(name)
}

fn sha256(path: &Path, scratch: &Scratch) -> io::Result<String> {
    let (mut file, mut hash, mut chunk) = (
        File::open(path)?,
        digest::Context::new(&digest::SHA256),
        vec![0; 1 << 20],
    );
    loop {
        scratch.go_on()?;
        match file.read(&mut chunk)? {
            0 => return Ok(hex::encode(hash.finish())),
            count => hash.update(&chunk[..count]),
        }
    }
}

fn text(scratch: &Scratch, name: &str) -> Option<String> {
    let bytes = files::read_up_to(&member(scratch, name), LARGEST_TEXT).ok();
    String::from_utf8(bytes.filter(|bytes| bytes.len() <= LARGEST_TEXT)?).ok()
}

/// Gives the members' names.
fn extract(base: &Path, scratch: &Scratch) -> anyhow::Result<Vec<String>> {
    let file = File::open(base).map_err(|error| files::unreadable(base, &error))?;
    let damaged = |_| bad_base(base, "it is not a whole tar archive");
    fs::create_dir(scratch.path("members"))?;
    let (mut archive, mut names) = (tar::Archive::new(BufReader::new(file)), Vec::new());
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        let name = String::from_utf8_lossy(&entry.path_bytes())
            .trim_start_matches("./")
            .to_owned();
        let is_plain = !name.contains(['/', '\\', ':'])
            && !name.contains(char::is_control)
            && !matches!(&*name, "" | "." | "..");
        if !is_plain
            || !entry.header().entry_type().is_file()
            || names.contains(&name)
            || names.len() == MOST_MEMBERS
        {
            return Err(bad_base(
                base,
                "it holds a directory, a link, a name twice, or too many files",
            )
            .into());
        }
        io::copy(&mut entry, &mut File::create(member(scratch, &name))?)
            .context("cannot unpack the base")?;
        scratch.go_on()?;
        names.push(name);
    }
    Ok(names)
}

impl Ova {
    pub fn unpack(base: &Path, scratch: &Scratch) -> anyhow::Result<Self> {
        let names = extract(base, scratch)?;
        let find = |ending: &str| {
            let name = names.iter().find(|name| name.ends_with(ending));
            let found = name.and_then(|name| Some((name.clone(), text(scratch, name)?)));
            found.ok_or_else(|| bad_base(base, format!("it has no readable {ending} file")))
        };
        let ((descriptor_name, descriptor), (_, manifest)) = (find(".ovf")?, find(".mf")?);
        let document = roxmltree::Document::parse(&descriptor)
            .map_err(|_| bad_base(base, "its descriptor is not XML"))?;
        let listed = document
            .descendants()
            .filter(|node| node.has_tag_name("File"))
            .map(|file| {
                let attribute = |name| file.attributes().find(|attribute| attribute.name() == name);
                (
                    attribute("href").map_or("", |href| href.value()).to_owned(),
                    attribute("size").map(|size| size.range_value()),
                )
            });
        let listed: Vec<_> = listed.collect();

        let sums = manifest.lines().filter_map(|line| {
            line.strip_prefix("SHA256")?
                .trim_start()
                .strip_prefix('(')?
                .rsplit_once(')')
        });
        let sums: BTreeMap<&str, &str> = sums
            .map(|(name, sum)| (name, sum.trim_matches([' ', '='])))
            .collect();
        for name in listed
            .iter()
            .map(|(name, _)| name)
            .chain([&descriptor_name])
        {
            let Some(sum) = sums.get(name.as_str()).filter(|_| names.contains(name)) else {
                return Err(bad_base(
                    base,
                    format!("{name:?} is missing, or has no SHA256 in the manifest"),
                )
                .into());
            };
            if !sum.eq_ignore_ascii_case(&sha256(&member(scratch, name), scratch)?) {
                return Err(bad_base(base, format!("{name} does not match the manifest")).into());
            }
        }
        if names.iter().any(|name| name.ends_with(".cert")) {
            output::note("      its signature is left out, since it would no longer hold");
        }
        Ok(Self {
            descriptor_name,
            descriptor,
            listed,
        })
    }

    pub fn disks(&self) -> impl Iterator<Item = String> + use<> {
        let names: Vec<String> = self.listed.iter().map(|(name, _)| name.clone()).collect();
        names.into_iter().filter(|name| name.ends_with(".vmdk"))
    }

    /// The descriptor changes in that file's size alone. Its capacity is larger than the disk on purpose.
    pub fn note_change(&mut self, changed: &str, scratch: &Scratch) -> io::Result<()> {
        if let Some((_, Some(size))) = self.listed.iter().find(|(name, _)| name == changed) {
            let length = fs::metadata(member(scratch, changed))?.len();
            self.descriptor
                .replace_range(size.clone(), &length.to_string());
        }
        fs::write(member(scratch, &self.descriptor_name), &self.descriptor)
    }

    /// Gives the archive's path.
    pub fn pack(&self, scratch: &Scratch) -> io::Result<PathBuf> {
        let manifest_name = format!("{}.mf", self.descriptor_name.trim_end_matches(".ovf"));
        let mut names: Vec<&String> = [&self.descriptor_name]
            .into_iter()
            .chain(self.listed.iter().map(|(name, _)| name))
            .collect();
        let line = |name: &&String| {
            Ok(format!(
                "SHA256({name})= {}\n",
                sha256(&member(scratch, name), scratch)?
            ))
        };
        fs::write(
            member(scratch, &manifest_name),
            names.iter().map(line).collect::<io::Result<String>>()?,
        )?;
        names.insert(1, &manifest_name);

        let path = scratch.path("new.ova");
        let mut archive = tar::Builder::new(File::create(&path)?);
        for name in names {
            let (file, mut header) = (File::open(member(scratch, name))?, tar::Header::new_ustar());
            header.set_size(file.metadata()?.len());
            header.set_mode(0o644);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            archive.append_data(&mut header, name, BufReader::with_capacity(1 << 20, file))?;
            scratch.go_on()?;
        }
        archive.into_inner()?.sync_all()?;
        Ok(path)
    }
}
