//! Whether a kubeconfig's cluster is the fleet file's. Two clusters may well have the same node names.

use super::kubeconfig::Access;
use super::patiently;
use hybrid_core::bottlerocket::settings::API_SERVER;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::offer::NAMESPACE;
use hybrid_core::{text, tls};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::{Cluster, Member};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use url::Url;

/// Kubernetes puts the cluster's CA into every namespace under this name.
const ROOT_CA: &str = "kube-root-ca.crt";
const DOMAINS_OF_EKS: [&str; 3] = [".eks.amazonaws.com", ".eks.amazonaws.com.cn", ".api.aws"];

pub struct Sameness<'a> {
    /// Those of the selected members.
    clusters: Vec<&'a Cluster>,
    /// Those that the kubeconfig does not name. It may still lead there through a gateway, such as Rancher or Teleport.
    unnamed: Vec<&'a Cluster>,
    host: String,
    namespace: Option<String>,
}

/// `None` if the fleet file gives no CA.
fn shares_a_ca(cluster: &Cluster, pem: &[u8]) -> Option<bool> {
    let given = tls::certificates(&text::from_base64(cluster.authority.as_ref()?)?);
    Some(tls::certificates(pem).iter().any(|one| given.contains(one)))
}

fn may_be(access: &Access, cluster: &Cluster) -> bool {
    let Some(endpoint) = cluster
        .endpoint
        .as_deref()
        .and_then(|url| Url::parse(url).ok())
    else {
        return access
            .authorities
            .as_ref()
            .and_then(|pem| shares_a_ca(cluster, pem))
            != Some(false);
    };
    // A tunnel has a port of its own, and still has to name the server.
    let mut names = [
        access.server.host_str(),
        access.cluster.tls_server_name.as_deref(),
    ]
    .into_iter()
    .flatten();
    access.server.origin() == endpoint.origin()
        || endpoint
            .domain()
            .is_some_and(|domain| names.any(|name| name.eq_ignore_ascii_case(domain)))
}

/// The context that the fleet file gives the selected members.
pub fn context_of(members: &[Member]) -> Result<Option<&str>, Finding> {
    let mut contexts = members
        .iter()
        .filter(|member| member.is_selected)
        .filter_map(|member| member.cluster.context.as_deref());
    let first = contexts.next();
    match contexts.find(|other| Some(*other) != first) {
        Some(other) => {
            let cause = format!(
                "nodes of one cluster have the contexts `{}` and `{}`",
                text::strip_controls(first.unwrap_or_default()),
                text::strip_controls(other)
            );
            Err(Code::BadValue.at(
                "cluster.context",
                cause,
                "keep one, or give each cluster its describeFile if they are two",
            ))
        }
        None => Ok(first),
    }
}

impl<'a> Sameness<'a> {
    /// Fails at once if the kubeconfig has the endpoint of another EKS cluster.
    pub fn new(access: &Access, members: &'a [Member]) -> Result<Self, Finding> {
        let mut clusters = Vec::new();
        for member in members.iter().filter(|member| member.is_selected) {
            if !clusters.contains(&&member.cluster) {
                clusters.push(&member.cluster);
            }
        }
        let it = Self {
            unnamed: clusters
                .iter()
                .copied()
                .filter(|cluster| !may_be(access, cluster))
                .collect(),
            clusters,
            host: access.server.host_str().unwrap_or_default().into(),
            namespace: access.namespace.clone(),
        };
        match it.unnamed.first().filter(|_| {
            DOMAINS_OF_EKS
                .iter()
                .any(|domain| it.host.ends_with(domain))
        }) {
            Some(cluster) => Err(it.leads_elsewhere(cluster, "")),
            None => Ok(it),
        }
    }

    fn refuse(&self, found: &str, Cluster { name, region, .. }: &Cluster) -> Finding {
        let remedy = match self.clusters.len() {
            1 => format!("give --context, or run `aws eks update-kubeconfig --name {name} --region {region}`"),
            _ => "give each cluster its `cluster.context`, or give the --context of one cluster, and narrow the fleet to its nodes".into(),
        };
        Code::ClusterMismatch.at(
            "the kubeconfig",
            format!("{found}, but the fleet file names the cluster {name} in {region}"),
            remedy,
        )
    }

    fn leads_elsewhere(&self, cluster: &Cluster, more: &str) -> Finding {
        let file = cluster
            .endpoint
            .as_ref()
            .map_or("has another CA".into(), |endpoint| {
                format!("not to {endpoint}")
            });
        self.refuse(
            &format!("it leads to {}, and {file}{more}", self.host),
            cluster,
        )
    }

    /// For a cluster that gives no answer, and so cannot show that it is the right one.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.unnamed.first() {
            Some(cluster) => self
                .leads_elsewhere(cluster, &format!(" (if that is a gateway: {error})"))
                .into(),
            None => error,
        }
    }

    async fn published_ca(&self, client: &Client) -> Option<String> {
        let namespaces = self.namespace.as_deref().into_iter().chain([
            "default",
            NAMESPACE,
            "kube-public",
            "kube-system",
        ]);
        for namespace in namespaces {
            let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
            if let Ok(found) = patiently(async || api.get(ROOT_CA).await).await {
                return found.data?.remove("ca.crt");
            }
        }
        None
    }

    pub async fn check(&self, client: &Client, nodes: &[Node]) -> Result<(), Finding> {
        for cluster in &self.unnamed {
            let has_joined_it = |node: &Node| {
                node.outline().is_some_and(|outline| {
                    cluster.endpoint.is_some()
                        && outline.get(&Item::of_setting(API_SERVER)) == cluster.endpoint.as_deref()
                })
            };
            let why = match self
                .published_ca(client)
                .await
                .and_then(|pem| shares_a_ca(cluster, pem.as_bytes()))
            {
                Some(true) => continue,
                Some(false) => " (the cluster there has another CA)".into(),
                None if nodes.iter().any(has_joined_it) => continue,
                None => format!(
                    " (through a gateway, the fleet file needs the cluster's CA, and you need the right to get the ConfigMap {ROOT_CA})"
                ),
            };
            return Err(self.leads_elsewhere(cluster, &why));
        }
        // A fleet file may give only the cluster's name and region, and a hybrid Node's provider ID has both.
        let ids = Vec::from_iter(nodes.iter().filter_map(Node::hybrid_id));
        let has_none = |cluster: &&&Cluster| {
            let start = format!("{}/{}/", cluster.region, cluster.name);
            // Where the endpoint has matched, an operator's own provider IDs may say what they like.
            cluster.endpoint.is_none()
                && !ids.is_empty()
                && !ids.iter().any(|id| id.starts_with(&start))
        };
        match self.clusters.iter().find(has_none) {
            Some(other) => Err(self.refuse("its hybrid Nodes belong to another cluster", other)),
            None => Ok(()),
        }
    }
}
