//! `hybrid-agent`: looks at the host, asks `hybrid-engine` what to do, and does it.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![warn(clippy::too_many_lines)]

mod api;
mod calls;
mod console;
mod container;
mod doctor;
mod driver;
mod host;
mod net;
mod run;
mod status;
mod timer;

use anyhow::Context;
use clap::{Parser, Subcommand};
use host::Host;
use hybrid_core::bottlerocket::host::DEFAULT_CONTAINER;
use hybrid_core::names::is_container_name;
use std::{path::PathBuf, process::ExitCode};

const EXIT_WAITING: u8 = 75;
const EXIT_INVALID: u8 = 78;

/// Joins this Bottlerocket machine to Amazon EKS as a hybrid node, and keeps it one.
#[derive(Parser)]
#[command(
    version,
    args_override_self = true,
    after_help = "Example, from the admin or control container:\n  apiclient exec hybrid-setup hybrid-agent doctor"
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// The same as `run --once`
    #[arg(long)]
    once: bool,
    /// Treat DIR as the host's /, and reach no file or program outside it
    #[arg(long, global = true, value_name = "DIR")]
    host_root: Option<PathBuf>,
    /// This host container's name [default: found from its mounts, else hybrid-setup]
    #[arg(long, global = true, value_parser = container_name)]
    name: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Join the node and keep it joined (the default)
    #[command(
        after_help = "Example:\n  hybrid-agent run\n\nBottlerocket runs this when it starts the host container."
    )]
    Run {
        /// Do what can be done now, then exit 0 (configured), 75 (waiting or degraded) or 78 (invalid)
        #[arg(long)]
        once: bool,
    },
    /// Show what the last pass found; exits 0 when the node is configured
    #[command(after_help = "Example:\n  apiclient exec hybrid-setup hybrid-agent status --json")]
    Status {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Find out why the node has not joined; exits 0 when no check fails
    #[command(after_help = "Example:\n  apiclient exec hybrid-setup hybrid-agent doctor")]
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

fn container_name(name: &str) -> Result<String, &'static str> {
    is_container_name(name)
        .then(|| name.into())
        .ok_or("use at most 76 letters, digits and hyphens")
}

fn main() -> ExitCode {
    console::start();
    execute(Cli::parse()).unwrap_or_else(|error| {
        tracing::error!("{error:#}");
        ExitCode::from(EXIT_INVALID)
    })
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    let command = cli.command.unwrap_or(Command::Run { once: false });
    let (root, found_name) = match &cli.host_root {
        Some(root) => (root.clone(), None),
        None => {
            let name = container::superpowered_name()?;
            if matches!(command, Command::Run { .. }) {
                container::release_host_mounts();
            }
            (container::HOST_ROOT.into(), name)
        }
    };
    let host = Host::open(&root)
        .with_context(|| format!("cannot open the host's root at {}", root.display()))?;
    let name = cli.name.or(found_name).unwrap_or(DEFAULT_CONTAINER.into());

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = match command {
        Command::Run { once } => runtime.block_on(run::run(
            &host,
            &name,
            once || cli.once,
            cli.host_root.as_deref(),
        )),
        Command::Doctor { json } => runtime.block_on(doctor::run(&host, &name, json)),
        Command::Status { json } => Ok(status::show(&host, &name, json)),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
