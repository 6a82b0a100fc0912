//! `hybridctl`: the operator's side.
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod check;
mod files;
mod output;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

const EXIT_INVALID: u8 = 78;

/// Prepares Bottlerocket machines to join Amazon EKS as hybrid nodes.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check a settings.toml, or the agent's bare user-data, before a machine boots from it
    #[command(after_help = "Example:\n  hybridctl check settings.toml --os-version 1.50.0")]
    Check(check::Arguments),
}

fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Check(arguments) => check::run(&arguments),
    }
}
