//! Who a fleet's nodes are, and where to find them. This opens no secret and checks no setting, so a
//! certificate that has expired in the repository hides no running node.

use super::layer::DELETE_LOCAL_DATA;
use super::secrets::{self, Secrets};
use super::tally::Tally;
use super::{Fleet, Pool, Selection, documents};
use hybrid_core::document::tree::Element;
use hybrid_core::finding::{Code, Finding, Findings};

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub region: String,
    pub endpoint: Option<String>,
    /// Base64 of PEM.
    pub authority: Option<String>,
}

pub struct Member {
    /// Its name in the fleet file.
    pub name: String,
    pub is_selected: bool,
    pub cluster: Cluster,
    /// The name that its certificate proves. `None` under SSM, which chooses the name.
    pub node_name: Option<String>,
    pub reports: bool,
    /// A drain may evict its pods that have no controller, or an `emptyDir`.
    pub deletes_local_data: bool,
}

impl Fleet<'_> {
    pub fn roster(&self, selection: &Selection, findings: &mut Findings) -> Vec<Member> {
        self.each_node(
            selection,
            findings,
            |pool, name, layer, is_selected, found| {
                let member = self.member(pool, name, layer, is_selected, found);
                found.keep(member)
            },
        )
    }

    /// What `read` makes of each node's merged layer, selected or not. Only a selected node's errors count.
    pub(super) fn each_node<T>(
        &self,
        selection: &Selection,
        findings: &mut Findings,
        mut read: impl FnMut(&Pool, &str, &mut Element, bool, &mut Findings) -> Option<T>,
    ) -> Vec<T> {
        if findings.errors.is_empty() {
            selection.check(&self.pools, findings);
        }
        let (mut all, mut selected, mut tally) = (Vec::new(), 0, Tally::default());
        for pool in &self.pools {
            for (name, own) in &pool.nodes {
                let mut found = Findings::default();
                let merged = pool.layer_of(Some((name, own)), &mut found);
                let is_selected = selection.includes(&merged, &pool.name, name);
                let mut layer = merged.layer;
                all.extend(read(pool, name, &mut layer, is_selected, &mut found));
                selected += usize::from(is_selected);
                found.warnings.clear();
                found
                    .errors
                    .retain(|error| is_selected || error.is(Code::SameIdentity));
                tally.add(name, &layer, &pool.layer.place, found);
            }
        }
        tally.report(findings);
        selection.check_count(selected, findings);
        all
    }

    fn member(
        &self,
        pool: &Pool,
        name: &str,
        layer: &mut Element,
        is_selected: bool,
        findings: &mut Findings,
    ) -> Result<Member, Finding> {
        let has_role = layer
            .get("hybrid")
            .is_some_and(|hybrid| hybrid.get("iamRolesAnywhere").is_some());
        // Its files are not wanted, and resolving would open them.
        if let Some(role) = layer
            .get_mut("hybrid")
            .and_then(|hybrid| hybrid.get_mut("iamRolesAnywhere"))
        {
            role.take("certificateFile");
        }
        secrets::resolve(
            layer,
            &self.sources,
            Secrets::Unread,
            pool.shared.is_encrypted,
            &mut Findings::default(),
        );
        let mut cluster = layer.require("cluster")?.clone();
        documents::describe(&mut cluster, &self.sources)?;
        let text = |element: Option<&Element>| Some(element?.text().ok()?.trim().to_owned());
        let either = |key, setting| {
            text(
                cluster
                    .get(key)
                    .or(layer.at(&["settings", "kubernetes", setting])),
            )
        };
        Ok(Member {
            name: name.into(),
            is_selected,
            cluster: Cluster {
                name: cluster.require("name")?.text()?.into(),
                region: cluster.require("region")?.text()?.into(),
                endpoint: either("apiServerEndpoint", "api-server"),
                authority: either("certificateAuthority", "cluster-certificate"),
            },
            node_name: has_role.then(|| {
                text(layer.at(&["hybrid", "iamRolesAnywhere", "nodeName"])).unwrap_or(name.into())
            }),
            reports: layer
                .get("agent")
                .and_then(|options| options.flag("report", findings))
                != Some(false),
            deletes_local_data: layer
                .get("drain")
                .and_then(|drain| drain.flag(DELETE_LOCAL_DATA, findings))
                == Some(true),
        })
    }
}
