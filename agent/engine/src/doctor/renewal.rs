//! Whether a node that enrolls can get its next certificate. No token is spent, and nothing is signed.

use super::START_THE_AGENT;
use super::checks::{Check, Checks, fail, pass, warn};
use crate::enrollment::Enroller;
use hybrid_core::finding::Code;
use hybrid_core::protocol::status::Status;

pub fn check(checks: &mut Checks) {
    let (survey, evidence) = (checks.survey, checks.evidence);
    let (Some(enroller), Some(answer)) = (Enroller::of(&survey.spec), &evidence.vault) else {
        return;
    };
    let (vault, held, now) = (&enroller.asked.vault, &survey.store.enrollment, survey.now);
    let current = held.current(&enroller.name, now);
    // A node does without its CA until the last quarter of its certificate's life.
    let is_urgent = current.is_none_or(|current| current.is_in_last_quarter(now));
    let weighed = |outcome: Check| {
        if is_urgent {
            outcome.failed()
        } else {
            outcome.at_most_a_warning()
        }
    };
    let ca = checks.run("ca", &[], |_, _| {
        let health = answer
            .clone()
            .and_then(|reply| vault.read_health(&reply, now));
        health.map_err(|why| weighed(why.finding().into()))?;
        Ok(pass(format!(
            "{} is trusted, unsealed and on time",
            vault.url
        )))
    });
    checks.run("renewal", &[&ca], |_, _| {
        if let Some(problem) = enroller.token_problem(held, now) {
            return Err((&problem).into());
        }
        let stopped = || {
            weighed(warn(
                "only the agent renews, and it is not running",
                START_THE_AGENT,
            ))
        };
        if let Some(failure) = failure(evidence.agent.as_ref().ok_or_else(stopped)?) {
            return Err(weighed(failure));
        }
        let current = current.ok_or_else(|| {
            fail(
                "the agent has no certificate yet",
                "wait a few seconds, and read the console",
            )
        })?;
        Ok(pass(format!(
            "the next one is due at {}",
            current.renew_at()
        )))
    });
}

/// What the running agent has recorded of a renewal that fails.
fn failure(agent: &Status) -> Option<Check> {
    let mut lines = agent
        .reason
        .lines()
        .chain(agent.warnings.iter().map(String::as_str));
    let codes = [Code::RenewalFailing, Code::TokenSpent];
    let line = lines.find(|line| codes.iter().any(|code| line.starts_with(code.name())))?;
    let (detail, remedy) = line.rsplit_once("; ").unwrap_or((line, ""));
    Some(warn(detail, remedy))
}
