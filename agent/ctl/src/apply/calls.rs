//! Carries out the requests of a roll-out. An offer is a Secret that only one node may read.

use crate::cluster::{is_lasting, nodes, objects, records, status_of};
use crate::drain::{removal, survey};
use hybrid_core::protocol::offer::{UPDATE_KEY, offer_name};
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::rollout::{Answer, Call, Failure, OfferPart};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use kube::Client;
use kube::api::ObjectMeta;
use std::collections::BTreeMap;

const PURPOSE: &str = "offer";
const RBAC: &str = "rbac.authorization.k8s.io";

pub async fn make(client: &Client, node: &Node, call: Call) -> Result<Answer, Failure> {
    answer(client, node, call).await.map_err(|error| Failure {
        is_lasting: is_lasting(&error),
        text: format!("{error:#}"),
    })
}

async fn answer(client: &Client, node: &Node, call: Call) -> anyhow::Result<Answer> {
    let name = offer_name(node.name());
    let metadata = objects::metadata(&name, PURPOSE, Some(node));
    match call {
        Call::Read => return Ok(Answer::Node(nodes::read_again(client, node).await?.into())),
        Call::Patch(patch) => {
            return Ok(Answer::Node(
                nodes::patch(client, node, &patch, "change the Node")
                    .await?
                    .into(),
            ));
        }
        Call::ListPods => return survey::pods(client, node).await.map(Answer::Pods),
        Call::ListVolumes => return survey::volumes(client).await.map(Answer::Volumes),
        Call::ListAttachments => {
            return Ok(Answer::Attached(
                survey::attached(&survey::attachments(client).await?, node).collect(),
            ));
        }
        // An earlier try may have lost only its answer.
        Call::DeleteNode => match nodes::delete(client, node).await {
            Err(error) if status_of(&error) != Some(404) => return Err(error),
            _ => {}
        },
        Call::Remove(pod, how) => {
            return Ok(removal::remove(client, &pod, how)
                .await?
                .map_or_else(Answer::Refused, |()| Answer::Done));
        }
        Call::PutRecord(record) => records::write(client, node, &record).await?,
        Call::PutRole => objects::put(client, &role(&name, metadata)).await?,
        Call::PutBinding => objects::put(client, &binding(name, node, metadata)).await?,
        Call::PutUpdate(bytes) => {
            let data = Some([(UPDATE_KEY.into(), ByteString(bytes.into_exposed()))].into());
            objects::put(
                client,
                &Secret {
                    metadata,
                    data,
                    ..Secret::default()
                },
            )
            .await?;
        }
        Call::Delete(OfferPart::Update) => objects::delete::<Secret>(client, &name).await?,
        Call::Delete(OfferPart::Binding) => objects::delete::<RoleBinding>(client, &name).await?,
        Call::Delete(OfferPart::Role) => objects::delete::<Role>(client, &name).await?,
    }
    Ok(Answer::Done)
}

fn role(secret: &str, metadata: ObjectMeta) -> Role {
    let one = |word: &str| Some(vec![word.to_owned()]);
    let rule = PolicyRule {
        api_groups: one(""),
        resources: one("secrets"),
        resource_names: one(secret),
        verbs: vec!["get".into()],
        ..PolicyRule::default()
    };
    Role {
        metadata,
        rules: Some(vec![rule]),
    }
}

/// The right goes by the identity that EKS gives the node, which no label can change.
fn binding(role: String, node: &Node, metadata: ObjectMeta) -> RoleBinding {
    let subject = Subject {
        api_group: Some(RBAC.into()),
        kind: "User".into(),
        name: format!("system:node:{}", node.name()),
        namespace: None,
    };
    let role_ref = RoleRef {
        api_group: RBAC.into(),
        kind: "Role".into(),
        name: role,
    };
    RoleBinding {
        metadata,
        role_ref,
        subjects: Some(vec![subject]),
    }
}

/// The parts of offers that the cluster has, by the names of their Nodes.
pub async fn offers(client: &Client) -> anyhow::Result<BTreeMap<String, Vec<OfferPart>>> {
    let names = [
        objects::list(client, PURPOSE, |object: Secret| object.metadata.name).await?,
        objects::list(client, PURPOSE, |object: RoleBinding| object.metadata.name).await?,
        objects::list(client, PURPOSE, |object: Role| object.metadata.name).await?,
    ];
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for (part, names) in OfferPart::ALL.into_iter().zip(names) {
        for node in names
            .iter()
            .filter_map(|name| name.strip_prefix(&offer_name("")))
        {
            parts.entry(node.into()).or_default().push(part);
        }
    }
    Ok(parts)
}
