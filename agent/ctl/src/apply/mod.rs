//! `hybridctl apply`.

mod calls;
mod driver;

use crate::cluster::clock::Clock;
use crate::cluster::lock::Lock;
use crate::cluster::nodes;
use crate::cluster::rights::Scope::{Everywhere, OwnNamespace};
use crate::cluster::rights::{self, Rule};
use crate::interrupts::Interrupts;
use crate::plan::{self, Subject};
use crate::{git, output};
use anyhow::ensure;
use driver::Driver;
use hybrid_core::text::{counted, tallied};
use hybrid_fleet::cluster::stamp::Stamp;
use hybrid_fleet::drain;
use hybrid_fleet::file::Secrets;
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::entry::{self, Entry};
use hybrid_fleet::plan::steps::Allowed;
use hybrid_fleet::plan::text::show;
use hybrid_fleet::rollout::{Ending, Limit, RollOut, Terms};
use serde_json::{Value, json};
use std::process::ExitCode;
use std::time::{Duration, Instant};

const ALL_VERBS: &[&str] = &["get", "list", "create", "update", "delete"];
/// As docs/network.md lists them.
const RIGHTS: [Rule; 5] = [
    Rule(Everywhere, "", "nodes", &["get", "list", "watch", "patch"]),
    Rule(OwnNamespace, "", "secrets", ALL_VERBS),
    Rule(
        OwnNamespace,
        "rbac.authorization.k8s.io",
        "roles",
        ALL_VERBS,
    ),
    Rule(
        OwnNamespace,
        "rbac.authorization.k8s.io",
        "rolebindings",
        ALL_VERBS,
    ),
    rights::TO_LOCK,
];
const RIGHTS_TO_DRAIN: [Rule; 2] = [
    Rule(Everywhere, "", "pods", &["list"]),
    Rule(Everywhere, "", "pods/eviction", &["create"]),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How many nodes to change at once: a number for the whole fleet, or a share of each pool
    #[arg(long, value_name = "N | P%", default_value = "10%")]
    max_unavailable: Limit,
    #[command(flatten)]
    allowed: Allowed,
    /// Let a drain give up pods with no controller, and emptyDir files
    #[arg(long)]
    delete_local_data: bool,
    /// How long a drain waits for a node's pods to leave
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::duration)]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    subject: Subject,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let subject = &arguments.subject;
    ensure!(
        arguments.yes || subject.fleet.as_os_str() != "-",
        "the fleet file takes standard input, where the answer would be read; give --yes"
    );
    let file = subject.read(Secrets::Required, |wanted| wanted)?;
    crate::block_on(async {
        let (client, nodes) = subject.cluster.open(&file.members).await?;
        rights::require(&client, &RIGHTS).await?;
        let clock = Clock::read(&client).await;
        let entries = entry::of_fleet(&file, &subject.survey(&file, &client, nodes, clock).await?);
        if arguments.allowed.drain && entries.iter().any(|entry| entry.has_new_taint_that_evicts) {
            rights::require(&client, &RIGHTS_TO_DRAIN).await?;
        }
        let agreed = (!arguments.yes)
            .then(|| ask(arguments, &entries))
            .transpose()?;
        let mut interrupts = Interrupts::listen()?;
        let mut lock = interrupts
            .during(Lock::take(&client, &file.name, Duration::ZERO))
            .await??;
        let stamp = Stamp {
            by: lock.user.clone(),
            at: clock.now(),
            commit: git::head(&subject.folder()),
        };
        let (renewed, renewals) = tokio::sync::watch::channel(Instant::now());
        let driver = Driver {
            client: &client,
            clock,
            interrupts: &mut interrupts,
            renewals,
        };
        let result = {
            let mut work = std::pin::pin!(apply(arguments, &file, driver, stamp, agreed));
            tokio::select! {
                result = &mut work => result,
                why = lock.keep(&client, move |at| _ = renewed.send(at)) => {
                    work.await.and(Err(why.context("the trials that have begun end by themselves; run this again later")))
                }
            }
        };
        // A further interrupt does not wait for this.
        let _ = interrupts.during(lock.release(&client)).await;
        result
    })
}

fn present(arguments: &Arguments, entries: &[Entry]) {
    show(entries).iter().for_each(if arguments.subject.json {
        output::note
    } else {
        output::print
    });
}

/// Gives what the operator has agreed to.
fn ask(arguments: &Arguments, entries: &[Entry]) -> anyhow::Result<Value> {
    present(arguments, entries);
    if entries.iter().any(|entry| entry.is_to_be_changed) {
        output::confirm("Apply this plan?", "changed")?;
    }
    Ok(json!(entries))
}

async fn apply(
    arguments: &Arguments,
    file: &File,
    mut driver: Driver<'_>,
    stamp: Stamp,
    agreed: Option<Value>,
) -> anyhow::Result<ExitCode> {
    let (client, clock) = (driver.client, driver.clock);
    // Read under the lock, so that no other `apply` has made it stale.
    let look = async {
        let (nodes, version) = nodes::list_to_follow(client).await?;
        anyhow::Ok((
            calls::offers(client).await?,
            arguments.subject.survey(file, client, nodes, clock).await?,
            version,
        ))
    };
    let (leftovers, survey, version) = driver.interrupts.during(look).await??;
    let entries = entry::of_fleet(file, &survey);
    match agreed {
        None => present(arguments, &entries),
        Some(agreed) => ensure!(
            agreed == json!(entries),
            "nothing was changed, since the fleet is no longer as the plan showed it; run this again"
        ),
    }
    let drain = drain::Terms {
        flag_deletes_local_data: arguments.delete_local_data,
        timeout: arguments.timeout.unsigned_abs(),
        ..drain::Terms::default()
    };
    let terms = Terms {
        allowed: &arguments.allowed,
        limit: arguments.max_unavailable,
        drain,
        stamp,
    };
    let mut roll_out = RollOut::new(file, &entries, survey, &leftovers, terms);
    roll_out.lock_renewed(clock.at(*driver.renewals.borrow()));
    let result = driver.run(&mut roll_out, version).await;
    let own = entries.iter().filter(|entry| !entry.is_stranger);
    let results = Vec::from_iter(own.map(|entry| (entry, roll_out.result_of(entry, clock.now()))));
    summarise(&results, arguments.subject.json);
    result.map(|()| {
        exit_code(Vec::from_iter(
            results.iter().map(|(_, (ending, _))| *ending),
        ))
    })
}

fn exit_code(endings: Vec<Ending>) -> ExitCode {
    if endings
        .iter()
        .any(|ending| ending.is_failure() || *ending == Ending::NotStarted)
    {
        ExitCode::FAILURE
    } else if endings.contains(&Ending::Skipped) {
        ExitCode::from(plan::EXIT_DIFFERS)
    } else {
        ExitCode::SUCCESS
    }
}

fn summarise(results: &[(&Entry, (Ending, String))], is_json: bool) {
    if is_json {
        let row = |(entry, (ending, reason)): &(&Entry, (Ending, String))| {
            let mut row = json!(entry);
            (row["result"], row["reason"]) = (json!(ending), json!(reason));
            row
        };
        return output::print(format_args!(
            "{:#}",
            json!({"nodes": Vec::from_iter(results.iter().map(row))})
        ));
    }
    for (entry, (ending, reason)) in results {
        if ending.is_failure() || *ending == Ending::Skipped {
            output::print(format_args!("{} {ending}: {reason}", entry.name));
        }
    }
    let counts = tallied(results.iter().map(|(_, (ending, _))| ending));
    output::print(format_args!(
        "Done with {}: {counts}.",
        counted(results.len(), "node")
    ));
}
