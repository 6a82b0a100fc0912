//! The cluster's CAs, as the node has learnt them from EKS.
//!
//! EKS rotates a CA by publishing A, then A and B, then B. User-data and offers may go on giving A
//! for years, so a CA that EKS has ever listed for a cluster stands for that cluster's latest bundle.

use super::Described;
use crate::bottlerocket::settings::{CLUSTER_CERTIFICATE, Settings};
use crate::pki::{self, Certificate};
use crate::secret::fingerprint;
use crate::spec::Spec;
use crate::text;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The content of `cluster-ca.json`. It is not part of `record.json`, from which release 0.3.0
/// drops the fields that it does not know. Add fields with defaults, and change nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Authorities {
    /// By the endpoint that EKS gives, which differs for a cluster that is made anew.
    clusters: BTreeMap<String, History>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct History {
    /// What EKS published last, as base64 of PEM.
    bundle: String,
    /// The fingerprints of every CA that the cluster is known to have had.
    listed: BTreeSet<String>,
}

/// What a node that has followed a rotation tells `hybridctl plan`, as fingerprints of CAs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rotation {
    listed: BTreeSet<String>,
    trusted: BTreeSet<String>,
}

/// The certificates in a value of `kubernetes.cluster-certificate`.
pub(super) fn certificates(base64: &str) -> Vec<Certificate> {
    let pem = text::from_base64(base64).unwrap_or_default();
    pki::certificates(&pem, "").unwrap_or_default()
}

pub(super) fn fingerprints(certificates: &[Certificate]) -> BTreeSet<String> {
    certificates.iter().map(|ca| fingerprint(&ca.der)).collect()
}

fn given_in(settings: &Settings) -> Vec<Certificate> {
    certificates(settings.text(CLUSTER_CERTIFICATE).unwrap_or_default())
}

impl History {
    fn is_in(&self, settings: &Settings) -> bool {
        settings.text(CLUSTER_CERTIFICATE) == Some(&self.bundle)
    }
}

impl Authorities {
    /// Takes EKS's bundle if it shares a CA with the one before it, or with those in `known`.
    pub fn learn(&mut self, described: &Described, known: &Settings) {
        let earlier = self.clusters.get(&described.endpoint);
        // This is so in nearly every pass, and reading certificates is slow.
        if earlier
            .is_some_and(|history| history.bundle == described.authority && history.is_in(known))
        {
            return;
        }
        let (bundle, given) = (certificates(&described.authority), given_in(known));
        let earlier = earlier.map_or(Vec::new(), |history| certificates(&history.bundle));
        if !given.iter().chain(&earlier).any(|ca| bundle.contains(ca)) {
            return;
        }
        // A file that was saved during a rotation may have a CA that EKS dropped before the node first asked.
        let is_predecessor = |ca: &Certificate| {
            let succeeds = |listed: &Certificate| {
                listed.common_name == ca.common_name && listed.not_before > ca.not_before
            };
            bundle.iter().all(succeeds)
        };
        let predecessors = Vec::from_iter(given.into_iter().filter(is_predecessor));
        let history = self.clusters.entry(described.endpoint.clone()).or_default();
        history.bundle = described.authority.clone();
        history.listed.extend(fingerprints(&bundle));
        history.listed.extend(fingerprints(&predecessors));
    }

    fn history_of(&self, given: &BTreeSet<String>) -> Option<&History> {
        let mut histories = self.clusters.values();
        histories.find(|history| !history.listed.is_disjoint(given))
    }

    /// The value to use in place of the CA in `settings`, if EKS has moved on from that. A CA that
    /// EKS never listed, such as a proxy's, is the operator's and stays.
    pub fn successor(&self, settings: &Settings) -> Option<String> {
        if self
            .clusters
            .values()
            .all(|history| history.is_in(settings))
        {
            return None;
        }
        let given = given_in(settings);
        let trusted = fingerprints(&given);
        let history = self.history_of(&trusted)?;
        let is_operators = |ca: &Certificate| !history.listed.contains(&fingerprint(&ca.der));
        let mut current = certificates(&history.bundle);
        current.extend(given.into_iter().filter(is_operators));
        (fingerprints(&current) != trusted)
            .then(|| text::to_base64(pki::certificates_pem(&current)))
    }

    /// Replaces a CA in `settings` that EKS has moved on from.
    pub fn refresh(&self, settings: &mut Settings) {
        if let Some(successor) = self.successor(settings) {
            settings.set(CLUSTER_CERTIFICATE, successor);
        }
    }

    /// The same for the CA that a NodeConfig gives.
    pub fn refreshed(&self, mut spec: Spec) -> Spec {
        if let Some(mapped) = &mut spec.settings {
            self.refresh(mapped);
        }
        spec
    }

    /// `None` until the cluster whose CA is in `known` has had a second one.
    pub fn rotation(&self, known: &Settings) -> Option<Rotation> {
        self.clusters
            .values()
            .find(|history| history.listed.len() > 1)?;
        let trusted = fingerprints(&given_in(known));
        let listed = self.history_of(&trusted)?.listed.clone();
        (listed.len() > 1).then_some(Rotation { listed, trusted })
    }
}

impl Rotation {
    /// Whether the node would trust what it does now, if it were given the CA in `settings`.
    pub fn absorbs(&self, settings: &Settings) -> bool {
        let given = fingerprints(&given_in(settings));
        !given.is_disjoint(&self.listed) && &given - &self.listed == &self.trusted - &self.listed
    }

    /// Whether `settings` has exactly the CAs that the node trusts.
    pub fn matches(&self, settings: &Settings) -> bool {
        fingerprints(&given_in(settings)) == self.trusted
    }
}
