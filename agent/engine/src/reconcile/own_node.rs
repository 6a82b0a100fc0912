//! What a pass knows of the way to the machine's own Node, and of the labels that belong on it.

use super::pass::Pass;
use super::plan::OwnNode;
use super::static_keys;
use crate::kubernetes::Access;
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::settings::{
    self, API_SERVER, CLUSTER_CERTIFICATE, LABELS, REGION, Settings,
};
use hybrid_core::identity::claim::Claim;
use hybrid_core::identity::{self, OS_LABELS};
use std::collections::BTreeMap;

pub fn find(pass: &mut Pass, claim: &Claim, issued: Option<&Issued>) -> Option<OwnNode> {
    if !pass.memory.reports {
        return None;
    }
    let labels = labels(pass);
    // While the control container restarts, only the host has keys.
    let (keys, keys_expire_at) = match issued {
        Some(issued) => (issued.keys.clone(), issued.expires_at),
        None => static_keys::delivered(pass).map(|(keys, times)| (keys, times.expires_at))?,
    };
    Some(OwnNode {
        access: access(pass.settings, claim, keys)?,
        keys_expire_at,
        labels,
    })
}

pub fn access(live: &Settings, claim: &Claim, keys: Keys) -> Option<Access> {
    Some(Access {
        server: live.text(API_SERVER)?.trim_end_matches('/').into(),
        authority: live.decoded(CLUSTER_CERTIFICATE).into_exposed(),
        cluster: identity::cluster_name(live).ok()?.into(),
        region: live.text(REGION).or(claim.region.as_deref())?.into(),
        node: claim.name.clone().ok()?,
        keys,
    })
}

/// The values come from the settings, so that a label which is held back from kubelet is held back here too.
fn labels(pass: &mut Pass) -> BTreeMap<String, String> {
    let given = pass
        .spec
        .settings
        .iter()
        .flat_map(|mapped| mapped.table(LABELS));
    let own = identity::hybrid_labels(pass.spec.provider).map(|(key, _)| key);
    let mut labels = BTreeMap::new();
    for key in given.map(|(key, _)| key).chain(own).chain(OS_LABELS) {
        pass.store.record.dropped_labels.remove(key);
        if let Some(value) = pass.settings.get(&settings::key(LABELS, key)) {
            labels.insert(key.into(), settings::comparable(value).concat());
        }
    }
    labels
}
