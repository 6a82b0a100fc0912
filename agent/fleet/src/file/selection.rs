//! What `--site`, `--pool` and `--node` choose.

use super::Pool;
use super::merged::Merged;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::text::{nearest, redacted};
use std::collections::BTreeSet;

/// The nodes that a command is about. An empty list leaves that kind open.
#[derive(Default)]
pub struct Selection {
    pub sites: Vec<String>,
    pub pools: Vec<String>,
    pub nodes: Vec<String>,
}

impl Selection {
    pub fn is_whole(&self) -> bool {
        self.sites.is_empty() && self.pools.is_empty() && self.nodes.is_empty()
    }

    /// A node whose site is in error may be at any.
    pub(super) fn includes(&self, merged: &Merged, pool: &str, node: &str) -> bool {
        let allows = |list: &[String], name: Option<&str>| {
            list.is_empty() || list.iter().any(|wanted| Some(&**wanted) == name)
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
        if !findings.errors.is_empty() {
            return;
        }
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
                let remedy = nearest(name, known.iter().map(|known| known.as_str()))
                    .map_or("check its name".into(), |near| {
                        format!("did you mean `{near}`?")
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
