//! Carries out the steps of [`hybrid_fleet::drain`] in the cluster.

pub mod removal;
pub mod survey;

use crate::cluster::{cordon, is_lasting};
use crate::interrupts::Interrupts;
use crate::output;
use anyhow::{bail, ensure};
use hybrid_core::text::strip_controls;
use hybrid_fleet::cluster::cordon::DrainTaint;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::drain::{self, Drain, Obstacle, Pod, Removal, Step, Terms};
use kube::Client;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use survey::Survey;

/// A node to drain.
pub struct DrainedNode<'a> {
    /// What messages call it.
    pub title: String,
    pub node: &'a Node,
    pub terms: Terms,
}

pub struct Drainer<'a> {
    client: &'a Client,
    pub interrupts: &'a mut Interrupts,
    survey: Survey,
    /// Each line of progress is said once.
    told: BTreeSet<String>,
}

/// A line for each obstacle, and one for each remedy.
fn explained(target: &DrainedNode, obstacles: &[Obstacle]) -> String {
    let mut lines = Vec::new();
    for obstacle in obstacles {
        let cause = strip_controls(&obstacle.to_string());
        lines.push(format!("  {}: {cause}", target.title));
    }
    for remedy in BTreeSet::from_iter(obstacles.iter().map(Obstacle::remedy)) {
        lines.push(format!("    remedy: {remedy}"));
    }
    lines.join("\n")
}

impl<'a> Drainer<'a> {
    /// `staying` are the Nodes that are not to go. The fleet's lock must be held.
    pub fn new(client: &'a Client, interrupts: &'a mut Interrupts, staying: &[&Node]) -> Self {
        Self {
            client,
            interrupts,
            survey: Survey::new(staying),
            told: BTreeSet::new(),
        }
    }

    /// Cordons them all, or none if any is refused. Whatever follows, the caller must lift the cordons.
    pub async fn begin(&mut self, targets: &[&DrainedNode<'_>]) -> anyhow::Result<()> {
        self.survey.read_volumes(self.client).await?;
        let mut refusals = Vec::new();
        for target in targets {
            refusals.extend(self.refusal(target).await?);
        }
        let refusals = refusals.join("\n");
        ensure!(refusals.is_empty(), "the drain is refused:\n{refusals}");
        for target in targets {
            self.interrupts.go_on().await?;
            cordon::set(self.client, target.node).await?;
        }
        Ok(())
    }

    async fn refusal(&mut self, target: &DrainedNode<'_>) -> anyhow::Result<Option<String>> {
        let started = Instant::now();
        loop {
            let look = self.survey.look(self.client, target.node);
            let seen = self.interrupts.during(look).await??;
            match drain::check(&target.terms, &seen, started.elapsed()) {
                Step::Wait(obstacles, pause) => self.wait(target, &obstacles, pause).await?,
                Step::Stop(obstacles) => return Ok(Some(explained(target, &obstacles))),
                Step::Done | Step::Act(..) => return Ok(None),
            }
        }
    }

    pub async fn drain(&mut self, target: &DrainedNode<'_>) -> anyhow::Result<()> {
        let (started, mut drain) = (Instant::now(), Drain::new(target.terms));
        let (client, mut has_volumes) = (self.client, false);
        loop {
            let look = async {
                // Until the cordon, a new pod could have had one made.
                if !has_volumes {
                    self.survey.read_volumes(client).await?;
                    has_volumes = true;
                }
                self.survey.read_attachments(client).await?;
                self.survey.look(client, target.node).await
            };
            let step = match self.interrupts.during(look).await? {
                Ok(seen) => drain.next(&seen, started.elapsed()),
                Err(error) if is_lasting(&error) => return Err(error),
                Err(error) => drain.failed(error.to_string(), started.elapsed()),
            };
            match step {
                Step::Act(taints, pods) => self.act(target, &mut drain, &taints, &pods).await?,
                Step::Wait(obstacles, pause) => self.wait(target, &obstacles, pause).await?,
                Step::Stop(obstacles) => {
                    bail!("the drain has stopped:\n{}", explained(target, &obstacles))
                }
                Step::Done => return Ok(()),
            }
        }
    }

    async fn act(
        &mut self,
        target: &DrainedNode<'_>,
        drain: &mut Drain,
        taints: &[DrainTaint],
        pods: &[(Pod, Removal)],
    ) -> anyhow::Result<()> {
        for taint in taints {
            cordon::taint(self.client, target.node, *taint).await?;
        }
        for (pod, how) in pods {
            let request = removal::remove(self.client, pod, *how);
            let answer = self.interrupts.during(request).await??;
            match (&answer, how) {
                (Ok(()), Removal::Evict) => self.tell(format!("  evicted {pod}")),
                (Ok(()), _) => self.tell(format!("  removed {pod}")),
                (Err(_), _) => {}
            }
            drain.answered(pod, answer);
        }
        Ok(())
    }

    async fn wait(
        &mut self,
        target: &DrainedNode<'_>,
        obstacles: &[Obstacle],
        pause: Duration,
    ) -> anyhow::Result<()> {
        for obstacle in obstacles {
            self.tell(format!("  waiting: {}: {obstacle}", target.title));
        }
        self.interrupts.during(tokio::time::sleep(pause)).await
    }

    fn tell(&mut self, line: String) {
        if !self.told.contains(&line) {
            output::note(strip_controls(&line));
            self.told.insert(line);
        }
    }
}
