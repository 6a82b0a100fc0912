//! The nodes that need a certificate, and where each gets it. None of those files need exist yet.

use super::owners::Owners;
use super::secrets::{self, Secrets};
use super::{Fleet, Selection, documents};
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::report::Report;
use hybrid_core::vault::Vault;
use hybrid_core::{names, userdata};
use jiff::Timestamp;

/// A node that joins by Roles Anywhere. File names are relative to the fleet file.
pub struct Holder {
    /// Its name in the fleet file.
    pub name: String,
    /// The name that its certificate must prove.
    pub node_name: String,
    pub is_selected: bool,
    pub certificate_file: Option<String>,
    pub key_file: Option<String>,
    /// Where it enrolls, if it does.
    pub vault: Option<Vault>,
    pub token_file: Option<String>,
    /// Its ARN, unless that comes from a variable.
    pub trust_anchor: Option<String>,
}

impl Holder {
    /// For a node that has joined, by what it says of itself. One that says nothing can be given no token.
    pub fn needs_token(
        &self,
        report: Option<&Report>,
        outline: Option<&Outline>,
        now: Timestamp,
    ) -> bool {
        let cannot_renew = |report: &Report| {
            let login_ends = report
                .status
                .renewal
                .as_ref()
                .and_then(|renewal| renewal.recoverable_until);
            login_ends.is_none_or(|end| end < now)
        };
        report.is_some_and(cannot_renew)
            || outline.is_some_and(|outline| {
                outline.tried_token().is_some() || self.changes_vault(outline)
            })
    }

    /// A login certificate is good only with the server, namespace and mounts that know its CA.
    fn changes_vault(&self, outline: &Outline) -> bool {
        let Some(vault) = &self.vault else {
            return false;
        };
        let items = outline.enrollment();
        let reported = |key: &str| {
            let item = items
                .iter()
                .find(|(item, _)| item.rsplit('.').next() == Some(key));
            item.map(|(_, value)| value.as_str())
        };
        // An outline leaves the usual paths out.
        let usual = Vault::at(String::new());
        reported("url") != Some(&vault.url)
            || reported("namespace") != vault.namespace.as_deref()
            || reported("authMount").unwrap_or(&usual.auth_mount) != vault.auth_mount
            || reported("loginSignPath").unwrap_or(&usual.login_sign_path) != vault.login_sign_path
    }
}

impl Fleet<'_> {
    pub fn holders(&self, selection: &Selection, findings: &mut Findings) -> Vec<Holder> {
        let mut owners = Owners::default();
        let all = self.each_node(selection, findings, |_, name, layer, is_selected, found| {
            let mut role = layer.get("hybrid")?.get("iamRolesAnywhere")?.clone();
            let holder = self.holder(name, &mut role, is_selected, found)?;
            for file in [
                &holder.certificate_file,
                &holder.key_file,
                &holder.token_file,
            ]
            .into_iter()
            .flatten()
            {
                if let Some(owner) = owners.claim(file.clone(), name, is_selected) {
                    found.error(Code::SameIdentity.at(
                        &role.place,
                        format!("one of its files is also that of {owner}"),
                        "put {node} in the file's name",
                    ));
                }
            }
            Some(holder)
        });
        findings.warnings.clear();
        all
    }

    fn holder(
        &self,
        name: &str,
        role: &mut Element,
        is_selected: bool,
        findings: &mut Findings,
    ) -> Option<Holder> {
        let mut text = |table: &mut Element, key| {
            secrets::require(table, key, &self.sources, findings);
            findings.keep(table.take(key)?.text().map(String::from))
        };
        let (certificate_file, key_file) =
            (text(role, "certificateFile"), text(role, "privateKeyFile"));
        let node_name = text(role, "nodeName").map_or(name.into(), |its| its.trim().to_owned());
        let token_file = role
            .get_mut("enroll")
            .and_then(|enroll| text(enroll, "tokenFile"));
        let vault = role.take("enroll").and_then(|mut enroll| {
            enroll.take("token");
            secrets::resolve(
                &mut enroll,
                &self.sources,
                Secrets::Required,
                false,
                findings,
            );
            let enroll = documents::enrollment(enroll, &self.sources, findings)?;
            Some(userdata::read_enroll(&enroll, findings)?.vault)
        });
        if !names::is_node_name(&node_name) || !names::is_label_value(&node_name) {
            findings.error(Code::BadNodeName.at(
                &role.place,
                "nodeName cannot be a node's name",
                format!("give {}", names::NODE_NAME_FORM),
            ));
            return None;
        }
        Some(Holder {
            name: name.into(),
            node_name,
            is_selected,
            certificate_file,
            key_file,
            vault,
            token_file,
            trust_anchor: role
                .get("trustAnchorArn")
                .and_then(|arn| Some(arn.text().ok()?.trim().into())),
        })
    }
}
