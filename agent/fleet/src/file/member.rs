//! One node of the fleet, as every command knows it. Reading it opens no secret and checks no
//! setting, so a certificate that has expired in the repository hides no running node.

use super::layer::DELETE_LOCAL_DATA;
use super::machine::{Driver, Machine, Placement};
use super::merged::Merged;
use super::owners::Owners;
use super::secrets;
use super::sources::Secrets;
use super::sources::Sources;
use super::tally::Tally;
use super::{Fleet, Pool, Selection, documents};
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Finding, Findings};
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::outline::Outline;
use hybrid_core::protocol::outliner::vault_items;
use hybrid_core::protocol::report::Report;
use hybrid_core::vault::Vault;
use hybrid_core::{names, userdata};
use jiff::Timestamp;
use std::collections::BTreeMap;

#[derive(Clone)]
pub struct Member {
    /// Its name in the fleet file.
    pub name: String,
    pub pool: String,
    pub site: Option<String>,
    pub is_selected: bool,
    pub cluster: Cluster,
    /// `None` under SSM.
    pub certificate: Option<CertificateNode>,
    pub reports: bool,
    /// The version of Bottlerocket that it is to run.
    pub os_version: Option<Version>,
    /// A drain may evict its pods that have no controller, or an `emptyDir`.
    pub deletes_local_data: bool,
    /// `None` if `apply` does not make its VM.
    pub machine: Option<Box<Machine>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub region: String,
    pub endpoint: Option<String>,
    /// Base64 of PEM.
    pub authority: Option<String>,
    /// The kubeconfig's context that leads to it.
    pub context: Option<String>,
}

/// The members of each cluster that has a selected one. A file that names no context is taken as one cluster's.
pub fn by_cluster(members: Vec<Member>) -> Vec<Vec<Member>> {
    if members
        .iter()
        .all(|member| member.cluster.context.is_none())
    {
        return vec![members];
    }
    let mut clusters = BTreeMap::<_, Vec<Member>>::new();
    for member in members {
        let Cluster {
            name,
            region,
            endpoint,
            ..
        } = member.cluster.clone();
        clusters
            .entry((name, region, endpoint))
            .or_default()
            .push(member);
    }
    clusters
        .into_values()
        .filter(|members| members.iter().any(|member| member.is_selected))
        .collect()
}

/// How a node joins by Roles Anywhere. File names are relative to the fleet file, and the files need not exist yet.
#[derive(Clone)]
pub struct CertificateNode {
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

/// A part of a [`Member`] that a command cannot do without. What is wrong with another is no error.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Cluster,
    Certificate,
    Machine,
}

impl Fleet<'_> {
    /// Every node, selected or not. Only a selected node's errors count.
    pub fn members(
        &self,
        selection: &Selection,
        needs: &[Need],
        findings: &mut Findings,
    ) -> Vec<Member> {
        selection.check(&self.pools, findings);
        let (mut all, mut tally, mut owners) = (Vec::new(), Tally::default(), Owners::default());
        for pool in &self.pools {
            for (member, merged, mut found) in pool.members(&self.sources, selection, needs) {
                let certificate = member
                    .certificate
                    .iter()
                    .filter(|_| needs.contains(&Need::Certificate));
                for file in certificate.flat_map(CertificateNode::files) {
                    if let Some(owner) =
                        owners.claim(file.clone(), &member.name, member.is_selected)
                    {
                        let cause = format!("one of its files is also that of {owner}");
                        let place = &merged.layer.at(&ROLE).unwrap_or(&merged.layer).place;
                        found.error(Code::SameIdentity.at(
                            place,
                            cause,
                            "put {node} in the file's name",
                        ));
                    }
                }
                tally.add_of(&member, &merged, pool, found);
                all.push(member);
            }
        }
        tally.report(findings);
        selection.check_count(
            all.iter().filter(|member| member.is_selected).count(),
            findings,
        );
        all
    }
}

pub const ROLE: [&str; 2] = ["hybrid", "iamRolesAnywhere"];

impl Pool {
    /// Each with its merged layer, and what is wrong with either.
    pub(super) fn members<'a>(
        &'a self,
        sources: &'a Sources,
        selection: &'a Selection,
        needs: &'a [Need],
    ) -> impl Iterator<Item = (Member, Merged, Findings)> {
        self.nodes.iter().map(move |(name, own)| {
            let (mut found, mut ignored) = (Findings::default(), Findings::default());
            let merged = self.layer_of(Some((name, own)), &mut found);
            let is_selected = selection.includes(&merged, &self.name, name);
            let of_role = if needs.contains(&Need::Certificate) {
                &mut found
            } else {
                &mut ignored
            };
            let role = merged.layer.at(&ROLE).cloned();
            let certificate =
                role.map(|role| CertificateNode::read(name, is_selected, role, sources, of_role));
            let of_machine = if needs.contains(&Need::Machine) && merged.is_complete {
                &mut found
            } else {
                &mut ignored
            };
            let machine = Machine::read(&merged.layer, self.shared.is_named, sources, of_machine)
                .map(Box::new);
            let public = self.public_values(&merged.layer, sources);
            let findings = if needs.contains(&Need::Cluster) {
                &mut found
            } else {
                &mut ignored
            };
            let mut flag = |table, key| public.get(table)?.flag(key, findings);
            let member = Member {
                name: name.clone(),
                pool: self.name.clone(),
                site: merged.site.clone(),
                is_selected,
                certificate,
                machine,
                reports: flag("agent", "report") != Some(false),
                os_version: trimmed(public.at(&["os", "version"]))
                    .and_then(|text| text.parse().ok()),
                deletes_local_data: flag("drain", DELETE_LOCAL_DATA) == Some(true),
                cluster: findings
                    .keep(Cluster::read(&public, sources))
                    .unwrap_or_default(),
            };
            (member, merged, found)
        })
    }

    /// The tables that a member is read from, with their variables filled in as far as they are set.
    fn public_values(&self, layer: &Element, sources: &Sources) -> Element {
        let kubernetes = layer
            .at(&["settings", "kubernetes"])
            .map(|table| ("kubernetes", table.clone()));
        let tables = ["agent", "cluster", "drain", "os"]
            .into_iter()
            .filter_map(|key| Some((key, layer.get(key)?.clone())));
        let mut public = layer.map(tables.chain(kubernetes));
        secrets::resolve(
            &mut public,
            sources,
            Secrets::Unread,
            self.shared.is_encrypted,
            &mut Findings::default(),
        );
        public
    }
}

