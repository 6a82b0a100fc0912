//! The certificate of a key that is in the TPM. Until it is on the host, kubelet has no credentials.

use super::identity::Access;
use super::pair::{self, Installation};
use super::pass::Pass;
use super::{files, static_keys};
use crate::action::Action;
use hybrid_core::bottlerocket::host::Seen;
use hybrid_core::identity::tpm::TpmKey;

pub fn examine(pass: &mut Pass, key: &TpmKey, name: &str) {
    for finding in key.findings(pass.spec, &pass.known, name, pass.now.wall) {
        pass.report(finding);
    }
    if let Ok(certificate) = &key.certificate {
        pass.plan.health.note_certificate(certificate);
        pass.recheck_at(certificate.not_before);
        pass.recheck_at(certificate.not_after);
    }
}

pub fn access(pass: &Pass, key: &TpmKey) -> Access {
    let is_withheld = |path| pass.host.file(path).bytes().is_empty();
    match &key.file {
        Some(file) if is_withheld(&file.path) => Access::None,
        _ => Access::Foreign,
    }
}

pub fn install(pass: &mut Pass, key: &TpmKey) {
    let Ok(certificate) = &key.certificate else {
        return;
    };
    if let Some(file) = &key.file {
        let seen = pass.host.watched_file(&file.path);
        // A file that is empty, or gone for a moment, may be someone's copy of a valid certificate.
        let now = pass.now.wall;
        let is_of_use =
            certificate.is_valid_at(now) || (now < certificate.not_before && seen == Seen::Missing);
        if is_of_use && !files::holds(pass.host, &file.path, &seen, &file.data) {
            return pass.act(Action::Write(vec![(file.path.clone(), file.data.clone())]));
        }
    }
    if pair::point_helper(pass, &key.command) == Installation::Complete {
        static_keys::blank(pass);
    }
}
