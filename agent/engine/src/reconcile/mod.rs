//! The planner. From what user-data asks for and what the host shows, one pass says what to do next.
//!
//! A pass is deterministic, but not pure: it reads the host's files as it goes, through
//! [`HostView`](hybrid_core::bottlerocket::host::HostView), and updates its [`Memory`].

mod address;
mod applies;
mod choice;
mod clone;
mod control;
mod credentials;
mod discovery;
mod files;
mod identity;
mod kubelet;
mod leftovers;
mod memory;
mod originals;
mod own_node;
mod pair;
mod pass;
mod plan;
mod pod_identity;
mod remote;
mod renewal;
mod session;
mod static_keys;

pub use applies::pending as apply_pending;
pub use discovery::{note_dropped, was_replaced};
pub use leftovers::note_new_user_data;
pub use memory::Memory;
pub use own_node::access as node_access;
pub use plan::{OwnNode, Plan};

pub use remote::{Pace, Remote};

use crate::store::Store;
use crate::timing::Now;
use hybrid_core::bottlerocket::host::Observed;
use hybrid_core::bottlerocket::variant::Build;
use hybrid_core::check::advice;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::spec::Spec;
use identity::Identity;
use pass::Pass;

pub fn plan(
    spec: &Spec,
    seen: &Observed,
    store: &mut Store,
    memory: &mut Memory,
    now: Now,
) -> Plan {
    let mut pass = Pass::new(spec, seen, store, memory, now);

    if let Err(finding) = reconcile(&mut pass) {
        pass.report(finding);
    }

    // What a clone has taken away would read as a mistake in its settings.
    if pass
        .plan
        .health
        .reasons
        .iter()
        .any(|reason| reason.is(Code::Clone))
    {
        return pass.plan;
    }
    for finding in advice::on_machine(spec, &pass.known, Build::of(seen.os)) {
        if finding.is(Code::ControlDisabled) {
            // The credentials at hand still work, and their end has its own finding.
            pass.warn(finding);
        } else {
            pass.report(finding);
        }
    }
    leftovers::tidy(&mut pass);
    pass.plan
}

/// The main rule: a Node keeps the identity that it registers with, so kubelet has the identity
/// before it has any credentials.
fn reconcile(pass: &mut Pass) -> Result<(), Finding> {
    files::reconcile(pass);
    let choice = choice::choose(pass)?;
    pass.has_tpm_key = choice
        .claim
        .certified()
        .is_some_and(|certified| certified.setup.has_tpm_key());
    let supply = credentials::gather(pass, &choice.claim);
    pass.plan.own_node = own_node::find(pass, &choice.claim, supply.keys.as_ref());
    if clone::give_way(pass, &choice.claim) {
        return Ok(());
    }
    renewal::reconcile(pass, &choice.claim);
    let cluster = discovery::reconcile(pass, &choice.claim, supply.keys.as_ref());
    let address = address::follow(pass);
    let identity = identity::reconcile(pass, &choice, supply.access, cluster, address)?;
    match &identity {
        Identity::Revoking => credentials::revoke(pass, &supply),
        Identity::Blocked | Identity::Committing | Identity::AwaitingKubelet => {
            credentials::hold(pass, &supply)
        }
        Identity::InPlace(confirmed) => {
            credentials::deliver(pass, &supply, confirmed);
            if confirmed.is_applied() {
                kubelet::watch(pass);
                discovery::look_up_again(pass, supply.keys.as_ref());
                leftovers::remove_earlier_pair(pass, &choice);
            }
        }
    }
    credentials::report(pass, &supply);
    identity::report(pass, &identity);
    Ok(())
}
