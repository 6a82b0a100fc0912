//! Ctrl-C and SIGTERM, for a command that must tidy the cluster up before it ends.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
