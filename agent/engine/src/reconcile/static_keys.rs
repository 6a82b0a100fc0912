//! Static keys in `settings.aws.credentials`.

use super::pass::Pass;
use crate::action::Action;
use crate::store::state::CredentialTimes;
use hybrid_core::aws_profile::{self as profile, Issued, Keys};
use hybrid_core::bottlerocket::settings::{CREDENTIALS, Settings};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::ssm;
use hybrid_core::secret::Secret;
use hybrid_core::spec::Provider;
use hybrid_core::text::to_base64;
use jiff::Timestamp;

fn commit(pass: &mut Pass, file: Secret) {
    let changes = Settings::of(CREDENTIALS, to_base64(file.expose()));
    pass.act(Action::Commit(changes));
}

/// The keys in the settings and their times, if they are keys that the agent delivered.
pub fn delivered(pass: &Pass) -> Option<(Keys, CredentialTimes)> {
    let keys = Keys::read(pass.settings.decoded(CREDENTIALS).expose())?;
    let times = pass.store.state.lease.clone().filter(|t| t.covers(&keys))?;
    Some((keys, times))
}

/// When the last of the host's keys and the provider's run out.
pub fn latest_expiry(pass: &Pass, issued: Option<&Issued>) -> Option<Timestamp> {
    let on_host = delivered(pass).map(|(_, times)| times.expires_at);
    on_host.max(issued.map(|issued| issued.expires_at))
}

/// The settings hold no times, so these are stored once their keys are seen there. By then the
/// provider's files may be torn by its next write, so the times of the last commit serve too.
pub fn note_times(pass: &mut Pass, issued: Option<&Issued>) {
    let on_host = Keys::read(pass.settings.decoded(CREDENTIALS).expose());
    let mut known = issued.into_iter().chain(&pass.memory.committed_keys);
    if let Some(issued) = known.find(|issued| on_host.as_ref() == Some(&issued.keys)) {
        pass.store.state.lease = Some(CredentialTimes::of(issued));
    }
}

/// Commits keys that are unexpired, and newer than those on the host.
pub fn deliver(pass: &mut Pass, issued: &Issued) {
    let is_newer = delivered(pass).is_none_or(|(_, times)| {
        issued.expires_at > times.expires_at || issued.retrieved_at > times.retrieved_at
    });
    if is_newer && issued.expires_at > pass.now.wall && !pass.has_linked_credentials {
        let file = pass.settings.decoded(CREDENTIALS);
        commit(pass, issued.keys.written_into(file.expose()));
        pass.memory.committed_keys = Some(issued.clone());
    }
}

/// Takes any keys out of the settings, and says whether there were some.
pub fn blank(pass: &mut Pass) -> bool {
    let file = pass.settings.decoded(CREDENTIALS);
    let has_keys = profile::has_keys(file.expose()) && !pass.has_linked_credentials;
    if has_keys {
        commit(pass, profile::without_keys(file.expose()));
    }
    has_keys
}

pub fn not_supplied(provider: Provider) -> Finding {
    let cause = "it has not supplied unexpired credentials yet";
    from_source(Code::NoCredentials, provider, cause.into())
}

pub fn expired(provider: Provider, at: Timestamp) -> Finding {
    let cause = format!("the node's credentials expired at {at}");
    from_source(Code::CredentialsExpired, provider, cause)
}

fn from_source(code: Code, provider: Provider, cause: String) -> Finding {
    match provider {
        Provider::Ssm => code.at(ssm::CONTROL, cause, "check the clock, and that it runs and can reach SSM: its own errors are on the console"),
        Provider::RolesAnywhere => code.at("Roles Anywhere", cause, "run `hybrid-agent doctor`"),
    }
}
