//! `hybridctl pki`: a small CA of the operator's own, and the operator's side of enrollment with Vault.

mod authority;
mod issue;
mod revocations;
mod revoke;
mod token;
pub mod vault;
mod verify;

use crate::files;
use crate::fleet::{self, LocalInputs, Narrowing};
use hybrid_core::finding::{Code, Finding};
use hybrid_fleet::file::{CertificateNode, Member, Need};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

const LARGEST_FILE: usize = 2 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a CA, for a fleet that has none
    #[command(
        after_help = "Example:\n  hybridctl pki init ca\n\nIt writes ca.crt and ca.key, and never replaces either."
    )]
    Init(authority::Arguments),
    /// Write the certificates and keys that a fleet file names, where they are missing or due
    #[command(
        after_help = "Example:\n  hybridctl pki issue fleet.yaml --ca ca --expiring 30d\n\n`hybridctl apply` then takes them to the running nodes."
    )]
    Issue(issue::Arguments),
    /// Add a node's certificates to the CA's revocation list, for Roles Anywhere
    #[command(
        after_help = "Example:\n  hybridctl pki revoke fleet.yaml db-01 --ca ca\n\nIt prints the `aws` command that puts the list into force."
    )]
    Revoke(revoke::Arguments),
    /// Have Vault mint a one-use token for each node that needs one, into its tokenFile
    #[command(
        after_help = "Example:\n  VAULT_TOKEN=... hybridctl pki token fleet.yaml\n\nIt asks the cluster which nodes have enrolled. A node that --node names gets a token either way."
    )]
    Token(token::Arguments),
    /// Enroll a throwaway name, and check that Vault holds a node to its own name and life
    #[command(
        after_help = "Example:\n  VAULT_TOKEN=... hybridctl pki verify fleet.yaml\n\nExits 1 unless every check passes."
    )]
    Verify(verify::Arguments),
}

pub fn run(command: &Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Init(arguments) => authority::init(arguments)?,
        Command::Issue(arguments) => issue::run(arguments)?,
        Command::Revoke(arguments) => revoke::run(arguments)?,
        Command::Token(arguments) => token::run(arguments)?,
        Command::Verify(arguments) => return verify::run(arguments),
    }
    Ok(ExitCode::SUCCESS)
}

/// The nodes that a command is about.
#[derive(clap::Args)]
struct Nodes {
    /// The fleet file; - is standard input. None of its secrets is needed.
    #[arg(value_name = "FLEET.yaml")]
    fleet: PathBuf,
    #[command(flatten)]
    narrowing: Narrowing,
}

impl Nodes {
    /// The selected ones that have `key` under `hybrid.iamRolesAnywhere`. There is at least one.
    fn with(
        &self,
        key: &str,
        has_it: impl Fn(&CertificateNode) -> bool,
    ) -> anyhow::Result<Vec<CertificateNode>> {
        let members = fleet::members(
            &self.fleet,
            &self.narrowing.selection(),
            &[Need::Certificate],
        )?;
        self.those_with(&members, key, has_it)
    }

    fn those_with(
        &self,
        members: &[Member],
        key: &str,
        has_it: impl Fn(&CertificateNode) -> bool,
    ) -> anyhow::Result<Vec<CertificateNode>> {
        let certified = members
            .iter()
            .filter_map(|member| member.certificate.clone());
        let holders =
            Vec::from_iter(certified.filter(|holder| holder.is_selected && has_it(holder)));
        if holders.is_empty() {
            let cause = format!("none of these nodes has hybrid.iamRolesAnywhere.{key}");
            return Err(Code::MissingKey
                .at(self.fleet.display(), cause, "add it, or choose other nodes")
                .into());
        }
        Ok(holders)
    }

    fn path(&self, name: &str) -> PathBuf {
        LocalInputs::of(&self.fleet).path(name)
    }
}

/// `None` if nothing is there.
fn read_if_there(path: &Path) -> Result<Option<Vec<u8>>, Finding> {
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(metadata) if !metadata.is_file() || metadata.len() > LARGEST_FILE as u64 => {
            let cause = "this is no plain file of at most 2 MiB";
            let remedy = "name another, or move it away";
            Err(Code::BadPath.at(path.display(), cause, remedy))
        }
        _ => files::read(path, LARGEST_FILE).map(Some),
    }
}
