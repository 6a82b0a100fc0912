//! The end of a VM whose node `node retire` has drained.

use super::job::{Job, Next, Nodes};
use super::order::{DriverCall, Order};
use crate::drain::Terms;
use crate::file::{Member, cluster_of};
use crate::machine::vm::Power;
use crate::plan::departures::{retirements, unknown_command};
use crate::plan::holdings::Holdings;
use crate::plan::survey::Survey;
use crate::plan::work::{Kind, Work};
use crate::rollout::call::{Answer, Failure};
use jiff::Timestamp;
use std::collections::{BTreeMap, BTreeSet};

/// The VMs that are ours, by their nodes' names.
pub struct Demolitions<'a> {
    holdings: Holdings<'a>,
    members: &'a [Member],
    works: BTreeMap<&'a str, Vec<Work>>,
}

pub struct Demolition {
    job: Job<'static>,
    /// It waits until the lines that announce it have been said.
    call: Option<DriverCall>,
}

pub enum DemolitionNext {
    Call(DriverCall),
    Say(String),
    Wait(Timestamp),
    Done(Result<(), String>),
}

impl<'a> Demolitions<'a> {
    pub fn new(fleet: &str, members: &'a [Member], survey: &'a Survey) -> Self {
        let holdings = Holdings::new(fleet, &cluster_of(members), survey);
        Self {
            works: retirements(&holdings),
            holdings,
            members,
        }
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.works.keys().map(|name| name.to_string()).collect()
    }

    /// For the node with this fleet name and this Node. An error says why it is not to be retired.
    pub fn of(
        &self,
        name: &str,
        node_name: Option<&str>,
        terms: Terms,
    ) -> Result<Vec<Demolition>, String> {
        let has_node = |work: &Work| self.holdings.node(work.node_name.as_deref()).is_some();
        let all = self
            .works
            .iter()
            .flat_map(|(owner, works)| works.iter().map(move |work| (*owner, work.clone())));
        let mut works = Vec::from_iter(all.filter(|(owner, work)| {
            if has_node(work) {
                work.node_name.as_deref() == node_name
            } else {
                *owner == name
            }
        }));
        let member = self.members.iter().find(|member| member.name == name);
        if let Some((member, command)) = member
            .and_then(|member| Some((member, member.command()?)))
            .filter(|_| !self.works.contains_key(name))
        {
            works.push((
                name,
                Work {
                    kind: Kind::Retire,
                    command: Some(command.into()),
                    site: member.site.clone(),
                    pool: member.pool.clone(),
                    ..Work::default()
                },
            ));
        }
        let demolition = |(name, work): (&str, Work)| {
            let refusal = work.old.as_ref().and_then(|vm| match vm.power {
                Power::On if !terms.is_named && !has_node(&work) => Some(
                    "its VM is on and has no Node, so give its name after the fleet file".into(),
                ),
                _ => vm.refusal(false, terms.is_dead),
            });
            match refusal.or(unknown_command(&work, self.members)) {
                Some(why) => Err(why),
                None => Ok(Demolition {
                    job: Job::demolition(name, work, self.holdings.owner.clone(), terms),
                    call: None,
                }),
            }
        };
        works.into_iter().map(demolition).collect()
    }
}

impl Demolition {
    pub fn next(&mut self, now: Timestamp) -> DemolitionNext {
        if !self.job.lines.is_empty() {
            return DemolitionNext::Say(self.job.lines.remove(0));
        }
        if let Some(call) = self.call.take() {
            return DemolitionNext::Call(call);
        }
        match self.job.next(&Nodes::new(), now) {
            Next::Order(Order::Driver(call)) => {
                self.call = Some(call);
                self.next(now)
            }
            Next::Wait(until) => DemolitionNext::Wait(until),
            _ => DemolitionNext::Done(self.job.setback.take().map_or(Ok(()), |(_, why)| Err(why))),
        }
    }

    pub fn answered(&mut self, result: Result<Answer, Failure>, now: Timestamp) {
        self.job.answered(result, now);
    }
}
