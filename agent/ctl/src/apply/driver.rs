//! Does what the roll-out's state machine asks for, and tells it what happens. Every decision is the machine's.

use super::calls;
use crate::cluster::clock::Clock;
use crate::cluster::nodes::{self, Event};
use crate::interrupts::Interrupts;
use crate::machines::{Drivers, admission::Admissions};
use crate::output;
use anyhow::anyhow;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use hybrid_fleet::rollout::{Next, Order, RollOut};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kube::Client;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::watch::Receiver;

pub struct Driver<'a> {
    pub client: &'a Client,
    pub clock: Clock,
    pub drivers: &'a Drivers,
    pub admissions: &'a Admissions<'a>,
    pub interrupts: &'a mut Interrupts,
    /// When the lock's last renewal was sent. It closes when the lock is lost.
    pub renewals: Receiver<Instant>,
}

impl Driver<'_> {
    /// `version` is that of the list of Nodes which the roll-out began with.
    pub async fn run(&mut self, roll_out: &mut RollOut<'_>, version: String) -> anyhow::Result<()> {
        let (client, clock, drivers, admissions) =
            (self.client, self.clock, self.drivers, self.admissions);
        let (sender, mut events) = unbounded_channel();
        let mut watch = std::pin::pin!(nodes::follow(client, version, |event| drop(
            sender.send(event)
        )));
        let bar = progress_bar()?;
        let (mut calls, mut result) = (FuturesUnordered::new(), Ok(()));
        loop {
            let until = match roll_out.next(clock.now()) {
                Next::Call(id, node, call) => {
                    calls.push(
                        async move { (id, calls::make(client, &node, call).await) }.boxed_local(),
                    );
                    continue;
                }
                Next::Order(id, order) => {
                    let answer = async move {
                        match order {
                            Order::Driver(call) => drivers.carry_out(call).await,
                            Order::Credential(call) => admissions.carry_out(call).await,
                        }
                    };
                    calls.push(answer.map(move |answer| (id, answer)).boxed_local());
                    continue;
                }
                Next::Say(line) => {
                    let (done, all) = roll_out.progress();
                    bar.set_length(all as u64);
                    bar.set_position(done as u64);
                    bar.suspend(|| output::note(line));
                    continue;
                }
                Next::Wait(until) => until,
                Next::Done => return result,
            };
            let pause = Duration::try_from(until.duration_since(clock.now())).unwrap_or_default();
            tokio::select! {
                Some((id, answer)) = calls.next() => roll_out.answered(id, answer, clock.now()),
                never = &mut watch => match never {},
                Some(event) = events.recv() => match event {
                    Event::Changed(node) => roll_out.node_changed(*node, clock.now()),
                    Event::Deleted(name) => roll_out.node_deleted(&name, clock.now()),
                    Event::Listed(nodes) => roll_out.nodes_listed(nodes, clock.now()),
                },
                renewal = self.renewals.changed() => match renewal {
                    Ok(()) => roll_out.lock_renewed(clock.at(*self.renewals.borrow())),
                    Err(_) => roll_out.lock_lost(clock.now()),
                },
                () = self.interrupts.next() => {
                    // A second one does not wait for the tidying.
                    result?;
                    result = Err(anyhow!("interrupted; the trials that have begun end by themselves, and another apply finishes the job"));
                    roll_out.stop(clock.now());
                }
                () = tokio::time::sleep(pause.min(Duration::from_mins(1))) => {}
            }
        }
    }
}

/// It draws only on a terminal.
fn progress_bar() -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template("{wide_bar} {pos} of {len} nodes")?;
    Ok(ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear))
}
