//! `hybridctl node`.

use crate::ssm::Arguments;
use crate::ssm::instances::{list, remove};
use crate::{cluster, output, retire};
use anyhow::{anyhow, ensure};
use hybrid_core::names::is_instance_id;
use hybrid_fleet::cluster::node::Node;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each mi- ID, with its address, its ping status and, if a cluster knows it, its fleet name
    #[command(after_help = "Example:\n  hybridctl node list --json")]
    List {
        /// Only those that this activation registered
        #[arg(long, value_name = "ID")]
        activation: Option<String>,
        #[command(flatten)]
        cluster: cluster::Choice,
    },
    /// Deregister machines from SSM, after asking; a Ready node must be retired instead
    #[command(after_help = "Example:\n  hybridctl node remove mi-0123456789abcdef0")]
    Remove {
        /// The mi- IDs
        #[arg(required = true, value_name = "ID", value_parser = instance_id)]
        ids: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
        /// Do not ask the cluster whether they are Ready nodes; for a cluster that no longer exists
        #[arg(long, conflicts_with_all = ["kubeconfig", "context"])]
        without_cluster: bool,
        #[command(flatten)]
        cluster: cluster::Choice,
    },
    /// Drain nodes, delete their Nodes and deregister them from SSM, after asking
    #[command(
        after_help = "Example:\n  hybridctl node retire fleet.yaml db-01 db-02\n\nIf it stops, it uncordons the nodes that are left and exits 1. Run it again to finish."
    )]
    Retire(retire::Arguments),
}

fn instance_id(text: &str) -> Result<String, &'static str> {
    is_instance_id(text)
        .then(|| text.into())
        .ok_or("give an ID such as mi-0123456789abcdef0")
}

/// A node that is deregistered loses its credentials with its pods still on it.
async fn refuse_ready(ids: &[String], cluster: &cluster::Choice) -> anyhow::Result<()> {
    let nodes = cluster.nodes_if_any().await.map_err(|error| {
        anyhow!("nothing was removed, since these may be Ready nodes: {error}. If their cluster no longer exists, give --without-cluster")
    })?;
    let Some(nodes) = nodes else {
        output::note(
            "There is no kubeconfig, so no cluster was asked whether these are Ready nodes.",
        );
        return Ok(());
    };
    let ready = nodes.iter().filter(|node| node.is_ready()).map(Node::name);
    let ready = Vec::from_iter(ready.filter(|name| ids.iter().any(|id| id == name)));
    ensure!(
        ready.is_empty(),
        "nothing was removed, since a Ready node must be drained first; run `hybridctl node retire FLEET.yaml {}`",
        ready.join(" ")
    );
    Ok(())
}

pub fn run(Arguments { command, account }: Arguments<Command>) -> anyhow::Result<()> {
    match command {
        Command::List {
            activation,
            cluster,
        } => crate::block_on(async { list(activation, &cluster, &account.session().await?).await }),
        Command::Remove {
            ids,
            yes,
            without_cluster,
            cluster,
        } => crate::block_on(async {
            if !without_cluster {
                refuse_ready(&ids, &cluster).await?;
            }
            remove(&ids, yes, &account.session().await?).await
        }),
        Command::Retire(arguments) => retire::run(&arguments, account),
    }
}
