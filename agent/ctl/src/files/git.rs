//! Keeps the plain secrets that `hybridctl` writes out of git.
//!
//! Each is named exactly, in the `.gitignore` of its own folder, so that a certificate or an
//! encrypted copy beside it still goes in. Lines are only appended to that file, or commented out.

use super::{folder_of, resolve};
use crate::git::run as git;
use crate::output;
use anyhow::{Context, ensure};
use hybrid_core::finding::Code;
use hybrid_fleet::file::is_encrypted;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const HEADING: &str = "# Plain secrets that hybridctl wrote";

/// Files or folders that are about to hold plain secrets, and that git does not track.
pub struct Untracked(BTreeMap<PathBuf, BTreeSet<String>>);

impl Untracked {
    /// Files that are written through any link.
    pub fn files<'a>(paths: impl IntoIterator<Item = &'a Path>) -> anyhow::Result<Self> {
        let mut folders = BTreeMap::<_, BTreeSet<String>>::new();
        for path in paths.into_iter().map(resolve) {
            let name = path.file_name().and_then(|name| name.to_str());
            let name = name.filter(|name| !name.contains(char::is_control));
            let name = name.with_context(|| format!("{path:?} is no plain name for a file"))?;
            folders
                .entry(folder_of(&path))
                .or_default()
                .insert(name.into());
        }
        Self::require(folders)
    }

    /// Entries of a folder that are replaced, even if they are links.
    pub fn inside(folder: &Path, names: &[&str]) -> anyhow::Result<Self> {
        let names = names.iter().map(ToString::to_string).collect();
        Self::require([(folder.into(), names)].into())
    }

    /// No `.gitignore` holds back a change to a tracked file, so such a file is refused.
    fn require(mut folders: BTreeMap<PathBuf, BTreeSet<String>>) -> anyhow::Result<Self> {
        for (folder, names) in &mut folders {
            leave_out_filtered(folder, names);
            let tracked = git(folder, &["ls-files", "-z"]).unwrap_or_default();
            let mut tracked = tracked
                .split('\0')
                .filter_map(|path| path.split('/').next());
            if let Some(name) = tracked.find(|name| names.contains(*name)) {
                return Err(Code::BadPath
                    .at(
                        folder.join(name).display(),
                        "git tracks this, so the next commit would hold the plain secret that is to be written here",
                        "run `git rm -r --cached` on it and on any others like it, which keeps the files",
                    )
                    .into());
            }
        }
        Ok(Self(folders))
    }

    /// Call this before any of them is written. It makes their folders.
    pub fn ignore(&self) -> anyhow::Result<()> {
        for (folder, names) in &self.0 {
            let file = folder.join(".gitignore");
            ensure!(
                !file.is_symlink(),
                "{} is a link, which git does not follow; replace it with a plain file",
                file.display()
            );
            fs::create_dir_all(folder)
                .and_then(|()| append_rules(&file, names))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        Ok(())
    }
}

/// Git goes by a file's name, so one that has since been encrypted in place needs its rule taken back.
pub fn admit_if_encrypted(path: &Path, content: &[u8]) {
    if is_encrypted(content) {
        let path = resolve(path);
        let rule = rule(&path.file_name().unwrap_or_default().to_string_lossy());
        let shown = path.display();
        match comment_out(&folder_of(&path).join(".gitignore"), &rule) {
            Ok(false) => {}
            Ok(true) => output::note(format_args!(
                "{shown} is encrypted now, so git may take it."
            )),
            Err(error) => output::note(format_args!(
                "{shown} is encrypted now, but its .gitignore cannot be changed ({error}); add it with `git add -f`."
            )),
        }
    }
}

/// git-crypt and transcrypt leave a file plain on disk, and encrypt it as it is staged.
fn leave_out_filtered(folder: &Path, names: &mut BTreeSet<String>) {
    // The folder itself may not exist yet.
    let folder = std::path::absolute(folder).unwrap_or_default();
    let Some(existing) = folder.ancestors().find(|folder| folder.is_dir()) else {
        return;
    };
    let query = ["config", "--get-regexp", r"^filter\..*crypt.*\.clean$"];
    let Some(filters) = git(existing, &query) else {
        return;
    };
    names.retain(|name| {
        let path = folder.strip_prefix(existing).unwrap_or(&folder).join(name);
        let query = ["check-attr", "-z", "filter", "--", &path.to_string_lossy()];
        let answer = git(existing, &query).unwrap_or_default();
        let filter = answer.split('\0').nth(2).unwrap_or_default();
        !filters.contains(&format!("filter.{filter}.clean "))
    });
}

/// The pattern that matches only this name, in this folder.
fn rule(name: &str) -> String {
    let mut rule = String::from("/");
    for c in name.chars() {
        rule.extend("\\*?[ ".contains(c).then_some('\\'));
        rule.push(c);
    }
    rule
}

fn read_or_empty(file: &Path) -> io::Result<Vec<u8>> {
    match fs::read(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        read => read,
    }
}

/// Each line from a heading of ours up to the next blank line, with its offset.
fn our_rules(content: &[u8]) -> Vec<(u64, &[u8])> {
    let (mut rules, mut offset, mut is_ours) = (Vec::new(), 0, false);
    for line in content.split(|byte| *byte == b'\n') {
        let text = line.strip_suffix(b"\r").unwrap_or(line);
        is_ours = text == HEADING.as_bytes() || (is_ours && !text.is_empty());
        rules.extend(is_ours.then_some((offset, text)));
        offset += line.len() as u64 + 1;
    }
    rules
}

fn append_rules(file: &Path, names: &BTreeSet<String>) -> io::Result<()> {
    let content = read_or_empty(file)?;
    let known = BTreeSet::from_iter(our_rules(&content).into_iter().map(|(_, rule)| rule));
    let mut rules = Vec::from_iter(names.iter().map(|name| rule(name)));
    rules.retain(|rule| !known.contains(rule.as_bytes()));
    if rules.is_empty() {
        return Ok(());
    }
    let line_break = if content.last().is_none_or(|byte| *byte == b'\n') {
        ""
    } else {
        "\n"
    };
    let paragraph = format!("{line_break}{HEADING}\n{}\n\n", rules.join("\n"));
    let mut file = File::options().create(true).append(true).open(file)?;
    file.write_all(paragraph.as_bytes())?;
    file.sync_all()
}

/// It changes one byte, so neither a kill nor another writer can cost the file a line.
fn comment_out(file: &Path, rule: &str) -> io::Result<bool> {
    let content = read_or_empty(file)?;
    let mut lines = our_rules(&content);
    lines.retain(|(_, line)| *line == rule.as_bytes());
    for (offset, _) in &lines {
        let mut file = File::options().write(true).open(file)?;
        file.seek(SeekFrom::Start(*offset))?;
        file.write_all(b"#")?;
    }
    Ok(!lines.is_empty())
}
