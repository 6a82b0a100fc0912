//! The shipped machine on a host in memory, driven one pass at a time.

use crate::disk::*;
use crate::fake_node::{FakeNode, is_about_the_node};
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::host::Os;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::cluster::Described;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::protocol::status::Status;
use hybrid_core::secret::Secret;
use hybrid_engine::action::Action;
use hybrid_engine::agent::Agent;
use hybrid_engine::calls::{Call, Response};
use hybrid_engine::health::Health;
use hybrid_engine::program::{Next, Program};
use hybrid_engine::report::recorded::recorded_status;
use hybrid_engine::timing::Now;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

/// `None` leaves the call unanswered for now.
pub type Network = Box<dyn Fn(&Call, Timestamp) -> Option<Result<Response, CallError>>>;

pub struct FakeHost {
    pub os: Os,
    pub live: Settings,
    pub disk: Disk,
    pub second: u64,
    /// How far the host's clock is ahead.
    pub clock_error: SignedDuration,
    pub network: Network,
    /// Gives the failure of an action that is to fail.
    pub fails: fn(&Action) -> Option<Code>,
    /// How many more steps the agent takes before it is killed. Each file, action and answer is one.
    pub kill_after: Option<u32>,
    pub console: Vec<String>,
    machine: Agent,
    started: u64,
    in_flight: Vec<Call>,
    /// Each with the second at which it began. Only [`FakeHost::meet`] answers them.
    node_calls: Vec<(u64, Call)>,
    pub jitter: f64,
}

/// What one pass came to.
#[derive(Debug)]
pub struct Passed {
    /// Without the writes of the agent's own state.
    pub actions: Vec<Action>,
    pub all_actions: Vec<Action>,
    pub calls: Vec<Call>,
    pub health: Health,
    /// `None` if another pass follows at once.
    pub sleep: Option<Duration>,
}

impl FakeHost {
    /// A booted host, whose control container has registered and has credentials.
    pub fn new(user_data: &str) -> Self {
        let (mut disk, live) = (Disk::default(), cluster_settings());
        disk.render_kubelet(&live, START - SignedDuration::from_secs(5));
        disk.register(INSTANCE, START);
        for (path, content) in rotation(INSTANCE, 1, START) {
            disk.put(&path, content, START);
        }
        disk.put(&format!("{OWN}/user-data"), user_data, START);
        Self {
            machine: Agent::new(CONTAINER, &disk),
            os: os("vmware-k8s-1.33", "1.50.0"),
            live,
            disk,
            second: 0,
            clock_error: SignedDuration::ZERO,
            network: Box::new(|call, now| Some(Ok(usual_response(call, now)))),
            fails: |_| None,
            kill_after: None,
            console: Vec::new(),
            started: 0,
            in_flight: Vec::new(),
            node_calls: Vec::new(),
            jitter: 0.0,
        }
    }

    pub fn restart(&mut self) {
        (self.machine, self.started) = (Agent::new(CONTAINER, &self.disk), self.second);
        self.in_flight.clear();
        self.node_calls.clear();
    }

    /// As on a node, this restarts the agent.
    pub fn set_user_data(&mut self, user_data: &str) {
        self.disk.put(&format!("{OWN}/user-data"), user_data, START);
        self.restart();
    }

    /// From now on the network answers like this, or as usual where this gives `None`.
    pub fn answer(
        &mut self,
        answer: impl Fn(&Call) -> Option<Result<Response, CallError>> + 'static,
    ) {
        self.network =
            Box::new(move |call, now| answer(call).or(Some(Ok(usual_response(call, now)))));
    }

    pub fn wall(&self) -> Timestamp {
        START + Duration::from_secs(self.second) + self.clock_error
    }

    fn now(&self) -> Now {
        Now {
            wall: self.wall(),
            elapsed: Duration::from_secs(self.second - self.started),
            jitter: self.jitter,
        }
    }

    /// What `hybrid-agent status` would print.
    pub fn status(&self) -> Status {
        recorded_status(CONTAINER, &self.disk, self.wall())
    }

    /// Carries out the actions of one pass, and then answers its calls. Nothing is rendered.
    pub fn pass(&mut self) -> Passed {
        let now = self.now();
        self.machine
            .pass(Ok((&self.os, &self.live)), &self.disk, now);
        let (mut all_actions, mut calls) = (Vec::new(), Vec::new());
        let sleep = loop {
            match self.machine.next(now) {
                Next::Act(action) => {
                    let result = self.act(&action);
                    self.machine.finished(result, now);
                    all_actions.push(action);
                    if self.is_killed() {
                        calls.clear();
                        break None;
                    }
                }
                Next::Start(call) if is_about_the_node(&call) => {
                    self.node_calls.push((self.second, call))
                }
                Next::Start(call) => calls.push(call),
                Next::Log(_, line) => self.console.push(line),
                Next::Sleep(delay) | Next::Pause(delay) => break Some(delay),
                _ => break None,
            }
        };
        self.in_flight.extend(calls.clone());
        let mut sleep = sleep;
        for call in std::mem::take(&mut self.in_flight) {
            match (self.network)(&call, now.wall) {
                None => self.in_flight.push(call),
                Some(_) if self.is_killed() => {
                    sleep = None;
                    break;
                }
                Some(result) => self.machine.answered(&call, result, now),
            }
        }
        let is_shown = |action: &&Action| {
            !matches!(
                action,
                Action::Save(..) | Action::DropTransactions | Action::ScrubJournal(_)
            )
        };
        Passed {
            actions: all_actions.iter().filter(is_shown).cloned().collect(),
            all_actions,
            calls,
            health: self.machine.health().clone(),
            sleep,
        }
    }

