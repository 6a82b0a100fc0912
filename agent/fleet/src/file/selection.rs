//! What `--site`, `--pool` and `--node` choose.

use super::Pool;
use super::merged::Merged;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::text::{nearest, redacted};
use std::collections::BTreeSet;

/// The nodes that a command is about. An empty list leaves that kind open.
#[derive(Default)]
pub struct Selection {
    sites: Vec<String>,
    pools: Vec<String>,
    nodes: Vec<String>,
}

impl Selection {
    pub fn new(sites: Vec<String>, pools: Vec<String>, nodes: Vec<String>) -> Self {
        Self {
            sites,
            pools,
            nodes,
        }
    }

    pub fn is_whole(&self) -> bool {
        self.sites.is_empty() && self.pools.is_empty() && self.nodes.is_empty()
    }

    /// A node whose site is in error may be at any.
    pub(super) fn includes(&self, merged: &Merged, pool: &str, node: &str) -> bool {
        let allows = |list: &[String], name: Option<&str>| {
            list.is_empty() || list.iter().any(|its| Some(&**its) == name)
        };
        (merged.has_bad_site || allows(&self.sites, merged.site.as_deref()))
            && allows(&self.pools, Some(pool))
            && allows(&self.nodes, Some(node))
    }

    pub(super) fn check_count(&self, selected: usize, findings: &mut Findings) {
        if selected == 0 && !self.is_whole() && findings.errors.is_empty() {
            findings.error(Code::BadValue.at(
                "--site, --pool and --node",
                "no node matches all of these",
                "give fewer",
            ));
        }
    }

    /// A typo must not pass for a choice of nothing.
    pub(super) fn check(&self, pools: &[Pool], findings: &mut Findings) {
        let sites = pools
            .iter()
            .take(1)
            .flat_map(|pool| pool.shared.sites.keys());
        let nodes = pools
            .iter()
            .flat_map(|pool| &pool.nodes)
            .map(|(name, _)| name);
        for (kind, given, known) in [
            ("site", &self.sites, BTreeSet::from_iter(sites)),
            (
                "pool",
                &self.pools,
                pools.iter().map(|pool| &pool.name).collect(),
            ),
            ("node", &self.nodes, nodes.collect()),
        ] {
            for name in given.iter().filter(|name| !known.contains(name)) {
                let remedy = nearest(name, known.iter().map(|its| its.as_str()))
                    .map_or("check its name".into(), |its| {
                        format!("did you mean `{its}`?")
                    });
                findings.error(Code::BadName.at(
                    format!("--{kind}"),
                    format!("the fleet has no {kind} `{}`", redacted(name)),
                    remedy,
                ));
            }
        }
    }
}
