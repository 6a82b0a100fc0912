//! The steps of a VM's work that are taken in the cluster, in AWS and in Vault.

use super::job::{Flow, Halt, Job, Next, Nodes};
use super::order::{Admission, CredentialCall};
use super::script::Side;
use crate::cluster::node::Node;
use crate::cluster::patch::Patch;
use crate::cluster::record::{Made, Record};
use crate::cluster::{cordon, names, stamp};
use crate::drain::Terms;
use crate::file::{FLEET_LABEL, PIN_LABEL, Wanted};
use crate::machine::vm::Power;
use crate::plan::joining::{self, Verdict};
use crate::plan::work::Kind;
use crate::rollout::call::Call;
use crate::rollout::eviction::{self, Eviction};
use hybrid_core::names::is_instance_id;
use jiff::{SignedDuration, Timestamp};
use std::rc::Rc;

const BETWEEN_QUESTIONS: SignedDuration = SignedDuration::from_secs(2);

impl Job<'_> {
    fn has_own_activations(&self) -> bool {
        self.wanted
            .is_some_and(|wanted| wanted.member.ssm_role().is_some())
            || self.work.has_activations
    }

    /// The Nodes that may be the new VM's.
    fn candidates<'n>(&self, wanted: &Wanted, nodes: &'n Nodes) -> Vec<&'n Rc<Node>> {
        let (old, vm) = (
            self.side(Side::Old)
                .node_name
                .as_deref()
                .filter(|name| is_instance_id(name)),
            self.side(Side::New).vm.as_ref(),
        );
        nodes
            .values()
            .filter(|node| Some(node.name()) != old && joining::may_be_of(node, &wanted.member, vm))
            .collect()
    }

    fn node(&self, side: Side, nodes: &Nodes) -> Flow<Option<Rc<Node>>> {
        let Some(wanted) = self
            .wanted
            .filter(|_| side == Side::New && !self.has_joined)
        else {
            return Ok(self
                .side(side)
                .node_name
                .as_ref()
                .and_then(|name| nodes.get(name))
                .cloned());
        };
        // With a certificate both VMs have one name, which is the old one's again once that runs.
        self.vm(Side::New)?;
        let has_returned = self
            .vm(Side::Old)?
            .is_some_and(|(vm, _)| vm.power == Power::On);
        Ok(self
            .candidates(wanted, nodes)
            .pop()
            .filter(|_| !has_returned)
            .cloned())
    }

    pub(super) fn admit(&mut self) -> Flow {
        let Some(Wanted { member, .. }) = self.wanted else {
            return Ok(());
        };
        let admission = match (
            member.ssm_role(),
            member
                .certificate
                .as_ref()
                .and_then(|node| node.vault.as_ref()),
        ) {
            (Some(role), _) => Admission::Activation(role.into()),
            (_, Some(_)) if self.work.kind == Kind::Create && self.work.new.is_none() => {
                Admission::AnyToken
            }
            (_, Some(_)) => Admission::Token,
            _ => Admission::OfFile,
        };
        self.once(Next::credential(CredentialCall::Admit(
            self.name.clone(),
            admission,
        )))
    }

    /// A new Node that is not Ready has started no pod, and is about to be powered off.
    fn node_to_drain(&self, side: Side, nodes: &Nodes) -> Flow<Option<Rc<Node>>> {
        Ok(self.node(side, nodes)?.filter(|node| {
            side == Side::Old || node.is_ready() || self.progress.eviction.is_some()
        }))
    }

    pub(super) fn cordon(&mut self, side: Side, nodes: &Nodes) -> Flow {
        let node = self.node_to_drain(side, nodes)?;
        node.map_or(Ok(()), |node| {
            self.once(Next::Call(
                node.clone(),
                Call::Patch(cordon::setting(&node)),
            ))
        })
    }

    pub(super) fn uncordon(&mut self, nodes: &Nodes) -> Flow {
        let lifting = self
            .node(Side::Old, nodes)?
            .and_then(|node| Some((cordon::lifting(&node)?, node)));
        lifting.map_or(Ok(()), |(patch, node)| {
            self.once(Next::Call(node, Call::Patch(patch)))
        })
    }

    /// Unless it `evicts`, it only finds out whether the drain would be refused.
    pub(super) fn drain(
        &mut self,
        side: Side,
        evicts: bool,
        nodes: &Nodes,
        now: Timestamp,
    ) -> Flow {
        let node = match &self.progress.eviction {
            Some(eviction) => nodes.get(&eviction.node_name).cloned().ok_or(Halt::Fail(
                "its Node has been deleted meanwhile; run this again".into(),
            ))?,
            None => {
                let Some(node) = self
                    .node_to_drain(side, nodes)?
                    .filter(|node| side == Side::Old || node.is_cordoned())
                else {
                    return Ok(());
                };
                let is_off = self.vm(side)?.is_some_and(|(vm, _)| self.is_off(&vm));
                let terms = Terms {
                    is_dead: (side == Side::Old && self.leave.drain.is_dead)
                        || (is_off && !node.is_ready()),
                    ..self.leave.drain
                };
                let staying = nodes
                    .values()
                    .filter(|other| {
                        other.name() != node.name() && !crate::cluster::cordon::is_ours(other)
                    })
                    .map(|other| crate::drain::labels_of(other));
                self.progress.eviction = Some(Eviction::of_machine(
                    &node,
                    staying.collect(),
                    terms,
                    evicts,
                ));
                self.was_ready |= side == Side::Old && node.is_ready();
                self.lines.extend(evicts.then(|| "draining".into()));
                node
            }
        };
        match self
            .progress
            .eviction
            .as_mut()
            .map(|eviction| eviction.next(&node, now))
        {
            Some(eviction::Next::Call(call)) => Err(Halt::Pause(Next::Call(node, call))),
            Some(eviction::Next::Wait(until, why)) => {
                why.into_iter().for_each(|why| self.tell(why));
                Err(Halt::Pause(Next::Wait(until)))
            }
            Some(eviction::Next::Stop(why)) => {
                Err(Halt::Fail(format!("its VM stays, since {why}")))
            }
            Some(eviction::Next::Occupied) => {
                Err(Halt::Fail("its VM stays, since it has pods".into()))
            }
            Some(eviction::Next::Done) | None => Ok(()),
        }
    }

    pub(super) fn record(&mut self, side: Side, is_going: bool, nodes: &Nodes) -> Flow {
        let (Some(command), Some(node)) = (self.work.command.clone(), self.node(side, nodes)?)
        else {
            return Ok(());
        };
        let earlier = self
            .record
            .clone()
            .filter(|_| side == Side::Old)
            .unwrap_or_default();
        let size = self
            .wanted
            .and_then(|wanted| Some(wanted.member.machine.as_ref()?.size))
            .unwrap_or_default();
        let made = Made {
            name: self.name.clone(),
            site: self.work.site.clone(),
            pool: self.work.pool.clone(),
            command,
            size,
            is_going,
        };
        let record = Record {
            node_name: node.name().into(),
            machine: Some(made),
            ..earlier
        };
        self.once(Next::Call(node, Call::PutRecord(record.into())))
    }

    pub(super) fn deregister(&mut self, side: Side, nodes: &Nodes) -> Flow {
        let name = match side {
            Side::Old => self.side(side).node_name.clone(),
            Side::New => self.node(side, nodes)?.map(|node| node.name().into()),
        };
        // An old VM that may not be destroyed keeps its way back.
        let id = name.filter(|name| {
            is_instance_id(name) && (side == Side::New || self.leave.veto.is_none())
        });
        id.map_or(Ok(()), |id| {
            self.once(Next::credential(CredentialCall::Deregister(id)))
        })
    }

    pub(super) fn delete_node(&mut self, side: Side, nodes: &Nodes) -> Flow {
        self.node(side, nodes)?
            .map_or(Ok(()), |node| self.once(Next::Call(node, Call::DeleteNode)))
    }

    /// With an activation of its own, only AWS or an earlier pin says which Node is the VM's.
    fn judge(&mut self, wanted: &Wanted, nodes: &Nodes, now: Timestamp) -> Flow<Verdict> {
        let mut candidates = self.candidates(wanted, nodes);
        if wanted.member.ssm_role().is_some() && !candidates.is_empty() {
            let registered = Vec::from_iter(
                self.progress
                    .activations
                    .iter()
                    .flatten()
                    .flat_map(|activation| &activation.instances),
            );
            candidates.retain(|node| {
                names::pin(node).is_some() || registered.iter().any(|id| *id == node.name())
            });
            if candidates.is_empty() && now >= self.progress.resumes_at {
                self.progress.resumes_at = now + BETWEEN_QUESTIONS;
                return Err(Halt::Pause(Next::credential(
                    CredentialCall::ListActivations(self.name.clone()),
                )));
            }
        }
        let must_get_ready = self.was_ready
            || self
                .side(Side::New)
                .vm
                .as_ref()
                .and_then(|vm| vm.mark.as_ref())
                .is_some_and(|mark| mark.must_get_ready);
        Ok(match candidates[..] {
            [] => Verdict::NotYet("it has no Node".into()),
            [node] => {
                self.sides[Side::New as usize].node_name = Some(node.name().into());
                joining::judge(node, wanted, must_get_ready, now)
            }
            _ => Verdict::NotYet(names::doubled(&Vec::from_iter(
                candidates.iter().map(|node| &***node),
            ))),
        })
    }

    pub(super) fn await_join(&mut self, nodes: &Nodes, since: Timestamp, now: Timestamp) -> Flow {
        let Some(wanted) = self.wanted else {
            return Ok(());
        };
        let (timeout, verdict) = (self.leave.drain.timeout, self.judge(wanted, nodes, now)?);
        let why = match verdict {
            Verdict::Well => {
                self.has_joined = true;
                return Ok(());
            }
            Verdict::NotYet(_) if now < since + timeout => {
                self.tell("waiting for it to join");
                let question = Some(self.progress.resumes_at).filter(|at| *at > now);
                return Err(Halt::Pause(Next::Wait(
                    question.unwrap_or(Timestamp::MAX).min(since + timeout),
                )));
            }
            Verdict::NotYet(why) => format!(
                "its new VM has not joined in {} s: {why}",
                timeout.as_secs()
            ),
            Verdict::Wrong(why) => why,
        };
        let known = self
            .vm(Side::New)?
            .map_or(String::new(), |(vm, _)| format!("; {}", vm.description()));
        let is_kept = self.recovery == super::script::Recovery::Leave;
        let remedy = if is_kept {
            "; the VM is kept, so read its console, and make it anew with --replace"
        } else {
            ""
        };
        Err(Halt::Fail(format!("{why}{known}{remedy}")))
    }

    pub(super) fn await_return(&mut self, nodes: &Nodes, since: Timestamp, now: Timestamp) -> Flow {
        let end = since + self.leave.drain.timeout;
        let outcome = match self.node(Side::Old, nodes)? {
            _ if self.leave.drain.is_dead => "the old VM is left off",
            Some(node) if node.is_ready() || node.lacks_only_a_cni() => {
                "the old VM is running again"
            }
            _ if now < end => return Err(Halt::Pause(Next::Wait(end))),
            _ => "the old VM is on again, but its Node is not Ready",
        };
        self.setback
            .iter_mut()
            .for_each(|(_, why)| *why = format!("{why}; {outcome}"));
        Ok(())
    }

    /// Pods may select a node by its reserved labels, so it gets those before the next node is drained.
    pub(super) fn pin(&mut self, side: Side, nodes: &Nodes) -> Flow {
        let Some((wanted, node)) = self.wanted.zip(self.node(side, nodes)?) else {
            return Ok(());
        };
        let pin = is_instance_id(node.name()).then(|| (PIN_LABEL.into(), self.name.clone()));
        let reserved = wanted
            .reserved_labels
            .clone()
            .into_iter()
            .filter(|_| !self.work.adopts || side == Side::New);
        let labels = pin
            .into_iter()
            .chain([(FLEET_LABEL.into(), self.owner.fleet.clone())])
            .chain(reserved);
        let stamp = Patch::annotation(stamp::ANNOTATION, Some(self.leave.stamp.clone()));
        let mut patch = if side == Side::New {
            stamp
        } else {
            Patch::default()
        };
        patch.labels = labels.map(|(key, value)| (key, Some(value))).collect();
        self.once(Next::Call(node, Call::Patch(patch)))
    }

    pub(super) fn end_activations(&mut self, deregisters: bool) -> Flow {
        if !self.has_own_activations() {
            return Ok(());
        }
        let Some(activations) = &self.progress.activations else {
            return Err(Halt::Pause(Next::credential(
                CredentialCall::ListActivations(self.name.clone()),
            )));
        };
        let in_use = [self.side(Side::Old).node_name.as_deref(), self.node_name()];
        let instances = activations
            .iter()
            .flat_map(|activation| &activation.instances);
        let unused = instances
            .filter(|id| deregisters && !in_use.contains(&Some(id)))
            .cloned()
            .map(CredentialCall::Deregister);
        let mut orders = unused.chain(
            activations
                .iter()
                .map(|activation| CredentialCall::DeleteActivation(activation.id.clone())),
        );
        orders
            .nth(self.progress.acts)
            .map_or(Ok(()), |order| Err(Halt::Act(Next::credential(order))))
    }
}
