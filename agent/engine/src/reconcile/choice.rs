//! Who the node is in this pass: what user-data asks for or, until that is ready, what it was.

use super::pass::Pass;
use super::session::{self, Need, SessionVerdict};
use super::{control, discovery, pair, static_keys};
use hybrid_core::aws_profile::Issued;
use hybrid_core::bottlerocket::settings::NODE_NAME;
use hybrid_core::check::advice;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::certified::Certified;
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::names::is_instance_id;
use hybrid_core::pki::Pair;
use hybrid_core::spec::Provider;

pub struct Choice {
    pub claim: Claim,
    /// The claim is the one in use, and what user-data asks for is not ready to replace it.
    pub is_previous: bool,
}

pub fn choose(pass: &mut Pass) -> Result<Choice, Finding> {
    if let Some(finding) = advice::unsupported_os(pass.os) {
        return Err(finding);
    }
    let restored = pass.store.record.before_ssm(pass.settings);
    let wanted = Claim::holding(enrolled_pair(pass), pass.spec, &restored, pass.host);
    let previous = previous(pass, wanted.as_ref().ok());
    for claim in wanted.iter().chain(&previous) {
        control::reconcile(pass, claim);
    }
    let held = previous.and_then(|previous| Some((not_ready(pass, &wanted, &previous)?, previous)));
    let Some((why, claim)) = held else {
        return Ok(Choice {
            claim: unless_early(pass, wanted?),
            is_previous: false,
        });
    };
    pass.report(why);
    if claim.provider() != pass.spec.provider {
        pass.plan.health.provider = Some(claim.provider());
        let cause = format!(
            "it asks for {}, and the node stays on {} until that is ready",
            pass.spec.provider.label(),
            claim.provider().label()
        );
        let remedy = "mend what the state's reason names, or set the earlier user-data again";
        pass.report(Code::ProviderUnchanged.at("user-data", cause, remedy));
    }
    Ok(Choice {
        claim,
        is_previous: true,
    })
}

/// The pair that a node which enrolls is to use. It comes only from disk, so that no restart goes back to an older one.
fn enrolled_pair<'a>(pass: &'a Pass) -> Option<&'a Pair> {
    let (name, stored) = (
        &pass.memory.enroller.as_ref()?.name,
        &pass.store.enrollment.saved,
    );
    let issued = stored.current(name, pass.now.wall).or_else(|| {
        let candidate = stored.candidate(name, pass.now.wall);
        // An unproved pair replaces nothing that works.
        match Claim::in_use(pass.settings, pass.host).filter(|claim| still_works(pass, claim)) {
            Some(working) => candidate.filter(|new| {
                working
                    .certified()
                    .is_some_and(|old| old.leaf.as_ref() == Ok(&new.pair.leaf))
            }),
            None => candidate.or(stored
                .current
                .as_ref()
                .filter(|expired| expired.is_for(name))),
        }
    });
    Some(&issued?.pair)
}

/// The claim in use, if the wanted one would replace it.
fn previous(pass: &Pass, wanted: Option<&Claim>) -> Option<Claim> {
    let is_on_ssm = pass.settings.text(NODE_NAME).is_some_and(is_instance_id);
    if is_on_ssm && pass.spec.provider == Provider::Ssm {
        return None;
    }
    let in_use = Claim::in_use(pass.settings, pass.host).or_else(|| behind_confirmed_name(pass))?;
    let both = in_use.certified().zip(wanted.and_then(Claim::certified));
    let is_same = both.is_some_and(|(old, new)| old.request == new.request && old.leaf == new.leaf);
    (!is_same).then_some(in_use)
}

/// The pair in use, while another program has changed the node's name and the agent has yet to put it back.
fn behind_confirmed_name(pass: &Pass) -> Option<Claim> {
    let [name, _] = pass.store.record.confirmed_identity.as_ref()?;
    let mut settings = pass.settings.clone();
    settings.set(NODE_NAME, name.as_str());
    Claim::in_use(&settings, pass.host).filter(|claim| claim.certified().is_some())
}

/// Why the wanted claim may not replace the previous one yet.
fn not_ready(
    pass: &mut Pass,
    wanted: &Result<Claim, Finding>,
    previous: &Claim,
) -> Option<Finding> {
    let wanted = match wanted {
        Ok(wanted) => wanted,
        Err(finding) => return Some(finding.clone()),
    };
    match (&wanted.name, &wanted.proof) {
        (Err(finding), _) => Some(finding.clone()),
        (_, Proof::Ssm(issued)) => {
            let is_usable = issued
                .as_ref()
                .is_some_and(|issued| issued.expires_at > pass.now.wall);
            if !is_usable {
                return Some(static_keys::not_supplied(Provider::Ssm));
            }
            cluster_not_ready(pass, issued.as_ref())
        }
        (_, Proof::Certificate(certified)) if certified.setup.has_tpm_key() => {
            tpm_not_ready(pass, certified, previous)
        }
        (_, Proof::Certificate(certified)) => pair_not_ready(pass, certified, previous),
    }
}

