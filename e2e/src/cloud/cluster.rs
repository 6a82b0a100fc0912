//! The Kubernetes API, with EKS's authenticator before it.

use super::Cloud;
use crate::ADMIN_TOKEN;
use crate::http::{Request, Response};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use url::{Position, Url};

/// The bearer token of the node `node-01`.
pub const NODE_TOKEN: &str = "fake-node-token";
/// The real server too may give fewer than were asked for.
const PAGE: usize = 2;

fn refusal(code: u16) -> Response {
    Response::json(
        code,
        json!({"kind": "Status", "status": "Failure", "code": code}),
    )
}

impl Cloud {
    /// The session name that a token proves.
    fn bearer(&self, request: &Request) -> Option<&str> {
        if request.header("authorization").ends_with(NODE_TOKEN) {
            return Some("node-01");
        }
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

    pub fn node_object(&self, name: &str) -> Option<Value> {
        Some(self.nodes.get(name)?.object(self.readiness()))
    }

    /// An error is the name of the Node that the request watches, or `None` for all.
    pub fn answer_as_cluster(&mut self, request: &Request) -> Result<Response, Option<String>> {
        let answer = if request.header("authorization").ends_with(ADMIN_TOKEN) {
            let line = format!("{} {}", request.method, request.path());
            let scripted = self
                .operator_refusals
                .iter()
                .position(|(start, _)| line.starts_with(start));
            self.operator_requests.push(line);
            match scripted {
                Some(at) => Err(self.operator_refusals.remove(at).1),
                None if request.query().contains_key("watch") => return Err(None),
                None => self.answer_administrator(request),
            }
        } else if let Some(name) = self.bearer(request).map(String::from) {
            self.cluster_requests
                .push(format!("{} {}", request.method, request.path()));
            let query = request.query();
            let is_watch = request.path() == "/api/v1/nodes" && query.contains_key("watch");
            if is_watch && query.get("fieldSelector") == Some(&format!("metadata.name={name}")) {
                return Err(Some(name));
            }
            self.answer_node(request, &name)
        } else {
            Err(401)
        };
        let success = if request.method == "POST" { 201 } else { 200 };
        let date =
            (jiff::Timestamp::now() + self.cluster_clock_offset).strftime("%a, %d %b %Y %T GMT");
        Ok(answer
            .map_or_else(refusal, |body| Response::json(success, body))
            .with("date", date.to_string()))
    }

    fn answer_node(&mut self, request: &Request, name: &str) -> Result<Value, u16> {
        let own = request
            .path()
            .strip_prefix(&format!("/api/v1/nodes/{name}"));
        Ok(match (&*request.method, request.path(), own) {
            ("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", _) => {
                let username = format!("system:node:{name}");
                json!({"status": {"userInfo": {"username": username, "groups": ["system:nodes"]}}})
            }
            ("GET", "/version", _) => json!({"major": "1", "minor": self.kubernetes_minor}),
            ("GET", "/api/v1/namespaces/default/endpoints/kubernetes", _) => {
                let url = Url::parse(&self.cluster_url).unwrap();
                json!({"subsets": [{"addresses": [{"ip": url.host_str()}], "ports": [{"port": url.port()}]}]})
            }
            ("POST", "/api/v1/namespaces/default/events", _) => {
                let event: Value = serde_json::from_slice(&request.body).map_err(|_| 400_u16)?;
                event["metadata"]
                    .get("name")
                    .or(event["metadata"].get("generateName"))
                    .ok_or(422_u16)?;
                self.events.push(event.clone());
                event
            }
            ("GET", _, Some("")) => self.node_object(name).ok_or(404_u16)?,
            ("PATCH", _, Some("" | "/status")) => self.patch(name, request, true)?,
            ("GET", path, _)
                if path
                    == format!(
                        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}"
                    ) =>
            {
                json!({"spec": {"renewTime": jiff::Timestamp::from_second(self.lease_renewed_at).unwrap()}})
            }
            ("GET", path, _) => self.secret_for(name, path)?,
            _ => return Err(403),
        })
    }

    /// This cluster runs no pods, and has no volumes.
    fn answer_administrator(&mut self, request: &Request) -> Result<Value, u16> {
        let name = request.path().strip_prefix("/api/v1/nodes/");
        Ok(match (&*request.method, request.path(), name) {
            ("GET", "/api/v1/nodes", _) => {
                let start = request
                    .query()
                    .get("continue")
                    .map_or(0, |at| at.parse().unwrap());
                let items = self
                    .nodes
                    .values()
                    .skip(start)
                    .take(PAGE)
                    .map(|node| node.object(self.readiness()));
                let next = (start + PAGE < self.nodes.len()).then(|| (start + PAGE).to_string());
                json!({"metadata": {"continue": next, "resourceVersion": "1"}, "items": Vec::from_iter(items)})
            }
            (
                "GET",
                "/api/v1/pods"
                | "/api/v1/persistentvolumes"
                | "/apis/storage.k8s.io/v1/volumeattachments",
                _,
            ) => json!({"metadata": {}, "items": []}),
            ("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", _) => {
                json!({"status": {"allowed": true}})
            }
            ("GET", _, Some(name)) => self.node_object(name).ok_or(404_u16)?,
            ("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", _) => {
                json!({"status": {"userInfo": {"username": "admin"}}})
            }
            ("PATCH", _, Some(name)) => self.patch(name, request, false)?,
            ("DELETE", _, Some(name)) => self
                .nodes
                .remove(name)
                .ok_or(404_u16)?
                .object(self.readiness()),
            _ => self.answer_about_objects(request)?,
        })
    }

    fn patch(&mut self, name: &str, request: &Request, by_itself: bool) -> Result<Value, u16> {
        let patch = serde_json::from_slice(&request.body).map_err(|_| 400_u16)?;
        let node = self.nodes.get_mut(name).ok_or(404_u16)?;
        *node = node.patched(
            &patch,
            request.header("content-type"),
            request.path().ends_with("/status"),
            by_itself,
        )?;
        self.node_object(name).ok_or(404)
    }
}
