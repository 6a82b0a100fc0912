//! A node that authenticates through the host's own signing helper.

use super::identity::{self, Access, Gate};
use super::pass::Pass;
use super::{Step, credentials, files};
use crate::finding::{Finding, Findings};
use crate::helper::{self, Helper};
use crate::host::{FileData, Seen, Version};
use crate::path::HostPath;
use crate::pki::{Pair, certificates_pem};
use crate::roles_anywhere::Setup;
use crate::status::State;

pub fn plan(pass: &mut Pass) -> Result<(), Finding> {
    if !pass.os.has_shell() {
        return Err(Finding::new(
            "os-too-old",
            format!("Bottlerocket {}", pass.os.version_id),
            "it has no `sh` to run credential_process",
            format!("update it to {} or later", Version::FIRST_HYBRID),
        ));
    }
    let setup = Setup::new(pass.spec, pass.settings)?;
    let place = setup.paths.certificate.to_string();
    let Some(pair) = pass
        .spec
        .pair
        .clone()
        .or_else(|| foreign_pair(pass, &setup))
    else {
        // The names can be in place before a pair arrives, unless they come from it.
        if let Ok(name) = setup.node_name(pass.settings, None) {
            identity::converge(pass, &name, setup.region.as_deref(), Access::Foreign)?;
        }
        return Ok(());
    };
    let name = setup.node_name(pass.settings, Some(&pair))?;
    pass.plan.status.certificate_expires_at = Some(pair.leaf.not_after);
    for doubt in pair
        .doubts(&name, &place)
        .into_iter()
        .chain(setup.doubts(&name))
    {
        pass.warn(doubt);
    }
    pass.recheck_at(pair.leaf.not_after);
    if let Some(expired) = pair.expired(pass.now.wall, &place) {
        pass.report(State::Degraded, expired);
    }
    if let Some(early) = pair.not_yet_valid(pass.now.wall, &place) {
        pass.recheck_at(pair.leaf.not_before);
        pass.report(State::Waiting, early);
        return Ok(());
    }
    through_helper(pass, &setup, &pair, &name)
}

fn through_helper(pass: &mut Pass, setup: &Setup, pair: &Pair, name: &str) -> Result<(), Finding> {
    let owns_pair = pass.spec.pair.is_some();
    let named_key = Helper::configured(pass.settings)
        .ok()
        .flatten()
        .and_then(|h| h.path(helper::PRIVATE_KEY).ok());
    // A key is no credential until the helper is pointed at it.
    let has_key = named_key.as_ref() == Some(&setup.paths.key)
        && !pass.host.watched_file(&setup.paths.key).bytes().is_empty();
    let access = match credentials::access(pass) {
        Access::None if has_key && owns_pair => Access::Ours,
        Access::None if has_key => Access::Foreign,
        static_keys => static_keys,
    };
    match identity::converge(pass, name, setup.region.as_deref(), access)? {
        Gate::Revoke => {
            credentials::blank(pass);
            if has_key && owns_pair {
                let blank = (setup.paths.key.clone(), FileData::new("", 0o600));
                pass.step(Step::Write(vec![blank]));
            }
        }
        Gate::Closed => {}
        Gate::Open => {
            let in_place = !owns_pair || write_pair(pass, setup, pair);
            // Static keys outrank the helper, so they go once it can take over.
            if in_place && configure_helper(pass, setup)? {
                credentials::blank(pass);
            }
        }
    }
    credentials::confirm(pass);
    Ok(())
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

/// The pair that someone else keeps where the helper looks. It is checked, and never written.
fn foreign_pair(pass: &mut Pass, setup: &Setup) -> Option<Pair> {
    let paths = [&setup.paths.certificate, &setup.paths.key];
    let [certificate, key] = paths.map(|path| pass.host.watched_file(path));
    let absent = |(seen, path): (&Seen, &HostPath)| {
        let cause = match seen {
            Seen::Missing => {
                "user-data has no certificate and key, and this file is missing".into()
            }
            Seen::Unreadable(why) => format!("this cannot be read ({why})"),
            Seen::File(..) => return None,
        };
        let remedy = "put the pair in write_files, or at the paths that credential_process names";
        Some(Finding::new("no-pair", path, cause, remedy))
    };
    if let Some(finding) = [&certificate, &key].into_iter().zip(paths).find_map(absent) {
        pass.report(State::Waiting, finding);
        return None;
    }
    let mut findings = Findings::default();
    let pair = Pair::read(
        (certificate.bytes(), &paths[0].to_string()),
        (key.bytes(), &paths[1].to_string()),
        &mut findings,
    );
    for finding in findings.errors {
        pass.report(State::Degraded, finding);
    }
    let has_flag = setup
        .helper
        .as_ref()
        .is_some_and(|h| h.has(helper::INTERMEDIATES));
    if pair.as_ref().is_some_and(|pair| !pair.chain.is_empty()) && !has_flag {
        pass.warn(Finding::new(
            "chain-unused",
            paths[0],
            "the signing helper ignores a chain that follows the certificate",
            "keep the chain in a file of its own, and name it with --intermediates",
        ));
    }
    pair
}
