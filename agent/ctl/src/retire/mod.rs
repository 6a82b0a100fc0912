//! `hybridctl node retire`.

mod choice;
mod receipt;
mod run;
mod vms;

use crate::cluster;
use crate::cluster::lock::Lock;
use crate::cluster::rights::Scope::{Everywhere, OwnNamespace};
use crate::cluster::rights::{self, Rule};
use crate::drain::DrainedNode;
use crate::interrupts::Interrupts;
use crate::machines::Drivers;
use crate::ssm::Account;
use crate::{fleet, output};
use anyhow::anyhow;
use choice::{Chosen, Directory};
use hybrid_core::names::is_instance_id;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::drain::Terms;
use hybrid_fleet::file::Secrets;
use hybrid_fleet::file::{Member, by_cluster};
use hybrid_fleet::plan::survey::Survey;
use hybrid_fleet::rollout::Demolitions;
use kube::Client;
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
    /// The fleet file. Its secrets are needed only with --allow-destroy.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    /// Names from the fleet file, or the Nodes' own names [default: all that --site, --pool and --node choose]
    #[arg(required_unless_present_any = ["site", "pool", "node"], value_name = "NAME")]
    names: Vec<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Also destroy their VMs, if `apply` has made or adopted those
    #[arg(long)]
    allow_destroy: bool,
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
    fn terms(&self, chosen: &Chosen) -> Terms {
        Terms {
            is_vm_to_go: true,
            is_dead: self.dead,
            flag_deletes_local_data: self.delete_local_data,
            file_deletes_local_data: chosen
                .member
                .is_some_and(|member| member.deletes_local_data),
            is_named: !self.names.is_empty(),
            timeout: self.timeout.unsigned_abs(),
        }
    }

    fn target<'a>(&self, chosen: &Chosen<'a>) -> Option<DrainedNode<'a>> {
        Some(DrainedNode {
            title: chosen.title(),
            node: chosen.node?,
            terms: self.terms(chosen),
        })
    }

    fn ask<'a>(&self, chosen: impl Iterator<Item = &'a Chosen<'a>>) -> anyhow::Result<()> {
        let each = Vec::from_iter(chosen.map(Chosen::title)).join(", ");
        let pods = match self.dead {
            true => "Their VMs must be off, since their pods start elsewhere at once.",
            false => "Their pods are evicted.",
        };
        let data = match self.delete_local_data {
            true => " Their local data is lost.",
            false => "",
        };
        let vms = if self.allow_destroy {
            " Their VMs are destroyed."
        } else {
            ""
        };
        output::confirm(&format!("Retire {each}? {pods}{data}{vms}"), "removed")
    }
}

/// One of the fleet's clusters.
struct Part {
    members: Vec<Member>,
    client: Client,
    nodes: Vec<Node>,
    receipts: Vec<Receipt>,
    /// Only with `--allow-destroy`.
    survey: Option<Survey>,
    fleet: String,
    /// Those of the nodes to retire that are in this cluster.
    names: Vec<String>,
}

impl Part {
    async fn open(
        arguments: &Arguments,
        fleet: &str,
        members: Vec<Member>,
        drivers: &Drivers,
    ) -> anyhow::Result<Self> {
        let (client, nodes) = arguments.cluster.open(&members).await?;
        let nodes = cluster::own_nodes(fleet, &members, nodes, false)?;
        rights::require(&client, &RIGHTS).await?;
        let selected = members
            .iter()
            .filter(|member| member.is_selected && arguments.names.is_empty());
        let names = selected.map(|member| member.name.clone()).collect();
        let survey = match arguments.allow_destroy {
            true => Some(vms::survey(drivers, &client, &members, &nodes).await?),
            false => None,
        };
        Ok(Self {
            survey,
            fleet: fleet.into(),
            receipts: Receipt::list(&client).await?,
            members,
            client,
            nodes,
            names,
        })
    }

    fn directory(&self) -> Directory<'_> {
        let with_vms = self
            .demolitions()
            .map(|all| all.names())
            .unwrap_or_default();
        Directory::new(&self.members, &self.nodes, self.receipts.clone(), with_vms)
    }

    fn demolitions(&self) -> Option<Demolitions<'_>> {
        Some(Demolitions::new(
            &self.fleet,
            &self.members,
            self.survey.as_ref()?,
        ))
    }

    async fn prepare<'a>(
        &'a self,
        arguments: &Arguments,
        drivers: &'a Drivers,
        mut account: Account,
    ) -> anyhow::Result<Run<'a>> {
        let chosen = self.directory().choose(&self.names)?;
        let selected = self.members.iter().find(|member| member.is_selected);
        account.region = account
            .region
            .or(selected.map(|member| member.cluster.region.clone()));
        let is_json = account.json;
        let session = match chosen
            .iter()
            .filter_map(Chosen::node_name)
            .any(is_instance_id)
        {
            true => Some(account.session().await?),
            false => None,
        };
        let targets = Vec::from_iter(chosen.iter().map(|chosen| arguments.target(chosen)));
        let (all, mut demolitions) = (self.demolitions(), std::collections::VecDeque::new());
        for chosen in &chosen {
            let name = chosen
                .receipt
                .as_ref()
                .map_or(chosen.name, |receipt| &receipt.name);
            let own = all
                .as_ref()
                .map(|all| all.of(name, chosen.node.map(Node::name), arguments.terms(chosen)))
                .transpose();
            demolitions.push_back(
                own.map_err(|why| {
                    anyhow!(
                        "no node is retired: {name}: {}",
                        hybrid_core::text::strip_controls(&why)
                    )
                })?
                .unwrap_or_default(),
            );
        }
        Ok(Run {
            client: &self.client,
            fleet: &self.fleet,
            drivers,
            demolitions,
            nodes: chosen.into_iter().zip(targets).collect(),
            session,
            is_json,
            rows: Vec::new(),
        })
    }
}

pub fn run(arguments: &Arguments, account: Account) -> anyhow::Result<()> {
    let secrets = if arguments.allow_destroy {
        Secrets::Required
    } else {
        Secrets::Unread
    };
    let (fleet, members, drivers) =
        crate::machines::read_fleet(&arguments.fleet, &arguments.narrowing.selection(), secrets)?;
    drivers.block_on(retire(arguments, account, &fleet, members, &drivers))
}

async fn retire(
    arguments: &Arguments,
    account: Account,
    fleet: &str,
    members: Vec<Member>,
    drivers: &Drivers,
) -> anyhow::Result<()> {
    let mut parts = Vec::new();
    for members in by_cluster(members) {
        parts.push(Part::open(arguments, fleet, members, drivers).await?);
    }
    for name in &arguments.names {
        // The first cluster refuses a name that none has.
        let at = parts.iter().position(|part| part.directory().knows(name));
        parts[at.unwrap_or(0)].names.push(name.clone());
    }
    let mut runs = Vec::new();
    for part in parts.iter().filter(|part| !part.names.is_empty()) {
        runs.push(part.prepare(arguments, drivers, account.clone()).await?);
    }
    if !arguments.yes {
        arguments.ask(
            runs.iter()
                .flat_map(|run| &run.nodes)
                .map(|(chosen, _)| chosen),
        )?;
    }
    let mut result = Ok(());
    for run in &mut runs {
        if result.is_ok() {
            result = under_lock(run, arguments.timeout.unsigned_abs()).await;
        }
    }
    // A script must learn of the nodes that are gone, even if a later one failed.
    let rows = Vec::from_iter(runs.into_iter().flat_map(|run| run.rows));
    if account.json && !rows.is_empty() {
        output::rows(rows, "", true);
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
