//! One pass: observe, plan, act.

use crate::api::Api;
use crate::host::Host;
use crate::net::Net;
use crate::store::{Store, write_failed};
use hybrid_core::bottlerocket::host::{FileData, HostView, Observed, Os};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, Settings};
use hybrid_core::finding::Finding;
use hybrid_core::metrics::Metrics;
use hybrid_core::plan::{self, IDLE_RECHECK, Memory, Now, Step};
use hybrid_core::status::{State, Status};
use hybrid_core::stored::{self, Stored};
use hybrid_core::userdata::{Adopted, Context, Sources};
use jiff::Timestamp;
use std::time::{Duration, Instant};

const API_DEADLINE: Duration = Duration::from_secs(5);
const NETWORK_DEADLINE: Duration = Duration::from_secs(10);

pub struct Agent<'a> {
    host: &'a Host,
    store: &'a Store<'a>,
    api: Api,
    started: Instant,
    /// Read once: a change restarts the container, and the file is torn just before that.
    sources: Sources,
    adopted: Option<Adopted>,
    os: Option<Os>,
    memory: Memory,
    saved: Stored,
    /// Supplies the facts while the host cannot be asked.
    last_planned: Status,
    metrics: Metrics,
    recent_steps: [Vec<Step>; 2],
}

pub struct Outcome {
    pub status: Status,
    /// A step succeeded, so the status is already out of date.
    pub progressed: bool,
    /// The steps are those of one of the last two passes.
    pub repeated: bool,
    pub failed: bool,
    pub settling: bool,
    pub recheck: Duration,
}

impl Outcome {
    fn idle(status: Status) -> Self {
        Self {
            status,
            progressed: false,
            repeated: false,
            failed: false,
            settling: false,
            recheck: IDLE_RECHECK,
        }
    }
}

pub fn sources(store: &Store) -> Sources {
    Sources {
        current: store
            .user_data(stored::USER_DATA)
            .map(Option::unwrap_or_default),
        last_valid: store.user_data(stored::LAST_VALID).ok().flatten(),
    }
}

pub fn adopt(sources: &Sources, store: &Store, settings: &Settings, os: Option<&Os>) -> Adopted {
    sources.adopt(Context {
        origin: "user-data",
        container: store.container,
        settings,
        os_version: os.and_then(Os::version),
        host: Some(store.host),
        now: Timestamp::now(),
        in_use: false,
    })
}

fn now(started: Instant) -> Now {
    Now {
        wall: Timestamp::now(),
        elapsed: started.elapsed(),
        jitter: fastrand::f64(),
    }
}

impl<'a> Agent<'a> {
    pub fn new(store: &'a Store<'a>) -> anyhow::Result<Self> {
        let host = store.host;
        let saved: Stored = store.load(stored::STATE).unwrap_or_default();
        Ok(Self {
            host,
            store,
            api: Api::new(host, API_DEADLINE)?,
            started: Instant::now(),
            sources: sources(store),
            adopted: None,
            os: None,
            memory: Memory::new(saved.clone()),
            saved,
            last_planned: Status::default(),
            metrics: Metrics::default(),
            recent_steps: Default::default(),
        })
    }

    pub async fn pass(&mut self) -> Outcome {
        self.host.watcher.drain();
        let mut outcome = match self.observe().await {
            Ok((os, settings)) => self.converge(&os, &settings).await,
            Err(finding) => {
                let mut status = self.last_planned.facts();
                status.report(State::Waiting, &finding);
                Outcome {
                    failed: true,
                    ..Outcome::idle(status)
                }
            }
        };
        self.metrics.failures += u64::from(outcome.failed);
        match &self.adopted {
            Some(adopted) => adopted.report(&mut outcome.status),
            // Most mistakes show without the host's settings.
            None => adopt(&self.sources, self.store, &Settings::default(), None)
                .report_errors(&mut outcome.status),
        }
        outcome
    }

    async fn observe(&mut self) -> Result<(Os, Settings), Finding> {
        let os = match &self.os {
            Some(os) => os.clone(),
            None => self.os.insert(self.api.os().await?).clone(),
        };
        Ok((os, self.api.settings().await?))
    }

