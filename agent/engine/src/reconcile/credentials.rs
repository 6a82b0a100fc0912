//! What kubelet authenticates with: static keys, or a pair behind the host's signing helper.

use super::identity::{Access, Confirmed};
use super::memory::Awaited;
use super::pair::{self, Installation};
use super::pass::Pass;
use super::session::{self, Need, SessionVerdict};
use super::{applies, discovery, pod_identity, static_keys};
use hybrid_core::aws_profile::{self as profile, Issued};
use hybrid_core::bottlerocket::path::{AWS_CONFIG, AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::{CONFIG, CREDENTIALS, NODE_NAME};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::certified::Certified;
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::identity::helper::CREDENTIAL_PROCESS;
use hybrid_core::identity::roles_anywhere::KeySource;
use hybrid_core::names::is_instance_id;
use hybrid_core::protocol::status::State;
use hybrid_core::spec::{FileSpec, Provider};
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
    }
    static_keys::note_times(pass, supply.keys.as_ref());
    supply
}

fn examine_pair(pass: &mut Pass, certified: &Certified, supply: &mut Supply) {
    let leaf = match &certified.leaf {
        Ok(leaf) => leaf,
        Err(finding) => return pass.report(finding.clone()),
    };
    pass.plan.health.note_certificate(leaf);
    pass.recheck_at(leaf.not_before);
    pass.recheck_at(leaf.not_after);
    let Ok(name) = &supply.claim.name else {
        return;
    };
    pair::inspect(pass, certified, name);
    let request = match &certified.request {
        Ok(request) => request,
        Err(_) if certified.setup.has_tpm_key() => return,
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
        SessionVerdict::Granted => {}
        SessionVerdict::Refused(finding) => pass.plan.health.worsen(State::Degraded, finding),
        SessionVerdict::Unanswered(_) if uses_keys || !standing.keeps_failing => {}
        SessionVerdict::Unanswered(finding) => pass.warn(finding),
        SessionVerdict::Pending => {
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
    } else {
        let certified = claim.certified().filter(|_| pass.os.has_shell());
        certified.map_or(Access::None, |certified| access_by_helper(pass, certified))
    }
}

fn access_by_helper(pass: &Pass, certified: &Certified) -> Access {
    let is_unwritten = |file: &FileSpec| pass.host.file(&file.path).bytes().is_empty();
    match &certified.setup.source {
        KeySource::Tpm if certified.file.as_ref().is_some_and(is_unwritten) => Access::None,
        KeySource::Tpm => Access::Foreign,
        // A pair that someone else is yet to put there may come at any moment.
        KeySource::Host if certified.pair.is_err() && !pass.spec.enrolls() => Access::Foreign,
        _ if !pair::helper_has_key(pass, certified) => Access::None,
        KeySource::Host | KeySource::Enrolled(None) => Access::Foreign,
        KeySource::UserData(_) | KeySource::Enrolled(Some(_)) => Access::Ours,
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
        Proof::Certificate(certified) if !supply.is_static => certified.leaf.is_ok(),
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
        && certified.setup.own_pair().is_some()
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

    // Even with no `sh`, so that the helper works from the first moment of an updated OS.
    if let Some(certified) = supply.claim.certified()
        && certified.leaf.is_ok()
        && pair::install(pass, certified) == Installation::Complete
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
        let cause = "this is a symlink, so AWS's bootstrap script is in charge and the agent leaves the credentials alone";
        let remedy = "to hand over, set that bootstrap container's mode to \"off\" and reboot";
        pass.report(Code::CredentialsLinked.at(AWS_CREDENTIALS, cause, remedy));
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
