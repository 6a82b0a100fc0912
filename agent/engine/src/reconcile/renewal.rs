//! Keeps the pair of a node that enrolls fresh. A new one is proved with AWS before it is used.

use super::pass::Pass;
use super::remote::Pace;
use hybrid_core::identity::certified::left_to_renewal;

use super::session::{self, Need, SessionVerdict};
use crate::calls::Call;
use crate::enrollment::{Enroller, IssuedPair};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::identity::claim::Claim;
use hybrid_core::protocol::status::{Renewal, State};
use std::time::Duration;

const HOUR: Duration = Duration::from_hours(1);

pub fn reconcile(pass: &mut Pass, claim: &Claim) {
    let now = pass.now.wall;
    let Some(mut enroller) = pass.memory.enroller.take() else {
        return pass.store.enrollment.forget_expired(now);
    };
    pass.store
        .enrollment
        .follow(&enroller.asked.vault.fingerprint());
    let of_aws = prove(pass, &mut enroller);
    let of_ca = request_certificate(pass, &mut enroller);
    let is_refusal = enroller.is_candidate_refused || matches!(of_ca, Some(CallError::Refused(_)));
    // A pass whose write succeeds is followed by another, so this shows only if that fails.
    let of_disk = (!pass.store.enrollment.is_saved()).then(|| {
        let cause = "its keys cannot be stored";
        Code::RenewalFailing.at("the node's disk", cause, "free some space")
    });
    let failure = of_disk.or(of_ca.map(Finding::from)).or(of_aws);
    if judge(pass, &enroller, failure, is_refusal)
        && let Some(certified) = claim.certified()
        && let Ok(leaf) = &certified.leaf
        && let Some(expiring) = leaf.expiring(now, &certified.place())
    {
        pass.warn(left_to_renewal(expiring));
    }
    pass.memory.enroller = Some(enroller);
}

/// Gives the reason why the candidate is not proved, if AWS has given one.
fn prove(pass: &mut Pass, enroller: &mut Enroller) -> Option<Finding> {
    let enrollment = &pass.store.enrollment;
    let stored = enrollment.saved.candidate(&enroller.name, pass.now.wall);
    let candidate = stored.filter(|stored| enrollment.candidate.as_ref() == Some(stored))?;
    if pass.now.wall < candidate.pair.leaf.not_before {
        pass.recheck_at(candidate.pair.leaf.not_before);
        return None;
    }
    let live = pass.store.record.before_ssm(pass.settings);
    let claim = Claim::holding(Some(&candidate.pair), pass.spec, &live, pass.host).ok()?;
    let verdict = match &claim.certified()?.request {
        Ok(request) => session::keep(pass, request, Need::Trial).verdict,
        Err(finding) => return Some(finding.clone()),
    };
    enroller.is_candidate_refused = matches!(verdict, SessionVerdict::Refused(_));
    match verdict {
        SessionVerdict::Pending => None,
        SessionVerdict::Granted => {
            pass.store.enrollment.current = pass.store.enrollment.candidate.take();
            None
        }
        SessionVerdict::Refused(why) | SessionVerdict::Unanswered(why) => {
            let cause = format!("it is not proved with AWS: {}", why.problem());
            Some(Code::RenewalFailing.at("the new certificate", cause, why.remedy))
        }
    }
}

/// Gives the last failure, while there is something to try again.
fn request_certificate(pass: &mut Pass, enroller: &mut Enroller) -> Option<CallError> {
    let (now, enrollment) = (pass.now, &pass.store.enrollment);
    let is_stored = enrollment.is_saved();
    let moments = [
        enroller.due_at(enrollment, now.wall),
        enrollment.login.as_ref().map(IssuedPair::renew_at),
    ];
    if enroller.needs_request(enrollment, now.wall) {
        let at_most = |usual, parts| enroller.at_most(usual, parts, enrollment);
        let (first, most) = match pass.memory.renewal.failure {
            Some(CallError::Refused(_)) => (at_most(HOUR, 10), at_most(HOUR, 10)),
            _ => (at_most(Duration::from_secs(10), 20), at_most(HOUR / 4, 20)),
        };
        let pace = Pace::doubling(first, most);
        match pass
            .memory
            .renewal
            .due(first, pace)
            .saturating_sub(now.elapsed)
        {
            // What cannot be stored would be asked for in vain.
            Duration::ZERO if is_stored => enroller.begin(),
            Duration::ZERO => {}
            delay => pass.recheck_in(delay),
        }
    } else if !enroller.is_talking() {
        pass.memory.renewal.failure = None;
    }
    moments
        .into_iter()
        .flatten()
        .for_each(|at| pass.recheck_at(at));
    let request = enroller.request(is_stored);
    pass.plan
        .calls
        .extend(request.map(|request| Call::AskCa(request.into())));
    pass.memory.renewal.failure.clone()
}

/// Puts the renewal into the node's health, and says whether it is failing.
fn judge(pass: &mut Pass, enroller: &Enroller, failure: Option<Finding>, is_refusal: bool) -> bool {
    let (now, stored) = (pass.now.wall, &pass.store.enrollment.saved);
    let of_token = enroller.token_problem(&pass.store.enrollment, now);
    // Settings of Vault are proved once both certificates have come by them.
    let is_login_proved = stored
        .login
        .as_ref()
        .is_some_and(|login| enroller.is_source_of(login));
    let current = stored
        .current(&enroller.name, now)
        .filter(|issued| is_login_proved && enroller.is_source_of(issued));
    let failure = failure.map(|why| Code::RenewalFailing.at(why.place, why.cause, why.remedy));
    let health = &mut pass.plan.health;
    let failing = match (of_token, failure, current) {
        (Some(finding), ..) | (None, Some(finding), None) => {
            health.worsen(State::Degraded, finding);
            true
        }
        (None, None, None) => {
            health.report(enroller.asked.vault.enrolling());
            false
        }
        (None, None, Some(_)) => false,
        (None, Some(finding), Some(current)) => {
            let is_last_quarter = current.is_in_last_quarter(now);
            // Only the login certificate may be what is due.
            let since = if now >= current.renew_at() {
                current.renew_at()
            } else {
                current.obtained_at
            };
            let is_late =
                now.duration_since(since).unsigned_abs() >= enroller.at_most(HOUR * 6, 10, stored);
            if is_last_quarter {
                health.worsen(State::Degraded, finding);
            } else if is_late || is_refusal {
                health.warn(finding);
            }
            is_last_quarter || is_late || is_refusal
        }
    };
    health.renewal = Some(Renewal {
        due_at: current.map(IssuedPair::renew_at),
        recoverable_until: stored
            .login(&enroller.name, now)
            .map(|login| login.pair.leaf.not_after),
        failing,
    });
    failing
}
