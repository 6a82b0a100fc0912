//! Asks the cluster what the operator may do.

use super::{ASK_FOR_RIGHTS, failed};
use hybrid_core::protocol::offer::NAMESPACE;
use kube::Client;
use serde_json::json;

/// As in a Role: an API group, a resource and its verbs.
pub struct Rule(
    pub Scope,
    pub &'static str,
    pub &'static str,
    pub &'static [&'static str],
);

#[derive(PartialEq)]
pub enum Scope {
    Everywhere,
    OwnNamespace,
}

impl Rule {
    async fn allows(&self, client: &Client, verb: &str) -> anyhow::Result<bool> {
        let Self(scope, group, resource, _) = self;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "group": group,
                "resource": resource,
                "subresource": subresource,
                "verb": verb,
                "namespace": (*scope == Scope::OwnNamespace).then_some(NAMESPACE),
            }},
        });
        let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
        let answer = super::post(client, path, &review).await;
        Ok(answer.map_err(failed("ask for your rights"))?["status"]["allowed"] == true)
    }
}

/// Each right that the operator lacks, in words.
pub async fn missing(client: &Client, rules: &[Rule]) -> anyhow::Result<Vec<String>> {
    let mut missing = Vec::new();
    for rule @ Rule(scope, _, resource, verbs) in rules {
        for verb in *verbs {
            if !rule.allows(client, verb).await? {
                missing.push(match scope {
                    Scope::Everywhere => format!("{verb} {resource}"),
                    Scope::OwnNamespace => format!("{verb} {resource} in {NAMESPACE}"),
                });
            }
        }
    }
    Ok(missing)
}

pub async fn require(client: &Client, rules: &[Rule]) -> anyhow::Result<()> {
    let missing = missing(client, rules).await?;
    anyhow::ensure!(
        missing.is_empty(),
        "nothing was changed, since you may not {}; {ASK_FOR_RIGHTS}",
        missing.join(", ")
    );
    Ok(())
}
