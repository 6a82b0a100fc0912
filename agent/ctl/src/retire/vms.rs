//! The VMs that `node retire --allow-destroy` destroys.

use crate::cluster::records;
use crate::machines::Drivers;
use crate::output;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::Member;
use hybrid_fleet::plan::survey::{Machines, Survey};
use hybrid_fleet::rollout::{Demolition, DemolitionNext};
use jiff::Timestamp;
use kube::Client;

pub async fn survey(
    drivers: &Drivers,
    client: &Client,
    members: &[Member],
    nodes: &[Node],
) -> anyhow::Result<Survey> {
    let has_command = members.iter().any(|member| member.command().is_some());
    Ok(Survey {
        nodes: nodes.into(),
        records: if has_command {
            records::list(client).await?
        } else {
            Default::default()
        },
        history: Default::default(),
        now: Timestamp::now(),
        machines: Machines {
            vms: drivers.list().await?,
            ..Machines::default()
        },
    })
}

pub async fn destroy(mut demolition: Demolition, drivers: &Drivers) -> anyhow::Result<()> {
    loop {
        match demolition.next(Timestamp::now()) {
            DemolitionNext::Call(call) => {
                demolition.answered(drivers.carry_out(call).await, Timestamp::now())
            }
            DemolitionNext::Say(line) => output::note(format_args!("  {line}")),
            DemolitionNext::Wait(until) => {
                tokio::time::sleep(
                    until
                        .duration_since(Timestamp::now())
                        .try_into()
                        .unwrap_or_default(),
                )
                .await
            }
            DemolitionNext::Done(result) => return result.map_err(anyhow::Error::msg),
        }
    }
}
