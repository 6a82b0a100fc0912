//! What a drain knows of a node, its pods and the cluster's volumes.

use super::volume::{Labels, NAME_FIELD, Volume};
use crate::cluster::node::{Node, Taint};
use derive_more::Display;
use std::collections::BTreeSet;

/// One look at a node.
#[derive(Clone, Default)]
pub struct Seen<'a> {
    pub is_ready: bool,
    pub is_cordoned: bool,
    /// Its agent says that an update is under way.
    pub is_on_trial: bool,
    pub labels: Labels,
    pub pods: Vec<Pod>,
    /// Each by its PersistentVolume's name, or as `status.volumesAttached` spells it.
    pub attached: BTreeSet<String>,
    /// All of the cluster's.
    pub volumes: &'a [Volume],
    /// The labels of each Node that is not to go.
    pub staying: &'a [Labels],
}

#[derive(Clone, Debug, Default, PartialEq, Display)]
#[display("{namespace}/{name}")]
pub struct Pod {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub owner: Owner,
    pub has_ended: bool,
    pub is_terminating: bool,
    /// Its annotation says that nothing is lost with it.
    pub is_safe_to_evict: bool,
    /// The names of those that are on disk.
    pub empty_dirs: Vec<String>,
    /// Each as `NAMESPACE/NAME`.
    pub claims: Vec<String>,
    /// Those that have no time limit.
    pub tolerations: Vec<Toleration>,
}

/// `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    #[default]
    Nobody,
    /// A static pod.
    Kubelet,
    DaemonSet,
    /// Any other controller, by its UID.
    Controller(String),
}

impl Pod {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations
            .iter()
            .any(|Toleration { key, value, effect }| {
                [
                    (key, &taint.key),
                    (value, &taint.value),
                    (effect, &taint.effect),
                ]
                .iter()
                .all(|(own, taints)| own.as_ref().is_none_or(|own| own == *taints))
            })
    }

    /// Whether it has work to take to another node.
    pub(crate) fn is_movable(&self) -> bool {
        !self.has_ended && !matches!(self.owner, Owner::Kubelet | Owner::DaemonSet)
    }

    pub(super) fn uses(&self, volume: &Volume) -> bool {
        let claim = volume.claim.as_ref();
        !self.has_ended && claim.is_some_and(|claim| self.claims.contains(claim))
    }
}

pub fn labels_of(node: &Node) -> Labels {
    let mut labels = node.labels().clone();
    labels.insert(NAME_FIELD.into(), node.name().into());
    labels
}

impl<'a> Seen<'a> {
    pub fn of(
        node: &Node,
        pods: Vec<Pod>,
        attached: BTreeSet<String>,
        volumes: &'a [Volume],
        staying: &'a [Labels],
    ) -> Self {
        Self {
            is_ready: node.is_ready(),
            is_cordoned: node.is_cordoned(),
            is_on_trial: node.is_on_trial(),
            labels: labels_of(node),
            pods,
            attached,
            volumes,
            staying,
        }
    }

    /// The PersistentVolume behind one of `attached`.
    pub(super) fn volume(&self, name: &str) -> Option<&Volume> {
        let is_named =
            |volume: &&Volume| volume.name == name || volume.handle.as_deref() == Some(name);
        self.volumes.iter().find(is_named)
    }

    pub(super) fn has_attached_volume(&self, pod: &Pod) -> bool {
        let mut volumes = self.attached.iter().filter_map(|name| self.volume(name));
        volumes.any(|volume| pod.uses(volume))
    }

    /// Those whose data goes with the VM.
    pub(super) fn tied_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.iter().filter(|volume| {
            let is_in_use = || {
                let mut movable = self.pods.iter().filter(|pod| pod.is_movable());
                movable.any(|pod| pod.uses(volume))
            };
            volume.is_only_on(&self.labels, self.staying) || (volume.is_host_path && is_in_use())
        })
    }
}
