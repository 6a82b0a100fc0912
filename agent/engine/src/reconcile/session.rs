//! Roles Anywhere sessions of the agent's own. They supply keys, and they are how a pair is tried.

use super::memory::Session;
use super::pass::Pass;
use super::pod_identity;
use super::remote::{Pace, ROUTINE, URGENT};
use crate::calls::Call;
use crate::store::record::Refused;
use crate::store::state::CredentialTimes;
use hybrid_core::aws::Service;
use hybrid_core::aws::session::SessionRequest;
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::settings::CREDENTIALS;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::pki::Certificate;
use hybrid_core::secret::fingerprint;
use jiff::{SignedDuration, Timestamp};
use std::time::Duration;

/// Half of it must outlast the 14 minutes for which kubelet keeps a token.
const SHORTEST_SAFE_LIFE: SignedDuration = SignedDuration::from_secs(30 * 60 - 10);
/// A little more than half of a usual session, so that its refresh serves as the check.
const BETWEEN_CHECKS: Duration = Duration::from_mins(30);
const REFUSALS_KEPT: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Something uses the session's keys, so they are kept fresh.
    Keys,
    /// A change waits for AWS's verdict.
    Trial,
    /// The pair is in use, and is tried now and then.
    Check,
}

pub enum SessionVerdict {
    Pending,
    Granted,
    Refused(Finding),
    Unanswered(Finding),
}

pub struct Standing {
    /// The latest session, which may have expired.
    pub keys: Option<Issued>,
    pub verdict: SessionVerdict,
    /// Why the last call failed.
    pub failure: Option<Finding>,
    pub keeps_failing: bool,
}

/// Calls `CreateSession` as often as the need asks, and says what has come of it so far.
pub fn keep(pass: &mut Pass, request: &SessionRequest, need: Need) -> Standing {
    let subject = request.fingerprint();
    // A pair that has just passed its trial is asked about again in the same pass.
    let earlier = pass
        .earlier_sessions
        .remove(&subject)
        .or_else(|| pass.memory.sessions.remove(&subject));
    let mut session = earlier.unwrap_or_else(|| from_before_restart(pass, request, need));
    remember_refusal(pass, request, session.refusal.is_some());

    let keys = session.remote.value.clone();
    let is_fresh = keys
        .as_ref()
        .is_some_and(|keys| (keys.retrieved_at..refresh_at(keys)).contains(&pass.now.wall));
    if let (Some(keys), Need::Keys) = (&keys, need) {
        pass.store.state.session = Some((CredentialTimes::of(keys), subject.clone()));
        pass.recheck_at(refresh_at(keys));
        warn_if_short(pass, keys);
    }
    let due = if need == Need::Keys && !is_fresh {
        session.remote.due(URGENT.first, URGENT)
    } else {
        let is_awaited = need == Need::Trial || session.refusal.is_some();
        let (life, pace) = between_checks(pass, keys.as_ref());
        let pace = if is_awaited { URGENT } else { pace };
        session.remote.due(life, pace)
    };
    session.keeps_keys = is_fresh;
    pass.call(due, Call::CreateSession(request.clone().into()));

    let failure = session.remote.finding();
    let verdict = match (session.refusal.clone(), failure.clone()) {
        (Some(refusal), _) => SessionVerdict::Refused(refusal),
        (None, Some(failure)) => SessionVerdict::Unanswered(failure),
        (None, None) if session.remote.has_ended() => SessionVerdict::Granted,
        (None, None) => SessionVerdict::Pending,
    };
    let keeps_failing = session.remote.keeps_failing();
    pass.memory.sessions.insert(subject, session);
    Standing {
        keys,
        verdict,
        failure,
        keeps_failing,
    }
}

/// Reports are signed with the keys of the last check, so those should not run out.
fn between_checks(pass: &Pass, keys: Option<&Issued>) -> (Duration, Pace) {
    const SOON: Duration = Duration::from_mins(5);
    if !pass.memory.reports {
        return (BETWEEN_CHECKS, ROUTINE);
    }
    let life = keys.map_or(BETWEEN_CHECKS, |keys| {
        keys.expires_at
            .duration_since(keys.retrieved_at)
            .unsigned_abs()
            .mul_f64(0.55)
    });
    (
        life.clamp(SOON, BETWEEN_CHECKS),
        Pace {
            while_unreachable: SOON,
            ..ROUTINE
        },
    )
}

/// A little before half of its life. The jitter comes from the keys, so that it is the same at
/// each pass and differs across a fleet.
fn refresh_at(session: &Issued) -> Timestamp {
    let life = session.expires_at.duration_since(session.retrieved_at);
    let jitter = u8::from_str_radix(&session.keys.fingerprint()[..2], 16).unwrap_or(0);
    session.expires_at - life.mul_f64(0.51 + f64::from(jitter) / 255.0 * 0.04)
}

fn warn_if_short(pass: &mut Pass, session: &Issued) {
    if session.expires_at.duration_since(session.retrieved_at) < SHORTEST_SAFE_LIFE {
        pass.report(Code::ShortSession.at(
            "the Roles Anywhere profile",
            "its sessions last under 30 minutes, and kubelet keeps a token for 14, so some requests may fail",
            "raise the profile's session duration, and the helper's --session-duration",
        ));
    }
}

/// Otherwise a restart during an outage would take a pair that is known to be bad for a good one.
fn remember_refusal(pass: &mut Pass, request: &SessionRequest, is_refused: bool) {
    let refused = &mut pass.store.record.refused;
    if !is_refused {
        refused.retain(|refusal| !refusal.is_of(request));
    } else if !refused.iter().any(|refusal| refusal.is_of(request)) {
        refused.insert(0, Refused::of(request));
        refused.truncate(REFUSALS_KEPT);
    }
}

/// Whether AWS refused this very request when it last answered it.
pub fn is_refused(pass: &Pass, request: &SessionRequest) -> bool {
    let refused = &pass.store.record.refused;
    refused.iter().any(|refusal| refusal.is_of(request))
}

/// Whether AWS has refused the certificate, under whatever name or role.
pub fn has_refused_certificate(pass: &Pass, leaf: &Certificate) -> bool {
    let certificate = fingerprint(&leaf.der);
    pass.store
        .record
        .refused
        .iter()
        .any(|refusal| refusal.certificate == certificate)
}

fn from_before_restart(pass: &Pass, request: &SessionRequest, need: Need) -> Session {
    let mut session = Session::default();
    let was_refused = is_refused(pass, request);
    session.refusal = was_refused.then(|| {
        let cause = "AWS refused this pair before the agent restarted, and has not answered since";
        Code::AwsRefused.at(Service::RolesAnywhere, cause, "run `hybrid-agent doctor`")
    });
    // Only the pair in use has its session stored, which is how one of an earlier release is known.
    let is_for_request = |stored: &str| {
        stored == request.fingerprint()
            || (need == Need::Keys && SessionRequest::is_earlier_fingerprint(stored))
    };
    let stored = pass.store.state.session.as_ref();
    if let Some((times, _)) = stored.filter(|(_, stored)| is_for_request(stored)) {
        // Pod Identity's copy may be the older, and must not displace kubelet's.
        let keys = Keys::read(pass.settings.decoded(CREDENTIALS).expose())
            .or_else(|| pod_identity::keys(pass));
        session.remote.value = keys.filter(|keys| times.covers(keys)).map(|keys| Issued {
            keys,
            retrieved_at: times.retrieved_at,
            expires_at: times.expires_at,
        });
    }
    session
}
