//! The other cases show that the documented rights are enough. These take them away.

use super::stage::{Case, PODS, Stage, USER};
use crate::control_plane::get;
use serde_json::{Value, json};

pub const CASES: &[Case] = &[
    (
        "Each missing right is named before anything changes",
        each_right,
    ),
    (
        "A right that is lost meanwhile ends the drain at once",
        right_lost,
    ),
];

/// One of the user's two roles, with its rules as documented.
struct Role {
    path: String,
    namespace: &'static str,
    rules: Vec<Value>,
}

impl Role {
    /// With no namespace, it is the ClusterRole.
    fn read(namespace: &'static str) -> Self {
        let path = match namespace {
            "" => format!("clusterroles/{USER}"),
            _ => format!("namespaces/{namespace}/roles/{USER}"),
        };
        let role = match namespace {
            "" => get(&format!("clusterrole {USER}")),
            _ => get(&format!("role {USER} --namespace {namespace}")),
        };
        Self {
            path: format!("/apis/rbac.authorization.k8s.io/v1/{path}"),
            namespace,
            rules: role["rules"].as_array().unwrap().clone(),
        }
    }

    fn without(&self, stage: &Stage, resource: &str, verb: &str, meanwhile: impl FnOnce()) {
        let mut fewer = self.rules.clone();
        let rule = fewer
            .iter_mut()
            .find(|rule| rule["resources"][0] == resource)
            .unwrap();
        let mut verbs = rule["verbs"].as_array_mut().unwrap().iter_mut();
        *verbs.find(|listed| **listed == verb).unwrap() = "none".into();
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource, "verb": verb, "namespace": self.namespace,
        }}});
        let put_in_force = |rules: &[Value], is_allowed: bool| {
            stage.patch(&self.path, json!({"rules": rules}));
            stage.machine.wait("the role is in force", || {
                let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
                let token = format!("{USER}-token");
                let (_, said) =
                    stage
                        .client
                        .send(&token, "POST", path, "application/json", &review);
                said.contains(&format!("\"allowed\":{is_allowed}"))
                    .then_some(())
            });
        };
        put_in_force(&fewer, false);
        meanwhile();
        put_in_force(&self.rules, true);
    }
}

fn each_right(stage: &Stage) {
    stage.pod("web", "db-01", json!({}));
    let before = get("node db-01");
    for role in ["", "hybrid-system"].map(Role::read) {
        // The right to read the cluster's CA is needed only through a gateway.
        for rule in role
            .rules
            .iter()
            .filter(|rule| rule["resourceNames"].is_null())
        {
            let resource = rule["resources"][0].as_str().unwrap();
            for verb in rule["verbs"]
                .as_array()
                .unwrap()
                .iter()
                .flat_map(Value::as_str)
            {
                let saying = match (verb, resource) {
                    ("list", "nodes") => "cannot list resource \"nodes\"".into(),
                    _ => format!("since you may not {verb} {resource}"),
                };
                role.without(stage, resource, verb, || {
                    drop(stage.retire("db-01").expect(1, &saying))
                });
            }
        }
    }
    assert!(get("node db-01") == before && stage.has(PODS, "web"));
}

fn right_lost(stage: &Stage) {
    stage.hold("db-01");
    let retiring = stage.retiring("db-01", "keep-postgres");
    Role::read("").without(stage, "pods/eviction", "create", || {
        retiring.end().expect(1, "ask for the RBAC rules");
    });
    stage.assert_in_service("db-01");
}
