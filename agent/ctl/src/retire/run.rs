//! The part of a retirement that holds the fleet's lock.

use super::choice::Chosen;
use super::receipt::Receipt;
use crate::cluster::{cordon, nodes};
use crate::drain::{DrainedNode, Drainer};
use crate::interrupts::Interrupts;
use crate::machines::Drivers;
use crate::{output, ssm};
use anyhow::{Context, anyhow};
use hybrid_core::names::is_instance_id;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::rollout::Demolition;
use kube::Client;
use serde_json::{Value, json};
use std::collections::VecDeque;

pub struct Run<'a> {
    pub client: &'a Client,
    pub fleet: &'a str,
    /// Each with its drain, if it has a Node.
    pub nodes: Vec<(Chosen<'a>, Option<DrainedNode<'a>>)>,
    /// There is one if any node joined by SSM.
    pub session: Option<ssm::Session>,
    pub drivers: &'a Drivers,
    /// Those of each node that is left.
    pub demolitions: VecDeque<Vec<Demolition>>,
    pub is_json: bool,
    /// One for each node that is finished.
    pub rows: Vec<Value>,
}

impl Run<'_> {
    fn targets(&self) -> Vec<&DrainedNode<'_>> {
        let left = self.nodes.iter().skip(self.rows.len());
        left.filter_map(|(_, target)| target.as_ref()).collect()
    }

    pub async fn retire_all(&mut self, interrupts: &mut Interrupts) -> anyhow::Result<()> {
        let (client, targets) = (self.client, self.targets());
        let all = nodes::list(client).await?;
        let stays = |node: &&Node| targets.iter().all(|target| target.node.uid() != node.uid());
        let staying = Vec::from_iter(all.iter().filter(stays));
        cordon::lift_leftovers(client, self.fleet, &staying).await;
        let mut drainer = Drainer::new(client, interrupts, &staying);
        let begun = drainer.begin(&targets).await;
        begun.context("no node is retired")?;
        for (chosen, target) in &self.nodes {
            let demolitions = self.demolitions.pop_front().unwrap_or_default();
            let (is_destroyed, drained) = (
                !demolitions.is_empty(),
                target.as_ref().zip(chosen.receipt.as_ref()),
            );
            let mut advice = ", so keep its VM";
            let removal = async {
                if let Some((target, _)) = drained {
                    output::note(format_args!("Retiring {}", target.title));
                    drainer.drain(target).await?;
                }
                // Before the Node goes, since only its record knows the command that made the VM.
                for demolition in demolitions {
                    drainer
                        .interrupts
                        .during(super::vms::destroy(demolition, self.drivers))
                        .await??;
                    advice = ", though its VM is destroyed";
                }
                let Some((target, receipt)) = drained else {
                    return Ok(());
                };
                receipt.write(client).await?;
                nodes::delete(client, target.node).await
            };
            let name = chosen.name;
            removal.await.map_err(|why| {
                anyhow!("{name} is not retired{advice}: {why}\nRun this again to finish.")
            })?;
            let row = self.finish(chosen, is_destroyed).await?;
            self.rows.push(row);
        }
        for receipt in self.nodes.iter().flat_map(|(chosen, _)| &chosen.receipt) {
            receipt.erase(client).await?;
        }
        Ok(())
    }

    /// Leaves each Node that is not retired as schedulable as it was.
    pub async fn tidy_up(&self) {
        cordon::lift(self.client, self.targets().iter().map(|target| target.node)).await;
    }

    /// Does what follows the Node's deletion, and says what is left to do.
    async fn finish(&self, chosen: &Chosen<'_>, is_destroyed: bool) -> anyhow::Result<Value> {
        let (state, mut left) = match &chosen.receipt {
            Some(receipt) => {
                let mut left = Vec::from_iter((!is_destroyed).then(|| "delete its VM".to_owned()));
                left.extend(self.end_credentials(receipt).await?);
                ("is retired", left)
            }
            None => {
                let is_ssm = chosen
                    .member
                    .is_some_and(|member| member.certificate.is_none());
                let credentials = match is_ssm {
                    true => "look for it in `hybridctl node list`",
                    false => "revoke any certificate that it has",
                };
                match is_destroyed {
                    true => (
                        "had no Node, and its VM is destroyed",
                        vec![credentials.into()],
                    ),
                    false => (
                        "has no Node to retire",
                        vec!["check that it has no VM".into(), credentials.into()],
                    ),
                }
            }
        };
        let name = chosen.name;
        if chosen.member.is_some_and(|member| member.name == name) {
            left.push("take it out of the fleet file".into());
        }
        if !self.is_json {
            let left = if left.is_empty() {
                "nothing".into()
            } else {
                left.join(", ")
            };
            output::print(format_args!("{name} {state}. Left to do: {left}."));
        }
        Ok(json!({"name": name, "node_name": chosen.node_name(), "left_to_do": left}))
    }

    /// Deregisters an SSM machine. Gives what is left to the operator.
    async fn end_credentials(&self, receipt: &Receipt) -> anyhow::Result<Option<String>> {
        let id = &receipt.node_name;
        let session = match self.session.as_ref().filter(|_| is_instance_id(id)) {
            Some(_) if receipt.is_deregistered => return Ok(None),
            Some(session) => session,
            None if receipt.enrolls => return Ok(Some("disable its entity in Vault".into())),
            None => return Ok(Some("revoke its certificate".into())),
        };
        let region = &session.region;
        let result = ssm::instances::deregister(id, session).await.with_context(|| {
            format!("the Node is deleted, so run this again, or finish with `hybridctl node remove {id} --region {region}`")
        })?;
        if result == ssm::instances::NOT_REGISTERED {
            return Ok(Some(format!(
                "check that {id} is deregistered (this account has no such machine in {region})"
            )));
        }
        let finished = Receipt {
            is_deregistered: true,
            ..receipt.clone()
        };
        finished.write(self.client).await.map(|()| None)
    }
}
