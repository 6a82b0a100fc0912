//! `hybridctl node`.

use crate::ssm::Arguments;
use crate::ssm::instances::{list, remove};
use crate::{cluster, retire};
use hybrid_core::names::is_instance_id;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each mi- ID, with its address, its ping status and, if a cluster knows it, its fleet name
    #[command(after_help = "Example:\n  hybridctl node list --json")]
    List {
        /// Only those that this activation registered
        #[arg(long, value_name = "ID")]
        activation: Option<String>,
        #[command(flatten)]
        cluster: cluster::Choice,
    },
    /// Deregister machines from SSM, after asking
    #[command(after_help = "Example:\n  hybridctl node remove mi-0123456789abcdef0")]
    Remove {
        /// The mi- IDs
        #[arg(required = true, value_name = "ID", value_parser = instance_id)]
        ids: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Drain nodes, delete their Nodes and deregister them from SSM, after asking
    #[command(after_help = "Example:\n  hybridctl node retire fleet.yaml db-01 db-02")]
    Retire(retire::Arguments),
}

fn instance_id(text: &str) -> Result<String, &'static str> {
    is_instance_id(text)
        .then(|| text.into())
        .ok_or("give an ID such as mi-0123456789abcdef0")
}

pub fn run(Arguments { command, account }: Arguments<Command>) -> anyhow::Result<()> {
    crate::block_on(async {
        match command {
            Command::List {
                activation,
                cluster,
            } => list(activation, &cluster, &account.session().await?).await,
            Command::Remove { ids, yes } => remove(&ids, yes, &account.session().await?).await,
            Command::Retire(arguments) => retire::run(&arguments, account).await,
        }
    })
}
