//! What a driver runs, and what it is asked to do.

use crate::action::Action;
use crate::calls::{Call, Response};
use crate::timing::Now;
use hybrid_core::bottlerocket::host::{HostView, Os};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::Finding;
use hybrid_core::http::CallError;
use hybrid_core::protocol::status::State;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Debug)]
pub enum Next {
    /// Read the host's settings, and call [`Program::pass`].
    Pass,
    /// Do this, and call [`Program::finished`].
    Act(Action),
    /// Start this call, and go on without waiting. Its end goes to [`Program::answered`].
    Start(Call),
    Log(Level, String),
    /// Wait this long, or until a call ends or a watched file changes.
    Sleep(Duration),
    /// The same, whatever the files do.
    Pause(Duration),
    /// Only for an agent that was made to run once.
    Exit(State),
}

/// What a driver runs: the agent, or the guard of an update.
pub trait Program {
    fn pass(&mut self, api: Result<(&Os, &Settings), Finding>, host: &dyn HostView, now: Now);
    fn next(&mut self, now: Now) -> Next;
    fn finished(&mut self, result: Result<(), Finding>, now: Now);
    /// The commit that is about to be [`Program::finished`] has put a secret in the host's journal.
    fn secret_was_logged(&mut self, warning: Finding);
    fn answered(&mut self, call: &Call, result: Result<Response, CallError>, now: Now);
}
