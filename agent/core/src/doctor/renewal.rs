//! Whether a node that enrolls can get its next certificate. No token is spent, and nothing is signed.

use super::START_THE_AGENT;
use super::checks::{Check, Checks, Outcome, fail, pass, warn};
use crate::aws::Reply;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::settings::Settings;
use crate::enrollment::{Enroller, Held, Holdings};
use crate::finding::Code;
use crate::machine::Directory;
use crate::network::{CallError, Exchange};
use crate::status::Status;
use jiff::Timestamp;

pub struct RenewalSurvey<'a> {
    enroller: Enroller,
    held: &'a Holdings,
    now: Timestamp,
}

impl<'a> RenewalSurvey<'a> {
    /// `None` unless the node's user-data enrolls.
    pub fn new(
        directory: &'a Directory,
        live: &Settings,
        host: &dyn HostView,
        now: Timestamp,
    ) -> Option<Self> {
        let (enroller, held) = directory.enrollment(live, host, now)?;
        Some(Self {
            enroller,
            held,
            now,
        })
    }

    pub fn question(&self) -> Exchange {
        self.enroller.asked.vault.health()
    }

    /// Puts its checks before that of the certificate, whose absence they may explain.
    pub fn check(
        &self,
        answer: Result<Reply, CallError>,
        agent: Option<&Status>,
        all: &mut Vec<Check>,
    ) {
        let (vault, mut checks) = (&self.enroller.asked.vault, Checks::default());
        let current = self.held.current(&self.enroller.name, self.now);
        // A node does without its CA until the last quarter of its certificate's life.
        let is_urgent = current.is_none_or(|its| its.is_in_last_quarter(self.now));
        let weighed = |outcome: Outcome| {
            if is_urgent {
                outcome.failed()
            } else {
                outcome.at_most_a_warning()
            }
        };
        let ca = checks.run("ca", &[], || {
            let health = answer.and_then(|reply| vault.read_health(&reply, self.now));
            health.map_err(|why| weighed(why.finding().into()))?;
            Ok(pass(format!(
                "{} is trusted, unsealed and on time",
                vault.url
            )))
        });
        checks.run("renewal", &[&ca], || {
            if let Some(problem) = self.enroller.token_problem(self.held, self.now) {
                return Err((&problem).into());
            }
            let agent = agent.ok_or_else(|| {
                weighed(warn(
                    "only the agent renews, and it is not running",
                    START_THE_AGENT,
                ))
            })?;
            let mut lines = agent
                .reason
                .lines()
                .chain(agent.warnings.iter().map(String::as_str));
            let codes = [Code::RenewalFailing, Code::TokenSpent];
            if let Some(line) =
                lines.find(|line| codes.iter().any(|code| line.starts_with(code.name())))
            {
                let (detail, remedy) = line.rsplit_once("; ").unwrap_or((line, ""));
                return Err(weighed(warn(detail, remedy)));
            }
            let due_at = current.map(Held::renew_at).ok_or_else(|| {
                fail(
                    "the agent has no certificate yet",
                    "wait a few seconds, and read the console",
                )
            })?;
            Ok(pass(format!("the next one is due at {due_at}")))
        });
        let at = all
            .iter()
            .position(|check| check.name == "certificate")
            .unwrap_or(all.len());
        all.splice(at..at, checks.done);
    }
}
