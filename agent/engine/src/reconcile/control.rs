//! The control container, which registers the machine with SSM and fetches its credentials.

use super::memory::Awaited;
use super::pass::Pass;
use super::remote::{Remote, URGENT};
use super::{applies, static_keys};
use crate::action::Action;
use crate::calls::Call;
use hybrid_core::bottlerocket::host::container_exists;
use hybrid_core::bottlerocket::registry;
use hybrid_core::bottlerocket::settings::{CONTROL_ENABLED, CONTROL_SOURCE};
use hybrid_core::check::advice;
use hybrid_core::finding::Code;
use hybrid_core::identity::claim::{Claim, Proof};
use hybrid_core::identity::ssm;
use hybrid_core::spec::activation::Activation;
use jiff::SignedDuration;
use std::time::Duration;

const BETWEEN_RESTARTS: SignedDuration = SignedDuration::from_mins(15);
/// After a boot, control is about to fetch credentials by itself.
const GRACE: Duration = Duration::from_secs(20);

pub fn reconcile(pass: &mut Pass, claim: &Claim) {
    let Proof::Ssm(issued) = &claim.proof else {
        return;
    };
    let given = pass.spec.activation.as_ref();
    let (Ok(_), Some(region)) = (&claim.name, &claim.region) else {
        return given.into_iter().for_each(|given| activate(pass, given));
    };
    if given.is_some() && !pass.settings.is_true(CONTROL_ENABLED) {
        pass.warn(advice::control_disabled());
    }
    let latest = static_keys::latest_expiry(pass, issued.as_ref());
    end_back_off(pass, latest.is_some_and(|at| at <= pass.now.wall), region);
}

/// In a transaction of its own: beside any other key, it would restart every host container.
fn activate(pass: &mut Pass, activation: &Activation) {
    let mut changes = match activation.settings(pass.settings) {
        Ok(wanted) => wanted.differing_from(pass.settings),
        Err(finding) => return pass.report(finding),
    };
    if changes.is_empty() {
        applies::confirm_control(pass);
    } else if pass.withhold_over_budget(&mut changes).is_empty() {
        pass.commit_restarting(changes);
    }
}

/// Restarts control, since the SSM agent's back-off can outlast an outage by 30 minutes. A restart
/// deletes the container before its image is pulled again, hence the guards.
///
/// `expired` says that neither the host nor control has credentials that work.
fn end_back_off(pass: &mut Pass, expired: bool, region: &str) {
    let now = pass.now.wall;
    // A clock that was set back must not put off the next restart for as long again.
    let restarted_at = pass.store.state.control_restarted_at.map(|at| at.min(now));
    pass.store.state.control_restarted_at = restarted_at;
    let allowed = pass.spec.options.restart_control && pass.settings.is_true(CONTROL_ENABLED);
    // Private ECR would answer, and then refuse the pull.
    let private = registry::private_ecr(pass.settings, CONTROL_SOURCE);
    let image = pass
        .settings
        .text(CONTROL_SOURCE)
        .filter(|_| private.is_none());
    private.into_iter().for_each(|finding| pass.warn(finding));
    let Some(image) = image.filter(|_| expired && allowed && !pass.has_linked_credentials) else {
        pass.memory.reachable = Remote::default();
        return;
    };
    if let Some(at) = restarted_at.filter(|at| now.duration_since(*at) < BETWEEN_RESTARTS) {
        let cause = format!(
            "the agent restarted it at {at:.0}, so that it asks SSM for credentials at once"
        );
        let remedy = "if none come, run `hybrid-agent doctor`";
        return pass.report(Code::ControlRestarted.at(ssm::CONTROL, cause, remedy));
    }
    if !container_exists("control", pass.host) {
        pass.memory.reachable = Remote::default();
        return pass.recheck_in(GRACE);
    }
    let waited = pass.wait(Awaited::ControlToFetch).duration;
    if pass.memory.reachable.value.take().is_some() {
        pass.store.state.control_restarted_at = Some(now);
        return pass.act(Action::RestartControl);
    }
    if let Some(failure) = pass.memory.reachable.finding() {
        pass.warn(failure);
    }
    let due = (pass.now.elapsed + GRACE.saturating_sub(waited))
        .max(pass.memory.reachable.due(URGENT.first, URGENT))
        .max(pass.memory.control_restart.due);
    let registries = registry::usable_urls(image, pass.settings);
    pass.call(due, Call::Reach(region.into(), registries));
}
