//! A clone gives way to its original. All that it does is local, and an ordinary pass undoes it.

use super::memory::Awaited;
use super::pass::Pass;
use super::{applies, pair, static_keys};
use crate::action::Action;
use hybrid_core::aws_profile as profile;
use hybrid_core::bottlerocket::host::Process;
use hybrid_core::bottlerocket::path::{AWS_CONFIG, AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::NODE_NAME;
use hybrid_core::finding::Code;
use hybrid_core::identity::claim::Claim;
use hybrid_core::identity::helper::CREDENTIAL_PROCESS;
use jiff::SignedDuration;

/// A start time is only good to some hundredths of a second.
const MARGIN: SignedDuration = SignedDuration::from_millis(100);

/// Says whether this machine is a clone. One that is given a name of its own is a clone no more.
pub fn give_way(pass: &mut Pass, claim: &Claim) -> bool {
    let owner = pass.store.record.owner.clone();
    let Some(owner) = owner.filter(|owner| {
        owner.has_answered
            && pass.memory.reports
            && claim
                .name
                .as_ref()
                .ok()
                .is_none_or(|name| *name == owner.node)
    }) else {
        pass.memory.kubelets_with_token = None;
        return false;
    };
    let effect = if pass.has_linked_credentials {
        "AWS's bootstrap script is in charge of its credentials, so both act as that Node"
    } else {
        "it takes kubelet's credentials away, but its pods run until it is powered off"
    };
    let cause = format!(
        "it is a clone of the machine {}, which still runs as {}; {effect}",
        owner.machine, owner.node
    );
    pass.report(Code::Clone.at(
        "this machine",
        cause,
        "power it off, and make new machines from a template that has never booted",
    ));
    pass.plan.health.node_name = Some(owner.node);
    if !pass.has_linked_credentials {
        if !static_keys::blank(pass) {
            pair::remove_helper(pass);
        }
        applies::confirm_aws_files(pass);
        restart_kubelet(pass);
    }
    true
}

/// Kubelet would go on with its token for 14 minutes.
fn restart_kubelet(pass: &mut Pass) {
    let [keys, config] =
        [AWS_CREDENTIALS, AWS_CONFIG].map(|path| pass.host.file(&HostPath::known(path)));
    if pass.plan.settling
        || profile::has_keys(keys.text())
        || profile::get(config.text(), CREDENTIAL_PROCESS).is_some()
    {
        pass.memory.kubelets_with_token = None;
        return;
    }
    let (kubelets, removed_at) = (pass.host.kubelets(), keys.modified().max(config.modified()));
    let is_first = pass.memory.kubelets_with_token.is_none();
    let may_have_token = |kubelet: &&Process| {
        kubelet
            .started_at
            .zip(removed_at)
            .is_none_or(|(started, removed)| started.duration_since(removed) < MARGIN)
    };
    let old = pass.memory.kubelets_with_token.get_or_insert_with(|| {
        kubelets
            .iter()
            .filter(may_have_token)
            .map(|kubelet| kubelet.id.clone())
            .collect()
    });
    if kubelets.iter().any(|kubelet| old.contains(&kubelet.id))
        && (pass.wait(Awaited::KubeletToLoseToken).due || is_first)
    {
        pass.act(Action::apply(NODE_NAME));
    }
}