fn trimmed(element: Option<&Element>) -> Option<String> {
    Some(element?.text().ok()?.trim().into())
}

impl Cluster {
    fn read(layer: &Element, sources: &Sources) -> Result<Self, Finding> {
        let mut cluster = layer.require("cluster")?.clone();
        documents::describe(&mut cluster, sources)?;
        let either =
            |key, setting| trimmed(cluster.get(key).or(layer.at(&["kubernetes", setting])));
        Ok(Self {
            name: cluster.require("name")?.text()?.trim().into(),
            region: cluster.require("region")?.text()?.trim().into(),
            endpoint: either("apiServerEndpoint", "api-server"),
            authority: either("certificateAuthority", "cluster-certificate"),
            context: trimmed(cluster.get("context")),
        })
    }
}

/// That of the selected members.
pub fn cluster_of(members: &[Member]) -> Cluster {
    let selected = members.iter().find(|member| member.is_selected);
    selected
        .map(|member| member.cluster.clone())
        .unwrap_or_default()
}

impl Member {
    pub fn placement(&self) -> Option<&Placement> {
        self.machine.as_ref()?.placement()
    }

    pub fn command(&self) -> Option<&[String]> {
        match &self.machine.as_ref()?.driver {
            Driver::Command(words) => Some(words),
            Driver::Vsphere(_) => None,
        }
    }

    pub fn ssm_role(&self) -> Option<&str> {
        self.machine.as_ref()?.ssm_role.as_deref()
    }

    /// The name that its certificate proves. `None` under SSM, which chooses the name.
    pub fn node_name(&self) -> Option<&str> {
        Some(&self.certificate.as_ref()?.node_name)
    }
}

impl CertificateNode {
    fn read(
        name: &str,
        is_selected: bool,
        mut role: Element,
        sources: &Sources,
        findings: &mut Findings,
    ) -> Self {
        let mut text = |table: &mut Element, key| {
            secrets::require(table, key, sources, findings);
            findings.keep(table.take(key)?.text().map(String::from))
        };
        let certificate_file = text(&mut role, "certificateFile");
        let key_file = text(&mut role, "privateKeyFile");
        let node_name =
            text(&mut role, "nodeName").map_or(name.into(), |given| given.trim().to_owned());
        let token_file = role
            .get_mut("enroll")
            .and_then(|enroll| text(enroll, "tokenFile"));
        let vault = role.take("enroll").and_then(|mut enroll| {
            enroll.take("token");
            secrets::resolve(&mut enroll, sources, Secrets::Required, false, findings);
            let enroll = documents::enrollment(enroll, sources, findings)?;
            Some(userdata::read_enroll(&enroll, findings)?.vault)
        });
        if !names::is_node_name(&node_name) || !names::is_label_value(&node_name) {
            let remedy = format!("give {}", names::NODE_NAME_FORM);
            findings.error(Code::BadNodeName.at(
                &role.place,
                "nodeName cannot be a node's name",
                remedy,
            ));
        }
        Self {
            name: name.into(),
            node_name,
            is_selected,
            certificate_file,
            key_file,
            vault,
            token_file,
            trust_anchor: trimmed(role.get("trustAnchorArn")),
        }
    }

    fn files(&self) -> impl Iterator<Item = &String> {
        [&self.certificate_file, &self.key_file, &self.token_file]
            .into_iter()
            .flatten()
    }

    /// For a node that has joined, by what it says of itself. One that says nothing can be given no token.
    pub fn needs_token(
        &self,
        report: Option<&Report>,
        outline: Option<&Outline>,
        now: Timestamp,
    ) -> bool {
        let login_end = |report: &Report| report.status.renewal.as_ref()?.recoverable_until;
        report.is_some_and(|report| login_end(report).is_none_or(|end| end < now))
            || outline.is_some_and(|outline| {
                outline.tried_token().is_some() || self.changes_vault(outline)
            })
    }

    /// A login certificate is good only with the server, namespace and mounts that know its CA.
    fn changes_vault(&self, outline: &Outline) -> bool {
        let wanted = BTreeMap::from_iter(self.vault.iter().flat_map(vault_items));
        let mut items = [
            "url",
            "vault.namespace",
            "vault.authMount",
            "vault.loginSignPath",
        ]
        .map(|key| Item::Enroll(key.into()))
        .into_iter();
        items.any(|item| outline.given.get(&item) != wanted.get(&item))
    }
}
