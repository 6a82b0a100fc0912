//! Reads what a drain must know from the cluster, as plain values.

use crate::cluster::{nodes, pages};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::drain::{Labels, Owner, Pod, Requirement, Seen, Toleration, Volume, labels_of};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::ListParams;
use kube::core::Request;
use kube::{Client, ResourceExt};

const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const MIRROR: &str = "kubernetes.io/config.mirror";

/// What is the same for every node.
#[derive(Default)]
pub struct Survey {
    volumes: Vec<Volume>,
    attachments: Vec<VolumeAttachment>,
    staying: Vec<Labels>,
}

impl Survey {
    pub fn new(staying: &[&Node]) -> Self {
        Self {
            staying: staying.iter().map(|node| labels_of(node)).collect(),
            ..Self::default()
        }
    }

    pub async fn read_volumes(&mut self, client: &Client) -> anyhow::Result<()> {
        self.volumes = volumes(client).await?;
        Ok(())
    }

    pub async fn read_attachments(&mut self, client: &Client) -> anyhow::Result<()> {
        self.attachments = attachments(client).await?;
        Ok(())
    }

    pub async fn look(&self, client: &Client, node: &Node) -> anyhow::Result<Seen<'_>> {
        let pods = pods(client, node).await?;
        let node = nodes::read_again(client, node).await?;
        let attached =
            attached(&self.attachments, &node).chain(node.attached_volumes().map(Into::into));
        Ok(Seen::of(
            &node,
            pods,
            attached.collect(),
            &self.volumes,
            &self.staying,
        ))
    }
}

pub async fn volumes(client: &Client) -> anyhow::Result<Vec<Volume>> {
    let (request, what) = (
        Request::new("/api/v1/persistentvolumes"),
        "list the PersistentVolumes",
    );
    Ok(
        pages::list(client, &request, ListParams::default(), what, |listed| {
            Some(volume(listed))
        })
        .await?
        .0,
    )
}

/// A volume leaves the Node's status before it is detached, and its VolumeAttachment only after.
pub async fn attachments(client: &Client) -> anyhow::Result<Vec<VolumeAttachment>> {
    let request = Request::new("/apis/storage.k8s.io/v1/volumeattachments");
    Ok(pages::list(
        client,
        &request,
        ListParams::default(),
        "list the VolumeAttachments",
        Some,
    )
    .await?
    .0)
}

/// The names of the volumes that are attached to the Node.
pub fn attached(attachments: &[VolumeAttachment], node: &Node) -> impl Iterator<Item = String> {
    let own = attachments
        .iter()
        .filter(|attachment| attachment.spec.node_name == node.name());
    own.map(|attachment| {
        attachment
            .spec
            .source
            .persistent_volume_name
            .clone()
            .unwrap_or_else(|| attachment.name_any())
    })
}

pub async fn pods(client: &Client, node: &Node) -> anyhow::Result<Vec<Pod>> {
    let on_node = ListParams::default().fields(&format!("spec.nodeName={}", node.name()));
    let request = Request::new("/api/v1/pods");
    Ok(pages::list(
        client,
        &request,
        on_node,
        "list the Node's pods",
        |listed| Some(pod(&listed)),
    )
    .await?
    .0)
}

/// One with a time limit only puts the eviction off.
fn toleration(given: &api::Toleration) -> Option<Toleration> {
    let unless_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    given.toleration_seconds.is_none().then(|| Toleration {
        key: unless_empty(&given.key),
        value: (given.operator.as_deref() != Some("Exists"))
            .then(|| given.value.clone().unwrap_or_default()),
        effect: unless_empty(&given.effect),
    })
}

fn owner(pod: &api::Pod) -> Owner {
    let mut owners = pod.owner_references().iter();
    match owners.find(|owner| owner.controller == Some(true)) {
        _ if pod.annotations().contains_key(MIRROR) => Owner::Kubelet,
        Some(owner) if owner.kind == "DaemonSet" => Owner::DaemonSet,
        Some(owner) => Owner::Controller(owner.uid.clone()),
        None => Owner::Nobody,
    }
}

fn pod(pod: &api::Pod) -> Pod {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let volumes = || {
        pod.spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten())
    };
    let is_on_disk = |volume: &&api::Volume| {
        let source = volume.empty_dir.as_ref();
        source.is_some_and(|source| source.medium.as_deref().is_none_or(str::is_empty))
    };
    let claim = |volume: &api::Volume| match (&volume.persistent_volume_claim, &volume.ephemeral) {
        (Some(source), _) => Some(format!("{namespace}/{}", source.claim_name)),
        (None, Some(_)) => Some(format!("{namespace}/{name}-{}", volume.name)),
        (None, None) => None,
    };
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    let safe_to_evict = pod.annotations().get(SAFE_TO_EVICT);
    Pod {
        uid: pod.uid().unwrap_or_default(),
        owner: owner(pod),
        has_ended: matches!(phase, Some("Succeeded" | "Failed")),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        is_safe_to_evict: safe_to_evict.is_some_and(|value| value == "true"),
        empty_dirs: Vec::from_iter(
            volumes()
                .filter(is_on_disk)
                .map(|volume| volume.name.clone()),
        ),
        claims: volumes().filter_map(claim).collect(),
        tolerations: pod
            .spec
            .iter()
            .flat_map(|spec| spec.tolerations.iter().flatten())
            .filter_map(toleration)
            .collect(),
        namespace,
        name,
    }
}

fn volume(volume: api::PersistentVolume) -> Volume {
    let (name, spec) = (volume.name_any(), volume.spec.unwrap_or_default());
    let requirements = |term: api::NodeSelectorTerm| {
        let all = term.match_expressions.into_iter().chain(term.match_fields);
        Vec::from_iter(all.flatten().map(|requirement| Requirement {
            key: requirement.key,
            operator: requirement.operator,
            values: requirement.values.unwrap_or_default(),
        }))
    };
    let selector = spec.node_affinity.and_then(|affinity| affinity.required);
    let terms = selector.unwrap_or_default().node_selector_terms;
    Volume {
        name,
        claim: spec
            .claim_ref
            .and_then(|claim| Some(format!("{}/{}", claim.namespace?, claim.name?))),
        handle: spec
            .csi
            .map(|csi| format!("kubernetes.io/csi/{}^{}", csi.driver, csi.volume_handle)),
        is_host_path: spec.local.is_some() || spec.host_path.is_some(),
        affinity: terms.into_iter().map(requirements).collect(),
    }
}
