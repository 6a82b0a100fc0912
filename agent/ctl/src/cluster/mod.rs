//! The Kubernetes cluster that a kubeconfig leads to.

pub mod clock;
mod connection;
pub mod cordon;
mod kubeconfig;
pub mod lock;
pub mod nodes;
pub mod objects;
pub mod pages;
mod plugin;
mod proxy;
pub mod records;
pub mod rights;
mod sameness;

use crate::cluster::nodes::Gone;
use crate::output;
use anyhow::{Context, anyhow};
use derive_more::Display;
use hybrid_core::finding::Findings;
use hybrid_core::text::strip_controls;
use hybrid_fleet::cluster::{names, node::Node, owner};
use hybrid_fleet::file::Member;
use kube::Client;
use kube::client::AuthError;
use kube::config::Kubeconfig;
use kube::{Api, Resource, api::PostParams};
use kubeconfig::{Access, HOW_TO_GET_ONE};
use sameness::Sameness;
use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::PathBuf;
use std::time::{Duration, Instant};

const ASK_FOR_RIGHTS: &str = "ask for the RBAC rules that docs/network.md lists for this command";

const TIME_TO_RETRY: Duration = Duration::from_secs(5);
/// For a command that can do without the cluster.
const SHORT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "Choosing the cluster")]
pub struct Choice {
    /// The kubeconfig file [default: those in KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context in it [default: the fleet file's cluster.context, or the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Choice {
    /// `of_fleet` is the context that the fleet file names, over which the flag wins.
    fn access(&self, file: &Kubeconfig, of_fleet: Option<&str>) -> anyhow::Result<Access> {
        Access::of(file, self.context.as_deref().or(of_fleet)).map_err(|error| {
            anyhow!("the kubeconfig cannot be used: {error:#}; check it, and --context")
        })
    }

    /// A client and every Node, if the cluster is that of the selected members.
    pub async fn open(&self, members: &[Member]) -> anyhow::Result<(Client, Vec<Node>)> {
        let file = kubeconfig::read(self.kubeconfig.as_deref())?;
        let file = file.with_context(|| format!("there is no kubeconfig; {HOW_TO_GET_ONE}"))?;
        let access = self.access(&file, sameness::context_of(members)?)?;
        let sameness = Sameness::new(&access, members)?;
        let (client, nodes) = connect_and_list(access)
            .await
            .map_err(|error| sameness.explain(error))?;
        sameness.check(&client, &nodes).await?;
        Ok((client, nodes))
    }

    /// Every Node, for a command that has no fleet file. `None` for an operator with no kubeconfig.
    pub async fn nodes_if_any(&self) -> anyhow::Result<Option<Vec<Node>>> {
        let file = kubeconfig::read(self.kubeconfig.as_deref())?;
        if file.is_none() && self.context.is_none() {
            return Ok(None);
        }
        let list = connect_and_list(self.access(&file.unwrap_or_default(), None)?);
        let listed = tokio::time::timeout(SHORT_PATIENCE, list).await;
        Ok(Some(listed.context("the cluster does not answer")??.1))
    }

    /// The fleet name of each Node, as far as it can be had.
    pub async fn fleet_names(&self) -> BTreeMap<String, String> {
        let nodes = self.nodes_if_any().await.unwrap_or_else(|error| {
            output::note(format_args!("Fleet names are left out: {error}"));
            None
        });
        let nodes = nodes.unwrap_or_default();
        let pinned = BTreeSet::from_iter(nodes.iter().filter_map(names::pin));
        let named = |node: &Node| {
            let claim = names::claim(node).filter(|name| !pinned.contains(name));
            Some((node.name().into(), names::pin(node).or(claim)?.into()))
        };
        nodes.iter().filter_map(named).collect()
    }
}

async fn connect_and_list(access: Access) -> anyhow::Result<(Client, Vec<Node>)> {
    let client = connection::connect(access).await?;
    let nodes = nodes::list(&client).await?;
    Ok((client, nodes))
}

/// A request that failed, in the operator's words.
#[derive(Debug, Display, derive_more::Error)]
#[display("{text}")]
struct Failure {
    text: String,
    status: Option<u16>,
}

/// The HTTP status behind an error from [`failed`].
pub fn status_of(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Failure>()?.status
}

/// Whether the same request is bound to fail again.
pub fn is_lasting(error: &anyhow::Error) -> bool {
    error.is::<Gone>() || matches!(status_of(error), Some(400 | 401 | 403 | 413))
}

/// `what` follows "cannot".
pub fn failed(what: &str) -> impl Fn(kube::Error) -> anyhow::Error {
    move |error| {
        let login = "check that `kubectl get nodes` works with the same kubeconfig, which `aws eks update-kubeconfig` renews";
        let (cause, remedy) = match &error {
            kube::Error::Api(status) => {
                let remedy = if status.code == 403 {
                    ASK_FOR_RIGHTS
                } else {
                    login
                };
                (
                    format!("the cluster answers {} ({})", status.code, status.message),
                    remedy,
                )
            }
            // The library would quote what a provider's command printed, which may be a token.
            _ if is_of_login(&error) => {
                ("the kubeconfig's user gives no credentials".into(), login)
            }
            _ => (causes(&error).last().unwrap_or(&error).to_string(), login),
        };
        anyhow::Error::new(Failure {
            text: format!("cannot {what}: {}; {remedy}", strip_controls(&cause)),
            status: match error {
                kube::Error::Api(status) => Some(status.code),
                _ => None,
            },
        })
    }
}

fn causes(error: &kube::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

/// Leaves out the Nodes of other fleets, and fails if a selected member names one that it does not adopt.
pub fn own_nodes(
    fleet: &str,
    members: &[Member],
    nodes: Vec<Node>,
    adopts: bool,
) -> anyhow::Result<Vec<Node>> {
    let mut findings = Findings::default();
    let nodes = owner::own_nodes(fleet, members, nodes, adopts, &mut findings);
    crate::Invalid::unless_sound(findings).map(|()| nodes)
}

/// Tries again for a few seconds while the cluster is busy or out of reach.
async fn patiently<T>(request: impl AsyncFn() -> kube::Result<T>) -> kube::Result<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(200));
    loop {
        let result = request().await;
        let may_pass = match &result {
            Err(kube::Error::Api(status)) => matches!(status.code, 408 | 429 | 500..),
            Err(error) => {
                causes(error).any(|cause| cause.is::<std::io::Error>()) && !is_of_login(error)
            }
            Ok(_) => false,
        };
        if !may_pass || started.elapsed() + pause > TIME_TO_RETRY {
            return result;
        }
        tokio::time::sleep(pause).await;
        pause *= 2;
    }
}

fn is_of_login(error: &kube::Error) -> bool {
    causes(error).any(|cause| cause.is::<AuthError>())
}

/// Creates an object whose kind has no namespace, and gives the cluster's answer.
async fn post<K>(client: &Client, object: &K) -> kube::Result<K>
where
    K: Resource<DynamicType = ()>
        + Clone
        + std::fmt::Debug
        + serde::Serialize
        + serde::de::DeserializeOwned,
{
    patiently(async || {
        Api::all(client.clone())
            .create(&PostParams::default(), object)
            .await
    })
    .await
}
