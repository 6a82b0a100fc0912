//! Carries out what one of the engine's programs asks for. Every decision is the program's.

use crate::api::Api;
use crate::calls::Caller;
use crate::console;
use crate::host::Host;
use crate::net::Net;
use crate::timer::Timer;
use hybrid_core::bottlerocket::host::{FileData, Os, Strength};
use hybrid_core::bottlerocket::path::strength_file;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, Settings};
use hybrid_core::finding::Finding;
use hybrid_core::http::CallError;
use hybrid_core::protocol::status::State;
use hybrid_engine::action::Action;
use hybrid_engine::calls::{Call, Response};
use hybrid_engine::program::{Next, Program};
use hybrid_engine::timing::Now;
use jiff::Timestamp;
use std::path::Path;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

const API_DEADLINE: Duration = Duration::from_secs(5);
const NETWORK_DEADLINE: Duration = Duration::from_secs(10);

pub struct Driver<'a> {
    program: Box<dyn Program>,
    host: &'a Host,
    api: Api,
    caller: Caller,
    timer: Timer,
    started: Instant,
    os: Option<Os>,
    /// As of the last pass. They name the proxy for its calls.
    settings: Settings,
    calls: JoinSet<(Call, Result<Response, CallError>)>,
}

impl<'a> Driver<'a> {
    /// `prefix` starts the names of its transactions.
    pub fn new(
        program: Box<dyn Program>,
        prefix: &'static str,
        host: &'a Host,
        container: &str,
        host_root: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let api = Api::new(host, API_DEADLINE, prefix)?;
        Ok(Self {
            program,
            host,
            caller: Caller {
                api: api.clone(),
                container: container.into(),
                host_root: host_root.map(Into::into),
            },
            api,
            timer: Timer::new()?,
            started: Instant::now(),
            os: None,
            settings: Settings::default(),
            calls: JoinSet::new(),
        })
    }

    /// Returns only for an agent that runs once.
    pub async fn run(mut self) -> anyhow::Result<State> {
        loop {
            match self.program.next(self.now()) {
                Next::Pass => self.pass().await,
                Next::Act(action) => {
                    let result = self.act(&action).await;
                    self.program.finished(result, self.now());
                }
                Next::Start(call) => {
                    let net = Net::new(&self.settings, self.host, NETWORK_DEADLINE);
                    let result = self.caller.clone().make(call.clone(), net, self.host);
                    self.calls.spawn(async move { (call, result.await) });
                }
                Next::Log(level, line) => console::log(level, &line),
                Next::Sleep(delay) => self.wait(delay, self.host.watcher.changed()).await?,
                Next::Pause(delay) => self.wait(delay, std::future::pending()).await?,
                Next::Exit(state) => return Ok(state),
            }
        }
    }

    fn now(&self) -> Now {
        Now {
            wall: Timestamp::now(),
            elapsed: self.started.elapsed(),
            jitter: fastrand::f64(),
        }
    }

    async fn pass(&mut self) {
        console::flush();
        self.host.watcher.drain();
        let seen = self.observe().await;
        while let Some(Ok((call, result))) = self.calls.try_join_next() {
            self.program.answered(&call, result, self.now());
        }
        let (host, now) = (self.host, self.now());
        match seen {
            Ok(os) => host
                .watcher
                .renewing(|| self.program.pass(Ok((&os, &self.settings)), host, now)),
            // The watches of the last pass stay, since this one reads none of their files.
            Err(finding) => self.program.pass(Err(finding), host, now),
        }
    }

    async fn observe(&mut self) -> Result<Os, Finding> {
        let os = match &self.os {
            Some(os) => os.clone(),
            None => {
                let os = Os {
                    generators: self.api.generators().await?,
                    ..self.api.os().await?
                };
                self.os.insert(os).clone()
            }
        };
        self.settings = self.api.settings().await?;
        Ok(os)
    }

    async fn act(&mut self, action: &Action) -> Result<(), Finding> {
        match action {
            Action::Write(files) => self.host.write_all(files),
            Action::Append(path, data) => self.host.write_all(&[(path.clone(), data.clone())]),
            Action::Remove(path) => self.host.remove(path),
            Action::Save(path, data) => self.host.write_own(path, data),
            Action::Commit(changes) => self.commit(changes, Strength::Strong).await,
            Action::CommitWeak(changes) => self.commit(changes, Strength::Weak).await,
            Action::Generate(key, generator) => {
                if generator.strength == Strength::Strong {
                    self.host.unset(key)?;
                }
                match self.host.generate(key, generator).await? {
                    Some(value) => {
                        self.commit(&Settings::of(key, value), generator.strength)
                            .await
                    }
                    None => self.host.unset(key),
                }
            }
            Action::Erase(path) => self.host.erase(path),

            Action::Apply(keys) => self.api.reapply(keys).await,
            Action::Unset(keys) => keys.iter().try_for_each(|key| self.host.unset(key)),
            Action::Sync(keys) => keys.iter().try_for_each(|key| self.host.sync_setting(key)),
            Action::RestartControl => self.api.reapply(&[CONTROL_ENABLED]).await,
            Action::Reboot => self.api.reboot().await,
            Action::SwitchBank => self.host.switch_bank().await,
            Action::DropTransactions => self.api.drop_own_transactions().await,
            Action::ScrubJournal(copy) => self.host.scrub_journal(copy).await,
        }
    }

    async fn commit(&mut self, changes: &Settings, strength: Strength) -> Result<(), Finding> {
        if strength == Strength::Weak {
            // The API lets no weak value replace a strong one.
            let weak = FileData::new("\"weak\"", 0o644);
            changes
                .keys()
                .try_for_each(|key| self.host.write_own(&strength_file(key), &weak))?;
        }
        if let Some(warning) = self.api.commit(self.host, changes, strength).await? {
            self.program.secret_was_logged(warning);
        }
        Ok(())
    }

    async fn wait(
        &mut self,
        delay: Duration,
        change: impl Future<Output = ()>,
    ) -> anyhow::Result<()> {
        tokio::select! {
            slept = self.timer.sleep(delay) => slept?,
            () = change => {}
            Some(ended) = self.calls.join_next() => {
                let (call, result) = ended?;
                self.program.answered(&call, result, self.now());
            }
        }
        Ok(())
    }
}
