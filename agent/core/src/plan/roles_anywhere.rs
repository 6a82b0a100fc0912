//! A node that authenticates with a certificate: through the host's own signing helper or, on a
//! host that cannot run that, with sessions that the agent fetches.

use super::identity::{self, Access, Gate};
use super::pass::Pass;
use super::{Step, credentials, discovery, files, pod_identity, session};
use crate::aws::profile::Issued;
use crate::bottlerocket::host::{FileData, Observed};
use crate::finding::{Code, Finding};
use crate::pki::{Pair, certificates_pem};
use crate::provider::helper::{self, Helper};
use crate::provider::roles_anywhere::Setup;
use crate::spec::Spec;
use crate::status::State;
use jiff::Timestamp;

pub fn plan(pass: &mut Pass) -> Result<(), Finding> {
    let setup = Setup::new(pass.spec, pass.settings)?;
    let Some(pair) = pass
        .spec
        .pair
        .clone()
        .or_else(|| foreign_pair(pass, &setup))
    else {
        // The names can be in place before a pair arrives, unless they come from it.
        if let Ok(name) = setup.node_name(pass.settings, None) {
            identity::converge(pass, &name, setup.region.as_deref(), Access::Foreign, None)?;
        }
        return Ok(());
    };
    let name = setup.node_name(pass.settings, Some(&pair))?;
    let (now, place) = (pass.now.wall, setup.paths.certificate.to_string());
    if is_early(pass, &pair, &place) {
        return Ok(());
    }
    pass.plan.status.certificate_expires_at = Some(pair.leaf.not_after);
    let doubts = [pair.warnings(&name, &place), setup.warnings(&name)].concat();
    doubts
        .into_iter()
        .chain(pair.expiring(now, &place))
        .for_each(|doubt| pass.warn(doubt));
    pass.recheck_at(pair.leaf.not_after);
    if let Some(expired) = pair.expired(now, &place) {
        pass.report(State::Degraded, expired);
    }

    let depends_on_session = !pass.os.has_shell() || pass.spec.options.pod_identity;
    let mut issued = None;
    if depends_on_session || discovery::is_needed(pass) {
        match setup.session_request(pass.spec, &pass.seen(), &pair) {
            Ok(request) => issued = session::keep_fresh(pass, request),
            Err(finding) => pass.report(State::Degraded, finding),
        }
    }
    let expires_at = if pass.os.has_shell() {
        through_helper(pass, &setup, &pair, &name, issued.as_ref())?
    } else {
        let (expires_at, open) =
            credentials::deliver(pass, &name, setup.region.as_deref(), issued.as_ref())?;
        // So that the helper works from the first moment of an updated OS.
        if open {
            equip_helper(pass, &setup, &pair)?;
        } else {
            blank_mismatched_key(pass, &setup);
        }
        expires_at
    };
    credentials::confirm(pass);
    if depends_on_session {
        match pass.memory.session.failure.clone() {
            Some(failure) if expires_at.is_some_and(|at| at > now) => pass.warn(failure),
            Some(failure) => pass.report(State::Degraded, failure),
            None => {}
        }
        credentials::report(
            pass,
            expires_at,
            "Roles Anywhere",
            "ask `hybrid-agent doctor`",
        );
    }
    Ok(())
}

/// While user-data's pair is not yet valid, a working node goes on with the pair and the helper
/// that it has, as if they were someone else's.
pub fn without_early_pair(spec: &Spec, seen: &Observed, now: Timestamp) -> Option<Spec> {
    spec.pair.as_ref()?.not_yet_valid(now, "")?;
    let held_back = Spec {
        pair: None,
        role: None,
        ..spec.clone()
    };
    let old = Setup::new(&held_back, seen.settings)
        .ok()?
        .pair_on_host(seen.host)
        .ok()?;
    old.not_yet_valid(now, "").is_none().then_some(held_back)
}

/// If it is, that is reported as a wait: the clock may be behind.
pub fn is_early(pass: &mut Pass, pair: &Pair, place: &str) -> bool {
    let Some(early) = pair.not_yet_valid(pass.now.wall, place) else {
        return false;
    };
    pass.plan.status.certificate_expires_at = Some(pair.leaf.not_after);
    pass.recheck_at(pair.leaf.not_before);
    pass.report(State::Waiting, early);
    true
}

