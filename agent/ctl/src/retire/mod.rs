//! `hybridctl node retire`.

mod choice;
mod drain;

use crate::cluster::{self, failed, names};
use crate::ssm::{self, Account};
use crate::{Invalid, fleet, output, status};
use anyhow::{Context, anyhow};
use hybrid_core::finding::Findings;
use hybrid_core::fleet::{Member, Selection};
use hybrid_core::names::is_instance_id;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// Names from the fleet file, or the Nodes' own names
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for each node's pods to leave, before giving up
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = status::duration)]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    narrowing: fleet::Narrowing,
    #[command(flatten)]
    cluster: cluster::Choice,
}

pub async fn run(arguments: &Arguments, mut account: Account) -> anyhow::Result<()> {
    let members = fleet::roster(&arguments.fleet, &arguments.narrowing.selection())?;
    let (client, nodes) = arguments.cluster.open(&members).await?;
    let chosen = choose(
        &arguments.names,
        &members,
        &nodes,
        &arguments.narrowing.selection(),
    )?;
    let region = members
        .iter()
        .find(|its| its.is_selected)
        .map(|its| its.cluster.region.clone());
    account.region = account.region.or(region);
    let is_json = account.json;
    let session = match chosen
        .iter()
        .any(|(_, node)| is_instance_id(names::of(node)))
    {
        true => Some(account.session().await?),
        false => None,
    };
    if !arguments.yes {
        let each = Vec::from_iter(chosen.iter().map(|(name, node)| titled(name, node))).join(", ");
        output::confirm(&format!(
            "Retire {each}? Their pods are evicted, and lose any local data."
        ))?;
    }
    let mut rows = Vec::new();
    for (name, node) in chosen {
        output::note(format_args!("Retiring {}", titled(name, node)));
        remove(&client, node, arguments).await?;
        let id = names::of(node);
        let mut left = vec!["delete its VM"];
        match session.as_ref().filter(|_| is_instance_id(id)) {
            Some(session) => drop(ssm::node::deregister(id, session).await.with_context(|| {
                format!("the Node is deleted, so finish with `hybridctl node remove {id}`")
            })?),
            None => left.push("revoke its certificate"),
        }
        if members.iter().any(|its| its.name == name) {
            left.push("take it out of the fleet file");
        }
        if !is_json {
            output::print(format_args!(
                "{name} is retired. Left to do: {}.",
                left.join(", ")
            ));
        }
        rows.push(json!({"name": name, "node_name": id, "left_to_do": left}));
    }
    if is_json {
        output::rows(rows, &[], true);
    }
    Ok(())
}

fn titled(name: &str, node: &Node) -> String {
    if name == names::of(node) {
        name.into()
    } else {
        format!("{name} ({})", names::of(node))
    }
}

/// Every name must be good before any node is touched.
fn choose<'a>(
    given: &'a [String],
    members: &'a [Member],
    nodes: &'a [Node],
    selection: &Selection,
) -> Result<Vec<(&'a str, &'a Node)>, Invalid> {
    let (index, mut findings) = (names::Index::new(members, nodes), Findings::default());
    let mut chosen: Vec<(&str, &Node)> = Vec::new();
    for name in given {
        if !selection.is_whole()
            && members
                .iter()
                .any(|its| its.name == *name && !its.is_selected)
        {
            findings.error(hybrid_core::finding::Code::BadName.at(
                name,
                "--site, --pool or --node leaves this node out",
                "leave out the flag, or the name",
            ));
        } else if let Some(node) = findings.keep(choice::node_named(name, members, &index, nodes))
            && chosen
                .iter()
                .all(|(_, other)| names::of(other) != names::of(node))
        {
            chosen.push((name, node));
        }
    }
    if findings.errors.is_empty() {
        Ok(chosen)
    } else {
        Err(Invalid(findings))
    }
}

/// Drains and deletes the Node, or else leaves it as schedulable as it was.
async fn remove(client: &Client, node: &Node, arguments: &Arguments) -> anyhow::Result<()> {
    let name = names::of(node);
    drain::set_cordon(client, node, true).await?;
    let removal = async {
        drain::drain(client, node, arguments.timeout.unsigned_abs()).await?;
        let only_this = DeleteParams::default().preconditions(Preconditions {
            uid: node.uid(),
            resource_version: None,
        });
        Api::<Node>::all(client.clone())
            .delete(name, &only_this)
            .await
            .map_err(failed("delete the Node"))
    };
    let result = tokio::select! {
        result = removal => result,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    let Err(why) = result else {
        return Ok(());
    };
    let was_cordoned = node
        .spec
        .as_ref()
        .is_some_and(|spec| spec.unschedulable == Some(true));
    let state = match was_cordoned {
        true => "stays cordoned, as it was".into(),
        false => drain::set_cordon(client, node, false).await.map_or_else(
            |error| format!("is still cordoned ({error})"),
            |()| "is uncordoned".into(),
        ),
    };
    Err(anyhow!(
        "{name} is not retired, and {state}: {why}. Mend that or give a longer --timeout, and run this again."
    ))
}
