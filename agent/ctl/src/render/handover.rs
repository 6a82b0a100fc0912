//! Replaces several entries of a folder as one, so that a kill leaves all of the old or all of the new.
//!
//! The folder may hold the operator's files too, so it cannot be renamed whole. Instead each entry
//! changes places with a link that leads back to it through `current`. One rename then turns
//! `current` from `old` to `new`, and each link changes places with what it now leads to.

use super::layout::{DIRECTORIES, LISTS};
use crate::platform::{exchange, symlink};
use crate::scratch::{IGNORE_ALL, Scratch};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Inside the output, with `old`, `new` and `current` in it.
const HANDOVER: &str = ".hybridctl-handover";

fn entries() -> impl Iterator<Item = &'static str> {
    DIRECTORIES.into_iter().chain(LISTS)
}

fn through_current(entry: &str) -> PathBuf {
    Path::new(HANDOVER).join("current").join(entry)
}

fn is_there(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Gives `out` the entries of `new`, which is in the scratch directory.
pub fn replace(out: &Path, new: &Path, scratch: &Scratch) -> io::Result<()> {
    let prepared = scratch.path("handover");
    fs::create_dir_all(prepared.join("old"))?;
    if prepare_links(&prepared).is_err() {
        return replace_one_by_one(out, new, scratch);
    }
    fs::write(prepared.join(".gitignore"), IGNORE_ALL)?;
    fs::rename(new, prepared.join("new"))?;
    fs::rename(prepared, out.join(HANDOVER))?;
    let turned = turn(out);
    turned.and(settle(out, scratch))
}

/// Fails on a filesystem that lacks links or exchanges, before the output is touched.
fn prepare_links(handover: &Path) -> io::Result<()> {
    symlink(Path::new("new"), handover.join("current"))?;
    symlink(Path::new("old"), handover.join("next"))?;
    exchange(&handover.join("current"), &handover.join("next"))?;
    entries().try_for_each(|entry| symlink(through_current(entry), handover.join(entry)))
}

fn turn(out: &Path) -> io::Result<()> {
    let handover = out.join(HANDOVER);
    for entry in entries() {
        let (link, place) = (handover.join(entry), out.join(entry));
        if is_there(&place) {
            let old = handover.join("old").join(entry);
            fs::rename(link, &old)?;
            exchange(&old, &place)?;
        } else {
            fs::rename(link, place)?;
        }
    }
    fs::rename(handover.join("next"), handover.join("current"))
}

/// Makes plain entries of the links of a handover, this run's or a killed one's. What they show stays the same.
pub fn settle(out: &Path, scratch: &Scratch) -> io::Result<()> {
    if !is_there(&out.join(HANDOVER)) {
        return Ok(());
    }
    for entry in entries() {
        let (place, target) = (out.join(entry), through_current(entry));
        if fs::read_link(&place).is_ok_and(|found| found == target) {
            match out.join(target) {
                real if is_there(&real) => exchange(&real, &place)?,
                _ => fs::remove_file(place)?,
            }
        }
    }
    let finished = scratch.path("finished");
    fs::rename(out.join(HANDOVER), &finished)?;
    fs::remove_dir_all(finished)
}

/// A kill can mix the directories here, but each list is always whole.
fn replace_one_by_one(out: &Path, new: &Path, scratch: &Scratch) -> io::Result<()> {
    for entry in entries().filter(|entry| is_there(&new.join(entry))) {
        if DIRECTORIES.contains(&entry) && is_there(&out.join(entry)) {
            fs::rename(out.join(entry), scratch.path(&format!("old-{entry}")))?;
        }
        fs::rename(new.join(entry), out.join(entry))?;
    }
    Ok(())
}
