//! The machines that SSM knows.

use super::{Session, refused, timestamp};
use crate::{cluster, output};
use aws_sdk_ssm::types::{InstanceInformation, InstanceInformationStringFilter};
use hybrid_core::names::is_instance_id;
use serde_json::json;

/// All of them, or those that one activation has registered.
pub async fn described(
    activation: Option<&str>,
    session: &Session,
) -> anyhow::Result<Vec<InstanceInformation>> {
    let mut call = session.ssm.describe_instance_information().max_results(50);
    if let Some(id) = activation {
        call = call.filters(
            InstanceInformationStringFilter::builder()
                .key("ActivationIds")
                .values(id)
                .build()?,
        );
    }
    call.into_paginator()
        .items()
        .send()
        .try_collect()
        .await
        .map_err(refused("DescribeInstanceInformation"))
}

pub async fn list(
    activation: Option<String>,
    cluster: &cluster::Choice,
    session: &Session,
) -> anyhow::Result<()> {
    let instances = described(activation.as_deref(), session).await?;
    let hybrid = instances
        .iter()
        .filter(|instance| instance.instance_id().is_some_and(is_instance_id));
    let names = cluster.fleet_names().await;
    let rows = hybrid.map(|instance| {
        json!({
            "name": instance.instance_id().and_then(|id| names.get(id)),
            "instance_id": instance.instance_id(),
            "address": instance.ip_address(),
            "ping_status": instance.ping_status().map(|status| status.as_str()),
            "last_ping_at": timestamp(instance.last_ping_date_time()),
            "activation_id": instance.activation_id(),
        })
    });
    let columns = "instance_id name address ping_status last_ping_at activation_id";
    output::rows(rows.collect(), columns, session.json);
    Ok(())
}

pub async fn remove(ids: &[String], yes: bool, session: &Session) -> anyhow::Result<()> {
    if !yes {
        output::confirm(
            &format!(
                "Deregister {} in {}? Each loses its credentials for good.",
                ids.join(", "),
                session.region
            ),
            "removed",
        )?;
    }
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for id in ids {
        let result = deregister(id, session).await.unwrap_or_else(|error| {
            failures.push(format!("{id}: {error:#}"));
            "failed"
        });
        rows.push(json!({"instance_id": id, "result": result}));
    }
    output::rows(rows, "instance_id result", session.json);
    anyhow::ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

pub const NOT_REGISTERED: &str = "not-registered";

/// Gives the result, as a word.
pub async fn deregister(id: &str, session: &Session) -> anyhow::Result<&'static str> {
    let call = session.ssm.deregister_managed_instance().instance_id(id);
    match call.send().await {
        Ok(_) => Ok("deregistered"),
        Err(error)
            if error
                .as_service_error()
                .is_some_and(|error| error.is_invalid_instance_id()) =>
        {
            Ok(NOT_REGISTERED)
        }
        Err(error) => Err(refused("DeregisterManagedInstance")(error)),
    }
}
