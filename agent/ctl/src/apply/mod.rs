//! `hybridctl apply`.

mod calls;
mod driver;
mod summary;

use crate::cluster::clock::Clock;
use crate::cluster::lock::Lock;
use crate::cluster::nodes;
use crate::cluster::rights::Scope::{Everywhere, OwnNamespace};
use crate::cluster::rights::{self, Rule};
use crate::fleet::LocalInputs;
use crate::interrupts::Interrupts;
use crate::machines::{Drivers, admission::Admissions};
use crate::pki::vault::Minting;
use crate::plan::{self, Subject};
use crate::{git, output};
use anyhow::ensure;
use driver::Driver;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::cluster::stamp::Stamp;
use hybrid_fleet::drain;
use hybrid_fleet::file::Secrets;
use hybrid_fleet::plan::File;
use hybrid_fleet::plan::steps::{Allowed, Older};
use hybrid_fleet::plan::text::show;
use hybrid_fleet::plan::{entry::Entry, survey::Survey};
use hybrid_fleet::rollout::{Ending, Limit, RollOut, Terms};
use kube::Client;
use serde_json::json;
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

const RIGHTS_TO_DESTROY: [Rule; 2] = [
    Rule(Everywhere, "", "nodes", &["delete"]),
    Rule(Everywhere, "", "pods", &["delete"]),
];
/// A machine goes down only once its volumes are detached.
const RIGHTS_TO_SEE_VOLUMES: [Rule; 2] = [
    Rule(Everywhere, "", "persistentvolumes", &["list"]),
    Rule(Everywhere, "storage.k8s.io", "volumeattachments", &["list"]),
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
    /// The VMs of --replace are powered off: remove their pods at once, past any disruption budget
    #[arg(long, requires = "replace")]
    dead: bool,
    /// How long a drain waits for a node's pods to leave, and how long a new VM may take to join
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::duration)]
    timeout: jiff::SignedDuration,
    #[command(flatten)]
    minting: Minting,
    #[command(flatten)]
    subject: Subject,
}

/// One of the fleet's clusters, with what `plan` says of it.
struct Part<'a> {
    file: &'a File,
    client: Client,
    clock: Clock,
    drivers: &'a Drivers,
    admissions: &'a Admissions<'a>,
    entries: Vec<Entry<'a>>,
    /// One for each entry, once its roll-out has run.
    results: Vec<(Ending, String)>,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<ExitCode> {
    let subject = &arguments.subject;
    let inputs = LocalInputs::of(&subject.fleet);
    let (fleet, file) = subject.read(&inputs, Secrets::Required, |wanted| wanted)?;
    let drivers = Drivers::new(&fleet, &file.members, Secrets::Required, subject.folder())?;
    let files = file.by_cluster();
    let admissions = Vec::from_iter(
        files
            .iter()
            .map(|file| Admissions::new(&fleet, file, subject.target.now(), &arguments.minting)),
    );
    drivers.block_on(async {
        let mut parts = Vec::new();
        for (file, admissions) in files.iter().zip(&admissions) {
            parts.push(Part::open(arguments, file, &drivers, admissions).await?);
        }
        if !arguments.yes {
            parts
                .iter()
                .for_each(|part| present(arguments, &part.entries));
            if parts
                .iter()
                .flat_map(|part| &part.entries)
                .any(|entry| entry.is_to_be_changed)
            {
                output::confirm("Apply this plan?", "changed")?;
            }
        }
        let (mut interrupts, mut result) = (Interrupts::listen()?, Ok(()));
        for part in &mut parts {
            result = part.apply_under_lock(arguments, &mut interrupts).await;
            if result.is_err() || part.results.iter().any(|(ending, _)| ending.is_failure()) {
                break;
            }
        }
        let results = Vec::from_iter(
            parts
                .iter()
                .flat_map(|part| summary::rows(&part.entries, &part.results)),
        );
        if result.is_ok() || parts.iter().any(|part| !part.results.is_empty()) {
            summary::print(&results, subject.json);
        }
        result.map(|()| summary::exit_code(&results))
    })
}

fn present(arguments: &Arguments, entries: &[Entry]) {
    show(entries).iter().for_each(if arguments.subject.json {
        output::note
    } else {
        output::print
    });
}

