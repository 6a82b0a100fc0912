//! What kubelet authenticates with: static keys, or a pair behind the host's signing helper.

use super::identity::{Access, Confirmed};
use super::memory::Awaited;
use super::pair::{self, Installation};
use super::pass::Pass;
use super::session::{self, Need, Verdict};
use super::{applies, discovery, pod_identity, static_keys, tpm};
use hybrid_core::aws::profile::{self, Issued};
use hybrid_core::bottlerocket::path::{AWS_CONFIG, AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::{CONFIG, CREDENTIALS, NODE_NAME};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::claim::{Certified, Claim, PairOwner, Proof};
use hybrid_core::identity::helper::CREDENTIAL_PROCESS;
use hybrid_core::names::is_instance_id;
use hybrid_core::protocol::status::State;
use hybrid_core::spec::Provider;
use std::time::Duration;

/// How long a start waits for AWS's verdict on the pair before it says `configured` without one.
const VERDICT_PATIENCE: Duration = Duration::from_secs(3);

/// What the provider has to offer in this pass.
pub struct Supply<'a> {
    claim: &'a Claim,
    /// The control container's keys, or those of the agent's own session. They may have expired.
    pub keys: Option<Issued>,
    /// Why the last call for a session failed.
    failure: Option<Finding>,
    /// Under SSM, and on a host with no `sh` to run the helper.
    is_static: bool,
    pub access: Access,
}

pub fn gather<'a>(pass: &mut Pass, claim: &'a Claim) -> Supply<'a> {
    let mut supply = Supply {
        claim,
        keys: None,
        failure: None,
        is_static: claim.provider() == Provider::Ssm || !pass.os.has_shell(),
        access: access(pass, claim),
    };
    match &claim.proof {
        Proof::Ssm(issued) => supply.keys = issued.clone(),
        Proof::Certificate(certified) => examine_pair(pass, certified, &mut supply),
        Proof::Tpm(key) => claim
            .name
            .iter()
            .for_each(|name| tpm::examine(pass, key, name)),
    }
    if let Some(issued) = &supply.keys {
        static_keys::note_times(pass, issued);
    }
    supply
}

fn examine_pair(pass: &mut Pass, certified: &Certified, supply: &mut Supply) {
    let pair = match &certified.pair {
        Ok(pair) => pair,
        Err(finding) => return pass.report(finding.clone()),
    };
    pass.plan.health.note_certificate(&pair.leaf);
    let Ok(name) = &supply.claim.name else {
        return;
    };
    pair::inspect(pass, certified, pair, name);
    let request = match &certified.request {
        Ok(request) => request,
        // Without a helper, the pair is written first. Installing it then reports that.
        Err(_) if certified.command.is_err() && !supply.is_static => return,
        Err(finding) => return pass.report(finding.clone()),
    };
    let uses_keys =
        supply.is_static || pass.spec.options.pod_identity || discovery::is_needed(pass);
    let standing = session::keep(
        pass,
        request,
        if uses_keys { Need::Keys } else { Need::Check },
    );
    (supply.keys, supply.failure) = (standing.keys, standing.failure);
    match standing.verdict {
        Verdict::Granted => {}
        Verdict::Refused(finding) => pass.plan.health.worsen(State::Degraded, finding),
        Verdict::Unanswered(_) if uses_keys || !standing.keeps_failing => {}
        Verdict::Unanswered(finding) => pass.warn(finding),
        Verdict::Pending => {
            let waited = pass.wait(Awaited::FirstVerdictOnPair).duration;
            if waited < VERDICT_PATIENCE {
                pass.plan.settling = true;
                pass.recheck_in(VERDICT_PATIENCE - waited);
            }
        }
    }
}

fn access(pass: &Pass, claim: &Claim) -> Access {
    let has_any = |credentials: &str, config: &str| {
        profile::has_keys(credentials)
            || (is_leaving_helper(pass, claim)
                && profile::get(config, CREDENTIAL_PROCESS).is_some())
    };
    let [credentials, config] = [CREDENTIALS, CONFIG].map(|key| pass.settings.decoded(key));
    let rendered = |path| pass.host.file(&HostPath::known(path));
    if pass.has_linked_credentials {
        Access::Foreign
    } else if has_any(credentials.expose(), config.expose()) {
        Access::Ours
    } else if has_any(
        rendered(AWS_CREDENTIALS).text(),
        rendered(AWS_CONFIG).text(),
    ) {
        Access::BeingRemoved
    } else if let Proof::Tpm(key) = &claim.proof {
        tpm::access(pass, key)
    } else {
        match claim.certified().filter(|_| pass.os.has_shell()) {
            // A pair that someone else is yet to put there may come at any moment.
            Some(its) if its.pair.is_err() && !pass.spec.enrolls() => Access::Foreign,
            Some(its) if pair::helper_has_key(pass, its) => match its.owner {
                PairOwner::UserData => Access::Ours,
                PairOwner::Host => Access::Foreign,
            },
            _ => Access::None,
        }
    }
}

