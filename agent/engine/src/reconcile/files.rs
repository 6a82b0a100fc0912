//! The files that user-data asks for.

use super::originals;
use super::pass::Pass;
use crate::action::Action;
use hybrid_core::bottlerocket::host::{FileData, HostView, Seen};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::Code;
use hybrid_core::identity::certified::certificate_file;
use hybrid_core::identity::roles_anywhere::Setup;
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::spec::{FileSpec, Provider};

pub fn holds(host: &dyn HostView, path: &HostPath, seen: &Seen, wanted: &FileData) -> bool {
    matches!(seen, Seen::File(data, _) if data == wanted) && !host.is_link(path)
}

pub fn reconcile(pass: &mut Pass) {
    let may_have_pki = pass.spec.provider == Provider::RolesAnywhere && !pass.spec.files.is_empty();
    let setup = may_have_pki
        .then(|| Setup::new(pass.spec, pass.settings).ok())
        .flatten();
    let chain = setup.as_ref().and_then(|setup| setup.chain_file(pass.spec));
    let withheld = setup
        .as_ref()
        .and_then(|setup| certificate_file(setup, pass.spec));
    for file in pass
        .spec
        .files
        .iter()
        .filter(|file| Some(*file) != withheld)
    {
        let seen = pass.host.file(&file.path);
        if chain == Some(file) && seen != Seen::Missing {
            // The old pair needs the old chain, so the new one is written with its pair.
        } else if file.append {
            append(pass, file, seen);
        } else {
            let is_written = holds(pass.host, &file.path, &seen, &file.data);
            if originals::note(pass, file, &seen, is_written) && !is_written {
                pass.act(Action::Write(vec![(file.path.clone(), file.data.clone())]));
            }
        }
    }
    originals::take_back_dropped(pass);
}

/// An append is done when it was begun and the file shows it. Neither is proof alone: a reboot
/// empties `/etc`, and a file may hold the same bytes by chance.
fn append(pass: &mut Pass, file: &FileSpec, seen: Seen) {
    if let Seen::Unreadable(why) = &seen {
        let cause = format!("this cannot be read ({why}), so nothing is appended");
        let finding = Code::WriteFailed.at(&file.path, cause, "append to another file");
        return pass.report(finding);
    }
    let addition = file.data.content.expose();
    let mark = fingerprint([file.path.as_str().as_bytes(), b"\0", addition].concat());
    let begun_before = !pass.store.state.appended.insert(mark) || pass.memory.has_lost_state;
    let shows = seen != Seen::Missing && memchr::memmem::find(seen.bytes(), addition).is_some();
    let is_written = begun_before && shows;
    if originals::note(pass, file, &seen, is_written) && !is_written {
        // A link is replaced by a copy of its target, which must be no easier to read than that.
        let mode = match &seen {
            Seen::File(target, _) if pass.host.is_link(&file.path) => file.data.mode & target.mode,
            _ => file.data.mode,
        };
        let data = FileData {
            content: Secret::new([seen.bytes(), addition].concat()),
            mode,
            ..file.data
        };
        pass.act(Action::Append(file.path.clone(), data));
    }
}
