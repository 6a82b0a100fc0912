//! The EC2 suite: real Bottlerocket joins a real cluster, by each provider on each architecture.

mod account;
mod config;
mod failures;
mod junit;
mod kubectl;
mod scenario;
mod user_data;

use account::Account;
use anyhow::ensure;
use clap::{Args, Parser};
use config::{Config, MACHINES};
use futures_util::{StreamExt, stream};
use jiff::SignedDuration;
use scenario::Scenario;
use std::{num::NonZeroUsize, path::PathBuf, sync::Arc, time::Instant};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;

/// Tests hybrid-agent on EC2. This costs money, and uses kubectl's current context.
#[derive(Parser)]
enum Command {
    /// Launch the machines, test them, and remove them
    Run {
        config: PathBuf,
        #[command(flatten)]
        options: Options,
    },
    /// Remove all that any run on this cluster has left, or is still using
    Sweep { config: PathBuf },
}

#[derive(Args)]
struct Options {
    /// Where junit.xml and the consoles of failed machines go
    #[arg(long, default_value = "ec2-results")]
    out: PathBuf,
    /// Test only these machines
    #[arg(long, value_parser = MACHINES)]
    only: Vec<String>,
    /// How many machines run at once
    #[arg(long, default_value = "4")]
    jobs: NonZeroUsize,
    /// How long each step may take
    #[arg(long, default_value = "10m")]
    patience: SignedDuration,
    /// Keep each node for this long; 65m outlasts its first credentials
    #[arg(long)]
    outlast: Option<SignedDuration>,
    /// Run no pod
    #[arg(long)]
    no_pod: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Run { config, options } => {
            run(&Account::open(Config::load(&config)?).await, &options).await
        }
        Command::Sweep { config } => Account::open(Config::load(&config)?).await.sweep("").await,
    }
}

/// Set by Ctrl-C or SIGTERM, which from now on do not end the process.
fn interruption() -> anyhow::Result<Arc<SetOnce<()>>> {
    let interruption = Arc::new(SetOnce::new());
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, interruption) = (signal(kind)?, interruption.clone());
        tokio::spawn(async move {
            signals.recv().await;
            eprintln!("Interrupted: cleaning up");
            let _ = interruption.set(());
        });
    }
    Ok(interruption)
}

async fn run(account: &Account, options: &Options) -> anyhow::Result<()> {
    let cluster = &account.cluster().await?;
    kubectl::ensure_points_at(cluster).await?;
    let interruption = &*interruption()?;
    std::fs::create_dir_all(&options.out)?;

    let run = format!("e2e-{:08x}", fastrand::u32(..));
    let test = async |name: &'static str| {
        let (started, owner) = (Instant::now(), format!("{run}-{}", name.replace('_', "-")));
        let scenario = Scenario {
            account,
            cluster,
            options,
            interruption,
            machine: account.config.machine(name),
            owner,
        };
        let failure = scenario.run().await.err().map(|error| format!("{error:#}"));
        eprintln!("{name}: {}", failure.as_deref().unwrap_or("passed"));
        junit::Case {
            name,
            time: started.elapsed(),
            failure,
        }
    };
    let chosen = MACHINES
        .into_iter()
        .filter(|name| options.only.is_empty() || options.only.iter().any(|only| only == name));
    let all = stream::iter(chosen).map(test).buffered(options.jobs.get());
    let cases: Vec<_> = all.collect().await;
    std::fs::write(options.out.join("junit.xml"), junit::report(&cases))?;
    ensure!(
        cases.iter().all(|case| case.failure.is_none()),
        "not every machine passed: see {}",
        options.out.display()
    );
    Ok(())
}
