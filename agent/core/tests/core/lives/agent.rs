//! The agent's loop around the real planner, with its writes and calls going to the world.

use super::host::{Event, World};
use super::{MINUTE, SECOND};
use crate::fake_host::rotation;
use crate::input::OPTIONS;
use hybrid_core::bottlerocket::host::Observed;
use hybrid_core::bottlerocket::settings::CONTROL_ENABLED;
use hybrid_core::cluster::Described;
use hybrid_core::finding::Finding;
use hybrid_core::plan::{self, Answer, Memory, Now, Plan, Question, Step};
use hybrid_core::provider::aws_files::{Issued, Keys};
use hybrid_core::secret::Secret;
use hybrid_core::stored;
use hybrid_core::userdata::{Context, Sources};
use hybrid_core::{spec::Spec, status::Status};
use std::time::Duration;

const STATE: &str = "/local/host-containers/hybrid-setup/state.json";
pub const LAST_VALID: &str = "/local/host-containers/hybrid-setup/user-data.last-valid";

pub struct Agent {
    pub spec: Option<Spec>,
    to_keep: Option<Vec<u8>>,
    memory: Memory,
    started: u64,
    busy_passes: u32,
    pub status: Status,
}

impl World {
    pub fn restart_agent(&mut self) {
        self.agent = None;
        self.disk.watched.take();
        self.events
            .retain(|(_, event)| !matches!(event, Event::Pass | Event::StartAgent));
        let delay = if self.rng.bool() { 45 * SECOND } else { 1 };
        self.after(delay, Event::StartAgent);
    }

    pub fn start_agent(&mut self) {
        let last_valid = self
            .disk
            .files
            .get(LAST_VALID)
            .map(|(data, _)| data.content.clone());
        let sources = Sources {
            current: Ok(Secret::new(self.wishes.user_data().into())),
            last_valid,
        };
        let context = Context {
            host: Some(&self.disk),
            now: self.wall(),
            ..OPTIONS.context("user-data", &self.live)
        };
        let adopted = sources.adopt(context);
        self.assert_no_secret(&adopted.findings);
        self.agent = Some(Agent {
            spec: adopted.spec,
            to_keep: adopted.to_keep.map(Secret::into_exposed),
            memory: Memory::new(
                stored::decode(self.disk.text(STATE).as_bytes()).unwrap_or_default(),
            ),
            started: self.now,
            busy_passes: 0,
            status: Status::default(),
        });
        self.pass_in(0);
    }

    pub fn pass_in(&mut self, delay: u64) {
        match self
            .events
            .iter_mut()
            .find(|(_, event)| *event == Event::Pass)
        {
            Some((at, _)) => *at = (*at).min(self.now + delay),
            None => self.after(delay, Event::Pass),
        }
    }

    fn clock_of(&mut self, started: u64) -> Now {
        Now {
            wall: self.wall(),
            elapsed: Duration::from_millis(self.now - started),
            jitter: self.rng.f64(),
        }
    }

    pub fn plan(&mut self, agent: &mut Agent) -> Option<Plan> {
        self.show_kubelet();
        self.disk.watched.take();
        let now = self.clock_of(agent.started);
        let seen = Observed {
            settings: &self.live,
            os: &self.os,
            host: &self.disk,
        };
        Some(plan::plan(
            agent.spec.as_ref()?,
            &seen,
            &mut agent.memory,
            now,
        ))
    }

