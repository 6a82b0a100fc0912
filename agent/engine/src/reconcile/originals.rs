//! Notes what was at each path of `write_files`, and puts that back when an update drops the entry.

use super::pass::Pass;
use crate::action::Action;
use crate::store::originals::{Content, Original, SavedFile, WrittenFile};
use hybrid_core::bottlerocket::host::{FileData, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::spec::FileSpec;
use hybrid_core::text::{from_strict_base64, to_base64};
use memchr::memmem;

/// The agent holds all originals in memory.
const MOST_BYTES: usize = 1 << 20;

/// For a file that is about to be written, or `is_written` already. Says whether the write may go
/// ahead, which it may not while an earlier `append` is still being taken out.
pub fn note(pass: &mut Pass, file: &FileSpec, seen: &Seen, is_written: bool) -> bool {
    let (path, content) = (file.path.as_str(), file.data.content.expose());
    let files = &mut pass.store.originals.files;
    if !pass.spec.options.updates && !files.contains_key(path) {
        return true;
    }
    let ours = match file.append {
        true => Content::Appended(to_base64(content)),
        false => Content::Whole(fingerprint(content)),
    };
    let Some(written) = files.get_mut(path) else {
        let size = |written: &WrittenFile| match &written.original {
            Original::File(saved) => saved.size(),
            _ => 0,
        };
        let room = MOST_BYTES.saturating_sub(files.values().map(size).sum());
        let original = match seen {
            Seen::Missing => Original::Missing,
            Seen::File(data, _) if !is_written && seen.bytes().len() <= room => {
                Original::File(SavedFile::of(data))
            }
            _ => Original::Unknown,
        };
        files.insert(path.into(), WrittenFile { original, ours });
        return true;
    };
    let is_in_the_way = match &written.ours {
        earlier if *earlier == ours => false,
        // A guard has restored the file, and the other text shows only as a part of this one.
        Content::Appended(text)
            if is_written && memmem::find(content, &decoded(text)).is_some() =>
        {
            false
        }
        _ => file.append,
    };
    match undo(written, &file.path, seen).filter(|_| is_in_the_way) {
        Some(action) => pass.act(action),
        None => written.ours = ours.clone(),
    }
    pass.store.originals.files[path].ours == ours
}

/// Outside a trial, such a file stays on record, and so shows in the plan.
pub fn take_back_dropped(pass: &mut Pass) {
    for path in Vec::from_iter(pass.store.originals.dropped_files(pass.spec).cloned()) {
        let (at, written) = (HostPath::known(&path), &pass.store.originals.files[&path]);
        let seen = pass.host.file(&at);
        match undo(written, &at, &seen) {
            Some(action) if pass.memory.is_on_trial => pass.act(action),
            None if !matches!(seen, Seen::Unreadable(why) if why != Seen::NOT_REGULAR) => {
                if written.can_be_undone() {
                    pass.store.record.dropped_files.remove(&path);
                }
                pass.store.originals.files.remove(&path);
            }
            _ => {}
        }
    }
}

fn decoded(text: &str) -> Vec<u8> {
    from_strict_base64(text).unwrap_or_default()
}

/// `None` unless the file still has our content.
fn undo(written: &WrittenFile, path: &HostPath, seen: &Seen) -> Option<Action> {
    let Seen::File(now, _) = seen else {
        return None;
    };
    let original = match &written.original {
        Original::File(saved) => Some(saved.data()),
        _ => None,
    };
    let before = original
        .as_ref()
        .map_or(&[][..], |data| data.content.expose());
    let rest = match &written.ours {
        Content::Whole(ours) => (*ours == fingerprint(seen.bytes()) && written.can_be_undone())
            .then(|| before.to_vec())?,
        Content::Appended(text) => without_last(seen.bytes(), &decoded(text), before)?,
    };
    let restored = match &original {
        None if rest.is_empty() && written.original == Original::Missing => {
            return Some(Action::Remove(path.clone()));
        }
        _ => FileData {
            content: Secret::new(rest),
            ..*original.as_ref().unwrap_or(now)
        },
    };
    (restored != *now).then(|| Action::Write(vec![(path.clone(), restored)]))
}

/// `None` unless the file has the text more often than it had `before`.
fn without_last(file: &[u8], text: &[u8], before: &[u8]) -> Option<Vec<u8>> {
    let count = |bytes| memmem::find_iter(bytes, text).count();
    let at =
        memmem::rfind(file, text).filter(|_| !text.is_empty() && count(file) > count(before))?;
    Some([&file[..at], &file[at + text.len()..]].concat())
}
