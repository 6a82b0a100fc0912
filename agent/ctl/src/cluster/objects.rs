//! The objects that `hybridctl` keeps in its own namespace.

use super::failed;
use hybrid_core::protocol::offer::NAMESPACE;
use hybrid_fleet::cluster::node::Node;
use kube::Client;
use kube::api::{DeleteParams, GetParams, ListParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};

const PURPOSE_LABEL: &str = "hybrid-agent/purpose";

/// Its API version, and its name.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str);

pub const SECRET: Kind = Kind("v1", "Secret");
pub const CONFIG_MAP: Kind = Kind("v1", "ConfigMap");
pub const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");
pub const ROLE_BINDING: Kind = Kind("rbac.authorization.k8s.io/v1", "RoleBinding");
pub const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease");

impl Kind {
    fn requests(self) -> Request {
        let root = if self.0 == "v1" { "api" } else { "apis" };
        Request::new(format!(
            "/{root}/{}/namespaces/{NAMESPACE}/{}s",
            self.0,
            self.1.to_lowercase()
        ))
    }

    fn describe_call(self, verb: &str) -> String {
        format!("{verb} a {} in {NAMESPACE}", self.1)
    }

    /// Completes `object`. One with an owner goes when that Node does.
    pub fn object(
        self,
        name: &str,
        purpose: &str,
        owner: Option<&Node>,
        mut object: Value,
    ) -> Value {
        let owners = owner.map(|node| {
            [json!({"apiVersion": "v1", "kind": "Node", "name": node.name(), "uid": node.uid()})]
        });
        object["apiVersion"] = self.0.into();
        object["kind"] = self.1.into();
        object["metadata"] =
            json!({"name": name, "labels": {PURPOSE_LABEL: purpose}, "ownerReferences": owners});
        object
    }

    /// `None` if the cluster answers with the status `expected`.
    fn unless(
        self,
        verb: &str,
        expected: u16,
        result: kube::Result<Value>,
    ) -> anyhow::Result<Option<Value>> {
        match result {
            Err(kube::Error::Api(status)) if status.code == expected => Ok(None),
            other => other.map(Some).map_err(failed(&self.describe_call(verb))),
        }
    }

    pub async fn get(self, client: &Client, name: &str) -> anyhow::Result<Option<Value>> {
        self.unless(
            "read",
            404,
            client
                .request(self.requests().get(name, &GetParams::default())?)
                .await,
        )
    }

    pub async fn list(self, client: &Client, purpose: &str) -> anyhow::Result<Vec<Value>> {
        let params = ListParams::default().labels(&format!("{PURPOSE_LABEL}={purpose}"));
        super::pages::list(
            client,
            &self.requests(),
            params,
            &self.describe_call("look for"),
        )
        .await
    }

    /// `None` if there is one of that name already.
    pub async fn create(self, client: &Client, object: &Value) -> anyhow::Result<Option<Value>> {
        let request = || {
            self.requests()
                .create(&PostParams::default(), object.to_string().into())
        };
        let mut result = client.request(request()?).await;
        if matches!(&result, Err(kube::Error::Api(status)) if status.code == 404) {
            create_namespace(client).await?;
            result = client.request(request()?).await;
        }
        self.unless("create", 409, result)
    }

    /// `None` if the object has a `resourceVersion`, and someone else has written since.
    pub async fn replace(self, client: &Client, object: &Value) -> anyhow::Result<Option<Value>> {
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let request =
            self.requests()
                .replace(name, &PostParams::default(), object.to_string().into())?;
        self.unless("update", 409, client.request(request).await)
    }

    pub async fn put(self, client: &Client, object: &Value) -> anyhow::Result<()> {
        if self.create(client, object).await?.is_none() {
            anyhow::ensure!(
                self.replace(client, object).await?.is_some(),
                "something else writes {}s in {NAMESPACE}",
                self.1
            );
        }
        Ok(())
    }

    pub async fn delete(self, client: &Client, name: &str) -> anyhow::Result<()> {
        let request = self.requests().delete(name, &DeleteParams::default())?;
        self.unless("delete", 404, client.request(request).await)
            .map(drop)
    }
}

async fn create_namespace(client: &Client) -> anyhow::Result<()> {
    let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    match super::post(client, "/api/v1/namespaces", &object).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other
            .map(drop)
            .map_err(failed(&format!("create the namespace {NAMESPACE}"))),
    }
}
