//! `hybridctl`: the operator's side.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![warn(clippy::too_many_lines)]

mod apply;
mod check;
mod cluster;
mod doctor;
mod drain;
mod files;
mod fleet;
mod git;
mod interrupts;
mod machines;
mod node;
mod output;
mod ova;
mod pki;
mod plan;
mod platform;
mod render;
mod retire;
mod scratch;
mod sops;
mod ssm;
mod status;
mod times;
mod tls;

use clap::{CommandFactory, Parser, Subcommand};
use derive_more::{Display, Error};
use hybrid_core::finding::Findings;
use std::process::ExitCode;

const EXIT_INVALID: u8 = 78;

/// A node is many small values, made on one thread and freed on another. With the system's
/// allocator, `render` takes a fifth longer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Prepares, shows and changes a fleet of Bottlerocket machines that are hybrid nodes of Amazon EKS.
#[derive(Parser)]
#[command(
    version,
    after_help = "Example:\n  hybridctl plan fleet.yaml\n\nExits 0 on success, 78 on invalid input, 2 on a wrong command line, 3 if `plan --check` finds a\ndifference or `apply` leaves one, and 1 on any other failure."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check a settings.toml, the agent's bare user-data or a fleet file, before a machine boots from it
    #[command(
        after_help = "Example:\n  hybridctl check settings.toml --variant vmware-k8s-1.33 --os-version 1.50.0"
    )]
    Check(check::Arguments),
    /// Write the settings of every pool and node in a fleet file
    #[command(after_help = "Example:\n  hybridctl render fleet.yaml --out rendered")]
    Render(render::Arguments),
    /// Make a Bottlerocket OVA that carries a pool's settings
    #[command(
        after_help = "Example:\n  hybridctl ova bottlerocket.ova --settings rendered/pools/general.toml --out general.ova"
    )]
    Ova(ova::Arguments),
    /// Show what each node of a fleet reports, with problems first
    #[command(
        after_help = "Example:\n  hybridctl status fleet.yaml --expiring 30d\n\nExits 1 if a node has failed, or matches --expiring or --outdated."
    )]
    Status(status::Arguments),
    /// Have nodes check themselves, and show what they find and what their agents last said
    #[command(
        after_help = "Example:\n  hybridctl doctor fleet.yaml db-01\n\nIt changes nothing on the nodes. It exits 1 if a check fails, or a node does not answer."
    )]
    Doctor(doctor::Arguments),
    /// Show how the running nodes differ from a fleet file, and what a change would take
    #[command(
        after_help = "Examples:\n  hybridctl plan fleet.yaml\n  hybridctl plan fleet.yaml --against git:main --check\n\nIt changes nothing. With --check, it exits 3 if anything differs."
    )]
    Plan(plan::Arguments),
    /// Make the nodes and their VMs match a fleet file; a bad change is rolled back
    #[command(
        after_help = "Example:\n  hybridctl apply fleet.yaml --pool web --max-unavailable 3\n\nIt exits 0 when no node differs any more, and 3 if it has left a difference. It stops at the first\nnode that fails, and exits 1. After Ctrl-C, run it again."
    )]
    Apply(apply::Arguments),
    /// Make certificates for IAM Roles Anywhere, or have nodes get their own from Vault
    #[command(
        subcommand,
        after_help = "Example:\n  hybridctl pki issue fleet.yaml --ca ca --expiring 30d"
    )]
    Pki(pki::Command),
    /// Create and list SSM activations
    #[command(after_help = "Example:\n  hybridctl activation list --region us-west-2")]
    Activation(ssm::Arguments<ssm::activation::Command>),
    /// Retire nodes, and list and deregister the machines that SSM knows
    #[command(after_help = "Example:\n  hybridctl node list --region us-west-2")]
    Node(ssm::Arguments<node::Command>),
    /// Print the fleet file's JSON Schema, for an editor
    #[command(after_help = "Example:\n  hybridctl schema > fleet.schema.json")]
    Schema,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(hybridctl completions bash)")]
    Completions {
        /// The shell that is to read them
        shell: clap_complete::Shell,
    },
}

/// Bad input, with every problem in it.
#[derive(Debug, Display, Error)]
#[display("{}", Vec::from_iter(output::describe(_0)).join("\n"))]
struct Invalid(#[error(not(source))] Findings);

impl Invalid {
    /// Warnings are left to `check`.
    fn unless_sound(mut findings: Findings) -> anyhow::Result<()> {
        findings.warnings.clear();
        if findings.errors.is_empty() {
            Ok(())
        } else {
            Err(Self(findings).into())
        }
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(work)
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Check(arguments) => return Ok(check::run(&arguments)),
        Command::Render(arguments) => render::run(&arguments)?,
        Command::Ova(arguments) => ova::run(&arguments)?,
        Command::Activation(arguments) => ssm::activation::run(arguments)?,
        Command::Status(arguments) => return status::run(&arguments),
        Command::Doctor(arguments) => return doctor::run(&arguments),
        Command::Plan(arguments) => return plan::run(&arguments),
        Command::Apply(arguments) => return apply::run(&arguments),
        Command::Pki(command) => return pki::run(&command),
        Command::Node(arguments) => node::run(arguments)?,
        Command::Schema => output::print(include_str!("../fleet.schema.json").trim_end()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hybridctl", &mut script);
            output::print(String::from_utf8_lossy(&script));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    let writes_no_file = matches!(
        command,
        Command::Status(_) | Command::Doctor(_) | Command::Plan(_) | Command::Apply(_)
    );
    let code = execute(command);
    let error = match code.and_then(|code| output::finish().map(|()| code)) {
        Ok(code) => return code,
        Err(error) => error,
    };
    if let Some(finding) = error.downcast_ref() {
        output::note(output::finding(output::BAD, "error", finding));
    } else if error.is::<Invalid>() {
        output::note(error.root_cause());
    } else {
        output::note(format_args!("{0}error{0:#}: {error:#}", output::BAD));
        return ExitCode::FAILURE;
    }
    if !writes_no_file {
        output::note("Nothing was written.");
    }
    ExitCode::from(EXIT_INVALID)
}
