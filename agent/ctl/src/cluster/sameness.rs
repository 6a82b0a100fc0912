//! Whether a kubeconfig's cluster is the fleet file's. Two clusters may well have the same node names.

use hybrid_core::finding::{Code, Finding};
use hybrid_core::text;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::{Cluster, Member};
use kube::Config;
use url::Url;

pub fn clusters_of(members: &[Member]) -> Vec<&Cluster> {
    let mut clusters = Vec::new();
    for member in members.iter().filter(|member| member.is_selected) {
        if !clusters.contains(&&member.cluster) {
            clusters.push(&member.cluster);
        }
    }
    clusters
}

fn refuse(found: &str, Cluster { name, region, .. }: &Cluster, is_one_of_several: bool) -> Finding {
    let remedy = if is_one_of_several {
        "give the --context of one cluster, and narrow the fleet to its nodes".into()
    } else {
        format!(
            "give --context, or run `aws eks update-kubeconfig --name {name} --region {region}`"
        )
    };
    Code::ClusterMismatch.at(
        "the kubeconfig",
        format!("{found}, but the fleet file names the cluster {name} in {region}"),
        remedy,
    )
}

pub fn check_server(config: &Config, clusters: &[&Cluster]) -> Result<(), Finding> {
    let Some(other) = clusters.iter().find(|cluster| !may_be(config, cluster)) else {
        return Ok(());
    };
    let host = config.cluster_url.host().unwrap_or_default();
    let file = other
        .endpoint
        .as_ref()
        .map_or("has another CA".into(), |endpoint| {
            format!("not to {endpoint}")
        });
    Err(refuse(
        &format!("it leads to {host}, and {file}"),
        other,
        clusters.len() > 1,
    ))
}

fn may_be(config: &Config, cluster: &Cluster) -> bool {
    if let Some(endpoint) = cluster
        .endpoint
        .as_deref()
        .and_then(|url| Url::parse(url).ok())
    {
        // A tunnel has a port of its own, and still has to name the server.
        let names = [config.cluster_url.host(), config.tls_server_name.as_deref()];
        let is_named = |domain: &str| {
            names
                .into_iter()
                .flatten()
                .any(|name| name.eq_ignore_ascii_case(domain))
        };
        let is_same = Url::parse(&config.cluster_url.to_string())
            .is_ok_and(|url| url.origin() == endpoint.origin());
        return is_same || endpoint.domain().is_some_and(is_named);
    }
    let authority = cluster.authority.as_deref().and_then(text::from_base64);
    let Some((given, trusted)) = authority
        .and_then(|text| pem::parse_many(text).ok())
        .zip(config.root_cert.as_ref())
    else {
        return true;
    };
    given
        .iter()
        .any(|block| trusted.iter().any(|der| der == block.contents()))
}

/// A fleet file may give only the cluster's name and region, and a hybrid Node's provider ID has both.
pub fn check_nodes(nodes: &[Node], clusters: &[&Cluster]) -> Result<(), Finding> {
    let ids = Vec::from_iter(nodes.iter().filter_map(Node::hybrid_id));
    let has_none = |cluster: &&&Cluster| {
        let start = format!("{}/{}/", cluster.region, cluster.name);
        // Where the endpoint has matched, an operator's own provider IDs may say what they like.
        cluster.endpoint.is_none()
            && !ids.is_empty()
            && !ids.iter().any(|id| id.starts_with(&start))
    };
    match clusters.iter().find(has_none) {
        Some(other) => Err(refuse(
            "its hybrid Nodes belong to another cluster",
            other,
            clusters.len() > 1,
        )),
        None => Ok(()),
    }
}
