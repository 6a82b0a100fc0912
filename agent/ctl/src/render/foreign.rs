//! The output is replaced whole, which must not cost anyone a file of their own.

use super::layout::{DIRECTORIES, HEADER, LISTS};
use crate::files;
use hybrid_core::finding::{Code, Finding};
use std::fs;
use std::path::Path;

fn has_header(path: &Path) -> bool {
    path.is_file()
        && files::read_up_to(path, HEADER.len())
            .is_ok_and(|head| head.starts_with(HEADER.trim_end().as_bytes()))
}

pub fn refuse(out: &Path) -> Result<(), Finding> {
    let refuse = |path: &Path| {
        let cause = "render did not write this, and would replace or delete it";
        Err(Code::BadPath.at(path.display(), cause, "move it, or choose another --out"))
    };
    let mut has_rendered = false;
    for directory in DIRECTORIES
        .map(|name| out.join(name))
        .into_iter()
        .filter(|directory| directory.exists())
    {
        let entries =
            fs::read_dir(&directory).map_err(|error| files::unreadable(&directory, &error))?;
        for path in entries
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| !path.ends_with(".DS_Store"))
        {
            // Guestinfo has no room for a header, so the files beside it vouch for it.
            let is_guestinfo = path
                .extension()
                .is_some_and(|extension| extension == "guestinfo");
            let is_vouched_for = || {
                ["toml", "update.toml"]
                    .iter()
                    .any(|sibling| has_header(&path.with_extension(sibling)))
            };
            if !(if is_guestinfo {
                is_vouched_for()
            } else {
                has_header(&path)
            }) {
                return refuse(&path);
            }
            has_rendered = true;
        }
    }
    // An empty list, which is `{}` at most, is no loss.
    let is_foreign = |path: &Path| {
        path.metadata()
            .is_ok_and(|metadata| metadata.is_dir() || (metadata.len() > 2 && !has_rendered))
    };
    LISTS
        .map(|name| out.join(name))
        .iter()
        .find(|path| is_foreign(path))
        .map_or(Ok(()), |path| refuse(path))
}
