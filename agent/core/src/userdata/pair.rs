//! Finds the node's certificate and key among the `write_files` entries.

use super::write_files::Entry;
use super::{Context, Draft};
use crate::bottlerocket::host::Owner;
use crate::bottlerocket::path::{HostPath, forbidden};
use crate::finding::{Code, Findings};
use crate::identity::helper::{self, Helper};
use crate::pki::{self, Pair};
use crate::spec::PairPaths;

fn helper_paths(context: &Context) -> Option<PairPaths> {
    Helper::in_use(context.settings)?.pair_paths().ok()
}

/// The places at which entries count as the pair, best first.
fn candidates(draft: &Draft, context: &Context) -> Vec<PairPaths> {
    let named = draft.spec.role.as_ref().map(|role| role.paths.clone());
    let usual = [
        PairPaths::in_directory(&HostPath::known("/etc/roles-anywhere/pki")),
        PairPaths::default(),
    ];
    named
        .into_iter()
        .chain(helper_paths(context))
        .chain(usual)
        .collect()
}

/// Takes the pair out of the files, since it is written where the helper looks.
pub fn take(draft: &mut Draft, context: &Context) {
    let configured = Helper::in_use(context.settings);
    if draft.spec.role.is_none() && configured.is_some_and(|helper| helper.tpm_handle().is_some()) {
        return;
    }
    let candidates = candidates(draft, context);
    let files = &mut draft.files.by_path;
    let findings = &mut draft.findings;
    let given = |paths: &PairPaths| {
        files.contains_key(&paths.certificate) || files.contains_key(&paths.key)
    };
    let Some(paths) = candidates.into_iter().find(given) else {
        return;
    };
    let half = |present: &Entry, what: &str, path: &HostPath| {
        let remedy = format!("add a write_files entry for {path}");
        Code::HalfPair.at(&present.place, format!("the {what} is missing"), remedy)
    };
    draft.spec.pair = match (files.get(&paths.certificate), files.get(&paths.key)) {
        (Some(certificate), Some(key)) => read(certificate, key, context, findings),
        (Some(certificate), None) => {
            findings.keep(Err(half(certificate, "private key", &paths.key)))
        }
        (None, Some(key)) => findings.keep(Err(half(key, "certificate", &paths.certificate))),
        (None, None) => None,
    };
    files.remove(&paths.certificate);
    files.remove(&paths.key);

    let target = match &mut draft.spec.role {
        Some(role) => {
            if !role.paths.survive_reboots() {
                role.paths =
                    PairPaths::in_directory(&HostPath::of_container(context.container).join("pki"));
            }
            role.paths.clone()
        }
        None => helper_paths(context).unwrap_or_default(),
    };
    for path in [&target.certificate, &target.key, &target.chain()] {
        let lands_at = context.host.map(|host| host.destination(path));
        if let Some(cause) = lands_at.as_ref().unwrap_or(path).refusal() {
            findings.error(forbidden(helper::PLACE, cause));
        }
        if let Some(entry) = files.get(path) {
            let cause = format!("the node's pair is written to {path}, and so is this entry");
            findings.error(Code::BadPath.at(&entry.place, cause, "keep one"));
        }
    }
}

fn read(
    certificate: &Entry,
    key: &Entry,
    context: &Context,
    findings: &mut Findings,
) -> Option<Pair> {
    for (entry, mode) in [(key, 0o600), (certificate, 0o644)] {
        let other_owner = entry.owner.is_some_and(|owner| owner != Owner::default());
        if entry.mode.is_some_and(|given| given != mode) || other_owner || entry.append {
            let cause = format!(
                "this part of the pair is always written whole, as root's, with mode 0{mode:o}"
            );
            let remedy = "remove `permissions`, `owner` and `append` here";
            findings.warn(Code::PairPermissions.at(&entry.place, cause, remedy));
        }
    }
    let place = certificate.place.to_string();
    let pair = Pair::read(
        (certificate.content.as_deref()?, &place),
        (key.content.as_deref()?, &key.place.to_string()),
        findings,
    )?;
    if let Some(expired) = pair.leaf.expired(context.now, &place)
        && !context.in_use
        && !is_on_host(&pair, context)
    {
        findings.error(expired);
    }
    Some(pair)
}

fn is_on_host(pair: &Pair, context: &Context) -> bool {
    let Some((host, paths)) = context.host.zip(helper_paths(context)) else {
        return false;
    };
    pki::certificates(host.file(&paths.certificate).bytes(), "")
        .is_ok_and(|found| found.contains(&pair.leaf))
}

/// A forgotten `iamra: true` would leave the node waiting for SSM for good.
pub fn warn_if_unused(draft: &mut Draft, context: &Context) {
    let candidates = candidates(draft, context);
    let mut keys = candidates.iter().map(|paths| &paths.key);
    if let Some(entry) = keys.find_map(|key| draft.files.by_path.get(key)) {
        let cause = "this looks like a Roles Anywhere key, but the provider is SSM";
        let remedy = "add `iamra: true` to use it";
        draft
            .findings
            .warn(Code::PairUnused.at(&entry.place, cause, remedy));
    }
}
