//! What a cluster lets a node do. The stand-in and the real API server are both held to this.

use super::NODE_TOKEN;
use crate::tls::Client;
use serde_json::{Value, json};

const STRATEGIC: &str = "application/strategic-merge-patch+json";
const OWN: &str = "/api/v1/nodes/node-01";
const OWN_STATUS: &str = "/api/v1/nodes/node-01/status";

/// The cluster must have the Nodes `node-01`, with a Ready condition, and `node-02`.
pub fn assert_hold(client: &Client) {
    let send = |method, path: &str, content_type, body: &Value| {
        client.send(NODE_TOKEN, method, path, content_type, body)
    };
    let watch = |selector: &str| {
        format!("/api/v1/nodes?watch=true&resourceVersion=0&timeoutSeconds=1{selector}")
    };
    let label = |key: &str, value: Value| json!({"metadata": {"labels": {key: value}}});
    let event = |metadata| json!({"metadata": metadata, "involvedObject": {"kind": "Node", "name": "node-01"}});
    let none = Value::Null;
    for (method, path, body, status) in [
        ("GET", OWN, none.clone(), 200),
        ("GET", "/api/v1/nodes", none.clone(), 403),
        ("GET", "/api/v1/nodes/node-02", none.clone(), 403),
        (
            "GET",
            &watch("&fieldSelector=metadata.name%3Dnode-01"),
            none.clone(),
            200,
        ),
        (
            "GET",
            &watch("&fieldSelector=metadata.name%3Dnode-02"),
            none.clone(),
            403,
        ),
        ("GET", &watch(""), none.clone(), 403),
        (
            "GET",
            "/api/v1/namespaces/default/secrets/a",
            none.clone(),
            403,
        ),
        ("DELETE", OWN, json!({}), 403),
        (
            "POST",
            "/api/v1/namespaces/default/configmaps",
            json!({"metadata": {"name": "a"}}),
            403,
        ),
        (
            "POST",
            "/api/v1/namespaces/default/events",
            event(json!({"generateName": "a-"})),
            201,
        ),
        (
            "POST",
            "/api/v1/namespaces/default/events",
            event(json!({})),
            422,
        ),
        (
            "PATCH",
            "/api/v1/nodes/node-02/status",
            label("a", "b".into()),
            403,
        ),
        (
            "PATCH",
            OWN,
            json!({"spec": {"taints": [{"key": "a", "effect": "NoSchedule"}]}}),
            403,
        ),
        (
            "PATCH",
            OWN_STATUS,
            label("hybrid-agent/name", "any-name".into()),
            200,
        ),
        (
            "PATCH",
            OWN_STATUS,
            label("topology.kubernetes.io/zone", "a".into()),
            200,
        ),
        (
            "PATCH",
            OWN_STATUS,
            label("topology.kubernetes.io/zone", none.clone()),
            200,
        ),
        (
            "PATCH",
            OWN_STATUS,
            label("node-role.kubernetes.io/worker", "".into()),
            403,
        ),
        (
            "PATCH",
            OWN_STATUS,
            label("node-restriction.kubernetes.io/hybrid-name", "a".into()),
            403,
        ),
        ("PATCH", OWN_STATUS, label("a", "b c".into()), 422),
        ("PATCH", OWN_STATUS, label("a", 1.into()), 422),
        (
            "PATCH",
            OWN_STATUS,
            json!({"metadata": {"annotations": {"a": "x".repeat(256 << 10)}}}),
            422,
        ),
        (
            "PATCH",
            OWN_STATUS,
            json!({"status": {"conditions": [{"status": "True"}]}}),
            500,
        ),
    ] {
        let content_type = if method == "PATCH" {
            STRATEGIC
        } else {
            "application/json"
        };
        let (found, said) = send(method, path, content_type, &body);
        assert_eq!(
            found,
            status,
            "{method} {path} {:.200}: {said:.500}",
            body.to_string()
        );
    }
    let condition = json!({"status": {"conditions": [{"type": "Other", "status": "True"}]}});
    let keeps_kubelets = |content_type| {
        let (status, said) = send("PATCH", OWN_STATUS, content_type, &condition);
        (status, said.contains(r#""type":"Ready""#))
    };
    let types = [
        "application/json",
        STRATEGIC,
        "application/merge-patch+json",
    ];
    assert_eq!(
        types.map(keeps_kubelets),
        [(415, false), (200, true), (200, false)]
    );
    assert_eq!(
        client.send("junk", "GET", OWN, "application/json", &none).0,
        401
    );
}
