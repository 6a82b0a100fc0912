//! `hybrid-agent run`: passes, and the waits between them.

use crate::agent::{Agent, Outcome};
use crate::{EXIT_INVALID, EXIT_WAITING, console, doctor, store::Store, timer::Timer};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::plan::backoff;
use hybrid_core::status::{State, Status};
use hybrid_core::stored;
use std::{fs::File, path::Path, process::ExitCode, time::Duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

const ONCE_PATIENCE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
/// More in a row means that something undoes the steps.
const MOST_REPEATS: u32 = 5;

pub async fn run(
    store: &Store<'_>,
    once: bool,
    host_root: Option<&Path>,
) -> anyhow::Result<ExitCode> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stopped = ExitCode::from(if once { EXIT_WAITING } else { 0 });
    let explain = async {
        if !once {
            doctor::unasked::until_joined(store, host_root).await;
        }
        std::future::pending().await
    };
    // Any step may be cut short: the next start is just another pass.
    tokio::select! {
        state = passes(store, once) => state.map(exit_code),
        never = explain => never,
        _ = terminate.recv() => Ok(stopped),
        _ = interrupt.recv() => Ok(stopped),
    }
}

fn exit_code(state: State) -> ExitCode {
    ExitCode::from(match state {
        State::Configured => 0,
        State::Waiting | State::Degraded => EXIT_WAITING,
        State::Invalid => EXIT_INVALID,
    })
}

/// Returns only under `once`.
async fn passes(store: &Store<'_>, once: bool) -> anyhow::Result<State> {
    let host = store.host;
    let Some(_lock) = exclude_others(store, once).await else {
        return Ok(State::Waiting);
    };
    if let Err(error) = host.watcher.start() {
        tracing::warn!("hybrid-agent: no inotify ({error}); changes are noticed within minutes");
    }
    let mut agent = Agent::new(store)?;
    let timer = Timer::new()?;
    let mut published = Published::default();
    let give_up = Instant::now() + ONCE_PATIENCE;
    let (mut repeats, mut failures) = (0, 0);
    loop {
        let mut outcome = agent.pass().await;
        repeats = if outcome.repeated { repeats + 1 } else { 0 };
        if outcome.progressed && repeats < MOST_REPEATS {
            continue;
        } else if outcome.progressed {
            outcome.status.report(State::Degraded, &not_converging());
            outcome.failed = true;
        }
        let patient = outcome.settling && (!once || Instant::now() < give_up);
        // A routine apply is no change of state, and what it brings is not yet true.
        if !(patient && outcome.status.state == State::Configured) {
            agent.write_metrics(&mut outcome.status);
            published.update(store, &outcome.status);
        }
        if once && !patient {
            return Ok(outcome.status.state);
        }
        failures = if outcome.failed { failures + 1 } else { 0 };
        let mut delay = pause(&outcome, failures);
        if once {
            delay = delay.min(give_up.saturating_duration_since(Instant::now()));
        }
        tokio::select! {
            slept = timer.sleep(delay) => slept?,
            () = host.watcher.changed(), if !outcome.progressed => {}
        }
    }
}

fn pause(outcome: &Outcome, failures: u32) -> Duration {
    match failures.checked_sub(1) {
        Some(attempt) => {
            backoff(FIRST_RETRY, SLOWEST_RETRY, attempt, fastrand::f64()).min(outcome.recheck)
        }
        None => outcome.recheck,
    }
}

/// Two agents would race for the same files. If the lock cannot even be made, as on a full disk,
/// this one goes on without it.
async fn exclude_others(store: &Store<'_>, once: bool) -> Option<Option<File>> {
    let mut announced = false;
    loop {
        match store.lock() {
            Ok(None) if announced => sleep(Duration::from_secs(1)).await,
            Ok(None) => {
                tracing::warn!("hybrid-agent: another agent is running here; ask it with `status`");
                if once {
                    return None;
                }
                announced = true;
            }
            lock => return Some(lock.ok().flatten()),
        }
    }
}

fn not_converging() -> Finding {
    let cause = "what the agent writes does not stay as written";
    let remedy = "stop whatever else changes its files or settings";
    Code::NotConverging.at("the host", cause, remedy)
}

#[derive(Default)]
struct Published {
    status: Option<Status>,
    unsaved: bool,
}

impl Published {
    fn update(&mut self, store: &Store, status: &Status) {
        if self.status.as_ref() == Some(status) && !self.unsaved {
            return;
        }
        console::announce(self.status.as_ref(), status);
        self.status = Some(status.clone());
        let saved = store.save(stored::STATUS, status);
        if let (Err(finding), false) = (&saved, self.unsaved) {
            tracing::warn!("hybrid-agent: {finding}");
        }
        self.unsaved = saved.is_err();
    }
}
