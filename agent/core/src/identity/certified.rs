//! A Roles Anywhere node's certificate, its key, and the signing helper that uses them.

use super::helper::{self, Helper};
use super::roles_anywhere::{KeySource, Setup};
use crate::aws::session::SessionRequest;
use crate::bottlerocket::host::{FileData, HostView};
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::Settings;
use crate::cluster;
use crate::finding::{Code, Finding};
use crate::pki::{self, Certificate, Pair, certificates_pem};
use crate::spec::{FileSpec, Spec};
use jiff::Timestamp;

pub struct Certified {
    pub setup: Setup,
    pub leaf: Result<Certificate, Finding>,
    pub pair: Result<Pair, Finding>,
    pub chain_path: HostPath,
    /// The `write_files` entry that goes to the host only with the key: the pair's chain, or the certificate of a TPM's key.
    pub file: Option<FileSpec>,
    pub command: Result<Helper, Finding>,
    /// What the helper asks AWS for.
    pub request: Result<SessionRequest, Finding>,
}

impl Certified {
    pub(super) fn new(setup: Setup, spec: &Spec, live: &Settings, host: &dyn HostView) -> Self {
        let pair = match (setup.own_pair(), &spec.options.enroll) {
            (Some(pair), _) => Ok(pair.clone()),
            _ if setup.has_tpm_key() => Err(in_tpm()),
            (None, Some(enroll)) => setup
                .pair_on_host(host)
                .map_err(|_| enroll.vault.enrolling()),
            (None, None) => setup.pair_on_host(host),
        };
        let whole = || pair.as_ref().map_err(Clone::clone);
        let leaf = match setup.source {
            KeySource::Tpm => lone_certificate(&setup, spec, host),
            _ => whole().map(|pair| pair.leaf.clone()),
        };
        let request = whole().and_then(|pair| setup.request(spec, live, host, pair));
        Self {
            chain_path: setup.chain_path(spec),
            file: setup
                .chain_file(spec)
                .or(certificate_file(&setup, spec))
                .cloned(),
            command: setup.command(spec, live),
            setup,
            leaf,
            pair,
            request,
        }
    }

    /// Whether the helper has all that it needs, as far as the agent can tell.
    pub fn is_whole(&self) -> bool {
        self.request.is_ok() || (self.setup.has_tpm_key() && self.leaf.is_ok())
    }

    /// What findings about the pair call it.
    pub fn place(&self) -> String {
        self.setup.paths.certificate.to_string()
    }

    /// What the agent keeps on the host for the helper.
    pub fn files(&self) -> Vec<(HostPath, FileData)> {
        let (setup, paths) = (&self.setup, &self.setup.paths);

        let mut files = Vec::from_iter(self.file.clone().map(|file| (file.path, file.data)));
        let Some(pair) = setup.own_pair() else {
            return files;
        };
        if !pair.chain.is_empty() {
            files.push((
                self.chain_path.clone(),
                FileData::new(certificates_pem(&pair.chain), 0o644),
            ));
        }
        let leaf = pair.leaf.pem();
        let key = pair.key.pem().into_exposed();
        if paths.certificate == paths.key {
            files.push((paths.key.clone(), FileData::new(leaf + &key, 0o600)));
        } else {
            files.push((paths.certificate.clone(), FileData::new(leaf, 0o644)));
            files.push((paths.key.clone(), FileData::new(key, 0o600)));
        }
        files
    }

    /// What can be told of the certificate without asking AWS, the worst first.
    pub fn findings(
        &self,
        spec: &Spec,
        known: &Settings,
        name: &str,
        now: Timestamp,
    ) -> Vec<Finding> {
        let leaf = match &self.leaf {
            Ok(leaf) => leaf,
            Err(finding) => return vec![finding.clone()],
        };
        let (place, chain) = (
            self.place(),
            self.pair.as_ref().map_or(&[][..], |pair| &pair.chain),
        );
        let needs_keys =
            spec.options.pod_identity || (spec.settings.is_some() && cluster::is_unknown(known));
        let mut findings = Vec::from_iter((self.setup.has_tpm_key() && needs_keys).then(in_tpm));
        let expired = leaf.expired(now, &place);
        findings.extend(expired.map(|end| {
            if spec.enrolls() {
                left_to_renewal(end)
            } else {
                end
            }
        }));
        findings.extend(leaf.not_yet_valid(now, &place));
        // A node that enrolls warns only when it cannot renew.
        findings.extend(leaf.expiring(now, &place).filter(|_| !spec.enrolls()));
        findings.extend(leaf.warnings(chain, name, &place));
        findings
    }
}

/// For the end of a certificate that nobody supplies, since the node enrolls.
pub fn left_to_renewal(finding: Finding) -> Finding {
    let remedy =
        "the agent renews it as soon as its CA and AWS let it, so mend what it says of those";
    Finding {
        remedy: remedy.into(),
        ..finding
    }
}

fn in_tpm() -> Finding {
    let cause = "the agent cannot sign with a TPM's key, so it can neither look the cluster up nor serve Pod Identity";
    let remedy =
        "give the cluster's endpoint and CA, and turn Pod Identity off; or use a key in a file";
    Code::Unsupported.at(helper::PLACE, cause, remedy)
}

/// The `write_files` entry with the certificate of a TPM's key. It is a credential, and so waits for the identity.
pub fn certificate_file<'a>(setup: &Setup, spec: &'a Spec) -> Option<&'a FileSpec> {
    spec.files
        .iter()
        .find(|file| setup.has_tpm_key() && file.path == setup.paths.certificate)
}

fn lone_certificate(
    setup: &Setup,
    spec: &Spec,
    host: &dyn HostView,
) -> Result<Certificate, Finding> {
    let path = &setup.paths.certificate;
    let on_host = host.watched_file(path);
    match certificate_file(setup, spec).map_or(on_host.bytes(), |file| file.data.content.expose()) {
        [] => Err(Code::NoPair.at(
            path,
            "the certificate of the TPM's key is missing",
            "put it in write_files, or on the host",
        )),
        // The helper takes the first, and reads the file as it is.
        content if pki::is_strict_bundle(content) => {
            pki::certificates(content, &path.to_string()).map(|mut all| all.swap_remove(0))
        }
        _ => Err(Code::BadPem.at(
            path,
            "the helper cannot read this as a certificate",
            "give PEM as plain ASCII, with its line breaks",
        )),
    }
}
