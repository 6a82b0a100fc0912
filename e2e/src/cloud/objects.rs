//! The stand-in cluster's namespaced objects, and who may read a Secret.

use super::Cloud;
use crate::http::Request;
use serde_json::{Value, json};

const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";

impl Cloud {
    /// For the administrator. An error is the status of a refusal.
    pub(super) fn answer_about_objects(&mut self, request: &Request) -> Result<Value, u16> {
        let (path, mut body): (_, Value) = (
            request.path(),
            serde_json::from_slice(&request.body).unwrap_or_default(),
        );
        let namespace = path
            .split("/namespaces/")
            .nth(1)
            .and_then(|rest| rest.split('/').next());
        let has_namespace = namespace.is_none_or(|name| {
            self.objects
                .contains_key(&format!("/api/v1/namespaces/{name}"))
        });
        let is_collection = path
            .split("/namespaces/")
            .nth(1)
            .is_some_and(|rest| rest.matches('/').count() == 1);
        let at = match &*request.method {
            "GET" if is_collection => {
                let selector = request.query().remove("labelSelector").unwrap_or_default();
                let (key, value) = selector.split_once('=').ok_or(400_u16)?;
                let listed = self.objects.iter().filter(|(at, object)| {
                    at.starts_with(path) && object["metadata"]["labels"][key] == value
                });
                return Ok(
                    json!({"metadata": {}, "items": Vec::from_iter(listed.map(|(_, object)| object))}),
                );
            }
            "GET" => return self.objects.get(path).cloned().ok_or(404),
            "DELETE" => return self.objects.remove(path).ok_or(404),
            "POST" if has_namespace => {
                let at = format!(
                    "{path}/{}",
                    body["metadata"]["name"].as_str().ok_or(422_u16)?
                );
                Some(at)
                    .filter(|at| !self.objects.contains_key(at))
                    .ok_or(409_u16)?
            }
            "PUT" => {
                let versions = [&body, self.objects.get(path).ok_or(404_u16)?]
                    .map(|object| &object["metadata"]["resourceVersion"]);
                (versions[0].is_null() || versions[0] == versions[1])
                    .then(|| path.into())
                    .ok_or(409_u16)?
            }
            _ => return Err(404),
        };
        body["metadata"]["resourceVersion"] = fastrand::u64(..).to_string().into();
        self.objects.insert(at, body.clone());
        Ok(body)
    }

    /// For a node, which needs a Role that names the Secret.
    pub(super) fn secret_for(&self, node: &str, path: &str) -> Result<Value, u16> {
        let rest = path.strip_prefix("/api/v1/namespaces/");
        let (namespace, name) = rest
            .and_then(|rest| rest.split_once("/secrets/"))
            .ok_or(403_u16)?;
        let grants = |(at, binding): (&String, &Value)| {
            let role = format!(
                "{RBAC}/namespaces/{namespace}/roles/{}",
                binding["roleRef"]["name"].as_str().unwrap_or_default()
            );
            let rule = json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": [name], "verbs": ["get"]});
            at.starts_with(&format!("{RBAC}/namespaces/{namespace}/rolebindings/"))
                && binding["subjects"][0]["name"] == format!("system:node:{node}")
                && self
                    .objects
                    .get(&role)
                    .is_some_and(|role| role["rules"][0] == rule)
        };
        if !self.objects.iter().any(grants) {
            return Err(403);
        }
        self.objects.get(path).cloned().ok_or(404)
    }
}
