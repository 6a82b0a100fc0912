//! The node's name, provider ID and labels, and every other setting of kubelet's. They reach
//! kubelet in one transaction.

use super::applies::{self, Kubelet};
use super::choice::Choice;
use super::discovery::{self};
use super::pair;
use super::pass::Pass;
use hybrid_core::bottlerocket::settings::{
    CLUSTER_CERTIFICATE, LABELS, NODE_IP, NODE_NAME, PROVIDER_ID, Settings, TAINTS,
};
use hybrid_core::bottlerocket::variant::Build;
use hybrid_core::bottlerocket::{model, objections};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::status::State;
use hybrid_core::spec::Provider;
use hybrid_core::{identity, names};
use std::net::IpAddr;

/// The credentials that kubelet can get at.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    None,
    /// Taken out of the settings, but still in the rendered file.
    BeingRemoved,
    Ours,
    /// Not ours to take away.
    Foreign,
}

impl Access {
    fn has_credentials(self) -> bool {
        matches!(self, Self::Ours | Self::Foreign)
    }

    /// A node that has joined keeps getting credentials while its settings change.
    fn unless_joined(self, phase: Identity) -> Identity {
        match self.has_credentials() {
            true => Identity::InPlace(Confirmed { is_applied: false }),
            false => phase,
        }
    }
}

/// Derived anew in each pass and never stored, which is what makes a kill harmless.
pub enum Identity {
    /// The name or the cluster is not known, or something keeps undoing the identity.
    Blocked,
    /// The identity must change, and the old one's credentials must go first.
    Revoking,
    Committing,
    AwaitingKubelet,
    InPlace(Confirmed),
}

/// Proof that credentials can make no Node with a wrong identity. Only this module can give it.
pub struct Confirmed {
    is_applied: bool,
}

impl Confirmed {
    /// Whether kubelet has all of its settings. A rotation does not wait for that.
    pub fn is_applied(&self) -> bool {
        self.is_applied
    }
}

pub fn reconcile(
    pass: &mut Pass,
    choice: &Choice,
    access: Access,
    cluster: Option<Settings>,
    address: Option<IpAddr>,
) -> Result<Identity, Finding> {
    let name = match &choice.claim.name {
        Ok(name) => name,
        Err(finding) => {
            pass.report(finding.clone());
            return Ok(Identity::Blocked);
        }
    };
    pass.plan.health.node_name = Some(name.clone());
    let (is_known, mut learnt) = (cluster.is_some(), cluster.unwrap_or_default());
    learnt.set(NODE_IP, address.map(|address| address.to_string()));
    let mut wanted = wanted(pass, name, choice.claim.region.as_deref())?;
    wanted.overlay(&learnt);
    let mut changes = wanted.differing_from(pass.settings);
    // Putting back what the Node already has makes no new Node, so the credentials can stay.
    let identity =
        [NODE_NAME, PROVIDER_ID].map(|key| wanted.text(key).unwrap_or_default().to_owned());
    let is_new = pass.store.record.confirmed_identity.as_ref() != Some(&identity);
    let is_other_provider = choice.claim.provider() != pass.spec.provider;
    if choice.is_previous && ((is_new && renames(&changes)) || is_other_provider) {
        // The rest belongs to an identity that is not ready. The old one still needs its CA and address.
        let is_moving = discovery::is_moving(pass);
        changes.retain(|key| key == NODE_IP || (key == CLUSTER_CERTIFICATE && !is_moving));
    }
    withhold_what_stops_kubelet(pass, &mut changes);
    let withheld = pass.withhold_over_budget(&mut changes);

    let may_register = !access.has_credentials();
    if (is_new && withheld.has(NODE_NAME))
        || (may_register && withheld.keys().any(is_fixed_at_registration))
        || (!is_known && is_new && changes.has(NODE_NAME))
    {
        return Ok(Identity::Blocked);
    }
    Ok(if !is_known {
        // A change of cluster waits for the lookup, and the old cluster's node works meanwhile.
        access.unless_joined(Identity::Blocked)
    } else if changes.is_empty() {
        let identity = (!choice.is_previous && !renames(&withheld)).then_some(identity);
        pass.store.record.was_in_place |= !choice.is_previous;
        confirm(pass, identity, access)
    } else if is_new && renames(&changes) {
        rename(pass, choice, access, changes, &wanted)
    } else {
        if access.has_credentials() && pass.spec.options.updates {
            let taints = changes.keys().filter(|key| key.starts_with(TAINTS));
            pass.store
                .originals
                .late_taints
                .extend(taints.map(Into::into));
        }
        commit(pass, changes, &wanted);
        access.unless_joined(Identity::Committing)
    })
}

