//! `hybridctl node`.

use super::{Session, refused, timestamp};
use crate::output;
use aws_sdk_ssm::types::InstanceInformationStringFilter;
use hybrid_core::names::is_instance_id;
use serde_json::json;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List each mi- ID, with its address and ping status
    #[command(after_help = "Example:\n  hybridctl node list --json")]
    List {
        /// Only those that this activation registered
        #[arg(long, value_name = "ID")]
        activation: Option<String>,
    },
    /// Deregister machines from SSM, after asking
    #[command(after_help = "Example:\n  hybridctl node remove mi-0123456789abcdef0")]
    Remove {
        #[arg(required = true, value_name = "ID", value_parser = instance_id)]
        ids: Vec<String>,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
}

fn instance_id(text: &str) -> Result<String, &'static str> {
    is_instance_id(text)
        .then(|| text.into())
        .ok_or("give an ID such as mi-0123456789abcdef0")
}

pub async fn run(command: Command, session: &Session) -> anyhow::Result<()> {
    match command {
        Command::List { activation } => list(activation, session).await,
        Command::Remove { ids, yes } => remove(&ids, yes, session).await,
    }
}

async fn list(activation: Option<String>, session: &Session) -> anyhow::Result<()> {
    let mut call = session.ssm.describe_instance_information().max_results(50);
    if let Some(id) = activation {
        call = call.filters(
            InstanceInformationStringFilter::builder()
                .key("ActivationIds")
                .values(id)
                .build()?,
        );
    }
    let instances = call
        .into_paginator()
        .items()
        .send()
        .try_collect()
        .await
        .map_err(refused("DescribeInstanceInformation"))?;
    let hybrid = instances
        .iter()
        .filter(|instance| instance.instance_id().is_some_and(is_instance_id));
    let rows = hybrid.map(|instance| {
        json!({
            "instance_id": instance.instance_id(),
            "address": instance.ip_address(),
            "ping_status": instance.ping_status().map(|status| status.as_str()),
            "last_ping_at": timestamp(instance.last_ping_date_time()),
            "activation_id": instance.activation_id(),
        })
    });
    output::rows(
        rows.collect(),
        &[
            "instance_id",
            "address",
            "ping_status",
            "last_ping_at",
            "activation_id",
        ],
        session.json,
    );
    Ok(())
}

async fn remove(ids: &[String], yes: bool, session: &Session) -> anyhow::Result<()> {
    if !yes {
        output::note(format_args!(
            "Deregister {} in {}? Each loses its credentials for good. [y/N]",
            ids.join(", "),
            session.region
        ));
        let mut answer = String::new();
        std::io::stdin().read_line(&mut answer)?;
        anyhow::ensure!(
            matches!(&*answer.trim().to_lowercase(), "y" | "yes"),
            "nothing was removed: answer y, or give --yes"
        );
    }
    let (mut rows, mut outcome) = (Vec::new(), Ok(()));
    for id in ids {
        let result = match session
            .ssm
            .deregister_managed_instance()
            .instance_id(id)
            .send()
            .await
        {
            Ok(_) => "deregistered",
            Err(error)
                if error
                    .as_service_error()
                    .is_some_and(|error| error.is_invalid_instance_id()) =>
            {
                "not-registered"
            }
            Err(error) => {
                outcome = Err(refused("DeregisterManagedInstance")(error));
                "failed"
            }
        };
        rows.push(json!({"instance_id": id, "result": result}));
    }
    output::rows(rows, &["instance_id", "result"], session.json);
    outcome
}
