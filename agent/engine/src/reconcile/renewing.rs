//! What a node that enrolls remembers between passes.

use super::remote::Remote;
use crate::calls::Response;
use crate::enrollment::{Enroller, Holdings};
use crate::timing::Now;
use hybrid_core::http::CallError;

#[derive(Default)]
pub struct Renewing {
    /// `None` unless user-data enrolls.
    pub enroller: Option<Enroller>,
    pub holdings: Holdings,
    /// Those on disk. A pair is used only from there, so that no restart goes back to an older one.
    pub stored: Holdings,
    /// How the last conversation with the CA ended.
    pub(super) attempt: Remote<()>,
}

impl Renewing {
    pub(super) fn answered(&mut self, result: Result<Response, CallError>, now: Now) {
        let reply = result.map(|response| match response {
            Response::Ca(reply) => reply,
            _ => Default::default(),
        });
        let enroller = self.enroller.as_mut();
        if let Some(end) =
            enroller.and_then(|its| its.answered(reply, &mut self.holdings, now.wall))
        {
            self.attempt.record(end, now);
        }
    }
}
