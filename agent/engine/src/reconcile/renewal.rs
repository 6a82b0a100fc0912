//! The pair of a node that enrolls. A new one is proved with AWS, and the rest of a pass then
//! takes it as it would take one from user-data.

use super::choice;
use super::pass::Pass;
use super::remote::{Pace, Remote};
use super::renewing::Renewing;
use super::session::{self, Need, Verdict};
use crate::calls::Call;
use crate::enrollment::{Enroller, Held, Holdings};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::identity::claim::Claim;
use hybrid_core::pki::Pair;
use hybrid_core::protocol::status::{Renewal, State};
use hybrid_core::spec::Spec;
use hybrid_core::vault::reword;
use std::time::Duration;

/// The spec with the pair that the node is to use, if it has one.
pub fn with_pair(pass: &Pass) -> Option<Spec> {
    let Renewing {
        enroller, stored, ..
    } = &pass.memory.renewing;
    let (name, now) = (&enroller.as_ref()?.name, pass.now.wall);
    let held = stored.current(name, now).or_else(|| {
        let candidate = stored.candidate(name, now);
        // An unproved pair replaces nothing that works.
        match Claim::in_use(pass.settings, pass.host).filter(|its| choice::still_works(pass, its)) {
            Some(working) => {
                let in_use = working.certified()?.pair.as_ref().ok()?;
                candidate.filter(|its| its.pair.leaf == in_use.leaf)
            }
            None => candidate.or(stored.current.as_ref().filter(|its| its.is_for(name))),
        }
    })?;
    Some(holding(pass.spec, &held.pair))
}

fn holding(spec: &Spec, pair: &Pair) -> Spec {
    Spec {
        pair: Some(pair.clone()),
        ..spec.clone()
    }
}

pub fn reconcile(pass: &mut Pass) {
    let mut renewing = std::mem::take(&mut pass.memory.renewing);
    let Renewing {
        enroller,
        holdings,
        stored,
        attempt,
    } = &mut renewing;
    if let Some(enroller) = enroller {
        holdings.follow(&enroller.asked.vault.fingerprint());
        let of_aws = prove(pass, enroller, holdings, stored);
        let of_ca = talk(pass, enroller, holdings, stored, attempt);
        let is_refusal =
            enroller.is_candidate_refused || matches!(of_ca, Some(CallError::Refused(_)));
        // A pass whose write succeeds is followed by another, so this shows only if that fails.
        let of_disk = (holdings != stored).then(|| {
            Code::RenewalFailing.at(
                "the node's disk",
                "its keys cannot be stored",
                "free some space",
            )
        });
        let failure = of_disk.or(of_ca.map(Finding::from)).or(of_aws);
        judge(
            pass,
            enroller,
            stored,
            enroller.token_problem(holdings, pass.now.wall),
            failure,
            is_refusal,
        );
    } else {
        holdings.forget_expired(pass.now.wall);
    }
    pass.memory.renewing = renewing;
}

/// Gives the reason why the candidate is not proved, if AWS has given one.
fn prove(
    pass: &mut Pass,
    enroller: &mut Enroller,
    holdings: &mut Holdings,
    stored: &Holdings,
) -> Option<Finding> {
    let candidate = stored
        .candidate(&enroller.name, pass.now.wall)
        .filter(|its| holdings.candidate.as_ref() == Some(its))?;
    if pass.now.wall < candidate.pair.leaf.not_before {
        pass.recheck_at(candidate.pair.leaf.not_before);
        return None;
    }
    let live = pass.memory.record.before_ssm(pass.settings);
    let claim = Claim::wanted(&holding(pass.spec, &candidate.pair), &live, pass.host).ok()?;
    let verdict = match &claim.certified()?.request {
        Ok(request) => session::keep(pass, request, Need::Trial).verdict,
        Err(finding) => return Some(finding.clone()),
    };
    enroller.is_candidate_refused = matches!(verdict, Verdict::Refused(_));
    match verdict {
        Verdict::Pending => None,
        Verdict::Granted => {
            holdings.current = holdings.candidate.take();
            None
        }
        Verdict::Refused(why) | Verdict::Unanswered(why) => {
            let cause = format!("it is not proved with AWS: {}", why.problem());
            Some(Code::RenewalFailing.at("the new certificate", cause, why.remedy))
        }
    }
}