    fn is_killed(&mut self) -> bool {
        let left = self.kill_after.take();
        self.kill_after = left.and_then(|left| left.checked_sub(1));
        (left == Some(0)).then(|| self.restart()).is_some()
    }

    fn act(&mut self, action: &Action) -> Result<(), Finding> {
        if let Some(code) = (self.fails)(action) {
            return Err(finding(code));
        }
        if let (Action::Write(files), Some(left)) = (action, &mut self.kill_after) {
            let written = files.len().min(*left as usize + 1);
            *left -= written as u32 - 1;
            let wall = self.wall();
            self.disk
                .carry_out(&Action::Write(files[..written].into()), wall);
            return Ok(());
        }
        if let Action::Commit(changes) = action {
            self.live.overlay(changes);
        }
        self.disk.carry_out(action, self.wall());
        Ok(())
    }

    /// Makes passes, with every apply carried out at once, until one does nothing.
    pub fn settle(&mut self) -> Passed {
        for _ in 0..15 {
            let passed = self.pass();
            if passed.sleep.is_some() && passed.calls.is_empty() {
                return passed;
            }
            if passed
                .actions
                .iter()
                .any(|action| matches!(action, Action::Commit(_)))
            {
                self.second += 1;
                self.render();
            }
        }
        panic!("it does not settle");
    }

    /// Settles, and has the cluster answer until it has no more to say. Gives the last pass.
    pub fn meet(&mut self, mut node: Result<&mut FakeNode, CallError>) -> Passed {
        loop {
            let (passed, now, waiting) = (self.settle(), self.now(), self.node_calls.len());
            self.node_calls.retain(|(since, call)| {
                let result = match (&mut node, call) {
                    (Err(error), _) => Some(Err(error.clone())),
                    (Ok(node), Call::WatchNode(watch)) => node
                        .watch(watch, self.second >= since + watch.seconds)
                        .map(Ok),
                    (Ok(node), Call::PatchNode(patch)) => Some(Ok(node.patch(patch))),
                    (Ok(node), Call::FetchOffer(_)) => {
                        Some(Ok(Response::Offer(node.offer.clone().map(Secret::new))))
                    }
                    _ => None,
                };
                result
                    .map(|result| self.machine.answered(call, result, now))
                    .is_none()
            });
            if self.node_calls.len() == waiting {
                return passed;
            }
        }
    }

    pub fn render(&mut self) {
        self.disk.render_aws(&self.live, self.wall());
        self.disk.render_kubelet(&self.live, self.wall());
    }

    /// Makes a pass each second up to `end`, and gives the seconds at which one was as `wanted`.
    pub fn seconds_when(&mut self, end: u64, wanted: impl Fn(&Passed) -> bool) -> Vec<u64> {
        let seconds = self.second..end;
        let is_wanted = |second: &u64| {
            self.second = *second;
            wanted(&self.pass())
        };
        seconds.filter(is_wanted).collect()
    }
}

impl Passed {
    /// The state, the codes of its reasons, and after a `+` those of the warnings.
    pub fn verdict(&self) -> String {
        let reasons = self
            .health
            .reasons
            .iter()
            .map(|finding| format!(" {}", finding.code));
        let warnings = self
            .health
            .warnings
            .iter()
            .map(|finding| format!(" +{}", finding.code));
        format!(
            "{}{}",
            self.health.state,
            String::from_iter(reasons.chain(warnings))
        )
    }

    pub fn commits(&self, key: &str) -> bool {
        let has_it = |action: &Action| matches!(action, Action::Commit(changes) if changes.get(key).is_some());
        self.actions.iter().any(has_it)
    }
}

pub fn finding(code: Code) -> Finding {
    code.at("the test", "it was made to fail", "")
}

pub fn session(now: Timestamp, seconds: i64) -> Response {
    Response::Session(Issued {
        keys: Keys::new("id", &format!("{now}/{seconds}"), "token").unwrap(),
        retrieved_at: now,
        expires_at: now + SignedDuration::from_secs(seconds),
    })
}

pub fn described(name: &str) -> Described {
    Described {
        endpoint: format!("https://{name}.example"),
        authority: "Q0E=".into(),
        service_cidr: Some("172.16.0.0/16".into()),
        node_networks: Vec::new(),
    }
}

fn usual_response(call: &Call, now: Timestamp) -> Response {
    match call {
        Call::CreateSession(_) => session(now, 3600),
        Call::DescribeCluster { name, .. } => Response::Cluster(described(name)),
        Call::Diagnose => Response::Diagnosis(Default::default()),
        Call::ReadKubeletLog => Response::KubeletLog(Secret::default()),
        _ => Response::Reached,
    }
}
