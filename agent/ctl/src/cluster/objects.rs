//! The objects that `hybridctl` keeps in its own namespace.

use super::{failed, patiently};
use hybrid_core::protocol::offer::NAMESPACE;
use hybrid_fleet::cluster::node::Node;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::core::Request;
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};

const PURPOSE_LABEL: &str = "hybrid-agent/purpose";

pub trait Object:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + std::fmt::Debug
    + Serialize
    + DeserializeOwned
{
}

impl<
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + std::fmt::Debug
        + Serialize
        + DeserializeOwned,
> Object for K
{
}

/// An object with an owner goes when that Node does.
pub fn metadata(name: &str, purpose: &str, owner: Option<&Node>) -> ObjectMeta {
    let reference = |node: &Node| OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: node.name().into(),
        uid: node.uid().into(),
        ..OwnerReference::default()
    };
    ObjectMeta {
        name: Some(name.into()),
        labels: Some([(PURPOSE_LABEL.into(), purpose.into())].into()),
        owner_references: owner.map(|node| vec![reference(node)]),
        ..ObjectMeta::default()
    }
}

fn api<K: Object>(client: &Client) -> Api<K> {
    Api::namespaced(client.clone(), NAMESPACE)
}

fn requests<K: Object>() -> Request {
    Request::new(K::url_path(&(), Some(NAMESPACE)))
}

fn describe_call<K: Object>(verb: &str) -> String {
    format!("{verb} a {} in {NAMESPACE}", K::kind(&()))
}

/// `None` if the cluster answers with the status `expected`.
fn unless<T>(expected: u16, what: &str, result: kube::Result<T>) -> anyhow::Result<Option<T>> {
    match result {
        Err(kube::Error::Api(status)) if status.code == expected => Ok(None),
        other => other.map(Some).map_err(failed(what)),
    }
}

pub async fn get<K: Object>(client: &Client, name: &str) -> anyhow::Result<Option<K>> {
    unless(
        404,
        &describe_call::<K>("read"),
        patiently(async || api(client).get(name).await).await,
    )
}

/// Gives what `keep` makes of each.
pub async fn list<K: Object, T>(
    client: &Client,
    purpose: &str,
    keep: impl Fn(K) -> Option<T>,
) -> anyhow::Result<Vec<T>> {
    let params = ListParams::default().labels(&format!("{PURPOSE_LABEL}={purpose}"));
    Ok(super::pages::list(
        client,
        &requests::<K>(),
        params,
        &describe_call::<K>("look for"),
        keep,
    )
    .await?
    .0)
}

/// `None` if there is one of that name already.
pub async fn create<K: Object>(client: &Client, object: &K) -> anyhow::Result<Option<K>> {
    let create = async || api(client).create(&PostParams::default(), object).await;
    let mut result = patiently(create).await;
    if matches!(&result, Err(kube::Error::Api(status)) if status.code == 404) {
        create_namespace(client).await?;
        result = patiently(create).await;
    }
    unless(409, &describe_call::<K>("create"), result)
}

/// `None` if the object has a `resourceVersion`, and someone else has written since.
pub async fn replace<K: Object>(client: &Client, object: &K) -> anyhow::Result<Option<K>> {
    let replace = async || {
        api(client)
            .replace(&object.name_any(), &PostParams::default(), object)
            .await
    };
    unless(409, &describe_call::<K>("update"), patiently(replace).await)
}

pub async fn put<K: Object>(client: &Client, object: &K) -> anyhow::Result<()> {
    let is_written =
        create(client, object).await?.is_some() || replace(client, object).await?.is_some();
    anyhow::ensure!(
        is_written,
        "something else writes {}s in {NAMESPACE}",
        K::kind(&())
    );
    Ok(())
}

pub async fn delete<K: Object>(client: &Client, name: &str) -> anyhow::Result<()> {
    let request = requests::<K>().delete(name, &DeleteParams::default())?;
    let result = patiently(async || client.request_text(request.clone()).await).await;
    unless(404, &describe_call::<K>("delete"), result).map(drop)
}

async fn create_namespace(client: &Client) -> anyhow::Result<()> {
    let namespace = Namespace {
        metadata: ObjectMeta {
            name: Some(NAMESPACE.into()),
            ..ObjectMeta::default()
        },
        ..Namespace::default()
    };
    let result = super::post(client, &namespace).await;
    unless(409, &format!("create the namespace {NAMESPACE}"), result).map(drop)
}
