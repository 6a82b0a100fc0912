//! Ctrl-C, SIGTERM and a hang-up, for a command that must tidy the cluster up before it ends.

use crate::platform::{self, Signal};
use std::future::poll_fn;
use std::task::Poll;

pub struct Interrupts(Vec<Signal>);

impl Interrupts {
    pub fn listen() -> std::io::Result<Self> {
        platform::listen().map(Self)
    }

    pub async fn next(&mut self) {
        poll_fn(|context| {
            match self
                .0
                .iter_mut()
                .any(|signal| signal.poll_recv(context).is_ready())
            {
                true => Poll::Ready(()),
                false => Poll::Pending,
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
