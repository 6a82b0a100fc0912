//! Ctrl-C, SIGTERM and a hang-up, for a command that must tidy the cluster up before it ends.

use std::future::poll_fn;
use std::task::Poll;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts(Vec<Signal>);

/// `nohup` asks a program to outlive its terminal, which listening for the hang-up would undo.
/// Only Linux tells that without `unsafe`.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & (1 << (kind.as_raw_value() - 1)) != 0)
}

impl Interrupts {
    pub fn listen() -> std::io::Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        kinds.extend(Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind)));
        let signals: std::io::Result<_> = kinds.into_iter().map(signal).collect();
        signals.map(Self)
    }

    pub async fn next(&mut self) {
        poll_fn(|context| {
            let mut polls = self.0.iter_mut().map(|signal| signal.poll_recv(context));
            if polls.any(|poll| poll.is_ready()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Gives the work up at a signal.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            () = self.next() => anyhow::bail!("interrupted"),
            result = work => Ok(result),
        }
    }

    /// For between two writes, since one that is given up could land after the tidy-up.
    pub async fn go_on(&mut self) -> anyhow::Result<()> {
        self.during(async {}).await
    }
}