    async fn converge(&mut self, os: &Os, settings: &Settings) -> Outcome {
        let host = self.host;
        self.adopted
            .take_if(|adopted| adopted.depends_on_the_clock());
        let adopted = self
            .adopted
            .get_or_insert_with(|| adopt(&self.sources, self.store, settings, Some(os)));
        let Some(spec) = &adopted.spec else {
            return Outcome::idle(Status::default());
        };
        let seen = Observed { settings, os, host };
        let now = now(self.started);
        let plan = host
            .watcher
            .renewing(|| plan::plan(spec, &seen, &mut self.memory, now));
        self.last_planned = plan.status.clone();
        let mut outcome = Outcome {
            settling: plan.settling,
            recheck: plan.recheck,
            ..Outcome::idle(plan.status)
        };
        // A full disk must not stop credentials, so most steps go ahead without it.
        let saved = if self.memory.must_precede(&plan.steps) {
            self.save_state()
        } else {
            Ok(())
        };
        for step in &plan.steps {
            match self.execute(step, settings, &saved).await {
                Ok(()) => {
                    self.memory.succeeded(step);
                    outcome.progressed = true;
                }
                Err(finding) => {
                    self.memory.failed(step, &finding, now);
                    outcome.status.report(State::Degraded, &finding);
                    outcome.failed = true;
                }
            }
        }
        outcome.repeated = outcome.progressed && self.recent_steps.contains(&plan.steps);
        self.recent_steps = [plan.steps, std::mem::take(&mut self.recent_steps[0])];
        if let Err(finding) = self.save_state().and(self.keep_user_data()) {
            outcome.status.warn(&finding);
        }
        if !outcome.progressed {
            // If this fails, the next pass tries again.
            let _ = self.api.drop_leftovers().await;
        }
        outcome
    }

    fn keep_user_data(&mut self) -> Result<(), Finding> {
        if let Some(adopted) = &mut self.adopted
            && let Some(bytes) = &adopted.to_keep
        {
            self.store
                .save_bytes(stored::LAST_VALID, bytes.expose().clone())?;
            adopted.to_keep = None;
        }
        Ok(())
    }

    fn save_state(&mut self) -> Result<(), Finding> {
        if self.saved != self.memory.stored {
            self.store.save(stored::STATE, &self.memory.stored)?;
            self.saved = self.memory.stored.clone();
        }
        Ok(())
    }

    async fn execute(
        &mut self,
        step: &Step,
        settings: &Settings,
        saved: &Result<(), Finding>,
    ) -> Result<(), Finding> {
        match step {
            Step::Write(files) => self.write(files),
            Step::Append(path, data) => {
                saved.clone()?;
                self.write(&[(path.clone(), data.clone())])
            }
            Step::Commit(changes) => self.api.commit(changes).await,
            Step::Reapply(key) => self.api.reapply(key).await,
            Step::RestartControl => {
                saved.clone()?;
                self.api.reapply(CONTROL_ENABLED).await
            }
            Step::Unlink(path) => self
                .host
                .remove_link(path)
                .map_err(|error| write_failed(path, &error)),
            Step::Ask(question) => {
                let answer = Net::new(settings, self.host, NETWORK_DEADLINE)
                    .answer(question)
                    .await;
                self.metrics.failures += u64::from(answer.is_failure());
                self.memory.answered(answer, now(self.started));
                Ok(())
            }
        }
    }

    pub fn write_metrics(&mut self, status: &mut Status) {
        let spec = self
            .adopted
            .as_ref()
            .and_then(|adopted| adopted.spec.as_ref());
        let Some(path) = spec.and_then(|spec| spec.options.metrics_file.clone()) else {
            return;
        };
        let text = self.metrics.text(status);
        if self.host.file(&path).text() != text
            && let Err(finding) = self.write(&[(path, FileData::new(text, 0o644))])
        {
            status.warn(&finding);
        }
    }

    fn write(&self, files: &[(HostPath, FileData)]) -> Result<(), Finding> {
        match (self.host.write_all(files), files.last()) {
            (Err(error), Some((path, _))) => Err(write_failed(path, &error)),
            _ => Ok(()),
        }
    }
}
