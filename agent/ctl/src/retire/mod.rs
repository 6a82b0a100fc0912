//! `hybridctl node retire`.

mod choice;
mod drain;

use crate::cluster::{self, Node, names};
use crate::interrupts::Interrupts;
use crate::ssm::{self, Account};
use crate::{Invalid, fleet, output};
use anyhow::{Context, anyhow};
use hybrid_core::finding::Findings;
use hybrid_core::fleet::{Member, Selection};
use hybrid_core::names::is_instance_id;
use kube::Client;
use serde_json::json;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// The fleet file. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// Names from the fleet file, or the Nodes' own names [default: all that --site, --pool and --node choose]
    #[arg(required_unless_present_any = ["site", "pool", "node"], value_name = "NAME")]
    names: Vec<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for each node's pods to leave, before giving up
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::duration)]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    narrowing: fleet::Narrowing,
    #[command(flatten)]
    cluster: cluster::Choice,
}

pub async fn run(arguments: &Arguments, mut account: Account) -> anyhow::Result<()> {
    let members = fleet::roster(&arguments.fleet, &arguments.narrowing.selection())?;
    let (client, nodes) = arguments.cluster.open(&members).await?;
    let mut names = arguments.names.clone();
    if names.is_empty() {
        names.extend(
            members
                .iter()
                .filter(|its| its.is_selected)
                .map(|its| its.name.clone()),
        );
    }
    let chosen = choose(&names, &members, &nodes, &arguments.narrowing.selection())?;
    let region = members
        .iter()
        .find(|its| its.is_selected)
        .map(|its| its.cluster.region.clone());
    account.region = account.region.or(region);
    let is_json = account.json;
    let session = match chosen.iter().any(|(_, node)| is_instance_id(node.name())) {
        true => Some(account.session().await?),
        false => None,
    };
    if !arguments.yes {
        let each = Vec::from_iter(chosen.iter().map(|(name, node)| titled(name, node))).join(", ");
        output::confirm(
            &format!("Retire {each}? Their pods are evicted, and lose any local data."),
            "removed",
        )?;
    }
    // One listener for all, or a Ctrl-C between two nodes would be lost.
    let mut interrupts = Interrupts::listen()?;
    let mut rows = Vec::new();
    let retire_all = async {
        for (name, node) in chosen {
            output::note(format_args!("Retiring {}", titled(name, node)));
            remove(&client, node, arguments, &mut interrupts).await?;
            let id = node.name();
            let mut left = vec!["delete its VM".to_owned()];
            left.extend(match session.as_ref().filter(|_| is_instance_id(id)) {
                Some(session) => deregister(id, session).await?,
                None if node.report().is_some_and(|its| its.renewal.is_some()) => {
                    Some("disable its entity in Vault".into())
                }
                None => Some("revoke its certificate".into()),
            });
            if members.iter().any(|its| its.name == name) {
                left.push("take it out of the fleet file".into());
            }
            if !is_json {
                output::print(format_args!(
                    "{name} is retired. Left to do: {}.",
                    left.join(", ")
                ));
            }
            rows.push(json!({"name": name, "node_name": id, "left_to_do": left}));
        }
        Ok(())
    };
    let result = retire_all.await;
    // A script must learn of the nodes that are gone, even if a later one failed.
    if is_json && !rows.is_empty() {
        output::rows(rows, &[], true);
    }
    result
}

/// Gives what is left to do, if SSM does not know the machine.
async fn deregister(id: &str, session: &ssm::Session) -> anyhow::Result<Option<String>> {
    let region = &session.region;
    let result = ssm::instances::deregister(id, session)
        .await
        .with_context(|| {
            format!(
                "the Node is deleted, so finish with `hybridctl node remove {id} --region {region}`"
            )
        })?;
    Ok((result == ssm::instances::NOT_REGISTERED).then(|| {
        format!("check that {id} is deregistered (this account has no such machine in {region})")
    }))
}

fn titled(name: &str, node: &Node) -> String {
    if name == node.name() {
        name.into()
    } else {
        format!("{name} ({})", node.name())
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
            && chosen.iter().all(|(_, other)| other.name() != node.name())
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
async fn remove(
    client: &Client,
    node: &Node,
    arguments: &Arguments,
    interrupts: &mut Interrupts,
) -> anyhow::Result<()> {
    let name = node.name();
    drain::set_cordon(client, node, true).await?;
    let removal = async {
        drain::drain(client, node, arguments.timeout.unsigned_abs()).await?;
        node.delete(client).await
    };
    let result = tokio::select! { biased; () = interrupts.next() => Err(anyhow!("interrupted")), result = removal => result, };
    let Err(why) = result else {
        return Ok(());
    };
    let state = match node.is_cordoned() {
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
