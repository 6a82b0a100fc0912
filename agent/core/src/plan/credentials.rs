//! Static keys in `settings.aws.credentials`.

use super::identity::{self, Access, Gate};
use super::pass::Pass;
use super::{Step, applies, pod_identity};
use crate::aws::profile::{self, Issued, Keys};
use crate::bottlerocket::path::{AWS_CONFIG, AWS_CREDENTIALS, HostPath};
use crate::bottlerocket::settings::{CONFIG, CREDENTIALS, NODE_NAME, Settings};
use crate::finding::{Code, Finding};
use crate::names::is_instance_id;
use crate::provider::helper::CREDENTIAL_PROCESS;
use crate::secret::Secret;
use crate::spec::Provider;
use crate::status::State;
use crate::stored::CredentialTimes;
use crate::text::to_base64;
use jiff::Timestamp;

/// AWS's bootstrap script makes the file a link into the control container. An apply would write
/// through it and spoil the SSM agent's own copy.
pub fn is_linked(pass: &Pass) -> bool {
    pass.host.is_link(&HostPath::known(AWS_CREDENTIALS))
}

pub fn access(pass: &Pass) -> Access {
    let has_any = |credentials: &str, config: &str| {
        profile::has_keys(credentials) || has_old_helper(pass, config)
    };
    let rendered = |path| pass.host.file(&HostPath::known(path));
    if is_linked(pass) {
        Access::Foreign
    } else if has_any(
        pass.settings.decoded(CREDENTIALS).expose(),
        pass.settings.decoded(CONFIG).expose(),
    ) {
        Access::Ours
    } else if has_any(
        rendered(AWS_CREDENTIALS).text(),
        rendered(AWS_CONFIG).text(),
    ) {
        Access::Lingering
    } else {
        Access::None
    }
}

/// On the way from Roles Anywhere to SSM, the helper would get the renamed kubelet a token for the old name.
fn has_old_helper(pass: &Pass, config: &str) -> bool {
    pass.spec.provider == Provider::Ssm
        && !pass.settings.text(NODE_NAME).is_some_and(is_instance_id)
        && profile::get(config, CREDENTIAL_PROCESS).is_some()
}

fn commit(pass: &mut Pass, file: Secret) {
    let changes = Settings::of(CREDENTIALS, to_base64(file.expose()));
    pass.step(Step::Commit(changes));
}

pub fn blank(pass: &mut Pass) {
    if is_linked(pass) {
        return;
    }
    let [file, config] = [CREDENTIALS, CONFIG].map(|key| pass.settings.decoded(key));
    if profile::has_keys(file.expose()) {
        commit(pass, profile::without_keys(file.expose()));
    } else if has_old_helper(pass, config.expose()) {
        let config = profile::set(config.expose(), CREDENTIAL_PROCESS, None);
        pass.step(Step::Commit(Settings::of(CONFIG, to_base64(config))));
    }
}

/// The times of the keys in the settings, if they are keys that we delivered.
pub fn lease(pass: &Pass) -> Option<CredentialTimes> {
    let keys = Keys::read(pass.settings.decoded(CREDENTIALS).expose())?;
    pass.memory.stored.lease.clone().filter(|l| l.covers(&keys))
}

/// Brings the identity, then the keys, to the host. Gives the expiry of those now there,
/// and whether the identity is in place.
pub fn deliver(
    pass: &mut Pass,
    name: &str,
    region: Option<&str>,
    issued: Option<&Issued>,
) -> Result<(Option<Timestamp>, bool), Finding> {
    let access = access(pass);
    let file = pass.settings.decoded(CREDENTIALS);
    let on_host = Keys::read(file.expose());
    let delivered = issued.filter(|issued| Some(&issued.keys) == on_host.as_ref());
    if let Some(issued) = delivered {
        pass.memory.stored.lease = Some(CredentialTimes::of(issued));
    }
    let lease = lease(pass);
    let now = pass.now.wall;
    let usable = issued.filter(|issued| issued.expires_at > now);
    let gate = identity::converge(pass, name, region, access, issued)?;
    match gate {
        // The old identity may as well work until the new one can.
        Gate::Revoke if usable.is_some() => blank(pass),
        Gate::Revoke => return Ok((None, false)),
        Gate::Open if access != Access::Foreign && delivered.is_none() => {
            let is_newer = |issued: &&Issued| {
                lease.as_ref().is_none_or(|lease| {
                    issued.expires_at > lease.expires_at || issued.retrieved_at > lease.retrieved_at
                })
            };
            if let Some(issued) = usable.filter(is_newer) {
                commit(pass, issued.keys.written_into(file.expose()));
            }
        }
        Gate::Open | Gate::Closed => {}
    }
    if let Some(keys) = on_host.filter(|_| lease.is_some()) {
        pod_identity::keep(pass, &keys);
    }
    if access == Access::Foreign {
        pass.warn(Code::CredentialsLinked.at(AWS_CREDENTIALS,
            "this is a symlink, so AWS's bootstrap script is in charge and the agent leaves the credentials alone",
            "to hand over, set that bootstrap container's mode to \"off\" and reboot",
        ));
        return Ok((issued.map(|issued| issued.expires_at), gate == Gate::Open));
    }
    Ok((lease.map(|lease| lease.expires_at), gate == Gate::Open))
}

/// Puts the expiry in the status. `source` names what the keys should come from.
pub fn report(pass: &mut Pass, expires_at: Option<Timestamp>, source: &str, remedy: &str) {
    pass.plan.status.credentials_expire_at = expires_at;
    let finding = |code: Code, cause: String| code.at(source, cause, remedy);
    match expires_at {
        None if pass.plan.status.state > State::Configured => {}
        None => {
            let cause = "it has yet to supply whole, unexpired credentials".into();
            pass.report(State::Waiting, finding(Code::NoCredentials, cause));
        }
        Some(at) if at <= pass.now.wall => {
            let cause = format!("the node's credentials expired at {at}");
            pass.report(State::Degraded, finding(Code::CredentialsExpired, cause));
        }
        Some(at) => pass.recheck_at(at),
    }
}

pub fn confirm(pass: &mut Pass) {
    if !is_linked(pass) {
        applies::confirm_aws_files(pass);
    }
}