fn cluster_not_ready(pass: &mut Pass, keys: Option<&Issued>) -> Option<Finding> {
    discovery::is_moving(pass).then(|| discovery::find(pass, keys).err())?
}

fn pair_not_ready(pass: &mut Pass, wanted: &Certified, previous: &Claim) -> Option<Finding> {
    let request = match &wanted.request {
        Ok(request) => request,
        Err(finding) => return Some(finding.clone()),
    };
    if pass.has_linked_credentials && previous.provider() == Provider::Ssm {
        return Some(pair::linked());
    }
    let (now, works) = (pass.now.wall, still_works(pass, previous));
    let place = wanted
        .setup
        .own_pair()
        .map_or_else(|| wanted.place(), |_| "user-data".into());
    if let Some(early) = request.pair.leaf.not_yet_valid(now, &place) {
        pass.recheck_at(request.pair.leaf.not_before);
        return Some(early);
    }
    if let Some(expired) = request.pair.leaf.expired(now, &place) {
        return works.then(|| match previous.provider() {
            Provider::Ssm => expired,
            Provider::RolesAnywhere => {
                let cause = format!(
                    "{}, so the valid pair on the host stays in use",
                    expired.cause
                );
                Code::PairSuperseded.at(place, cause, "put a valid pair in user-data, or none")
            }
        });
    }

    let on_trial = |cause: String, remedy: &str| Some(Code::PairOnTrial.at(&place, cause, remedy));
    let trial = session::keep(pass, request, Need::Trial);
    let needs_verdict = works || session::has_refused_certificate(pass, &request.pair.leaf);
    match trial.verdict {
        SessionVerdict::Pending => on_trial(
            "the agent is trying the new pair with AWS before it uses it".into(),
            "wait a few seconds",
        ),
        SessionVerdict::Refused(why) => {
            let cause = format!(
                "AWS refuses the new pair or role, so the node keeps what it has: {}",
                why.cause
            );
            Some(Code::PairRefused.at(&place, cause, why.remedy))
        }
        SessionVerdict::Unanswered(why) if needs_verdict => on_trial(
            format!(
                "the new pair or role cannot be tried, so the node keeps what it has: {}",
                why.problem()
            ),
            &why.remedy,
        ),
        SessionVerdict::Granted | SessionVerdict::Unanswered(_) => {
            cluster_not_ready(pass, trial.keys.as_ref())
        }
    }
}

/// The agent cannot sign with a TPM's key, and so cannot ask AWS. A certificate from the issuer and
/// for the name of the one in use is as good as that one. Any other waits until that has expired.
fn tpm_not_ready(pass: &mut Pass, wanted: &Certified, previous: &Claim) -> Option<Finding> {
    let leaf = match wanted.command.as_ref().and(wanted.leaf.as_ref()) {
        Ok(leaf) => leaf,
        Err(finding) => return Some(finding.clone()),
    };
    if !still_works(pass, previous) {
        return None;
    }
    let (now, place) = (pass.now.wall, wanted.place());
    pass.recheck_at(leaf.not_before);
    if let Some(of_time) = leaf
        .expired(now, &place)
        .or(leaf.not_yet_valid(now, &place))
    {
        return Some(of_time);
    }
    let in_use = previous
        .certified()
        .filter(|in_use| in_use.setup.has_tpm_key())?;
    (!leaf.renews(in_use.leaf.as_ref().ok()?)).then(|| {
        Code::PairOnTrial.at(
            place,
            "the new certificate has another issuer or name than the one in use, and the agent cannot try a TPM's key with AWS, so the old one stays until it expires",
            "to change now, give it another path in write_files and in the helper's --certificate",
        )
    })
}

fn still_works(pass: &Pass, previous: &Claim) -> bool {
    let now = pass.now.wall;
    match &previous.proof {
        Proof::Ssm(issued) => {
            static_keys::latest_expiry(pass, issued.as_ref()).is_some_and(|at| at > now)
        }
        Proof::Certificate(certified) => certified
            .leaf
            .as_ref()
            .is_ok_and(|leaf| leaf.is_valid_at(now)),
    }
}

/// A pair that is not yet valid gives the node no name: the clock may be behind.
fn unless_early(pass: &mut Pass, mut claim: Claim) -> Claim {
    if let Some(certified) = claim.certified()
        && let Ok(pair) = &certified.pair
        && let Some(early) = pair.leaf.not_yet_valid(pass.now.wall, &certified.place())
    {
        pass.recheck_at(pair.leaf.not_before);
        claim.name = Err(early);
    }
    claim
}
