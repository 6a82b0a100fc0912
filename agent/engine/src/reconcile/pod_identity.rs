//! The credentials file that the EKS Pod Identity Agent reads.

use super::files;
use super::pass::Pass;
use crate::action::Action;
use hybrid_core::aws_profile::Keys;
use hybrid_core::bottlerocket::host::FileData;
use hybrid_core::bottlerocket::path::HostPath;

const DIRECTORY: &str = "/var/eks-hybrid/.aws";

pub fn path() -> HostPath {
    HostPath::known(DIRECTORY).join("credentials")
}

pub fn keys(pass: &Pass) -> Option<Keys> {
    Keys::read(pass.host.file(&path()).text())
}

/// AWS's bootstrap script makes the directory a link, to a place that only it keeps fresh.
pub fn is_someone_elses(pass: &Pass) -> bool {
    pass.host.is_link(&HostPath::known(DIRECTORY))
}

pub fn keep(pass: &mut Pass, keys: &Keys) {
    if !pass.spec.options.pod_identity || pass.has_linked_credentials {
        return;
    }
    if is_someone_elses(pass) {
        return pass.act(Action::Remove(HostPath::known(DIRECTORY)));
    }
    let (path, wanted) = (
        path(),
        FileData::new(keys.written_into("").into_exposed(), 0o600),
    );
    if !files::holds(pass.host, &path, &pass.host.watched_file(&path), &wanted) {
        pass.act(Action::Write(vec![(path, wanted)]));
    }
}
