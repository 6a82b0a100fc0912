//! `hybrid-agent run`: the loop of the agent or of its guard, until a signal ends it.

use crate::api::{OF_AGENT, OF_GUARD};
use crate::driver::Driver;
use crate::host::{Host, lock};
use crate::{EXIT_INVALID, EXIT_WAITING};
use hybrid_core::protocol::status::State;
use hybrid_engine::agent::Agent;
use hybrid_engine::update::guard::Guard;
use nix::sys::signal::{SigSet, Signal};
use std::{path::Path, process::ExitCode, time::Duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

pub async fn run(
    host: &Host,
    container: &str,
    once: bool,
    host_root: Option<&Path>,
) -> anyhow::Result<ExitCode> {
    // The library loses a signal that comes while it sets the handler up, so they wait meanwhile.
    let ending = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    ending.thread_block()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    ending.thread_unblock()?;
    let stopped = ExitCode::from(if once { EXIT_WAITING } else { 0 });
    let work = async {
        match Guard::new(container, host) {
            Some(guard) => {
                Driver::new(Box::new(guard), OF_GUARD, host, container, host_root)?
                    .run()
                    .await
            }
            None => drive(host, container, once, host_root).await,
        }
    };
    // Any action may be cut short: the next start is just another pass.
    tokio::select! {
        state = work => state.map(exit_code),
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

async fn drive(
    host: &Host,
    container: &str,
    once: bool,
    host_root: Option<&Path>,
) -> anyhow::Result<State> {
    // Two agents would race for the same files. If the lock cannot even be made, as on a full
    // disk, this one goes on without it.
    let mut lock = lock::take(host, container);
    if matches!(lock, Ok(None)) {
        tracing::warn!("hybrid-agent: another agent is running here; ask it with `status`");
        if once {
            return Ok(State::Waiting);
        }
    }
    while matches!(lock, Ok(None)) {
        sleep(Duration::from_secs(1)).await;
        lock = lock::take(host, container);
    }
    host.watcher.start();
    let agent = Agent::new(container, host);
    let agent = if once { agent.once() } else { agent };
    Driver::new(Box::new(agent), OF_AGENT, host, container, host_root)?
        .run()
        .await
}
