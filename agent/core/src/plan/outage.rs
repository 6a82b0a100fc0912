//! Ends the SSM agent's back-off, which can outlast an outage by 30 minutes.
//!
//! A restart deletes the control container before its image is pulled again, hence the guards.

use super::pass::{Pass, Topic};
use super::{Question, Step, credentials};
use crate::bottlerocket::registry;
use crate::bottlerocket::settings::{CONTROL_ENABLED, CONTROL_SOURCE};
use crate::finding::Code;
use crate::provider::ssm;
use jiff::SignedDuration;
use std::time::Duration;

const BETWEEN_RESTARTS: SignedDuration = SignedDuration::from_mins(15);
/// After a boot, control is about to fetch credentials by itself.
const GRACE: Duration = Duration::from_secs(20);

/// `expired` says that neither the host nor control has credentials that work.
pub fn recover(pass: &mut Pass, expired: bool, region: &str) {
    let now = pass.now.wall;
    // A clock that was set back must not put off the next restart for as long again.
    let restarted_at = pass
        .memory
        .stored
        .control_restarted_at
        .map(|at| at.min(now));
    pass.memory.stored.control_restarted_at = restarted_at;
    let allowed = pass.spec.options.restart_control && pass.settings.is_true(CONTROL_ENABLED);
    // Private ECR would answer, and then refuse the pull.
    let private = registry::private_ecr(pass.settings, CONTROL_SOURCE);
    let image = pass
        .settings
        .text(CONTROL_SOURCE)
        .filter(|_| private.is_none());
    private.into_iter().for_each(|finding| pass.warn(finding));
    let Some(image) = image.filter(|_| expired && allowed && !credentials::is_linked(pass)) else {
        pass.memory.reachable = Default::default();
        return;
    };
    if let Some(at) = restarted_at.filter(|at| now.duration_since(*at) < BETWEEN_RESTARTS) {
        let cause = format!("the agent restarted it at {at:.0}, to end SSM's back-off");
        let remedy = "if no credentials come, ask `hybrid-agent doctor`";
        return pass.warn(Code::ControlRestarted.at("the control container", cause, remedy));
    }
    if !ssm::control_exists(pass.host) {
        pass.memory.reachable = Default::default();
        return pass.recheck_in(GRACE);
    }
    let waited = pass.wait(Topic::ControlToFetch).duration;
    if pass.memory.reachable.value.take().is_some() {
        pass.memory.stored.control_restarted_at = Some(now);
        return pass.step(Step::RestartControl);
    }
    if let Some(failure) = pass.memory.reachable.failure.clone() {
        pass.warn(failure);
    }
    match GRACE.checked_sub(waited).filter(|left| !left.is_zero()) {
        Some(left) => pass.recheck_in(left),
        None => {
            let registries = registry::urls(image, pass.settings);
            pass.ask(
                pass.memory.reachable.next,
                Question::Reachable {
                    region: region.into(),
                    registries,
                },
            );
        }
    }
}
