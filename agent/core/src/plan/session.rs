//! A Roles Anywhere session of the agent's own, kept fresh.

use super::pass::Pass;
use super::{Question, pod_identity};
use crate::aws::profile::{Issued, Keys};
use crate::aws::session::SessionRequest;
use crate::bottlerocket::settings::CREDENTIALS;
use crate::finding::Code;
use crate::stored::CredentialTimes;
use jiff::SignedDuration;

/// Half of it must outlast the 14 minutes for which kubelet keeps a token.
const SHORTEST_SAFE_LIFE: SignedDuration = SignedDuration::from_secs(30 * 60 - 10);

/// The latest session for this request, which may have expired.
pub fn keep_fresh(pass: &mut Pass, request: SessionRequest) -> Option<Issued> {
    let fingerprint = request.fingerprint();
    if pass.memory.session_request != fingerprint {
        pass.memory.session = Default::default();
        pass.memory.session.value = from_before_restart(pass, &fingerprint);
        pass.memory.session_request = fingerprint.clone();
    }
    let session = pass.memory.session.value.clone();
    let mut is_fresh = false;
    if let Some(session) = &session {
        let lease = CredentialTimes::of(session);
        let life = session.expires_at.duration_since(session.retrieved_at);
        // From the keys, so that it is the same at each pass and differs across a fleet.
        let jitter = u8::from_str_radix(&lease.fingerprint[..2], 16).unwrap_or(0);
        let refresh_at = session.expires_at - life.mul_f64(0.51 + f64::from(jitter) / 255.0 * 0.04);
        pass.memory.stored.session = Some((lease, fingerprint));
        pass.recheck_at(refresh_at);
        is_fresh = (session.retrieved_at..refresh_at).contains(&pass.now.wall);
        if life < SHORTEST_SAFE_LIFE {
            pass.warn(Code::ShortSession.at("the Roles Anywhere profile",
                "its sessions last under 30 minutes, and kubelet keeps a token for 14, so some requests may fail",
                "raise the profile's session duration, and the helper's --session-duration",
            ));
        }
    }
    if !is_fresh {
        pass.ask(pass.memory.session.next, Question::Session(request.into()));
    }
    session
}

fn from_before_restart(pass: &Pass, request: &str) -> Option<Issued> {
    let (lease, _) = pass
        .memory
        .stored
        .session
        .as_ref()
        .filter(|(_, its)| its == request)?;
    let in_settings = Keys::read(pass.settings.decoded(CREDENTIALS).expose());
    // Pod Identity's copy may be the older, and must not displace kubelet's.
    let keys = in_settings
        .or_else(|| pod_identity::keys(pass))
        .filter(|keys| lease.covers(keys))?;
    Some(Issued {
        keys,
        retrieved_at: lease.retrieved_at,
        expires_at: lease.expires_at,
    })
}
