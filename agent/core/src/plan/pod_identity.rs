//! The credentials file that the EKS Pod Identity Agent reads.

use super::pass::Pass;
use super::{Step, credentials, files};
use crate::aws::profile::Keys;
use crate::bottlerocket::host::FileData;
use crate::bottlerocket::path::HostPath;

const DIRECTORY: &str = "/var/eks-hybrid/.aws";

fn path() -> HostPath {
    HostPath::known(DIRECTORY).join("credentials")
}

pub fn keys(pass: &Pass) -> Option<Keys> {
    Keys::read(pass.host.file(&path()).text())
}

pub fn keep(pass: &mut Pass, keys: &Keys) {
    if !pass.spec.options.pod_identity || credentials::is_linked(pass) {
        return;
    }
    // AWS's bootstrap script leaves a link here, to a place that only it kept fresh.
    let directory = HostPath::known(DIRECTORY);
    if pass.host.is_link(&directory) {
        return pass.step(Step::Unlink(directory));
    }
    let (path, wanted) = (
        path(),
        FileData::new(keys.written_into("").into_exposed(), 0o600),
    );
    if !files::holds(pass.host, &path, &pass.host.watched_file(&path), &wanted) {
        pass.step(Step::Write(vec![(path, wanted)]));
    }
}