impl<'a> Part<'a> {
    async fn open(
        arguments: &Arguments,
        file: &'a File,
        drivers: &'a Drivers,
        admissions: &'a Admissions<'a>,
    ) -> anyhow::Result<Self> {
        let (client, nodes) = arguments.subject.cluster.open(&file.members).await?;
        rights::require(&client, &RIGHTS).await?;
        let clock = Clock::read(&client).await;
        let mut part = Self {
            file,
            client,
            clock,
            drivers,
            admissions,
            entries: Vec::new(),
            results: Vec::new(),
        };
        part.entries = plan::entries(file, &part.survey(arguments, nodes).await?)?;
        let destroys = arguments.allowed.destroy && part.entries.iter().any(Entry::may_lose_its_vm);
        let drains = |is_such: fn(&Entry) -> bool| {
            arguments.allowed.drain && part.entries.iter().any(is_such)
        };
        let goes_down = destroys || drains(|entry| entry.reboots);
        let evicts = goes_down || drains(|entry| entry.has_new_taint_that_evicts);
        for (is_needed, rules) in [
            (evicts, RIGHTS_TO_DRAIN),
            (goes_down, RIGHTS_TO_SEE_VOLUMES),
            (destroys, RIGHTS_TO_DESTROY),
        ] {
            if is_needed {
                rights::require(&part.client, &rules).await?;
            }
        }
        Ok(part)
    }

    async fn survey(&self, arguments: &Arguments, nodes: Vec<Node>) -> anyhow::Result<Survey> {
        let mut survey = arguments
            .subject
            .survey(self.file, &self.client, nodes, self.clock, self.drivers)
            .await?;
        survey.history.lowers_os = arguments.allowed.older.contains(&Older::Os);
        survey.machines.with_activations = self.admissions.leftovers().await?;
        Ok(survey)
    }

    async fn apply_under_lock(
        &mut self,
        arguments: &Arguments,
        interrupts: &mut Interrupts,
    ) -> anyhow::Result<()> {
        let (client, clock) = (&self.client.clone(), self.clock);
        let mut lock = interrupts
            .during(Lock::take(client, &self.file.name, Duration::ZERO))
            .await??;
        let stamp = Stamp {
            by: lock.user.clone(),
            at: clock.now(),
            commit: git::head(&arguments.subject.folder()),
        };
        let (renewed, renewals) = tokio::sync::watch::channel(Instant::now());
        let driver = Driver {
            client,
            clock,
            drivers: self.drivers,
            admissions: self.admissions,
            interrupts,
            renewals,
        };
        let result = {
            let mut work = std::pin::pin!(self.apply(arguments, driver, stamp));
            tokio::select! {
                result = &mut work => result,
                why = lock.keep(client, move |at| _ = renewed.send(at)) => {
                    work.await.and(Err(why.context("the trials that have begun end by themselves; run this again later")))
                }
            }
        };
        // A further interrupt does not wait for this.
        let _ = interrupts.during(lock.release(client)).await;
        result
    }

    async fn apply(
        &mut self,
        arguments: &Arguments,
        mut driver: Driver<'_>,
        stamp: Stamp,
    ) -> anyhow::Result<()> {
        let (file, client, clock) = (self.file, driver.client, driver.clock);
        // Read under the lock, so that no other `apply` has made it stale.
        let look = async {
            let (nodes, version) = nodes::list_to_follow(client).await?;
            anyhow::Ok((
                calls::offers(client).await?,
                self.survey(arguments, nodes).await?,
                version,
            ))
        };
        let (leftovers, survey, version) = driver.interrupts.during(look).await??;
        let agreed = std::mem::replace(&mut self.entries, plan::entries(file, &survey)?);
        match arguments.yes {
            true => present(arguments, &self.entries),
            false => ensure!(
                json!(agreed) == json!(self.entries),
                "nothing was changed, since the fleet is no longer as the plan showed it; run this again"
            ),
        }
        let drain = drain::Terms {
            flag_deletes_local_data: arguments.delete_local_data,
            is_dead: arguments.dead,
            timeout: arguments.timeout.unsigned_abs(),
            ..drain::Terms::default()
        };
        let terms = Terms {
            allowed: &arguments.allowed,
            limit: arguments.max_unavailable,
            drain,
            stamp,
        };
        let mut roll_out = RollOut::new(file, &self.entries, survey, &leftovers, terms);
        roll_out.lock_renewed(clock.at(*driver.renewals.borrow()));
        let result = driver.run(&mut roll_out, version).await;
        self.results = self
            .entries
            .iter()
            .map(|entry| roll_out.result_of(entry, clock.now()))
            .collect();
        result
    }
}