/// Gives the last failure, while there is something to try again.
fn talk(
    pass: &mut Pass,
    enroller: &mut Enroller,
    holdings: &Holdings,
    stored: &Holdings,
    attempt: &mut Remote<()>,
) -> Option<CallError> {
    let (now, is_stored) = (pass.now, holdings == stored);
    if enroller.has_business(holdings, now.wall) {
        let at_most = |usual, parts| enroller.at_most(usual, parts, holdings);
        let (first, most) = match attempt.failure {
            Some(CallError::Refused(_)) => (
                at_most(Duration::from_hours(1), 10),
                at_most(Duration::from_hours(1), 10),
            ),
            _ => (
                at_most(Duration::from_secs(10), 20),
                at_most(Duration::from_mins(15), 20),
            ),
        };
        let pace = Pace {
            first,
            while_unreachable: most,
            while_answered: most,
        };
        match attempt.due(first, pace).saturating_sub(now.elapsed) {
            // What cannot be stored would be asked for in vain.
            Duration::ZERO if is_stored => enroller.begin(),
            Duration::ZERO => {}
            delay => pass.recheck_in(delay),
        }
    } else if !enroller.is_talking() {
        attempt.failure = None;
    }
    let moments = [
        enroller.due_at(holdings, now.wall),
        holdings.login.as_ref().map(Held::renew_at),
    ];
    moments
        .into_iter()
        .flatten()
        .for_each(|at| pass.recheck_at(at));
    pass.plan.calls.extend(
        enroller
            .request(is_stored)
            .map(|exchange| Call::AskCa(exchange.into())),
    );
    attempt.failure.clone()
}

fn judge(
    pass: &mut Pass,
    enroller: &Enroller,
    stored: &Holdings,
    of_token: Option<Finding>,
    failure: Option<Finding>,
    is_refusal: bool,
) {
    let now = pass.now.wall;
    // Settings of Vault are proved once both certificates have come by them.
    let is_login_proved = stored
        .login
        .as_ref()
        .is_some_and(|its| enroller.is_source_of(its));
    let current = stored
        .current(&enroller.name, now)
        .filter(|its| is_login_proved && enroller.is_source_of(its));
    let failure = failure.map(|why| Code::RenewalFailing.at(why.place, why.cause, why.remedy));
    let health = &mut pass.plan.health;
    let failing = match (of_token, failure, current) {
        (Some(finding), ..) | (None, Some(finding), None) => {
            health.worsen(State::Degraded, finding);
            true
        }
        (None, None, None) => {
            let cause = "the agent is getting a certificate from it, and will prove that with AWS";
            let remedy = "wait a few seconds, and run `hybrid-agent doctor` if this lasts";
            health.report(Code::Enrolling.at(
                format!("the CA at {}", enroller.asked.vault.url),
                cause,
                remedy,
            ));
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
            let is_late = now.duration_since(since).unsigned_abs()
                >= enroller.at_most(Duration::from_hours(6), 10, stored);
            if is_last_quarter {
                health.worsen(State::Degraded, finding);
            } else if is_late || is_refusal {
                health.warn(finding);
            }
            is_last_quarter || is_late || is_refusal
        }
    };
    health.renewal = Some(Renewal {
        due_at: current.map(Held::renew_at),
        recoverable_until: stored
            .login(&enroller.name, now)
            .map(|its| its.pair.leaf.not_after),
        failing,
    });
}

/// Takes out or rewords what the rest of the pass has said of a pair that someone would supply.
pub fn conclude(pass: &mut Pass) {
    let health = &mut pass.plan.health;
    if let Some(renewal) = &health.renewal {
        health
            .warnings
            .retain(|its| renewal.failing || !its.is(Code::CertificateExpiring));
        health.reasons.retain(|its| !its.is(Code::NoPair));
        health
            .reasons
            .iter_mut()
            .chain(&mut health.warnings)
            .for_each(reword);
    }
}