/// The settings are in place. `identity` is recorded once kubelet has them.
fn confirm(pass: &mut Pass, identity: Option<[String; 2]>, access: Access) -> Identity {
    pass.memory.unconfirmed_commit = None;
    applies::confirm_hostname(pass);
    if let Kubelet::Behind = applies::confirm_kubelet(pass, access.has_credentials()) {
        return access.unless_joined(Identity::AwaitingKubelet);
    }
    if identity.is_some() {
        pass.store.record.confirmed_identity = identity;
    }
    Identity::InPlace(Confirmed { is_applied: true })
}

fn rename(
    pass: &mut Pass,
    choice: &Choice,
    access: Access,
    changes: Settings,
    wanted: &Settings,
) -> Identity {
    // The pair that is being copied onto the host in its place belongs to the old identity.
    let certified = choice.claim.certified();
    if certified.is_some_and(|certified| pair::is_withheld(pass, certified)) {
        return Identity::Blocked;
    }
    if changes.has(NODE_NAME) {
        note_left_behind(pass, access);
    }
    pass.store.record.confirmed_identity = None;
    if matches!(access, Access::Ours | Access::BeingRemoved) {
        return Identity::Revoking;
    }
    commit(pass, changes, wanted);
    Identity::Committing
}

/// Whatever else was found, a node whose identity is not in place is not `configured`.
pub fn report(pass: &mut Pass, identity: &Identity) {
    if !matches!(identity, Identity::InPlace(_)) && pass.plan.health.state == State::Configured {
        pass.report(applies::pending());
    }
}

fn renames(changes: &Settings) -> bool {
    changes.has(NODE_NAME) || changes.has(PROVIDER_ID)
}

fn is_fixed_at_registration(key: &str) -> bool {
    key == PROVIDER_ID || key.starts_with(LABELS) || key.starts_with(TAINTS)
}

fn wanted(pass: &mut Pass, name: &str, region: Option<&str>) -> Result<Settings, Finding> {
    let usual = identity::usual_provider_id(pass.settings, name, region).ok();
    if usual.is_some() && usual.as_deref() == pass.settings.text(PROVIDER_ID) {
        pass.store.state.derived_provider_id = usual;
    }
    let mut wanted = identity::common(pass.spec, pass.settings, Some(pass.os));
    let mut chosen = pass.store.record.before_ssm(pass.settings);
    // Only Roles Anywhere keeps an operator's provider ID, and one that we derived is not theirs.
    if pass.spec.provider == Provider::RolesAnywhere
        && chosen.text(PROVIDER_ID) == pass.store.state.derived_provider_id.as_deref()
    {
        chosen.retain(|key| key != PROVIDER_ID);
    }
    wanted.overlay(&identity::named(pass.spec, &chosen, name, region)?);
    if pass.has_linked_credentials {
        wanted.retain(|key| !key.starts_with("aws."));
    }
    Ok(wanted)
}

/// Leaves out the values on which kubelet is known to exit. The advice on the settings names them.
fn withhold_what_stops_kubelet(pass: &Pass, changes: &mut Settings) {
    while !changes.is_empty() {
        let result = pass.settings.with(changes);
        let mut objections = objections::to_values(&result, Build::of(pass.os));
        objections.retain(|objection| objection.finding.is(Code::KubeletConflict));
        let is_objected = |key: &str| objections.iter().any(|objection| objection.concerns(key));
        if !changes.keys().any(is_objected) {
            return;
        }
        changes.retain(|key| !is_objected(key));
    }
}

fn commit(pass: &mut Pass, changes: Settings, wanted: &Settings) {
    let changes = model::with_companions(&changes, wanted);
    let restarts_kubelet = changes.keys().any(|key| key.starts_with("kubernetes."));
    if pass.commit_restarting(changes) && restarts_kubelet {
        applies::expect_kubelet_render(pass);
    }
}

/// A placeholder never had credentials, so it never became a Node.
fn note_left_behind(pass: &mut Pass, access: Access) {
    let old = pass.settings.text(NODE_NAME);
    let noted = &mut pass.store.state.left_behind;
    if let Some(old) = old.filter(|old| names::is_instance_id(old) || access == Access::Ours)
        && noted.as_ref().is_none_or(|(name, _)| name != old)
    {
        *noted = Some((old.into(), pass.now.wall));
    }
}