/// On the way from Roles Anywhere to SSM, the helper would get the renamed kubelet a token for
/// the old name.
fn is_leaving_helper(pass: &Pass, claim: &Claim) -> bool {
    claim.provider() == Provider::Ssm && !pass.settings.text(NODE_NAME).is_some_and(is_instance_id)
}

/// Takes the old identity's credentials away, once the new one has some. Until then the old one
/// may as well work.
pub fn revoke(pass: &mut Pass, supply: &Supply) {
    let is_ready = match &supply.claim.proof {
        Proof::Certificate(certified) if !supply.is_static => certified.pair.is_ok(),
        Proof::Tpm(key) if !supply.is_static => key.certificate.is_ok(),
        _ => supply
            .keys
            .as_ref()
            .is_some_and(|issued| issued.expires_at > pass.now.wall),
    };
    if !is_ready {
        return pass.report(static_keys::not_supplied(supply.claim.provider()));
    }
    if !static_keys::blank(pass) && is_leaving_helper(pass, supply.claim) {
        pair::remove_helper(pass);
    }
    if let Some(certified) = supply.claim.certified()
        && certified.owner == PairOwner::UserData
        && pair::helper_has_key(pass, certified)
    {
        pair::blank_key(pass, certified);
    }
}

/// Gives kubelet nothing new.
pub fn hold(pass: &mut Pass, supply: &Supply) {
    if let (Ok(_), Some(certified)) = (&supply.claim.name, supply.claim.certified()) {
        pair::blank_mismatched_key(pass, certified);
    }
}

/// Takes a [`Confirmed`] so that it cannot be called before the identity is in place.
pub fn deliver(pass: &mut Pass, supply: &Supply, _: &Confirmed) {
    match &supply.keys {
        Some(issued) if supply.is_static => static_keys::deliver(pass, issued),
        Some(issued) => pod_identity::keep(pass, &issued.keys),
        None => {}
    }
    if let (Proof::Tpm(key), false) = (&supply.claim.proof, supply.is_static) {
        tpm::install(pass, key);
    }
    // Even with no `sh`, so that the helper works from the first moment of an updated OS.
    if let Some(certified) = supply.claim.certified()
        && let Ok(pair) = &certified.pair
        && pair::install(pass, certified, pair) == Installation::Complete
        && !supply.is_static
    {
        // Static keys outrank the helper, so they go once it can take over.
        static_keys::blank(pass);
    }
}

/// Confirms that the host has what was committed, and puts the keys' expiry in the status.
pub fn report(pass: &mut Pass, supply: &Supply) {
    let delivered = static_keys::delivered(pass).filter(|_| supply.is_static);
    if let Some((keys, _)) = &delivered {
        pod_identity::keep(pass, keys);
        if supply.claim.name.is_err() {
            pass.plan.health.node_name = pass.settings.text(NODE_NAME).map(Into::into);
        }
    }
    if !pass.has_linked_credentials {
        applies::confirm_aws_files(pass);
    } else if supply.is_static {
        pass.report(Code::CredentialsLinked.at(
            AWS_CREDENTIALS,
            "this is a symlink, so AWS's bootstrap script is in charge and the agent leaves the credentials alone",
            "to hand over, set that bootstrap container's mode to \"off\" and reboot",
        ));
    }
    let expires_at = if supply.is_static && !pass.has_linked_credentials {
        delivered.map(|(_, times)| times.expires_at)
    } else if supply.is_static || pass.spec.options.pod_identity {
        supply.keys.as_ref().map(|issued| issued.expires_at)
    } else {
        return;
    };
    pass.plan.health.credentials_expire_at = expires_at;
    let is_alive = expires_at.is_some_and(|at| at > pass.now.wall);
    match supply.failure.clone() {
        Some(failure) if pass.plan.health.reasons.contains(&failure) => {}
        Some(failure) if is_alive => pass.warn(failure),
        Some(failure) => pass.plan.health.worsen(State::Degraded, failure),
        None => {}
    }
    let provider = supply.claim.provider();
    match expires_at {
        Some(at) if is_alive => pass.recheck_at(at),
        Some(at) => pass.report(static_keys::expired(provider, at)),
        None if pass.plan.health.state > State::Configured => {}
        None => pass.report(static_keys::not_supplied(provider)),
    }
}
