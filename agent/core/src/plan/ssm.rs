//! A node whose name and credentials come from the control container.

use super::pass::Pass;
use super::{applies, credentials, outage};
use crate::bottlerocket::settings::{CONTROL_ENABLED, NODE_NAME};
use crate::finding::{Code, Finding};
use crate::provider::ssm::{self, Registration};
use crate::spec::activation::Activation;
use crate::status::State;

const CONTROL: &str = "the control container";
const REMEDY: &str =
    "check the clock, and that it runs and can reach SSM: its errors are on the console";

pub fn plan(pass: &mut Pass) -> Result<(), Finding> {
    let expires_at = match Registration::read(pass.host) {
        Some(Registration {
            instance_id,
            region,
        }) => {
            if pass.spec.activation.is_some() && !pass.settings.is_true(CONTROL_ENABLED) {
                pass.warn(crate::advice::control_disabled());
            }
            let issued = ssm::credentials(pass.host, &instance_id);
            let (on_host, _) =
                credentials::deliver(pass, &instance_id, Some(&region), issued.as_ref())?;
            let latest = on_host.max(issued.map(|issued| issued.expires_at));
            outage::recover(pass, latest.is_some_and(|at| at <= pass.now.wall), &region);
            on_host
        }
        None => {
            let lease = credentials::lease(pass);
            if lease.is_some() {
                pass.plan.status.node_name = pass.settings.text(NODE_NAME).map(Into::into);
            }
            if let Some(activation) = &pass.spec.activation {
                activate(pass, activation)?;
            }
            pass.report(State::Waiting, unregistered(pass));
            lease.map(|lease| lease.expires_at)
        }
    };
    credentials::confirm(pass);
    credentials::report(pass, expires_at, CONTROL, REMEDY);
    Ok(())
}

/// In a transaction of its own: beside any other key, it would restart every host container.
fn activate(pass: &mut Pass, activation: &Activation) -> Result<(), Finding> {
    let changes = activation
        .settings(pass.settings)?
        .differing_from(pass.settings);
    if changes.is_empty() {
        applies::confirm_control(pass);
    } else {
        pass.commit_restarting(changes);
    }
    Ok(())
}

fn unregistered(pass: &Pass) -> Finding {
    let remedy = if pass.settings.is_true(CONTROL_ENABLED) || pass.spec.activation.is_some() {
        "if this lasts, check its activation's ID, code, region, expiry and limit: its errors are on the console"
    } else {
        "it is disabled: set settings.host-containers.control.enabled to true"
    };
    let cause = "it has yet to register with its SSM activation";
    Code::NotRegistered.at(CONTROL, cause, remedy)
}