/// With no pair in user-data, the one on the host is someone else's: it is checked, and never written.
fn foreign_pair(pass: &mut Pass, setup: &Setup) -> Option<Pair> {
    let pair = setup
        .pair_on_host(pass.host)
        .map_err(|(state, finding)| pass.report(state, finding))
        .ok()?;
    if !pair.chain.is_empty() && setup.flag(helper::INTERMEDIATES).is_none() {
        pass.warn(Code::ChainUnused.at(
            &setup.paths.certificate,
            "the signing helper ignores a chain that follows the certificate",
            "keep the chain in a file of its own, and name it with --intermediates",
        ));
    }
    Some(pair)
}

/// Gives the expiry of the session that Pod Identity has.
fn through_helper(
    pass: &mut Pass,
    setup: &Setup,
    pair: &Pair,
    name: &str,
    issued: Option<&Issued>,
) -> Result<Option<Timestamp>, Finding> {
    let owns_pair = pass.spec.pair.is_some();
    let configured = Helper::configured(pass.settings).ok().flatten();
    let named_key = configured.and_then(|helper| helper.path(helper::PRIVATE_KEY).ok());
    // A key is no credential until the helper is pointed at it.
    let has_key = named_key.as_ref() == Some(&setup.paths.key)
        && !pass.host.watched_file(&setup.paths.key).bytes().is_empty();
    let access = match credentials::access(pass) {
        Access::None if has_key && owns_pair => Access::Ours,
        Access::None if has_key => Access::Foreign,
        static_keys => static_keys,
    };
    match identity::converge(pass, name, setup.region.as_deref(), access, issued)? {
        Gate::Revoke => {
            credentials::blank(pass);
            if has_key && owns_pair {
                blank_key(pass, setup);
            }
        }
        Gate::Closed => blank_mismatched_key(pass, setup),
        Gate::Open => {
            // Static keys outrank the helper, so they go once it can take over.
            if equip_helper(pass, setup, pair)? {
                credentials::blank(pass);
            }
            if let Some(issued) = issued {
                pod_identity::keep(pass, &issued.keys);
                return Ok(Some(issued.expires_at));
            }
        }
    }
    Ok(None)
}

fn blank_key(pass: &mut Pass, setup: &Setup) {
    let blank = (setup.paths.key.clone(), FileData::new("", 0o600));
    pass.step(Step::Write(vec![blank]));
}

/// A kill between two renames leaves one, and the new key may not come before the identity.
fn blank_mismatched_key(pass: &mut Pass, setup: &Setup) {
    let is_mismatch = |(_, finding): (State, Finding)| finding.is(Code::KeyMismatch);
    if pass.spec.pair.is_some() && setup.pair_on_host(pass.host).is_err_and(is_mismatch) {
        blank_key(pass, setup);
    }
}

/// Whether the helper has its pair and its command line already.
fn equip_helper(pass: &mut Pass, setup: &Setup, pair: &Pair) -> Result<bool, Finding> {
    let has_pair = pass.spec.pair.is_none() || write_pair(pass, setup, pair);
    Ok(has_pair && configure_helper(pass, setup)?)
}

/// Whether the pair is on the host already.
fn write_pair(pass: &mut Pass, setup: &Setup, pair: &Pair) -> bool {
    let paths = &setup.paths;
    let mut wanted = Vec::new();
    if !pair.chain.is_empty() {
        let chain = FileData::new(certificates_pem(&pair.chain), 0o644);
        wanted.push((setup.chain_path(pass.spec), chain));
    }
    let leaf = certificates_pem(std::slice::from_ref(&pair.leaf));
    let key = pair.key.pem().into_exposed();
    if paths.certificate == paths.key {
        wanted.push((paths.key.clone(), FileData::new(leaf + &key, 0o600)));
    } else {
        wanted.push((paths.certificate.clone(), FileData::new(leaf, 0o644)));
        wanted.push((paths.key.clone(), FileData::new(key, 0o600)));
    }
    let in_place = wanted
        .iter()
        .all(|(path, data)| files::holds(pass.host, path, &pass.host.watched_file(path), data));
    if !in_place {
        pass.step(Step::Write(wanted));
    }
    in_place
}

/// Whether `aws.config` already runs the helper as it should.
fn configure_helper(pass: &mut Pass, setup: &Setup) -> Result<bool, Finding> {
    let helper = setup.command(pass.spec, pass.settings)?;
    let configured = Helper::configured(pass.settings).ok().flatten().as_ref() == Some(&helper);
    if !configured && !credentials::is_linked(pass) {
        pass.step(Step::Commit(helper.settings(pass.settings)));
    }
    Ok(configured)
}
