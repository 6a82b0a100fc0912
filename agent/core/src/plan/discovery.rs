//! The endpoint, CA and CIDR that neither the NodeConfig nor the host has.

use super::Question;
use super::pass::Pass;
use crate::aws::profile::Issued;
use crate::bottlerocket::settings::{CLUSTER_DNS, CLUSTER_NAME, REGION, Settings};
use crate::cluster;
use crate::finding::{Code, Finding};
use crate::status::State;

pub fn is_needed(pass: &Pass) -> bool {
    pass.spec.settings.is_some() && cluster::is_incomplete(&pass.spec.over(pass.settings))
}

/// The settings that were missing, or `None` if the identity must wait for them.
pub fn find(pass: &mut Pass, issued: Option<&Issued>) -> Option<Settings> {
    if !is_needed(pass) {
        return Some(Settings::default());
    }
    let known = pass.spec.over(pass.settings);
    if let Some(described) = &pass.memory.cluster.value {
        let mut found = described.settings();
        if !found.has(CLUSTER_DNS) && !known.has(CLUSTER_DNS) {
            pass.warn(no_dns("the cluster names no service CIDR"));
        }
        found.retain(|key| !known.has(key));
        return Some(found);
    }
    if let Some(issued) = issued.filter(|issued| issued.expires_at > pass.now.wall) {
        let [name, region] =
            [CLUSTER_NAME, REGION].map(|key| known.text(key).unwrap_or_default().into());
        pass.ask(
            pass.memory.cluster.next,
            Question::Cluster {
                name,
                region,
                keys: issued.keys.clone(),
            },
        );
    }
    let memory = &pass.memory;
    match memory
        .cluster
        .failure
        .clone()
        .or(memory.session.failure.clone())
    {
        Some(failure) if !cluster::is_unknown(&known) => {
            pass.warn(no_dns(&failure.cause));
            return Some(Settings::default());
        }
        Some(failure) => {
            let cause = format!(
                "the cluster's endpoint and CA are unknown: {}: {}",
                failure.place, failure.cause
            );
            let remedy = format!("give them in the NodeConfig, or {}", failure.remedy);
            pass.report(
                State::Degraded,
                Code::DiscoveryFailed.at("DescribeCluster", cause, remedy),
            );
        }
        None => {
            let cause = "the agent needs the node's credentials to look the cluster up";
            pass.report(
                State::Waiting,
                Code::NoCredentials.at("DescribeCluster", cause, "wait for the provider"),
            );
        }
    }
    None
}

fn no_dns(why: &str) -> Finding {
    let cause = format!("pods get no cluster DNS, since {why}");
    Code::NoClusterDns.at(
        "DescribeCluster",
        cause,
        "give cluster.cidr, or allow eks:DescribeCluster",
    )
}
