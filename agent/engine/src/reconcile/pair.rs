//! The pair on the host, and the signing helper's command line that points at it.

use super::pass::Pass;
use super::{files, session};
use crate::action::Action;
use hybrid_core::bottlerocket::host::{FileData, Seen};
use hybrid_core::bottlerocket::path::AWS_CREDENTIALS;
use hybrid_core::bottlerocket::settings::{NODE_NAME, PROVIDER_ID};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::certified::Certified;
use hybrid_core::identity::helper::{self, Helper};
use hybrid_core::identity::roles_anywhere::KeySource;
use hybrid_core::protocol::status::State;

/// Reports what can be told of the pair without asking AWS.
pub fn inspect(pass: &mut Pass, certified: &Certified, name: &str) {
    let setup = &certified.setup;
    let is_unread = setup.own_pair().is_none() && setup.flag(helper::INTERMEDIATES).is_none();
    if is_unread
        && certified
            .pair
            .as_ref()
            .is_ok_and(|pair| !pair.chain.is_empty())
    {
        let cause = "the signing helper ignores a chain that follows the certificate";
        let remedy = "keep the chain in a file of its own, and name it with --intermediates";
        pass.report(Code::ChainUnused.at(certified.place(), cause, remedy));
    }
    let of_certificate = certified.findings(pass.spec, &pass.known, name, pass.now.wall);
    let faults = setup.faults(name, pass.os.has_shell());
    for finding in [faults, of_certificate, setup.warnings(name)].concat() {
        pass.report(finding);
    }
}

/// A key is no credential until the helper is pointed at it.
pub fn helper_has_key(pass: &Pass, certified: &Certified) -> bool {
    let key = &certified.setup.paths.key;
    let configured = Helper::in_use(pass.settings);
    let named = configured.and_then(|helper| helper.path(helper::PRIVATE_KEY).ok());
    named.as_ref() == Some(key) && !pass.host.watched_file(key).bytes().is_empty()
}

pub fn blank_key(pass: &mut Pass, certified: &Certified) {
    let blank = (certified.setup.paths.key.clone(), FileData::new("", 0o600));
    pass.act(Action::Write(vec![blank]));
}

/// A kill between the pair's two renames leaves a new certificate beside the old key. The new key
/// must wait for the identity, so the old one is blanked meanwhile.
pub fn blank_mismatched_key(pass: &mut Pass, certified: &Certified) {
    let is_mismatched = || {
        let on_host = certified.setup.pair_on_host(pass.host);
        on_host.is_err_and(|finding| finding.is(Code::KeyMismatch))
    };
    if certified.setup.own_pair().is_some() && !is_withheld(pass, certified) && is_mismatched() {
        blank_key(pass, certified);
    }
}

/// Whether the agent's own pair must stay off the host. Someone may be copying a valid one there,
/// whose files are in turn missing, empty, cut short and mismatched.
pub fn is_withheld(pass: &Pass, certified: &Certified) -> bool {
    let now = pass.now.wall;
    if let (KeySource::Tpm, Some(file), Ok(leaf)) =
        (&certified.setup.source, &certified.file, &certified.leaf)
    {
        let is_first = now < leaf.not_before && pass.host.file(&file.path) == Seen::Missing;
        return !leaf.is_valid_at(now) && !is_first;
    }
    let Some(pair) = certified.setup.own_pair() else {
        return false;
    };
    let is_refused = || match &certified.request {
        Ok(request) => session::is_refused(pass, request),
        // The chain may be the file that is being copied.
        Err(_) => session::has_refused_certificate(pass, &pair.leaf),
    };
    // A refused pair may go where there is none, since AWS may yet take it. An expired one is of no use.
    now > pair.leaf.not_after || (is_refused() && has_part_of_a_pair(pass, certified))
}

/// Looks where the helper does now, and where user-data would have it look.
fn has_part_of_a_pair(pass: &Pass, certified: &Certified) -> bool {
    let configured = Helper::in_use(pass.settings);
    let in_use = configured.and_then(|helper| helper.pair_paths().ok());
    in_use
        .iter()
        .chain([&certified.setup.paths])
        .flat_map(|paths| [&paths.certificate, &paths.key])
        .any(|path| pass.host.file(path) != Seen::Missing)
}

#[derive(PartialEq)]
pub enum Installation {
    UnderWay,
    Complete,
}

/// Writes the pair, and in a later pass points the helper at it.
pub fn install(pass: &mut Pass, certified: &Certified) -> Installation {
    let wanted = certified.files();
    let is_there =
        |(path, data): &(_, _)| files::holds(pass.host, path, &pass.host.watched_file(path), data);
    if !wanted.iter().all(is_there) {
        if !is_withheld(pass, certified) {
            pass.act(Action::Write(wanted));
        }
        return Installation::UnderWay;
    }
    match &certified.command {
        Ok(command) if Helper::in_use(pass.settings).as_ref() == Some(command) => {
            pass.store.record.removed_helper = None;
            pass.store.record.replaced_identity.clear();
            return Installation::Complete;
        }
        Ok(_) if pass.has_linked_credentials => pass.report(linked()),
        Ok(command) => pass.act(Action::Commit(command.settings(pass.settings))),
        // Whatever its code, the helper cannot run.
        Err(finding) => pass.plan.health.worsen(State::Degraded, finding.clone()),
    }
    Installation::UnderWay
}

pub fn linked() -> Finding {
    let cause = "this is a symlink of AWS's bootstrap script, so kubelet uses its keys and the agent cannot set up the signing helper";
    let remedy = "set that bootstrap container's mode to \"off\", and reboot";
    Code::NoHelper.at(AWS_CREDENTIALS, cause, remedy)
}

/// Takes the helper out of `aws.config`, and keeps its command and its node's identity for a
/// return to Roles Anywhere.
pub fn remove_helper(pass: &mut Pass) {
    let Some(command) = helper::command_in(pass.settings) else {
        return;
    };
    let derived = pass.store.state.derived_provider_id.as_deref();
    let chosen = [NODE_NAME, PROVIDER_ID].into_iter().filter_map(|key| {
        let text = pass.settings.text(key)?;
        (Some(text) != derived).then(|| (key.into(), text.into()))
    });
    pass.store.record.replaced_identity = chosen.collect();
    pass.store.record.removed_helper = Some(command.into_exposed());
    pass.act(Action::Commit(helper::with_command(pass.settings, None)));
}
