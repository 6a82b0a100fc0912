//! The Kubernetes API, with EKS's authenticator before it.

use super::Cloud;
use crate::http::{Request, Response};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use url::{Position, Url};

impl Cloud {
    /// The session name that a token proves.
    fn bearer(&self, request: &Request) -> Option<&str> {
        let token = request
            .header("authorization")
            .strip_prefix("Bearer k8s-aws-v1.")?;
        let url =
            Url::parse(str::from_utf8(&BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?).ok()?;
        let headers = [("host", url.authority()), ("x-k8s-aws-id", "lab")];
        let to_sts = Request {
            method: "GET".into(),
            target: url[Position::BeforePath..].into(),
            headers: headers
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            body: Vec::new(),
        };
        let names_cluster = to_sts.query().get("X-Amz-SignedHeaders")? == "host;x-k8s-aws-id";
        let session = self.signer(&to_sts, "sts").ok()??;
        (names_cluster && self.has_access_entry).then_some(&session.name)
    }

    fn readiness(&self) -> Value {
        let message = "container runtime network not ready";
        match (self.kubelet_posts, self.has_cni) {
            (false, _) => {
                json!({"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"})
            }
            (true, true) => json!({"type": "Ready", "status": "True"}),
            (true, false) => json!({"type": "Ready", "status": "False", "message": message}),
        }
    }

    pub fn answer_as_cluster(&self, request: &Request) -> Response {
        let status = |code| Response::json(code, json!({"kind": "Status", "code": code}));
        let Some(name) = self.bearer(request) else {
            return status(401);
        };
        let body = match (&*request.method, request.path()) {
            ("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews") => {
                let username = format!("system:node:{name}");
                json!({"status": {"userInfo": {"username": username, "groups": ["system:nodes"]}}})
            }
            ("GET", "/version") => json!({"major": "1", "minor": self.kubernetes_minor}),
            ("GET", "/api/v1/namespaces/default/endpoints/kubernetes") => {
                let url = Url::parse(&self.cluster_url).unwrap();
                json!({"subsets": [{"addresses": [{"ip": url.host_str()}], "ports": [{"port": url.port()}]}]})
            }
            ("GET", path) if path == format!("/api/v1/nodes/{name}") => {
                match self.nodes.get(name) {
                    Some(node) => json!({
                        "metadata": {"name": name, "labels": node.labels},
                        "spec": {"providerID": node.provider_id, "taints": Vec::from_iter(node.taints.iter().map(|text| taint(text)))},
                        "status": {"conditions": [self.readiness()]},
                    }),
                    None => return status(404),
                }
            }
            _ => return status(403),
        };
        Response::json(200, body)
    }
}

/// From `key=value:Effect`. The API leaves an empty value out.
fn taint(text: &str) -> Value {
    let (key, rest) = text.split_once('=').unwrap();
    match rest.split_once(':').unwrap() {
        ("", effect) => json!({"key": key, "effect": effect}),
        (value, effect) => json!({"key": key, "value": value, "effect": effect}),
    }
}
