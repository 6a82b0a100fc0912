//! A Roles Anywhere key that is in the machine's TPM. The host's helper signs with it, and the agent cannot.

use super::helper::{self, Helper};
use super::roles_anywhere::Setup;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::settings::Settings;
use crate::cluster;
use crate::finding::{Code, Finding};
use crate::pki::{self, Certificate};
use crate::spec::{FileSpec, Spec};
use jiff::Timestamp;

pub struct TpmKey {
    pub setup: Setup,
    pub certificate: Result<Certificate, Finding>,
    /// The certificate's `write_files` entry, if it has one.
    pub file: Option<FileSpec>,
    pub command: Result<Helper, Finding>,
}

impl TpmKey {
    pub fn new(setup: Setup, spec: &Spec, live: &Settings, host: &dyn HostView) -> Self {
        let path = &setup.paths.certificate;
        let file = spec.files.iter().find(|file| file.path == *path).cloned();
        let on_host = host.watched_file(path);
        let certificate = match file
            .as_ref()
            .map_or(on_host.bytes(), |file| file.data.content.expose())
        {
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
        };
        Self {
            command: setup.command(spec, live),
            setup,
            certificate,
            file,
        }
    }

    /// Whether its certificate has the issuer and the common name of `earlier`'s.
    pub fn renews(&self, earlier: &Self) -> bool {
        let names = |key: &Self| {
            let leaf = key.certificate.as_ref().ok()?;
            let (_, parsed) = x509_parser::parse_x509_certificate(&leaf.der).ok()?;
            Some((parsed.issuer().to_string(), leaf.common_name.clone()))
        };
        names(self) == names(earlier)
    }

    /// All that can be told without the key.
    pub fn findings(
        &self,
        spec: &Spec,
        known: &Settings,
        name: &str,
        now: Timestamp,
    ) -> Vec<Finding> {
        let place = &self.setup.paths.certificate.to_string();
        let mut findings = [self.setup.faults(name, true), self.setup.warnings(name)].concat();
        match &self.certificate {
            Ok(leaf) => {
                let of_time = [
                    leaf.expired(now, place),
                    leaf.not_yet_valid(now, place),
                    leaf.expiring(now, place),
                ];
                findings.extend(of_time.into_iter().flatten().chain(leaf.warnings(
                    &[],
                    name,
                    place,
                )));
            }
            Err(finding) => findings.push(finding.clone()),
        }
        if spec.options.pod_identity || (spec.settings.is_some() && cluster::is_unknown(known)) {
            findings.push(Code::Unsupported.at(
                helper::PLACE,
                "the agent cannot sign with a TPM's key, so it can neither look the cluster up nor serve Pod Identity",
                "give the cluster's endpoint and CA, and turn Pod Identity off; or use a key in a file",
            ));
        }
        findings
    }
}
