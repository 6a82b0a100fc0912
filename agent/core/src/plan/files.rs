//! The files that user-data asks for.

use super::Step;
use super::pass::Pass;
use crate::bottlerocket::host::{FileData, HostView, Seen};
use crate::bottlerocket::path::HostPath;
use crate::finding::Code;
use crate::secret::{Secret, fingerprint};
use crate::spec::FileSpec;
use crate::status::State;

pub fn holds(host: &dyn HostView, path: &HostPath, seen: &Seen, wanted: &FileData) -> bool {
    matches!(seen, Seen::File(data, _) if data == wanted) && !host.is_link(path)
}

pub fn plan(pass: &mut Pass) {
    for file in &pass.spec.files {
        if file.append {
            append(pass, file);
        } else if !holds(
            pass.host,
            &file.path,
            &pass.host.file(&file.path),
            &file.data,
        ) {
            pass.step(Step::Write(vec![(file.path.clone(), file.data.clone())]));
        }
    }
}

/// An append is done when it was begun and the file shows it. Neither is proof alone: a reboot
/// empties `/etc`, and a file may hold the same bytes by chance.
fn append(pass: &mut Pass, file: &FileSpec) {
    let seen = match pass.host.is_link(&file.path) {
        true => Seen::Missing,
        false => pass.host.file(&file.path),
    };
    if let Seen::Unreadable(why) = &seen {
        let cause = format!("this cannot be read ({why}), so nothing is appended");
        let finding = Code::WriteFailed.at(&file.path, cause, "append to another file");
        return pass.report(State::Degraded, finding);
    }
    let addition = file.data.content.expose();
    let mark = fingerprint([file.path.as_str().as_bytes(), b"\0", addition].concat());
    let begun_before = !pass.memory.stored.appended.insert(mark);
    let shows = seen != Seen::Missing && memchr::memmem::find(seen.bytes(), addition).is_some();
    if !(begun_before && shows) {
        let data = FileData {
            content: Secret::new([seen.bytes(), addition].concat()),
            ..file.data
        };
        pass.step(Step::Append(file.path.clone(), data));
    }
}
