//! `hybridctl node retire`.

mod choice;
mod receipt;
mod run;

use crate::cluster;
use crate::cluster::lock::Lock;
use crate::cluster::rights::Scope::{Everywhere, OwnNamespace};
use crate::cluster::rights::{self, Rule};
use crate::drain::DrainedNode;
use crate::interrupts::Interrupts;
use crate::ssm::Account;
use crate::{fleet, output};
use anyhow::anyhow;
use choice::{Chosen, Directory};
use hybrid_core::names::is_instance_id;
use hybrid_fleet::drain::Terms;
use hybrid_fleet::file::Need;
use receipt::Receipt;
use run::Run;
use std::path::PathBuf;
use std::time::Duration;

/// As docs/network.md lists them.
const RIGHTS: [Rule; 7] = [
    Rule(Everywhere, "", "nodes", &["get", "list", "patch", "delete"]),
    Rule(Everywhere, "", "pods", &["list", "delete"]),
    Rule(Everywhere, "", "pods/eviction", &["create"]),
    Rule(Everywhere, "", "persistentvolumes", &["list"]),
    Rule(Everywhere, "storage.k8s.io", "volumeattachments", &["list"]),
    rights::TO_LOCK,
    Rule(
        OwnNamespace,
        "",
        "configmaps",
        &["list", "create", "update", "delete"],
    ),
];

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
    /// Their VMs are powered off: remove their pods at once, past any disruption budget
    #[arg(long)]
    dead: bool,
    /// Give up pods with no controller, emptyDir files, and the local PersistentVolumes of each NAME
    #[arg(long)]
    delete_local_data: bool,
    /// How long to wait for the lock, for a trial, and for each node's pods and volumes to leave
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::duration)]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    narrowing: fleet::Narrowing,
    #[command(flatten)]
    cluster: cluster::Choice,
}

impl Arguments {
    fn target<'a>(&self, chosen: &Chosen<'a>) -> Option<DrainedNode<'a>> {
        Some(DrainedNode {
            title: chosen.title(),
            node: chosen.node?,
            terms: Terms {
                is_vm_to_go: true,
                is_dead: self.dead,
                flag_deletes_local_data: self.delete_local_data,
                file_deletes_local_data: chosen
                    .member
                    .is_some_and(|member| member.deletes_local_data),
                is_named: !self.names.is_empty(),
                timeout: self.timeout.unsigned_abs(),
            },
        })
    }

    fn ask(&self, chosen: &[Chosen]) -> anyhow::Result<()> {
        let each = Vec::from_iter(chosen.iter().map(Chosen::title)).join(", ");
        let pods = match self.dead {
            true => "Their VMs must be off, since their pods start elsewhere at once.",
            false => "Their pods are evicted.",
        };
        let data = match self.delete_local_data {
            true => " Their local data is lost.",
            false => "",
        };
        output::confirm(&format!("Retire {each}? {pods}{data}"), "removed")
    }
}

pub async fn run(arguments: &Arguments, mut account: Account) -> anyhow::Result<()> {
    let (fleet, members) = fleet::name_and_members(
        &arguments.fleet,
        &arguments.narrowing.selection(),
        &[Need::Cluster],
    )?;
    let selected = || members.iter().filter(|member| member.is_selected);
    let (client, nodes) = arguments.cluster.open(&members).await?;
    let nodes = cluster::own_nodes(&fleet, &members, nodes, false)?;
    rights::require(&client, &RIGHTS).await?;
    let mut names = arguments.names.clone();
    if names.is_empty() {
        names.extend(selected().map(|member| member.name.clone()));
    }
    let receipts = Receipt::list(&client).await?;
    let chosen = Directory::new(&members, &nodes, receipts).choose(&names)?;
    let region = selected()
        .next()
        .map(|member| member.cluster.region.clone());
    account.region = account.region.or(region);
    let is_json = account.json;
    let session = match chosen
        .iter()
        .filter_map(Chosen::node_name)
        .any(is_instance_id)
    {
        true => Some(account.session().await?),
        false => None,
    };
    if !arguments.yes {
        arguments.ask(&chosen)?;
    }
    let targets = Vec::from_iter(chosen.iter().map(|chosen| arguments.target(chosen)));
    let mut run = Run {
        client: &client,
        fleet: &fleet,
        nodes: chosen.into_iter().zip(targets).collect(),
        session,
        is_json,
        rows: Vec::new(),
    };
    let result = under_lock(&mut run, arguments.timeout.unsigned_abs()).await;
    // A script must learn of the nodes that are gone, even if a later one failed.
    if is_json && !run.rows.is_empty() {
        output::rows(run.rows, "", true);
    }
    result
}

async fn under_lock(run: &mut Run<'_>, patience: Duration) -> anyhow::Result<()> {
    let (client, mut interrupts) = (run.client, Interrupts::listen()?);
    let mut lock = interrupts
        .during(Lock::take(client, run.fleet, patience))
        .await??;
    let work = async {
        let result = run.retire_all(&mut interrupts).await;
        run.tidy_up().await;
        result
    };
    let result = tokio::select! {
        result = work => result,
        // The cordons may be the new holder's by now.
        why = lock.keep(client, drop) => Err(anyhow!("{why}; the nodes that are left stay cordoned until you run this again")),
    };
    lock.release(client).await;
    result
}