    pub fn pass(&mut self) {
        if self.now < self.faults.api_down_until {
            return self.pass_in(15 * SECOND);
        }
        let mut agent = self.agent.take().unwrap();
        let Some(plan) = self.plan(&mut agent) else {
            return self.agent = Some(agent);
        };
        if plan.status != agent.status {
            self.assert_no_secret(&plan.status);
            self.tell((plan.status.state, &plan.status.reason));
        }
        agent.status = plan.status;
        let has_room = self.now >= self.faults.disk_full_until;
        if has_room && agent.memory.must_precede(&plan.steps) {
            self.disk
                .put(STATE, stored::encode(&agent.memory.stored), self.wall());
        }
        let (mut progressed, mut failed, mut write_failed) = (false, false, false);
        for step in &plan.steps {
            self.assert_no_secret(step);
            let (is_carried_out, failure) = self.fate_of(step, has_room);
            if is_carried_out && self.execute(step, &mut agent).is_none() {
                self.tell("the agent is killed");
                return self.restart_agent();
            } else if let Some(code) = failure {
                self.tell(code);
                let (why, now) = (Finding::new(code, "", "", ""), self.clock_of(agent.started));
                agent.memory.failed(step, &why, now);
                failed = true;
                write_failed |= matches!(step, Step::Write(_));
            } else {
                agent.memory.succeeded(step);
                progressed = true;
            }
        }
        if has_room {
            self.disk
                .put(STATE, stored::encode(&agent.memory.stored), self.wall());
            if let Some(bytes) = agent.to_keep.take() {
                self.disk.put(LAST_VALID, bytes, self.wall());
                self.kept_name = Some(self.wishes.name);
            }
        }
        agent.busy_passes = if progressed { agent.busy_passes + 1 } else { 0 };
        assert!(agent.busy_passes < 12, "the agent spins");
        // A kill between the two renames leaves a mismatch that only a write can mend.
        if !write_failed {
            self.assert_pair_matches();
        }
        self.agent = Some(agent);
        let recheck = plan.recheck.as_millis() as u64 + 1;
        self.pass_in(if progressed {
            1
        } else if failed {
            recheck.min(15 * SECOND)
        } else {
            recheck
        });
    }

    /// Whether the step takes effect, and the code of the failure that the agent sees.
    fn fate_of(&mut self, step: &Step, has_room: bool) -> (bool, Option<&'static str>) {
        match step {
            Step::Write(_) | Step::Append(..) | Step::RestartControl if !has_room => {
                (false, Some("write-failed"))
            }
            Step::Commit(_) | Step::Reapply(_) | Step::RestartControl => {
                let unanswered = self.faults.unanswered.pop();
                (
                    unanswered.unwrap_or(true),
                    unanswered.map(|_| "api-unreachable"),
                )
            }
            _ => (true, None),
        }
    }

    /// `None` once the agent is killed.
    fn survive(&mut self) -> Option<()> {
        let left = self.faults.kill_after.take();
        self.faults.kill_after = left.and_then(|left| left.checked_sub(1));
        (left != Some(0)).then_some(())
    }

    fn execute(&mut self, step: &Step, agent: &mut Agent) -> Option<()> {
        self.survive()?;
        self.tell(format_args!("{:.150}", format!("{step:?}")));
        match step {
            Step::Write(files) => {
                for (path, data) in files {
                    self.disk
                        .files
                        .insert(path.as_str().into(), (data.clone(), self.wall()));
                    self.survive()?;
                }
            }
            Step::Append(path, data) => drop(
                self.disk
                    .files
                    .insert(path.as_str().into(), (data.clone(), self.wall())),
            ),
            Step::Commit(changes) => {
                self.assert_commit_is_sound(changes);
                self.live.overlay(changes);
                self.launch_apply(changes.keys());
            }
            Step::Reapply(key) => self.launch_apply([*key].into_iter()),
            Step::RestartControl => self.launch_apply([CONTROL_ENABLED].into_iter()),
            Step::Unlink(path) => drop(self.disk.links.remove(path.as_str())),
            Step::Ask(question) => {
                let (answer, now) = (self.answer(question), self.clock_of(agent.started));
                agent.memory.answered(answer, now);
            }
        }
        self.survive()
    }

    fn answer(&mut self, question: &Question) -> Answer {
        let check = |holds: bool, code| holds.then_some(()).ok_or(Finding::new(code, "", "", ""));
        let reachable = check(self.now >= self.faults.network_down_until, "unreachable");
        let accepted = reachable
            .clone()
            .and(check(self.aws_answers(), "clock-skew"));
        match question {
            Question::Reachable { .. } => Answer::Reachable(reachable),
            Question::Cluster { .. } => Answer::Cluster(accepted.map(|()| Described {
                endpoint: "https://lab.example".into(),
                authority: "Q0E=".into(),
                service_cidr: Some("172.16.0.0/16".into()),
                node_networks: Vec::new(),
            })),
            Question::Session(request) => Answer::Session(accepted.map(|()| {
                let serial = self.open_session(request.session_name.as_ref().unwrap());
                let [(_, file), _] = rotation("", serial, self.wall());
                Issued {
                    keys: Keys::read(&file).unwrap(),
                    retrieved_at: self.wall(),
                    expires_at: self.true_time(self.now + 60 * MINUTE),
                }
            })),
        }
    }
}
